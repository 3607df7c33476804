import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scenes import HOST, SERVER, recorded, scanned
from support import flows_of, pcap

from flowsight.capture.addresses import parse_address
from flowsight.capture.packets import ACK, PSH, RST, SYN
from flowsight.models.direction import Reply
from flowsight.models.features import to_rows
from flowsight.models.frames import paint
from flowsight.models.kinds import Kind
from flowsight.models.views import View
from flowsight.models.windows import frames_of

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
NAMED_KINDS = (1 << Kind.ANOMALY) - 1


def rows_of(step):
    return to_rows(flows_of(recorded(step)))


@given(st.integers(1, 32767), st.integers(32768, 65535), st.booleans())
def test_without_a_handshake_the_side_with_the_ephemeral_port_is_the_originator(service, own, server_first):
    def step(r):
        ends = [(SERVER, service), (HOST, own)][:: 1 if server_first else -1]
        r.send(0, *ends, 100, PSH | ACK)
        r.send(0.1, *ends[::-1], flags=ACK)

    [row] = rows_of(step)
    assert (row["src_lo"], row["dst_port"]) == (parse_address(HOST)[1], service)


def test_later_slices_keep_the_direction_of_a_handshake_whatever_the_ports():
    def step(r):
        r.handshake(0, (HOST, 800), (SERVER, 40_000), 0.001)
        for second in range(1, 40):
            r.send(second, (SERVER, 40_000), (HOST, 800), 100, PSH | ACK)

    assert rows_of(step)["dst_port"].tolist() == [40_000] * 4


def test_a_connection_of_which_only_the_server_is_seen_is_still_the_client_s():
    def step(r):
        r.send(0, (SERVER, 443), (HOST, 50_000), flags=SYN | ACK)
        r.send(0.1, (SERVER, 443), (HOST, 50_000), 1400, ACK)

    assert rows_of(step)[["dst_port", "bwd_bytes"]].tolist() == [(443, 1400)]


@pytest.mark.parametrize(("sequences", "attempts"), [([7, 7, 7, 7], 1), ([7, 8, 9, 10], 4)])
def test_a_retransmitted_syn_is_no_new_attempt_but_a_reused_port_is(sequences, attempts):
    syns = [ETHER / IP(src=HOST, dst=SERVER) / TCP(sport=50_000, seq=sequence) for sequence in sequences]
    rows = to_rows(flows_of(pcap(zip((0, 3, 9, 21), syns, strict=True))))
    assert (len(rows), (rows["own"]["present"] > 0).sum()) == (4, attempts)


def test_a_scan_s_retries_are_not_counted(model):
    def step(r):
        for port in range(1, 301):
            client = r.client(HOST)
            for delay in (0, 3, 9):
                r.send(port / 100 + delay, client, (SERVER, port), flags=SYN)

    assert [(each.kind, each.flows) for each in scanned(model, step)] == [("port_scan", 300)]


@pytest.mark.parametrize(
    ("layer", "is_held"),
    [
        (IP(src=HOST, dst="239.255.255.250"), False),
        (IP(src=HOST, dst="255.255.255.255"), False),
        (IP(src=HOST, dst="192.168.1.255"), False),
        (IPv6(src="fe80::1", dst="ff02::c"), False),
        (IP(src=HOST, dst="198.51.100.255"), True),
        (IPv6(src="fe80::1", dst="fe80::ff"), True),
    ],
)
def test_broadcast_and_multicast_enter_no_window(layer, is_held):
    flows = flows_of(
        pcap((port / 1000, ETHER / layer / UDP(sport=40_000, dport=port)) for port in range(1, 40))
    )
    assert bool(list(frames_of([flows]))) == is_held


@pytest.mark.parametrize("reply", [SYN | ACK, RST | ACK, RST, "dns", "unreachable", "pong"])
def test_backscatter_fits_no_outline_of_its_sender_s(reply):
    def step(r):
        for number in range(200):
            time, peer = number / 1000, f"198.18.0.{number}"
            if reply in ("unreachable", "pong"):
                r.icmp(time, SERVER, peer, 3 if reply == "unreachable" else 0)
            elif reply == "dns":
                r.send(time, (SERVER, 53), (peer, 40_000), 90)
            else:
                r.send(time, (SERVER, 25_565), (peer, 40_000), flags=reply)

    [frames] = frames_of([flows_of(recorded(step))])
    assert View.ORIGINATOR in frames.heads["viewpoint"]
    assert not len(paint(frames, NAMED_KINDS).heads)


def test_a_client_that_goes_on_to_send_data_was_answered_though_the_sensor_saw_no_answer():
    def step(r):
        client = r.client(HOST)
        for time, size, flags in ((0, 0, SYN), (0.03, 0, ACK), (0.04, 500, PSH | ACK)):
            r.send(time, client, (SERVER, 443), size, flags)

    assert rows_of(step)["reply"].tolist() == [Reply.DATA]
