"""What Linux says of a network interface."""

import ctypes
import fcntl
import socket
import struct

_GET_FLAGS, _ETHTOOL, _RUNNING = 0x8913, 0x8946, 0x40
_GET_GRO, _GET_ETHTOOL_FLAGS, _LRO = 0x2B, 0x25, 1 << 15


def _ask(interface: str, request: int, argument: int = 0) -> bytes:
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        return fcntl.ioctl(sock, request, struct.pack("16sP16x", interface.encode(), argument))


def is_running(interface: str) -> bool:
    return bool(struct.unpack_from("H", _ask(interface, _GET_FLAGS), 16)[0] & _RUNNING)


def merging_offloads(interface: str) -> list[str]:
    """The offloads that are on and merge packets before a capture sees them, by ethtool's names."""
    found = []
    for name, command, bit in (("gro", _GET_GRO, 1), ("lro", _GET_ETHTOOL_FLAGS, _LRO)):
        value = (ctypes.c_uint32 * 2)(command, 0)
        try:
            _ask(interface, _ETHTOOL, ctypes.addressof(value))
        except OSError:
            continue
        if value[1] & bit and interface != "lo":
            found.append(name)
    return found
