"""Rules, and what they do to a scan."""

import csv
import json
from ipaddress import ip_address, ip_network

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import HOST, OUTSIDE, calls, recorded, scanned, upload
from sites import scan_by
from support import run

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.packets import SYN
from flowsight.models.features import ROW
from flowsight.models.kinds import Kind
from flowsight.service import demo as office
from flowsight.service.allowlist.matching import matches
from flowsight.service.allowlist.rules import read_rule
from flowsight.service.incidents.home import Allowlist, Layout


def allowing(**scope):
    return Layout(allowlist=Allowlist((read_rule(scope | {"reason": "ours"}),)))


ADDRESSES = st.sampled_from(
    [
        "10.0.0.1",
        "10.0.0.200",
        "10.0.1.1",
        "200.0.0.1",
        "2001:db8::1",
        "2001:db8::8000:0:0:1",
        "fe80::1",
        "::1",
    ]
).map(ip_address)
BLOCKS = st.builds(
    lambda address, bits: ip_network((address, bits % (address.max_prefixlen + 1)), strict=False),
    ADDRESSES,
    st.sampled_from([0, 1, 23, 24, 25, 32, 63, 64, 65, 128]),
)
SCOPES = st.fixed_dictionaries(
    {
        "address": BLOCKS,
        "direction": st.sampled_from(["source", "destination", "either"]),
        "peer": st.none() | BLOCKS,
        "protocol": st.sampled_from([None, None, "tcp", "icmp"]),
        "port": st.sampled_from([None, None, 0, 22]),
        "kind": st.sampled_from([None, "port_scan", "flood"]),
    }
)
FLOWS = st.tuples(ADDRESSES, ADDRESSES, st.sampled_from([1, 6, 17]), st.sampled_from([0, 22, 80]))


@given(SCOPES, st.lists(FLOWS, min_size=30, max_size=30))
def test_a_rule_matches_just_the_flows_that_it_describes(scope, flows):
    try:
        allowlist = allowing(**scope).allowlist
    except InputError:
        return

    def is_described(src, dst, protocol, port):
        ways = {"source": [(src, dst)], "destination": [(dst, src)], "either": [(src, dst), (dst, src)]}
        return (
            any(
                one in scope["address"] and (not scope["peer"] or other in scope["peer"])
                for one, other in ways[scope["direction"]]
            )
            and {None: protocol, "tcp": 6, "icmp": 1}[scope["protocol"]] == protocol
            and (scope["port"] is None or (scope["port"] == port and protocol != 1))
            and scope["kind"] != "port_scan"
        )

    rows = np.zeros(len(flows), ROW)
    rows[["src_hi", "src_lo", "dst_hi", "dst_lo", "protocol", "dst_port"]] = [
        (*parse_address(str(src)), *parse_address(str(dst)), *service) for src, dst, *service in flows
    ]
    assert (matches(allowlist, rows, Kind.FLOOD, 0) == 0).tolist() == [is_described(*flow) for flow in flows]


@pytest.mark.parametrize(
    ("scope", "left"),
    [
        ({"address": "10.0.0.1"}, {"10.0.0.2"}),
        ({"address": "::ffff:10.0.0.1", "kind": "Port Scan"}, {"10.0.0.2"}),
        ({"address": "10.0.0.0/30"}, set()),
        ({"address": "10.0.0.1", "kind": "flood"}, {"10.0.0.1", "10.0.0.2"}),
        ({"address": "10.0.0.1", "port": 22}, {"10.0.0.1", "10.0.0.2"}),
        ({"address": "10.0.0.1", "expires": "2020-01-01"}, {"10.0.0.1", "10.0.0.2"}),
        ({"address": office.SERVER}, {"10.0.0.1", "10.0.0.2"}),
        ({"address": office.SERVER, "direction": "destination", "peer": "10.0.0.2"}, {"10.0.0.1"}),
    ],
)
def test_an_authorised_scanner_is_silent_and_others_still_alert(model, scope, left):
    found = scanned(model, scan_by("10.0.0.1"), scan_by("10.0.0.2"), layout=allowing(**scope))
    assert {incident.attacker for incident in found} == left


@pytest.mark.parametrize(("step", "detector"), [(calls(), "periodicity"), (upload(60), "bulk_upload")])
def test_it_covers_the_statistical_detectors(model, step, detector):
    assert [each.detectors for each in scanned(model, step)] == [[detector]]
    assert scanned(model, step, layout=allowing(address=HOST, peer=OUTSIDE, port=443)) == []


def test_a_flood_beside_an_allowed_load_test_is_reported_without_it(model):
    def load_test(recording):
        for number in range(2000):
            tester = recording.client(f"10.9.{number % 8}.{number // 8 + 1}")
            recording.send(number / 1400, tester, (office.WEB_SERVER, 80), flags=SYN)

    layout = allowing(address="10.9.0.0/16", kind="flood")
    assert scanned(model, load_test) and not scanned(model, load_test, layout=layout)
    [flood] = scanned(model, load_test, lambda recording: office.flood(recording, 0), layout=layout)
    assert 2900 <= flood.flows <= 3000
    assert all(flow.src_ip.startswith("198.18.") for flow in flood.evidence)


def test_the_config_file_silences_a_host_in_every_output_of_scan(tmp_path):
    (tmp_path / "in.pcap").write_bytes(recorded(scan_by("10.0.0.1"), scan_by("10.0.0.2")))
    (tmp_path / "site.toml").write_text(
        '[[allow]]\nAddress = " 10.0.0.1"\nkind = "PORT-SCAN"\nreason = "Our scanner"\nexpires = 2999-12-31\n'
    )
    outputs = ["--eve", "eve.json", "--scores", "scores.csv", "--report", "report.html", "--json"]
    result = run("scan", "in.pcap", "--config", "site.toml", *outputs, cwd=tmp_path)
    for text in (result.stdout, (tmp_path / "eve.json").read_text(), (tmp_path / "report.html").read_text()):
        assert '"10.0.0.2"' in text and '"10.0.0.1"' not in text
    assert json.loads(result.stdout)["allowed"]["Our scanner"] > 0 and "Our scanner" in result.stderr
    scores = list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines()))
    assert {row["Src IP"] for row in scores if float(row["Score"])} == {"10.0.0.2"}
    inline = run(
        "scan",
        "in.pcap",
        "--allow",
        "{address='10.0.0.0/30', reason='x'}",
        "--fail-on-incident",
        cwd=tmp_path,
    )
    assert inline.returncode == 0


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"address": "10.0.0.5/8"}, "address: 10.0.0.5/8 has host bits set"),
        ({"address": 5}, "address: '5' does not appear to be"),
        ({"address": "0.0.0.0/0"}, "it would allow everything"),
        ({"port": True}, "port: it is not a number"),
        ({"reason": " "}, "reason: "),
        ({"prot": 22}, "prot: Extra inputs"),
        ({"protocol": "icmp", "port": 8}, "icmp has no ports"),
        ({"peer": "::1"}, "not of one IP version"),
        ({"expires": 30}, "expires: it is not a date"),
        ({"expires": "01/02/2030"}, "expires: "),
        ({"kind": "scan"}, "kind: Input should be 'port_scan'"),
    ],
)
def test_a_doubtful_rule_is_refused_with_its_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        read_rule({"address": "10.0.0.5", "reason": "ours"} | fields)
