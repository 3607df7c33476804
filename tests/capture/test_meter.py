import ipaddress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP, fragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, fragment6
from support import captures_of, flows_of, joined, packets_of, pcap, split_pcap

from flowsight.capture import table
from flowsight.capture.addresses import community_id, parse_address
from flowsight.capture.meter import Meter
from flowsight.capture.packets import ACK, FIN, PSH, RST, SYN
from flowsight.capture.recording import START, Recording
from flowsight.capture.schema import FLOW, SECOND
from flowsight.capture.tables import row_groups, to_table

CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 80)
EXPIRIES = ["cicflowmeter", "live"]


def talk(*packets):
    """Each packet is (seconds, '>' or '<', flags or None for UDP, payload)."""
    recording = Recording()
    for time, way, flags, size in packets:
        recording.send(time, *((CLIENT, SERVER) if way == ">" else (SERVER, CLIENT)), size, flags)
    return recording.pcap()


def seconds(flows, field):
    return (flows[field] / SECOND - START).round(3).tolist()


def counts(flows):
    return flows[["fwd_packets", "bwd_packets"]].tolist()


def test_columns_of_a_small_connection():
    capture = talk(
        (0, ">", SYN, 0), (0.5, "<", SYN | ACK, 0), (1, ">", PSH | ACK, 100), (8, "<", PSH | ACK, 300)
    )
    [row] = to_table(flows_of(capture, "cicflowmeter")).to_pylist()
    expected = {
        "Flow Duration": 8e6,
        "Flow Bytes/s": 50,
        "Fwd Packet Length Std": 50 * 2**0.5,
        "Packet Length Variance": 20_000,
        "Flow IAT Max": 7e6,
        "Subflow Bwd Bytes": 300,
        "Active Mean": 1e6,
        "Idle Min": 7e6,
        "SYN Flag Count": 2,
        "ICMP Type": -1,
    }
    assert row["Flow ID"] == "10.0.0.1-10.0.0.2-40000-80-6"
    assert {heading: row[heading] for heading in expected} == pytest.approx(expected)


def test_cicflowmeter_splits_after_120_seconds_and_the_continuation_keeps_its_direction():
    capture = talk((0, ">", SYN, 0), (120, ">", ACK, 0), (120.000001, "<", ACK, 0), (9000, "<", ACK, 0))
    flows = flows_of(capture, "cicflowmeter")
    assert counts(flows) == [(2, 0), (0, 1), (0, 1)]
    assert set(flows["dst_port"]) == {80}


def test_cicflowmeter_keeps_a_closed_flow_until_the_next_syn():
    capture = talk((0, ">", SYN, 0), (1, "<", RST, 0), (50, ">", ACK, 0), (51, "<", SYN, 0))
    table = to_table(flows_of(capture, "cicflowmeter"))
    assert table["Total Fwd Packet"].to_pylist() == [2, 1]
    assert table["Src Port"].to_pylist() == [40000, 80]
    assert set(table["Flow ID"].to_pylist()) == {"10.0.0.1-10.0.0.2-40000-80-6"}


def test_live_unanswered_and_closed_flows_leave_after_two_seconds():
    assert seconds(flows_of(talk((0, ">", SYN, 0))), "clock") == [2]
    closing = [(3, ">", FIN | ACK, 0), (3.1, "<", FIN | ACK, 0), (3.2, ">", ACK, 0)]
    flows = flows_of(talk((0, ">", SYN, 0), (0.1, "<", SYN | ACK, 0), *closing))
    assert (seconds(flows, "clock"), counts(flows)) == ([5.1], [(3, 2)])


def test_live_long_flows_leave_in_slices_of_ten_seconds():
    flows = flows_of(talk(*((step * 0.3, "><"[step % 2], None, 50) for step in range(100))))
    assert seconds(flows, "clock") == [10, 20.2, 30.4]
    assert set(flows["src_port"]) == {40000}


def test_only_live_tells_directions_apart_on_loopback():
    recording = Recording()
    recording.exchange(0, ("127.0.0.1", 5000), ("127.0.0.1", 53), 30, 60, 0.1)
    assert [counts(flows_of(recording.pcap(), expiry)) for expiry in EXPIRIES] == [[(2, 0)], [(1, 1)]]


