"""From a frame's bytes to a packet record, by the innermost IP header.

``end`` is where the captured bytes stop and bounds every read. ``stop`` is where the datagram stopped
on the wire and gives every length, so a snap length that keeps the headers changes nothing.
"""

from flowsight.capture.jit import Array, Record, inline
from flowsight.capture.links import (
    CUT_SHORT,
    FOREIGN,
    GENEVE_PORT,
    IPV4,
    IPV6,
    UNSUPPORTED,
    VXLAN_PORTS,
    first_layer,
    strip_gre,
    strip_layer,
    strip_udp_tunnel,
)
from flowsight.capture.packets import (
    FIRST_FRAGMENT,
    ICMP,
    ICMPV6,
    IPV4_PREFIX,
    LATER_FRAGMENT,
    SCTP,
    TCP,
    UDP,
    WHOLE,
    Outcome,
)
from flowsight.capture.table import mix
from flowsight.capture.wire import be16, be32, be64, u8

# Link, tunnel and IP headers in one frame; also the cap on IPv6 extension headers. It is more than a jumbo
# frame holds, so nothing hides behind it, and the work stays in proportion to the bytes.
MAX_HEADERS = 4096
LONGEST_TCP_HEADER = 60
IP_IN_IP, IPV6_IN_IP, GRE = 4, 41, 47
EXTENSIONS = HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION_OPTIONS = 0, 43, 44, 51, 60


@inline
def read_ipv4(data: Array, at: int, end: int, stop: int, packet: Record) -> tuple[Outcome, int, int, int]:
    """Returns the outcome, where the content starts and stops, and a fragment's place in its datagram."""
    if at + 20 > end:
        return Outcome.HEADERS_CUT_SHORT, at, stop, 0
    version, size, total = u8(data, at) >> 4, 4 * (u8(data, at) & 0x0F), be16(data, at + 2)
    if total:  # segmentation offload leaves it 0: the datagram then fills the frame
        stop = at + total
    if version != 4 or size < 20 or at + size > stop:
        return Outcome.MALFORMED, at, stop, 0
    offset, more = be16(data, at + 6) & 0x1FFF, u8(data, at + 6) & 0x20
    packet.fragment = LATER_FRAGMENT if offset else FIRST_FRAGMENT if more else WHOLE
    packet.datagram, packet.protocol = be16(data, at + 4), u8(data, at + 9)
    packet.digest = be32(data, at + 4)
    packet.src_hi, packet.src_lo = 0, IPV4_PREFIX | be32(data, at + 12)
    packet.dst_hi, packet.dst_lo = 0, IPV4_PREFIX | be32(data, at + 16)
    return Outcome.DECODED, at + size, stop, 8 * offset


@inline
def read_ipv6(data: Array, at: int, end: int, stop: int, packet: Record) -> tuple[Outcome, int, int, int]:
    if at + 40 > end:
        return Outcome.HEADERS_CUT_SHORT, at, stop, 0
    if u8(data, at) >> 4 != 6:
        return Outcome.MALFORMED, at, stop, 0
    length, packet.protocol = be16(data, at + 4), u8(data, at + 6)
    packet.src_hi, packet.src_lo = be64(data, at + 8), be64(data, at + 16)
    packet.dst_hi, packet.dst_lo = be64(data, at + 24), be64(data, at + 32)
    packet.fragment, packet.datagram, packet.digest = WHOLE, 0, 0
    at, offset = at + 40, 0
    if length:  # 0 in a jumbogram and under segmentation offload
        stop = at + length
    for _ in range(MAX_HEADERS):
        extension = packet.protocol
        if extension not in EXTENSIONS or packet.fragment == LATER_FRAGMENT:
            return Outcome.DECODED if at <= stop else Outcome.MALFORMED, at, stop, 8 * offset
        if at + 8 > end:
            return Outcome.HEADERS_CUT_SHORT, at, stop, 0
        packet.protocol, units = u8(data, at), u8(data, at + 1)
        if extension == FRAGMENT:
            offset, more = be16(data, at + 2) >> 3, u8(data, at + 3) & 1
            packet.fragment = LATER_FRAGMENT if offset else FIRST_FRAGMENT if more else WHOLE
            packet.datagram = be32(data, at + 4)
            packet.digest = mix(packet.datagram, offset)
            at += 8
        else:
            at += 4 * (units + 2) if extension == AUTHENTICATION else 8 * (units + 1)
    return Outcome.NESTED_TOO_DEEP, at, stop, 0


