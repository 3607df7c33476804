"""Link layers and tunnel headers: everything that stands in front of an IP header.

Each ``strip_*`` function takes the offset of its header and the end of the captured bytes. It returns
what comes next, as an EtherType or one of the negative values below, and the offset of that.
"""

from flowsight.capture.jit import Array, inline
from flowsight.capture.wire import be16, u8

CUT_SHORT, FOREIGN, RAW_IP, PPP, LOOPBACK, SLL, SLL2, UNSUPPORTED = range(-8, 0)
IPV4, IPV6, ETHERNET = 0x0800, 0x86DD, 0x6558
VLAN_TYPES = (0x8100, 0x88A8, 0x9100)
MPLS_TYPES = (0x8847, 0x8848)
PPPOE_SESSION, GRE_PPP, ERSPAN_1_OR_2, ERSPAN_3 = 0x8864, 0x880B, 0x88BE, 0x22EB
VXLAN_PORTS, GENEVE_PORT = (4789, 8472), 6081  # 8472 is Linux's default, which Kubernetes overlays keep

# The names of link types that are refused, for the message.
LINK_TYPE_NAMES = {
    6: "Token Ring",
    10: "FDDI",
    105: "IEEE 802.11",
    107: "Frame Relay",
    117: "OpenBSD pflog",
    119: "802.11 with Prism header",
    127: "802.11 with radiotap header",
    187: "Bluetooth HCI",
    189: "Linux USB",
    192: "PPI",
    195: "IEEE 802.15.4",
    197: "Endace ERF",
    201: "Bluetooth HCI",
    220: "Linux USB",
    227: "SocketCAN",
    239: "Linux NFLOG",
    249: "USBPcap",
    253: "Linux netlink",
}


@inline
def first_layer(link_type: int) -> int:
    """The outermost header of a frame, from its LINKTYPE number."""
    if link_type == 1:
        return ETHERNET
    if link_type in (12, 14, 101, 228, 229):
        return RAW_IP
    if link_type in (0, 108):
        return LOOPBACK
    if link_type in (9, 50):
        return PPP
    if link_type == 113:
        return SLL
    return SLL2 if link_type == 276 else UNSUPPORTED


@inline
def strip_fixed(data: Array, at: int, end: int, size: int, type_at: int) -> tuple[int, int]:
    """A header of fixed size that holds an EtherType."""
    if at + size > end:
        return CUT_SHORT, at
    return be16(data, at + type_at), at + size


@inline
def ip_version(data: Array, at: int, end: int) -> tuple[int, int]:
    if at >= end:
        return CUT_SHORT, at
    version = u8(data, at) >> 4
    return IPV4 if version == 4 else IPV6 if version == 6 else FOREIGN, at


@inline
def strip_mpls(data: Array, at: int, end: int) -> tuple[int, int]:
    """MPLS does not say what it carries: a first nibble of 0 is a pseudowire's control word."""
    if at + 5 > end:
        return CUT_SHORT, at
    bottom_of_stack = u8(data, at + 2) & 1
    if not bottom_of_stack:
        return MPLS_TYPES[0], at + 4
    return (ETHERNET, at + 8) if u8(data, at + 4) >> 4 == 0 else (RAW_IP, at + 4)


@inline
def strip_ppp(data: Array, at: int, end: int) -> tuple[int, int]:
    """The address and control bytes are optional, and an odd first byte is a compressed protocol."""
    if at + 4 > end:
        return CUT_SHORT, at
    if be16(data, at) == 0xFF03:
        at += 2
    protocol, size = (u8(data, at), 1) if u8(data, at) & 1 else (be16(data, at), 2)
    return IPV4 if protocol == 0x21 else IPV6 if protocol == 0x57 else FOREIGN, at + size


@inline
def strip_gre(data: Array, at: int, end: int) -> tuple[int, int]:
    if at + 4 > end:
        return CUT_SHORT, at
    bits, carried = be16(data, at), be16(data, at + 2)
    checksum, key, sequence, acknowledgement = bits >> 15 & 1, bits >> 13 & 1, bits >> 12 & 1, bits >> 7 & 1
    at += 4 * (1 + checksum + key + sequence + acknowledgement)
    if carried == ERSPAN_1_OR_2:  # type I has no header, and no sequence number in GRE
        return ETHERNET, at + 8 * sequence
    return PPP if carried == GRE_PPP else carried, at


@inline
def strip_erspan_3(data: Array, at: int, end: int) -> tuple[int, int]:
    if at + 12 > end:
        return CUT_SHORT, at
    has_subheader, carries_ip = u8(data, at + 11) & 1, u8(data, at + 10) >> 2 & 0x1F == 2
    return RAW_IP if carries_ip else ETHERNET, at + 12 + 8 * has_subheader


@inline
def strip_udp_tunnel(data: Array, at: int, end: int, port: int) -> tuple[int, int]:
    if at + 8 > end:
        return CUT_SHORT, at
    first = u8(data, at)
    if port in VXLAN_PORTS and first & 0x08:  # the flag for a valid network identifier
        return ETHERNET, at + 8
    if port == GENEVE_PORT and first >> 6 == 0:  # version 0, then the options' length in words
        return be16(data, at + 2), at + 8 + 4 * first
    return FOREIGN, at


@inline
def strip_layer(data: Array, at: int, end: int, layer: int) -> tuple[int, int]:
    """Steps over one header that is not IP."""
    if layer == ETHERNET:
        return strip_fixed(data, at, end, 14, 12)
    if layer in VLAN_TYPES:
        return strip_fixed(data, at, end, 4, 2)
    if layer == RAW_IP:
        return ip_version(data, at, end)
    if layer == SLL:
        return strip_fixed(data, at, end, 16, 14)
    if layer == SLL2:
        return strip_fixed(data, at, end, 20, 0)
    if layer == LOOPBACK:  # systems disagree on its address family, so the IP version decides
        return RAW_IP, at + 4
    if layer in MPLS_TYPES:
        return strip_mpls(data, at, end)
    if layer == PPPOE_SESSION:
        return PPP, at + 6
    if layer == PPP:
        return strip_ppp(data, at, end)
    if layer == ERSPAN_3:
        return strip_erspan_3(data, at, end)
    return FOREIGN, at
