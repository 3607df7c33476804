import io
import random
from collections import Counter
from dataclasses import replace
from ipaddress import ip_network

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import captures_of, flows_of, packets_of, split_pcap

from flowsight.capture.errors import InputError
from flowsight.capture.meter import Meter
from flowsight.capture.recording import Recording
from flowsight.capture.sources import Captures
from flowsight.service import demo as office
from flowsight.service import library
from flowsight.service.incidents.casebook import Casebook
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.tally import COMMONEST, Spread
from flowsight.service.normal.review import Review
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures


def analysed(model, flows, **options):
    analysis = Analysis(model, **options)
    analysis.run(flows)
    return analysis


def scores(analysis):
    return analysis.scores.columns(1, 0, analysis.scores.flows)["score"].tolist()


@pytest.fixture(scope="module")
def report(model, demo):
    return scan_captures(captures_of(demo), Analysis(model))


@pytest.fixture(scope="module")
def incidents(report):
    return {incident.kind: incident for incident in report.incidents}


def test_the_demo_s_four_attacks_are_named_and_nothing_else(report, incidents):
    assert len(report.incidents) == 4
    assert max(lead.confidence for lead in report.leads) < 0.5
    assert {
        kind: (incident.victim if kind == "flood" else incident.attacker, incident.severity)
        for kind, incident in incidents.items()
    } == {
        "port_scan": (office.SCANNER, "high"),
        "password_guessing": (office.GUESSER, "medium"),
        "dns_abuse": (office.TUNNELLER, "high"),
        "flood": (office.WEB_SERVER, "high"),
    }


def test_reasons_count_each_flow_once_including_those_that_no_frame_held(incidents):
    assert incidents["port_scan"].reasons == ["1,000 ports on 192.168.1.10 in 1.2 s, 99% refused"]
    assert (incidents["port_scan"].flows, incidents["flood"].flows) == (1000, 3000)
    assert len({flow.community_id for flow in incidents["port_scan"].evidence}) == 10


def test_evidence_leaves_out_the_host_s_normal_work(incidents):
    assert {(flow.dest_ip, flow.dest_port) for flow in incidents["dns_abuse"].evidence} == {
        (office.RESOLVER, 53)
    }


def test_home_networks_set_direction_and_severity_but_no_score(model, demo, incidents):
    moved = scan_captures(
        captures_of(demo), Analysis(model, Layout([ip_network("203.0.113.0/24")]))
    ).incidents
    assert {each.id: each.confidence for each in moved} == {
        each.id: each.confidence for each in incidents.values()
    }
    assert {each.kind: (each.direction, each.severity) for each in moved}["port_scan"] == ("external", "low")


@pytest.mark.parametrize(("packets", "flows", "frames"), [(1, 1, 3), (7, 5000, 5), (999, 13, 64)])
def test_the_report_is_the_same_at_any_batch_size(model, demo, report, packets, flows, frames):
    captures, meter = captures_of(demo, batch=packets), Meter("live", batch=flows)
    assert analysed(model, meter.flows(captures), batch=frames).report(captures, meter) == report


def test_real_captures_give_the_same_incidents_at_any_batch_size(model, data):
    def scan(flows, frames):
        return analysed(
            model, Meter("live", batch=flows).flows(Captures([data / "captures/attack"])), batch=frames
        ).report()

    assert scan(2048, 1024) == scan(97, 5)


def test_a_shuffled_split_gives_the_same_incidents_as_the_whole(model, demo, report, tmp_path):
    header, records = split_pcap(demo)
    names = random.Random(0).sample(range(100), 20)
    for name, start in zip(names, range(0, len(records), 1000), strict=False):
        (tmp_path / f"{name}.pcap").write_bytes(header + b"".join(records[start : start + 1000]))
    assert scan_captures(Captures([tmp_path]), Analysis(model)).incidents == report.incidents


@pytest.mark.parametrize("upper_half", [0, 0x20010DB8 << 32], ids=["IPv4", "IPv6"])
def test_renaming_the_hosts_changes_no_score(model, demo, upper_half):
    packets = packets_of(demo)
    before = scores(analysed(model, Meter("live").flows([packets])))
    hosts = np.unique([packets["src_lo"], packets["dst_lo"]])
    names = 0xFFFF << 32 | np.random.default_rng(0).choice(224 << 24, len(hosts), replace=False)  # unicast
    for end in ("src", "dst"):
        packets[f"{end}_hi"], packets[f"{end}_lo"] = (
            upper_half,
            names[np.searchsorted(hosts, packets[f"{end}_lo"])],
        )
    assert scores(analysed(model, Meter("live").flows([packets]))) == before
    assert max(before) >= model.threshold


def test_tables_sized_for_a_small_input_change_nothing(model, demo):
    flows = flows_of(demo)[:400]
    assert analysed(model, [flows], most_flows=400).report() == analysed(model, [flows]).report()


def test_browsing_alone_raises_nothing(model):
    recording = Recording(seed=5)
    for number in range(20):
        office.browse(recording, f"192.168.1.{number + 2}", 1800)
    assert scan_captures(captures_of(recording.pcap()), Analysis(model)).incidents == []


def test_what_misses_the_threshold_is_a_lead(model, demo):
    report = scan_captures(captures_of(demo), Analysis(replace(model, threshold=1.1)))
    assert report.incidents == []
    assert {lead.kind for lead in report.leads} >= {"port_scan", "flood", "dns_abuse", "password_guessing"}
    assert [lead.confidence for lead in report.leads] == sorted(
        (lead.confidence for lead in report.leads), reverse=True
    )


def test_past_its_cap_the_casebook_keeps_the_most_urgent_and_counts_the_rest(model):
    recording = Recording()
    for number in range(10):
        office.scan_ports(recording, 10 * number, f"203.0.113.{number}" if number else "10.0.0.9")
    analysis = Analysis(model)
    analysis._cases = Casebook(Review(Layout([ip_network("10.0.0.0/8")])), capacity=2)
    report = scan_captures(captures_of(recording.pcap()), analysis)
    assert report.incidents[0].attacker == "10.0.0.9"
    assert len({incident.id for incident in report.incidents}) == len(report.incidents) <= 6
    assert report.coverage.counters["dropped_incidents"] >= 10 - len(report.incidents)


@pytest.mark.parametrize(("distinct", "tolerance"), [(1, 0), (2048, 0), (50_000, 0.05)])
def test_distinct_counts_are_exact_and_then_close(distinct, tolerance):
    spread = Spread()
    for start in [*range(0, distinct, 700)] * 2:
        numbers = np.arange(start, min(start + 700, distinct))
        spread.add(numbers * 0, numbers)
    assert spread.count == pytest.approx(distinct, rel=tolerance)


@given(
    st.lists(
        st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 30)), min_size=1, max_size=60),
        min_size=1,
        max_size=6,
    )
)
def test_a_spread_keeps_what_a_trimmed_counter_would(batches):
    spread, counter = Spread(), Counter()
    for values in batches:
        spread.add(*np.array(values).T)
        counter.update(values)
        if len(counter) > COMMONEST:
            counter = Counter(dict(counter.most_common(COMMONEST)))
    assert list(spread.commonest.items()) == list(counter.items())
    assert spread.count == len({value for values in batches for value in values})


def test_the_library_returns_tables(demo_file, report):
    result = library.scan(demo_file)
    assert result.incidents["id"].to_pylist() == [incident.id for incident in report.incidents]
    assert len(result.scores) == len(library.read_flows(demo_file, expiry="live")) == report.coverage.flows
    with pytest.raises(InputError, match="is empty"):
        library.read_flows(io.BytesIO())
