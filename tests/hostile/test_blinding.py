"""Traffic made to hide a scan. It is built in memory, and never sent."""

import numpy as np
import pytest
from floods import (
    DAY,
    FLOODED,
    NS,
    SCANNER,
    SECONDS,
    TARGET,
    capture_of,
    flood,
    in_order,
    scan,
    shards_of,
    syns,
)
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment
from support import captures_of, flows_of, joined, packets_of, pcap

from flowsight.capture import table
from flowsight.capture.addresses import parse_address
from flowsight.capture.clock import LEAP
from flowsight.capture.fragments import MAX_DATAGRAMS
from flowsight.capture.live import LiveMeter
from flowsight.capture.meter import Meter
from flowsight.capture.packets import (
    FIRST_FRAGMENT,
    IPV4_PREFIX,
    LATER_FRAGMENT,
    PACKET,
    Outcome,
)
from flowsight.capture.recording import START
from flowsight.capture.schema import FLOW, SECOND
from flowsight.models.features import ROW, to_rows
from flowsight.models.snapshots import restore_windows, save_windows
from flowsight.models.views import View, shard_bits
from flowsight.models.window_store import QUEUES, WINDOW
from flowsight.models.windows import Windows
from flowsight.service.incidents.records import utc
from flowsight.service.live.batches import Batch
from flowsight.service.live.watch import Watch
from flowsight.service.outputs.summary import counter_notes
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures


