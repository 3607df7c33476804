"""Captures on Linux through an AF_PACKET TPACKET_V3 ring, whose blocks the decoder reads in place."""

import logging
import mmap
import socket
import struct
import sys

import numpy as np

from flowsight.capture.errors import FlowsightError
from flowsight.capture.filters import REJECT_ALL, attach, compile_filter
from flowsight.capture.interfaces import is_running
from flowsight.capture.intrinsics import memory_fence
from flowsight.capture.jit import Array, kernel
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.records import take
from flowsight.capture.wire import u16, u32

BLOCK_BYTES = 1 << 17
RING_BYTES = 64 << 20  # about 400,000 small packets
RETIRE_MS = 20  # a block that is not full is handed over after this long

_SOL_PACKET, _ALL_PROTOCOLS, _TPACKET_V3, _FRAME_BYTES = 263, 3, 2, 2048
_ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _FANOUT = 1, 5, 6, 10, 18
_PROMISCUOUS, _FANOUT_DEFRAGMENT, _FANOUT_UNIQUE_ID = 1, 0x8000, 0x2000
_HARDWARE_ETHERNET, _HARDWARE_LOOPBACK, _OUTGOING = 1, 772, 4
_LINK_ETHERNET, _LINK_RAW = 1, 101
_DLT_RAW = 12  # libpcap's own number for raw IP

# Offsets in linux/if_packet.h's block and packet headers.
_STATUS, _PACKET_COUNT, _FIRST_PACKET = 8, 12, 16
_NEXT, _SECONDS, _NANOSECONDS, _CAPTURED, _WIRE, _MAC, _NETWORK, _PACKET_TYPE, _PACKET_HEADER = (
    0,
    4,
    8,
    12,
    16,
    24,
    26,
    58,
    68,
)
_MOST_PER_BLOCK = BLOCK_BYTES // _PACKET_HEADER
_BIG = sys.byteorder == "big"


@kernel
def walk_blocks(
    blocks: Array, statuses: Array, at: int, hardware: int, out: Array, tally: Array
) -> tuple[int, int]:
    """Decodes the blocks that are ours and hands them back. Returns the next block and the packet count."""
    count = 0
    while count + _MOST_PER_BLOCK + 2 <= len(out):
        memory_fence()
        if not statuses[at] & 1:
            break
        memory_fence()
        block = blocks[at]
        place = u32(block, _FIRST_PACKET, _BIG)
        for _ in range(min(u32(block, _PACKET_COUNT, _BIG), _MOST_PER_BLOCK)):
            if place + _PACKET_HEADER > len(block):
                break
            start, captured, wire = (
                u16(block, place + _MAC, _BIG),
                u32(block, place + _CAPTURED, _BIG),
                u32(block, place + _WIRE, _BIG),
            )
            is_ethernet = hardware in (_HARDWARE_ETHERNET, _HARDWARE_LOOPBACK)
            link = (
                0 if is_ethernet else u16(block, place + _NETWORK, _BIG) - start
            )  # other link headers are stepped over
            is_echo = (
                hardware == _HARDWARE_LOOPBACK and block[place + _PACKET_TYPE] == _OUTGOING
            )  # loopback shows each twice
            if not is_echo and 0 <= link <= captured and place + start + captured <= len(block):
                time = u32(block, place + _SECONDS, _BIG) * 10**9 + u32(block, place + _NANOSECONDS, _BIG)
                link_type = _LINK_ETHERNET if is_ethernet else _LINK_RAW
                count = take(
                    block,
                    place + start + link,
                    captured - link,
                    wire - link,
                    link_type,
                    time,
                    out,
                    count,
                    tally,
                )
            place += u32(block, place + _NEXT, _BIG)
        memory_fence()
        statuses[at] = 0
        at = (at + 1) % len(blocks)
    return at, count


def _open_socket(interface: str) -> tuple[socket.socket, int]:
    try:
        index = socket.if_nametoindex(interface)
    except OSError as error:
        names = ", ".join(name for _, name in socket.if_nameindex())
        raise FlowsightError(f"there is no interface {interface!r}; choose among {names}") from error
    try:
        return socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0), index
    except PermissionError as error:
        raise FlowsightError(
            f"capturing on {interface} needs CAP_NET_RAW: run with sudo (root is dropped once the socket is open), "
            "or give the service that capability"
        ) from error


