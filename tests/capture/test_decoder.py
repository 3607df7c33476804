import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, Dot1Q
from scapy.layers.sctp import SCTP
from support import captures_of, packets_of, pcap
from wrappings import INNER, LINK, OUTER, OUTER6, WRAPPINGS

from flowsight.capture.addresses import parse_address

FIELDS = ["src_port", "dst_port", "protocol", "header", "payload"]


def decoded(frame, **options):
    [packet] = packets_of(pcap([(1, frame)], **options))
    return packet


@pytest.mark.parametrize("name", WRAPPINGS)
def test_the_innermost_packet_is_read_whether_or_not_its_payload_was_kept(name):
    link_type, frame = WRAPPINGS[name]
    for snap in (65535, len(frame) - 300):
        packet = decoded(frame, link_type=link_type, snap=snap)
        assert packet[FIELDS].item() == (1234, 80, 6, 20, 300)
        assert packet[["src_hi", "src_lo"]].item() == parse_address("10.0.0.1")
        assert (packet["flags"], packet["window"]) == (0x18, 99)


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (bytes(LINK / OUTER / TCP(sport=1, dport=2)) + bytes(6), (1, 2, 6, 20, 0)),
        (bytes(LINK / Dot1Q() / OUTER / TCP(sport=1, dport=2)) + bytes(6), (1, 2, 6, 20, 0)),
        (
            LINK / IP(src="1.1.1.1", dst="2.2.2.2", len=0) / TCP(sport=1, dport=2) / bytes(9000),
            (1, 2, 6, 20, 9000),
        ),
        (
            LINK / OUTER6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / UDP(sport=1, dport=2) / b"abc",
            (1, 2, 17, 8, 3),
        ),
        (LINK / OUTER / SCTP(sport=1, dport=2) / bytes(20), (1, 2, 132, 12, 20)),
        (LINK / OUTER / ICMP(type=3) / INNER, (0, 0, 1, 0, 0)),
        (LINK / OUTER / UDP(sport=1, dport=4789) / (b"\x08" + bytes(39)), (1, 4789, 17, 8, 40)),
    ],
    ids=[
        "padding",
        "padding behind a tag",
        "offload",
        "extensions",
        "sctp",
        "quoted header",
        "junk in a tunnel",
    ],
)
def test_lengths_come_from_the_headers(frame, expected):
    assert decoded(frame)[FIELDS].item() == expected


def test_each_skipped_frame_is_counted_with_its_reason():
    frames = [
        LINK / ARP(hwsrc=LINK.src, psrc="10.0.0.1"),
        bytes(LINK / INNER)[:40],
        LINK / IP(src="1.1.1.1", dst="2.2.2.2", ihl=2) / TCP(),
        bytes(12) + b"\x81\x00\x00\x00" * 4096 + b"\x08\x00" + bytes(INNER),
        LINK / INNER,
    ]
    captures = captures_of(pcap(enumerate(frames)))
    assert sum(map(len, captures)) == 1
    assert captures.skipped == {"not_ip": 1, "headers_cut_short": 1, "malformed": 1, "nested_too_deep": 1}
