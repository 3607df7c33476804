"""Addresses outside kernels: pairs of signed words, their text, and Community IDs."""

import base64
import hashlib
import ipaddress
import socket
import struct
from collections.abc import Iterable
from typing import TypeAlias

from flowsight.capture.packets import ICMP, ICMPV6, IPV4_PREFIX, SCTP, TCP, UDP

Address: TypeAlias = tuple[int, int]

_WORDS = struct.Struct(">qq")
_MAPPED = _WORDS.pack(0, IPV4_PREFIX)[:12]
_REQUESTS_AND_REPLIES = {
    ICMP: [(8, 0), (13, 14), (15, 16), (10, 9), (17, 18)],
    ICMPV6: [(128, 129), (133, 134), (135, 136), (130, 131), (139, 140), (144, 145)],
}
_COUNTERPARTS = {
    protocol: dict(pairs) | {reply: request for request, reply in pairs}
    for protocol, pairs in _REQUESTS_AND_REPLIES.items()
}


def parse_address(text: str) -> Address:
    """Raises ValueError for anything but an IPv4 or IPv6 address."""
    try:  # ten times faster, and flow files hold millions
        if ":" in text:
            return _WORDS.unpack(socket.inet_pton(socket.AF_INET6, text))
        return 0, IPV4_PREFIX | int.from_bytes(socket.inet_pton(socket.AF_INET, text))
    except (OSError, ValueError):
        return _WORDS.unpack(ipaddress.ip_address(text).packed)


def _packed(address: Address) -> bytes:
    return _WORDS.pack(*address).removeprefix(_MAPPED)


def to_ip(address: Address) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    packed = _packed(address)
    return ipaddress.IPv4Address(packed) if len(packed) == 4 else ipaddress.IPv6Address(packed)


def community_id(src: Address, dst: Address, protocol: int, src_port: int, dst_port: int) -> str:
    """Version 1, seed 0. For ICMP the ports are the type and the code."""
    ordered = True
    if protocol in _COUNTERPARTS:
        ordered = src_port in _COUNTERPARTS[protocol]
        dst_port = _COUNTERPARTS[protocol].get(src_port, dst_port)
    ends = [(_packed(src), src_port), (_packed(dst), dst_port)]
    (first, first_port), (second, second_port) = sorted(ends) if ordered else ends
    has_ports = protocol in (TCP, UDP, SCTP, ICMP, ICMPV6)
    ports = struct.pack(">HH", first_port, second_port) if has_ports else b""
    digest = hashlib.sha1(b"\0\0" + first + second + bytes([protocol, 0]) + ports, usedforsecurity=False)
    return "1:" + base64.b64encode(digest.digest()).decode()


def is_within(address: Address, networks: Iterable[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> bool:
    ip = to_ip(address)
    return any(ip in network for network in networks)