class Ring:
    """One socket on one interface. Rings that share a ``group`` divide the flows between them."""

    def __init__(self, interface: str, expression: str | None, size: int = RING_BYTES) -> None:
        self.interface = interface
        self._socket, self._index = _open_socket(interface)
        self._socket.bind((interface, 0))  # protocol 0 receives nothing yet
        self._hardware = self._socket.getsockname()[3]
        is_ethernet = self._hardware in (_HARDWARE_ETHERNET, _HARDWARE_LOOPBACK)
        self._program = compile_filter(expression, _LINK_ETHERNET if is_ethernet else _DLT_RAW)
        attach(self._socket, REJECT_ALL)
        blocks = max(size // BLOCK_BYTES, 2)
        request = (BLOCK_BYTES, blocks, _FRAME_BYTES, blocks * BLOCK_BYTES // _FRAME_BYTES, RETIRE_MS, 0, 0)
        self._socket.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        self._socket.setsockopt(_SOL_PACKET, _RX_RING, struct.pack("7I", *request))
        memory = mmap.mmap(self._socket.fileno(), blocks * BLOCK_BYTES)
        self._blocks = np.frombuffer(memory, np.uint8).reshape(blocks, BLOCK_BYTES)
        self._statuses, self._next = self._blocks.view(np.uint32)[:, _STATUS // 4], 0
        self.tally = np.zeros(len(Outcome), np.int64)
        self._dropped, self._is_bound = 0, True
        self.read()  # compiles, while the cache is still within reach
        self._bind()

    def _bind(self) -> None:
        self._socket.bind((self.interface, _ALL_PROTOCOLS))
        self._socket.setsockopt(
            _SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iHH8x", self._index, _PROMISCUOUS, 0)
        )

    def join(self, group: int | None) -> int:
        """Joins a fan-out group, or with None starts one. Returns its number."""
        flags = _FANOUT_DEFRAGMENT | (_FANOUT_UNIQUE_ID if group is None else 0)
        self._socket.setsockopt(_SOL_PACKET, _FANOUT, struct.pack("I", (group or 0) | flags << 16))
        return self._socket.getsockopt(_SOL_PACKET, _FANOUT) & 0xFFFF

    def start(self) -> None:
        """Until this the ring receives nothing, so that it cannot get what belongs to another of its group."""
        attach(self._socket, self._program)

    def fileno(self) -> int:
        return self._socket.fileno()

    def read(self) -> Array:
        """What has arrived, up to a batch. Never waits."""
        out = np.empty(8 * _MOST_PER_BLOCK, PACKET)
        self._next, count = walk_blocks(
            self._blocks, self._statuses, self._next, self._hardware, out, self.tally
        )
        return out[:count]

    @property
    def has_more(self) -> bool:
        return bool(self._statuses[self._next] & 1)

    def dropped(self) -> int:
        """Packets that the kernel had no room for. Reading its counter resets it, so the total is kept here."""
        self._dropped += struct.unpack("3I", self._socket.getsockopt(_SOL_PACKET, _STATISTICS, 12))[1]
        return self._dropped

    def is_up(self) -> bool:
        """Also follows an interface that was removed and made again, as tunnels are."""
        self._socket.getsockopt(
            socket.SOL_SOCKET, socket.SO_ERROR
        )  # clears ENETDOWN, or poll would never wait
        try:
            if (index := socket.if_nametoindex(self.interface)) != self._index:
                self._index = index
                self._follow()
            return self._is_bound and is_running(self.interface)
        except OSError:
            return False

    def _follow(self) -> None:
        """A socket in a fan-out group cannot be bound again, and without root no other can be opened."""
        try:
            self._bind()
            self._is_bound = self._socket.getsockname()[3] == self._hardware
        except OSError:
            self._is_bound = False
        if not self._is_bound:
            logging.getLogger("flowsight").error(
                "%s was removed and made again, and this capture cannot follow it; restart to capture on it",
                self.interface,
            )
