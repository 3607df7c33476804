"""One TCP packet under each link type and in each tunnel."""

from scapy.contrib.geneve import GENEVE
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import GRE, IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether, Loopback
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.vxlan import VXLAN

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