@pytest.mark.parametrize("version", [4, 6])
def test_fragments_join_their_flow_live_and_are_protocol_0_for_cicflowmeter(version):
    udp = UDP(sport=5, dport=6) / bytes(3000)
    if version == 4:
        pieces = fragment(IP(src="10.0.0.1", dst="10.0.0.2") / udp, 1200)
    else:
        pieces = fragment6(IPv6(src="::1", dst="::2") / IPv6ExtHdrFragment(id=9) / udp, 1280)
    capture = pcap(((number / 100, piece) for number, piece in enumerate(pieces)), link_type=101)
    assert flows_of(capture)[["protocol", "dst_port", "fwd_packets", "fwd_bytes"]].tolist() == [
        (17, 6, 3, 3000)
    ]
    assert flows_of(capture, "cicflowmeter")[["protocol", "fwd_packets"]].tolist() == [(17, 1), (0, 2)]


def test_live_counts_a_mirror_port_s_copies_once(demo):
    header, records = split_pcap(demo)
    meter = Meter("live")
    flows = joined(meter.flows(captures_of(header + b"".join(record * 2 for record in records))), FLOW)
    assert (flows == flows_of(demo)).all()
    assert meter.counters["doubled_packets"] == len(records)


@pytest.mark.parametrize("expiry", EXPIRIES)
def test_a_full_table_exports_early_and_loses_no_packet(demo, expiry):
    meter = Meter(expiry, max_flows=16)
    flows = joined(meter.flows(captures_of(demo)), FLOW)
    assert (flows["fwd_packets"] + flows["bwd_packets"]).sum() == len(packets_of(demo))
    assert meter.counters["early_exports"] > 1000


def test_timers_still_fire_after_one_wild_timestamp():
    header, records = split_pcap(talk(*((step, "><"[step % 2], ACK, 50) for step in range(60))))
    wild = split_pcap(talk((10**8, ">", None, 1)))[1]
    flows = flows_of(header + b"".join(wild + records))
    assert len(flows) >= 6
    assert (np.diff(flows["clock"]) >= 0).all()


PACKETS = st.tuples(
    st.sampled_from([0, 0.001, 0.9, 3, 11, 121]),
    st.sampled_from("<>"),
    st.sampled_from([None, SYN, SYN | ACK, ACK, FIN | ACK, RST]),
    st.integers(0, 9),
)


@given(
    st.lists(PACKETS, min_size=1, max_size=50),
    st.sampled_from(EXPIRIES),
    st.integers(1, 7),
    st.integers(1, 3),
)
def test_flows_do_not_depend_on_batches_and_hold_every_byte(packets, expiry, packet_batch, flow_batch):
    times = np.cumsum([packet[0] for packet in packets])
    capture = talk(*((time, *packet[1:]) for time, packet in zip(times, packets, strict=True)))
    whole = flows_of(capture, expiry, max_flows=16)
    assert (
        joined(Meter(expiry, 16, flow_batch).flows(captures_of(capture, batch=packet_batch)), FLOW) == whole
    ).all()
    assert (whole["fwd_bytes"] + whole["bwd_bytes"]).sum() == sum(packet[3] for packet in packets)
    assert (np.diff(whole["clock"]) >= 0).all()


@given(st.lists(st.integers(0, 30), max_size=200))
def test_the_table_agrees_with_a_dictionary(keys):
    ours, theirs = table.new_table(16), {}
    for key in ((number, 0, 0, 0, 0) for number in keys):
        assert table.find(ours, key) == theirs.get(key, table.NONE)
        if key in theirs:
            table.remove(ours, theirs.pop(key))
        elif len(theirs) < 16:
            theirs[key] = table.insert(ours, key)
        assert len(set(theirs.values())) == len(theirs)


GROUPS = st.lists(st.sampled_from([0, 0, 1, 0xAB, 0xF00, 0xFFFE]), min_size=8, max_size=8)


@given(
    st.ip_addresses(v=4)
    | GROUPS.map(lambda groups: ipaddress.ip_address(":".join(f"{each:x}" for each in groups)))
)
def test_addresses_are_written_as_the_standard_library_writes_them(address):
    flows = np.zeros(1, FLOW)
    flows["src_hi"], flows["src_lo"] = parse_address(str(address))
    assert to_table(flows)["Src IP"].to_pylist() == [str(address)]


def test_row_groups_hold_the_same_rows_at_any_size(demo):
    flows = flows_of(demo)[:500]
    assert [
        row for group in row_groups([flows[:70], flows[70:]], 33) for row in group.to_pylist()
    ] == to_table(flows).to_pylist()


@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        (("128.232.110.120", "66.35.250.204", 6, 34855, 80), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("66.35.250.204", "128.232.110.120", 6, 80, 34855), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("192.168.0.89", "192.168.0.1", 1, 8, 0), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (("192.168.0.1", "192.168.0.89", 1, 0, 0), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
    ],
)
def test_community_ids_match_the_specification(flow, expected):
    assert community_id(parse_address(flow[0]), parse_address(flow[1]), *flow[2:]) == expected
