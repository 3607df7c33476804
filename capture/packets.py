"""The decoded packet, and the reasons that a frame does not become one."""

from enum import IntEnum

from flowsight.capture.jit import layout

# An address is two signed words of its 128 bits. IPv4 is held as ::ffff:a.b.c.d.
IPV4_PREFIX = 0xFFFF << 32

PACKET = layout(
    time_ns="i8",  # since the epoch
    src_hi="i8",
    src_lo="i8",
    dst_hi="i8",
    dst_lo="i8",
    payload="i4",  # transport payload bytes, from the headers' length fields
    digest="i4",  # equal for two copies of one packet
    datagram="u4",  # the IP identification, which fragments share; of a whole TCP packet, its sequence number
    src_port="u2",
    dst_port="u2",
    window="u2",
    header="u1",  # transport header bytes
    protocol="u1",
    flags="u1",
    fragment="u1",
    icmp_type="u1",
    icmp_code="u1",
)

WHOLE, FIRST_FRAGMENT, LATER_FRAGMENT = range(3)
ICMP, IGMP, TCP, UDP, ICMPV6, SCTP = 1, 2, 6, 17, 58, 132
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))
PROTOCOL_NAMES = {ICMP: "ICMP", IGMP: "IGMP", TCP: "TCP", UDP: "UDP", ICMPV6: "IPv6-ICMP", SCTP: "SCTP"}

MAX_TIME_NS = 9 * 10**18  # the year 2255, which leaves room in a signed word


class Outcome(IntEnum):
    """What became of a frame. Every value but DECODED is a reason for skipping it."""

    DECODED = 0
    NOT_IP = 1
    HEADERS_CUT_SHORT = 2
    MALFORMED = 3
    NESTED_TOO_DEEP = 4
    UNSUPPORTED_LINK_TYPE = 5
    IMPOSSIBLE_TIME = 6

    @property
    def reason(self) -> str:
        return self.name.lower()
