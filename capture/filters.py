"""Classic BPF programs for packet sockets."""

import ctypes
import socket
import struct

from flowsight.capture.decoder import EXTENSIONS
from flowsight.capture.errors import FlowsightError
from flowsight.capture.links import IPV6

SNAP_LENGTH = 384  # Geneve with full options around IPv6 and TCP; of most packets the kernel copies no more
_INSTRUCTION = struct.Struct("HBBI")  # code, two jumps, constant
_RETURN, _SO_ATTACH_FILTER = 0x06, 26
REJECT_ALL = _INSTRUCTION.pack(_RETURN, 0, 0, 0)
_LOAD_WORD, _LOAD_BYTE, _JUMP, _JUMP_IF_EQUAL = 0x20, 0x30, 0x05, 0x15
_ETHER_TYPE, _NETWORK_HEADER = 0xFFFFF000, 0xFFF00000  # Linux's SKF_AD_PROTOCOL and SKF_NET_OFF
# How an accepted packet ends. Any sender can pad IPv6 with extension headers until the ports are out of sight.
_KEEP = [
    (_LOAD_WORD, 0, 0, _ETHER_TYPE),
    (_JUMP_IF_EQUAL, 0, len(EXTENSIONS) + 1, IPV6),
    (_LOAD_BYTE, 0, 0, _NETWORK_HEADER + 6),
    *((_JUMP_IF_EQUAL, len(EXTENSIONS) - at, 0, header) for at, header in enumerate(EXTENSIONS)),
    (_RETURN, 0, 0, SNAP_LENGTH),
    (_RETURN, 0, 0, 0xFFFF),
]


def compile_filter(expression: str | None, link_type: int) -> bytes:
    """A tcpdump expression, or None for everything, as a program that keeps only headers."""
    steps = _libpcap_steps(expression, link_type) if expression else []
    steps = [
        (_JUMP, 0, 0, len(steps) - at - 1) if code == _RETURN and k else (code, yes, no, k)
        for at, (code, yes, no, k) in enumerate(steps)
    ]
    return b"".join(_INSTRUCTION.pack(*step) for step in steps + _KEEP)


def _libpcap_steps(expression: str, link_type: int) -> list[tuple[int, int, int, int]]:
    from scapy.arch.common import compile_filter as compile_with_libpcap
    from scapy.error import Scapy_Exception

    try:
        program = compile_with_libpcap(expression, linktype=link_type)
    except ImportError as error:
        raise FlowsightError("--filter needs libpcap; install it (Debian: libpcap0.8)") from error
    except Scapy_Exception as error:
        raise FlowsightError(
            f"{expression!r} is not a filter that libpcap understands; see pcap-filter(7)"
        ) from error
    return list(
        _INSTRUCTION.iter_unpack(ctypes.string_at(program.bf_insns, program.bf_len * _INSTRUCTION.size))
    )


def attach(sock: socket.socket, program: bytes) -> None:
    held = ctypes.create_string_buffer(program)
    sock.setsockopt(
        socket.SOL_SOCKET,
        _SO_ATTACH_FILTER,
        struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(held)),
    )
