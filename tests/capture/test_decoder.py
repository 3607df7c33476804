import pytest
from scapy.contrib.geneve import GENEVE
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import GRE, ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether, Loopback
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN
from support import captures_of, packets_of, pcap

from flowsight.capture.addresses import parse_address

LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
OUTER, OUTER6 = IP(src="192.0.2.1", dst="192.0.2.2"), IPv6(src="2001:db8::a", dst="2001:db8::b")
INNER = IP(src="10.0.0.1", dst="10.0.0.2") / TCP(sport=1234, dport=80, flags="PA", window=99) / bytes(300)
WRAPPINGS = {
    "ethernet": (1, LINK / INNER),
    "qinq": (1, LINK / Dot1AD() / Dot1Q() / INNER),
    "mpls": (1, LINK / MPLS(s=0) / MPLS(s=1) / INNER),
    "pppoe": (1, LINK / PPPoE() / PPP() / INNER),
    "raw": (101, INNER),
    "loopback": (0, Loopback() / INNER),
    "sll": (113, CookedLinux() / INNER),
    "sll2": (276, CookedLinuxV2() / INNER),
    "ip in ip": (1, LINK / OUTER / INNER),
    "ip in ipv6": (1, LINK / OUTER6 / INNER),
    "gre with options": (1, LINK / OUTER / GRE(chksum_present=1, key_present=1, seqnum_present=1) / INNER),
    "erspan 2": (1, LINK / OUTER / GRE(proto=0x88BE, seqnum_present=1) / (bytes(8) + bytes(LINK / INNER))),
    "erspan 3": (1, LINK / OUTER / GRE(proto=0x22EB, seqnum_present=1) / (bytes(12) + bytes(LINK / INNER))),
    "vxlan": (1, LINK / OUTER / UDP(dport=4789) / VXLAN(flags=8) / LINK / INNER),
    "geneve": (1, LINK / OUTER6 / UDP(dport=6081) / GENEVE(proto=0x6558) / LINK / INNER),
}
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