def report_of(model, packets, max_flows=1 << 19):
    meter, analysis = Meter("live", max_flows), Analysis(model)
    analysis.run(meter.flows(np.array_split(packets, len(packets) // 10_000 + 1)))
    return analysis.report(meter=meter)


def scans_in(report):
    return [(each.attacker, each.flows) for each in report.incidents if each.kind == "port_scan"]


def rows_of(packets):
    return to_rows(joined(Meter("live").flows([packets]), FLOW))


def test_a_slow_scan_keeps_its_window_through_a_million_spoofed_hosts(model):
    probes = scan(np.r_[0:360:60, 1000:1360:60])
    report = report_of(model, in_order(probes, flood(1_000_000, begin=400, end=900)))
    assert scans_in(report) == [(SCANNER, 12)]
    assert [each.victim for each in report.incidents if each.kind == "flood"] == [FLOODED]
    assert report.coverage.counters["evicted_windows"] > 1_700_000


def test_a_fast_scan_is_whole_though_the_flow_table_overflows(model):
    packets = in_order(scan(np.linspace(1, 1.5, 300)), flood(100_000, end=3))
    report = report_of(model, packets, max_flows=4096)
    assert scans_in(report) == [(SCANNER, 300)]
    assert any("flow table was full" in note for note in counter_notes(report.coverage.counters))


def largest_frame(windows, rows):
    heads = np.concatenate([frames.heads for frames in (*windows.add(rows), *windows.finish())])
    is_own = (heads["host_lo"] == parse_address(SCANNER)[1]) & (heads["viewpoint"] == View.ORIGINATOR)
    return heads["size"][is_own].max(initial=0)


@pytest.mark.parametrize("flows_each", [1, 2, 5])
def test_a_scan_whose_every_pause_would_flush_its_shard_still_fills_a_frame(flows_each):
    """At a 128th of the caps. Each pause brings 100 hosts aimed at the scanner's shard, which has room for 64."""
    own = shards_of(parse_address(SCANNER)[1] + np.zeros(1, np.int64))
    hosts = IPV4_PREFIX | (11 << 24) + np.arange(1 << 20)
    hosts = np.repeat(hosts[shards_of(hosts) == own][:50_000], flows_each)
    aimed = syns(np.linspace(0, SECONDS, len(hosts)), hosts, FLOODED, 80)
    rows = rows_of(in_order(scan(np.linspace(100, SECONDS, 400)), aimed))
    windows = Windows(128, 1024)
    assert largest_frame(windows, rows) == 50
    assert windows.store.shards["windows"].max() <= 128 and windows.store.shards["rows"].max() <= 1024


def test_a_flooded_shard_goes_on_from_a_snapshot_as_if_it_had_not_stopped():
    rows, shard = rows_of(in_order(flood(9000), flood(3000, 4), flood(300, 60))), 3
    rows = rows[shard_bits(rows) >> shard & 1 == 1]

    def heads(parts):
        windows, found = Windows(32, 900, shard=shard), []
        for part in np.array_split(rows, parts):
            saved, windows = save_windows(windows, shard), Windows(32, 900, shard=shard)
            restore_windows(windows, shard, saved)
            found += [frames.heads for frames in (*windows.add(part), *windows.drain())]
        assert len(set(save_windows(windows, shard)["windows"]["queue"])) > 4
        return np.concatenate(found)[["clock", "host_lo", "viewpoint", "size", "fresh"]].tolist()

    assert heads(25) == heads(1)
    assert WINDOW.itemsize == 104  # as snapshots of version 1 have it


@given(st.integers(0, 99), st.integers(2, 64), st.integers(2, 300), st.sampled_from([10, 1000, 100_000]))
def test_a_refuge_s_load_is_what_it_holds_even_when_its_windows_are_scored_there(seed, cap, hosts, rate):
    """A load that is too high would leave the search for room without an end."""
    random, windows = np.random.default_rng(seed), Windows(cap, 0, shard=3)
    rows = np.repeat(rows_of(flood(1)), 4000)
    candidates = IPV4_PREFIX | np.arange(20 * hosts + 200)
    bursts = random.choice(candidates[shards_of(candidates) == 1 << 3][:hosts], len(rows))
    rows["src_lo"] = np.repeat(bursts, random.choice([1, 1, 3, 140], len(rows)))[: len(rows)]
    rows["clock"] = rows["start"] = rows["clock"] + np.arange(len(rows)) * SECOND // rate
    for part in np.array_split(rows, 8):
        list(windows.add(part, int(part["clock"][-1]) + 6 * SECOND * (rate > 1000)))
        kept = save_windows(windows, 3)["windows"]
        loads = [
            (len(held := kept["held"][kept["queue"] == queue]), held.sum()) for queue in range(1, QUEUES)
        ]
        assert windows.store.refuges[3, 1:].tolist() == loads


def longest_run(buckets):
    return np.diff(np.flatnonzero(buckets == 0), prepend=-1).max() - 1


def test_keys_made_to_collide_in_one_table_are_spread_out_in_the_next():
    studied, keys = table.new_table(1 << 19), np.zeros((1 << 19, 5), np.int64)
    keys[:, 1] = np.arange(len(keys))
    table.insert_all(studied, keys)
    buckets = studied.buckets[studied.buckets != 0]
    colliding = keys[(buckets[buckets >> 32 & 0x7FF < 4] & 0xFFFFFFFF) - 1][:900]
    same_seed, own_seed = table.new_table(1024), table.new_table(1024)
    same_seed.state["seed"] = studied.state["seed"]
    for each in (same_seed, own_seed):
        table.insert_all(each, colliding)
    assert longest_run(same_seed.buckets) > 800 > 200 > longest_run(own_seed.buckets)


def test_the_seeds_change_no_result_even_when_every_table_overflows():
    packets = in_order(scan(np.linspace(0, 60, 100)), flood(20_000, 3, end=60))

    def result():
        windows, rows = Windows(64), to_rows(joined(Meter("live", 256).flows([packets]), FLOW))
        return [frames.heads.tolist() for frames in (*windows.add(rows), *windows.finish())]

    assert result() == result()


def probe(port, version=4):
    ip = IP(src=SCANNER, dst=TARGET, id=port) if version == 4 else IPv6(src="fd00::66", dst="fd00::10")
    return ip / TCP(sport=40000, dport=port, flags="S", seq=port, options=[("MSS", 1460)])


def in_pieces(port):
    return fragment(probe(port), 8)


def in_ipv6_pieces(port):
    ip, tcp = probe(port, 6), bytes(probe(port, 6)[TCP])
    ip.remove_payload()
    return [
        ip / IPv6ExtHdrFragment(nh=6, id=port, offset=at, m=at < 2) / tcp[8 * at : 8 * at + 8]
        for at in range(3)
    ]


def in_tunnels(port):
    return [bytes(IP(src="192.0.2.1", dst="192.0.2.2", proto=4, len=0)) * 70 + bytes(probe(port))]


def behind_extensions(port):
    ip, tcp = probe(port, 6), bytes(probe(port, 6)[TCP])
    ip.remove_payload()
    ip.nh = 60
    return [ip / (bytes([60, *[0] * 7]) * 99 + bytes([6, *[0] * 7]) + tcp)]


@pytest.mark.parametrize("disguise", [in_pieces, in_ipv6_pieces, in_tunnels, behind_extensions])
def test_a_scan_is_found_in_tiny_fragments_and_behind_any_number_of_headers(model, disguise):
    frames = [(START + port / 100, frame) for port in range(1, 61) for frame in disguise(port)]
    capture = pcap(frames, link_type=101)
    report = scan_captures(captures_of(capture), Analysis(model))
    assert scans_in(report) in ([(SCANNER, 60)], [("fd00::66", 60)])
    assert set(flows_of(capture)[["protocol", "syn", "fwd_bytes"]].tolist()) == {(6, 1, 0)}
    assert report.coverage.skipped_packets == {}


def test_a_tunnel_that_cannot_be_read_is_counted(model):
    junk = IP(src=SCANNER, dst=TARGET) / UDP(sport=9, dport=4789) / bytes(40)
    report = scan_captures(captures_of(pcap([(START, junk)], link_type=101)), Analysis(model))
    assert counter_notes(report.coverage.counters) == ["1 flows are tunnels whose content could not be read"]


def test_a_flood_of_fragments_is_counted_and_hides_no_scan(model):
    firsts, laters = flood(4 * MAX_DATAGRAMS, end=5), flood(4 * MAX_DATAGRAMS, begin=5, end=10)
    firsts["fragment"], laters["fragment"] = FIRST_FRAGMENT, LATER_FRAGMENT
    report = report_of(model, in_order(firsts, laters, scan(np.linspace(0, 10, 100))))
    assert scans_in(report) == [(SCANNER, 100)]
    assert report.coverage.counters["orphan_fragments"] == 3 * MAX_DATAGRAMS


@pytest.mark.parametrize("place", [0, 1, 100, 198, 199])
@pytest.mark.parametrize("wild", [0, 2**32 - 1])
def test_one_wild_timestamp_misdates_no_incident(model, place, wild):
    packets = scan(np.arange(100) / 10)
    packets["time_ns"][place] = wild * NS
    report = scan_captures(captures_of(capture_of(packets)), Analysis(model))
    [incident] = report.incidents
    assert (incident.flows, report.coverage.flows) == (100, 100)
    assert utc(START * SECOND) <= incident.first_seen < incident.last_seen <= utc((START + 10) * SECOND)
    assert "1 of its packets took the time of a neighbour" in report.coverage.warnings[0]


@given(
    st.lists(st.sampled_from([0, 1, 3 * DAY, 3 * DAY + 1, 9000 * DAY]), min_size=1, max_size=9),
    st.integers(1, 4),
)
def test_times_are_mended_alike_in_any_batches_and_left_alone_within_an_orderly_file(seconds, batch):
    capture = pcap([(each, bytes(probe(1))) for each in seconds], link_type=101)
    times = packets_of(capture)["time_ns"] // NS
    assert (joined(captures_of(capture, batch=batch), PACKET)["time_ns"] // NS).tolist() == times.tolist()
    assert len(times) == len(seconds)
    if seconds == sorted(seconds):
        assert times[1:-1].tolist() == seconds[1:-1]


TIMES = {
    "backwards": lambda seconds: -60 * seconds,
    "a leap ahead": lambda seconds: seconds + 9000 * DAY * (seconds > 5),
    "a step back": lambda seconds: seconds - 9000 * DAY * (seconds > 5),
    "standing still": lambda seconds: 0 * seconds,
}


@pytest.mark.parametrize("name", TIMES)
def test_a_scan_is_found_whatever_time_does(model, name):
    packets = scan(seconds := np.arange(100) / 10)
    packets["time_ns"] += np.repeat(np.rint((TIMES[name](seconds) - seconds) * NS).astype(np.int64), 2)
    report = report_of(model, packets)
    assert scans_in(report) == [(SCANNER, 100)]
    assert (report.coverage.counters["late_packets"] > 0) == (name in ("backwards", "a step back"))


def test_time_that_swings_by_decades_does_not_stop_the_timers():
    swings, meter = 2000, Meter("live")
    packets = flood(3 * swings)
    packets["time_ns"] = np.tile([4 * 10**18, 0, 2 * NS], swings)
    assert sum(map(len, (*meter.add(packets), *meter.advance(9 * SECOND), *meter.drain()))) == len(packets)
    assert meter.counters["clock_steps_back"] == swings
    assert meter.now <= 4 * 10**15 + swings * (LEAP + 9 * SECOND)


class Played:
    """A tap whose packets come from memory."""

    interface, has_more, tally = "played", False, np.zeros(len(Outcome), np.int64)

    def __init__(self, file, *batches):
        self.fileno, self._batches = file.fileno, list(batches)

    def read(self):
        return self._batches.pop(0) if self._batches else np.empty(0, PACKET)

    def dropped(self):
        return 0


@pytest.mark.parametrize("taps", [1, 2])
@pytest.mark.parametrize("place", [0, 7, 19])
def test_live_a_wild_timestamp_is_mended_at_once(monkeypatch, demo_file, taps, place):
    packets = scan(np.arange(10) / 10)
    packets["time_ns"][place] = 4 * 10**18
    with demo_file.open() as file:
        live, flows = LiveMeter([Played(file, packets), Played(file)][:taps], 64), []
        for now in (START + 2, START + 9):
            monkeypatch.setattr("time.time_ns", lambda now=now: now * NS)
            flows += [*live.poll(0), *live.meter.drain()]
    flows = joined(flows, FLOW)
    assert (flows["fwd_packets"] + flows["bwd_packets"]).sum() == 20
    assert flows["clock"].max() < (START + 9) * SECOND
    assert live.counters()["retimed_packets"] == 1


@pytest.mark.parametrize("wild", ["row", "watermark", "other sensor"])
def test_after_one_wild_clock_a_short_scan_is_still_scored_on_the_next_tick(model, wild):
    rows, watch = rows_of(scan(np.arange(20) / 10)), Watch(model)
    first, last, far = int(rows["clock"][0]), int(rows["clock"][-1]), 4 * 10**15
    stray = rows_of(flood(1))
    stray["clock"] = far if wild == "row" else first
    watch.add(Batch(stray, first if wild == "row" else far, source=wild if wild == "other sensor" else ""))
    watch.add(Batch(rows, last))
    watch.add(Batch(np.empty(0, ROW), last + 2 * SECOND))
    found, counts = watch.take()
    assert max(len(each.rows) for each in found if each.subject.kind.label == "port_scan") == 20
    assert counts["retimed_flows"] == (wild == "row")
