"""Classic BPF programs for packet sockets."""

import ctypes
import socket
import struct

from flowsight.capture.errors import FlowsightError

SNAP_LENGTH = 384  # Geneve with full options around IPv6 and TCP; the kernel copies no more of a packet
_INSTRUCTION = struct.Struct("HBBI")  # code, two jumps, constant
_RETURN, _SO_ATTACH_FILTER = 0x06, 26
REJECT_ALL = _INSTRUCTION.pack(_RETURN, 0, 0, 0)


def compile_filter(expression: str | None, link_type: int) -> bytes:
    """A tcpdump expression, or None for everything, as a program that keeps only headers."""
    if not expression:
        return _INSTRUCTION.pack(_RETURN, 0, 0, SNAP_LENGTH)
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
    steps = _INSTRUCTION.iter_unpack(ctypes.string_at(program.bf_insns, program.bf_len * _INSTRUCTION.size))
    return b"".join(
        _INSTRUCTION.pack(code, yes, no, min(k, SNAP_LENGTH) if code == _RETURN else k)
        for code, yes, no, k in steps
    )


def attach(sock: socket.socket, program: bytes) -> None:
    held = ctypes.create_string_buffer(program)
    sock.setsockopt(
        socket.SOL_SOCKET,
        _SO_ATTACH_FILTER,
        struct.pack("HP", len(program) // _INSTRUCTION.size, ctypes.addressof(held)),
    )