@inline
def read_later_fragment(data: Array, at: int, end: int, stop: int, offset: int, packet: Record) -> None:
    """Only evasion, such as ``nmap -f``, splits a TCP header. Its pieces give flags, and are no payload."""
    in_header = max(LONGEST_TCP_HEADER - offset, 0) * (packet.protocol == TCP)
    packet.payload = max(stop - at - in_header, 0)
    if packet.protocol == TCP and offset == 8 and at + 8 <= end:
        packet.flags, packet.window = u8(data, at + 5), be16(data, at + 6)


@inline
def read_transport(data: Array, at: int, end: int, stop: int, offset: int, packet: Record) -> Outcome:
    packet.src_port = packet.dst_port = packet.window = packet.header = packet.flags = 0
    packet.icmp_type = packet.icmp_code = packet.payload = 0
    protocol = packet.protocol
    has_ports, is_icmp = protocol in (TCP, UDP, SCTP), protocol in (ICMP, ICMPV6)
    if packet.fragment == LATER_FRAGMENT:
        if has_ports:
            read_later_fragment(data, at, end, stop, offset, packet)
        return Outcome.DECODED
    has_flags = protocol == TCP and (packet.fragment == WHOLE or at + 16 <= stop)
    needed = 16 if has_flags else 4 if has_ports or is_icmp else 0
    if at + needed > stop:
        return Outcome.MALFORMED
    if needed and at + needed > end:
        return Outcome.HEADERS_CUT_SHORT
    if is_icmp:
        packet.icmp_type, packet.icmp_code = u8(data, at), u8(data, at + 1)
        packet.digest = mix(packet.digest, be32(data, at))
    elif has_ports:
        size = 8 if protocol == UDP else 20 if protocol == TCP else 12
        if has_flags:
            size, packet.flags, packet.window = (
                4 * (u8(data, at + 12) >> 4),
                u8(data, at + 13),
                be16(data, at + 14),
            )
            packet.digest = mix(mix(packet.digest, be32(data, at + 12)), be64(data, at + 4))
            if packet.fragment == WHOLE:
                packet.datagram = be32(data, at + 4)
            if size < 20:
                return Outcome.MALFORMED
        elif at + size <= end:  # the checksum tells packets of one size apart
            packet.digest = mix(packet.digest, be32(data, at + size - 4))
        packet.src_port, packet.dst_port = be16(data, at), be16(data, at + 2)
        packet.header, packet.payload = size, max(stop - at - size, 0)
        packet.digest += packet.payload
    return Outcome.DECODED


@inline
def is_tunnel(protocol: int, dst_port: int) -> bool:
    is_overlay = protocol == UDP and (dst_port in VXLAN_PORTS or dst_port == GENEVE_PORT)
    return is_overlay or protocol in (IP_IN_IP, IPV6_IN_IP, GRE)


@inline
def enter_tunnel(data: Array, at: int, end: int, packet: Record) -> tuple[int, int]:
    """The layer inside a decoded packet and its offset; FOREIGN when the packet is no tunnel."""
    if packet.fragment == LATER_FRAGMENT or not is_tunnel(packet.protocol, packet.dst_port):
        return FOREIGN, at
    if packet.protocol == UDP:
        return strip_udp_tunnel(data, at + 8, end, packet.dst_port)
    if packet.protocol == GRE:
        return strip_gre(data, at, end)
    return IPV4 if packet.protocol == IP_IN_IP else IPV6, at


@inline
def decode(data: Array, at: int, end: int, stop: int, link_type: int, out: Array, count: int) -> Outcome:
    """Decodes all but the time into ``out[count]``, with ``out[count + 1]`` as scratch.

    A tunnel whose content cannot be read stays a packet between its two ends, so that sending junk to
    a tunnel's port hides nothing.
    """
    layer = first_layer(link_type)
    if layer == UNSUPPORTED:
        return Outcome.UNSUPPORTED_LINK_TYPE
    inner = 0
    failure = Outcome.NESTED_TOO_DEEP
    for _ in range(MAX_HEADERS):
        if layer in (IPV4, IPV6):
            packet = out[count + inner]
            if layer == IPV4:
                outcome, at, stop, offset = read_ipv4(data, at, end, stop, packet)
            else:
                outcome, at, stop, offset = read_ipv6(data, at, end, stop, packet)
            end = min(end, stop)
            if outcome == Outcome.DECODED:
                outcome = read_transport(data, at, end, stop, offset, packet)
            if outcome != Outcome.DECODED:
                failure = outcome
                break
            if inner:
                out[count] = packet
            inner = 1
            layer, at = enter_tunnel(data, at, end, packet)
        else:
            layer, at = strip_layer(data, at, end, layer)
        if layer in (FOREIGN, CUT_SHORT):
            failure = Outcome.NOT_IP if layer == FOREIGN else Outcome.HEADERS_CUT_SHORT
            break
    return Outcome.DECODED if inner else failure
