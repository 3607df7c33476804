"""Reads one pcap or pcapng stream as batches of packets."""

import contextlib
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.jit import Array
from flowsight.capture.links import LINK_TYPE_NAMES, UNSUPPORTED, first_layer
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.records import (
    CORRUPT,
    DESCRIPTION,
    INTERFACE,
    MAX_RECORD_BYTES,
    NEEDS_BYTES,
    SECTION_BLOCK,
    UNTIMED,
    walk_pcap,
    walk_pcapng,
)
from flowsight.capture.streams import READ_ERRORS, Stream

BATCH_PACKETS = 16_384
CHUNK_BYTES = 1 << 19  # small enough to be decoded from the processor's cache
MAX_INTERFACES = 4096
# Descriptions are read in Python, so a file of nothing else would take a thousand times as long as packets.
MAX_DESCRIPTIONS, MAX_OPTIONS = 1 << 15, 64

# Magic number: ticks per second, bytes in a record's header. The last is Kuznetzov's patched tcpdump.
_PCAP_MAGICS = {0xA1B2C3D4: (10**6, 16), 0xA1B23C4D: (10**9, 16), 0xA1B2CD34: (10**6, 24)}
_BYTE_ORDERS = {b"\x1a\x2b\x3c\x4d": ">", b"\x4d\x3c\x2b\x1a": "<"}
_RESOLUTION_OPTION, _OFFSET_OPTION = 9, 14
_FOREIGN_FORMATS = {
    b"PK\x03\x04": "a ZIP archive or a workbook; unpack it first, or save it as CSV",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it first",
    b"PAR1": "a Parquet file",
    b"GMBU": "a Network Monitor capture; convert it with editcap",
    b"snoo": "a snoop capture; convert it with editcap",
}


def begins_capture(file: BinaryIO) -> bool:
    """Whether the first bytes, once decompressed, are those of pcap or pcapng."""
    magic = memoryview(bytearray(8))
    with contextlib.suppress(EOFError, *READ_ERRORS):
        Stream(file).read_into(magic)
    return any(struct.unpack_from(f"{order}I", magic)[0] in (*_PCAP_MAGICS, SECTION_BLOCK) for order in "<>")


class CaptureReader:
    """Iterating yields every packet up to the end, a cut or damage; damage then raises InputError."""

    def __init__(self, stream: BinaryIO, batch: int = BATCH_PACKETS, max_bytes: int | None = None) -> None:
        self.stream = Stream(stream)
        self.tally = np.zeros(len(Outcome), np.int64)  # frames, by outcome
        self.cut_short = False
        self._batch, self._max_bytes = batch, max_bytes
        self._buffer = np.empty(CHUNK_BYTES, np.uint8)
        self._at = self._filled = self._total = self._descriptions = 0
        self._order = "<"
        self._interfaces = np.empty(0, INTERFACE)
        self._link_types: set[int] = set()

    def __iter__(self) -> Iterator[Array]:
        try:
            yield from self._packets(self._read_file_header())
        except EOFError:
            self.cut_short = True
        except READ_ERRORS as error:
            raise InputError(f"cannot be read after {self.tally.sum():,} packets: {error}") from error
        if not self.tally.any() and self.cut_short:
            raise InputError("is cut off before its first packet")
        if not self.tally.any():
            raise InputError("is an empty capture: it holds no packets")
        if self.tally[Outcome.UNSUPPORTED_LINK_TYPE] == self.tally.sum():
            raise self._unsupported()

    def _packets(self, record_header: int | None) -> Iterator[Array]:
        time = UNTIMED
        out, count = np.empty(self._batch + 1, PACKET), 0
        while True:
            walk, detail = (walk_pcap, record_header) if record_header else (walk_pcapng, time)
            data, big = self._buffer[: self._filled], self._order == ">"
            why, self._at, count = walk(data, self._at, big, detail, self._interfaces, out, count, self.tally)
            # Packets that lack a time wait for the next one that has it, past any description between.
            if count and not (why == DESCRIPTION and out[count - 1]["time_ns"] == UNTIMED):
                times = out["time_ns"][:count]
                if times[0] == UNTIMED:
                    times[times == UNTIMED] = max(times[np.argmax(times != UNTIMED)], 0)
                time = int(times[-1])
                yield out[:count]
                out, count = np.empty(self._batch + 1, PACKET), 0
            if why == CORRUPT:
                raise self._corrupt()
            if why == DESCRIPTION:
                try:
                    self._read_description()
                except (EOFError, InputError):
                    self.tally[Outcome.DECODED] -= count
                    self.tally[Outcome.IMPOSSIBLE_TIME] += count
                    raise
            elif why == NEEDS_BYTES and not self._fill():
                self.cut_short = self._at < self._filled
                return

    def _fill(self) -> bool:
        """Reads more, keeping what has not been taken. False at the end of the stream."""
        if self._filled == len(self._buffer) or self._at > len(self._buffer) // 2:
            kept = self._buffer[self._at : self._filled]
            if len(kept) == len(self._buffer):
                self._buffer = np.empty(2 * len(kept), np.uint8)
            self._buffer[: len(kept)] = kept
            self._at, self._filled = 0, len(kept)
        size = self.stream.read_into(self._buffer[self._filled :].data)
        self._filled += size
        self._total += size
        if self._max_bytes is not None and self._total > self._max_bytes:
            raise LimitError(f"is over the limit of {self._max_bytes:,} bytes once decompressed")
        return size > 0

    def _peek(self, size: int) -> bytes:
        while self._filled - self._at < size:
            if not self._fill():
                raise EOFError
        return self._buffer[self._at : self._at + size].tobytes()

    def _read_file_header(self) -> int | None:
        """Returns the size of a pcap record's header, or None for pcapng."""
        while self._filled < 4 and self._fill():
            pass
        if not self._filled:
            raise InputError("is empty")
        start = self._buffer[: min(self._filled, 4)].tobytes()
        if int.from_bytes(start) == SECTION_BLOCK:
            return None
        for self._order, magic in ((">", int.from_bytes(start)), ("<", int.from_bytes(start, "little"))):
            if magic in _PCAP_MAGICS:
                snap_length, link_type = struct.unpack_from(self._order + "II", self._peek(24), 16)
                self._at += 24
                ticks_per_second, record_header = _PCAP_MAGICS[magic]
                link_type &= 0xFFFF  # the upper bits describe the frame check sequence
                self._add_interface(link_type, ticks_per_second, 0, snap_length)
                if first_layer.py_func(link_type) == UNSUPPORTED:  # type: ignore[attr-defined]
                    raise self._unsupported()
                return record_header
        what = (
            f"it is {_FOREIGN_FORMATS[start]}" if start in _FOREIGN_FORMATS else f"it starts with {start!r}"
        )
        raise InputError(f"is not a pcap or pcapng capture: {what}")

    def _read_description(self) -> None:
        self._descriptions += 1
        if self._descriptions > MAX_DESCRIPTIONS:
            raise LimitError(f"describes more than {MAX_DESCRIPTIONS:,} sections and interfaces; split it")
        start = self._peek(12)
        is_section = int.from_bytes(start[:4]) == SECTION_BLOCK
        if is_section:
            if start[8:] not in _BYTE_ORDERS:
                raise self._corrupt()
            self._order, self._interfaces = _BYTE_ORDERS[start[8:]], self._interfaces[:0]
        (size,) = struct.unpack_from(self._order + "I", start, 4)
        if not 20 <= size <= MAX_RECORD_BYTES or size % 4:
            raise self._corrupt()
        block = self._peek(size)
        self._at += size
        if not is_section:
            self._read_interface(block)

    def _read_interface(self, block: bytes) -> None:
        link_type, _, snap_length = struct.unpack_from(self._order + "HHI", block, 8)
        ticks_per_second, offset, at = 10**6, 0, 16
        for _ in range(MAX_OPTIONS):
            code, size = struct.unpack_from(self._order + "HH", block, at) if at + 8 <= len(block) else (0, 0)
            value = block[at + 4 : at + 4 + size]
            if code == _RESOLUTION_OPTION and len(value) == 1:
                ticks_per_second = (2 if value[0] & 0x80 else 10) ** (value[0] & 0x7F)
            elif code == _OFFSET_OPTION and len(value) == 8:
                (offset,) = struct.unpack(self._order + "q", value)
            elif code == 0:
                break
            at += 4 + size + -size % 4
        else:
            raise LimitError(f"describes an interface with {MAX_OPTIONS} options or more")
        if max(ticks_per_second, abs(offset)) >= 1 << 62:
            raise self._corrupt()
        self._add_interface(link_type, ticks_per_second, offset, snap_length)

    def _add_interface(self, link_type: int, ticks_per_second: int, offset: int, snap_length: int) -> None:
        if len(self._interfaces) == MAX_INTERFACES:
            raise LimitError(f"describes more than {MAX_INTERFACES} interfaces in one section")
        added = np.array([(link_type, ticks_per_second, offset, snap_length or MAX_RECORD_BYTES)], INTERFACE)
        self._interfaces = np.concatenate([self._interfaces, added], dtype=INTERFACE)
        self._link_types.add(link_type)

    def _corrupt(self) -> InputError:
        return InputError(f"is damaged after {self.tally.sum():,} packets: a record's header is impossible")

    def _unsupported(self) -> InputError:
        names = (
            f"{number} ({LINK_TYPE_NAMES.get(number, 'unknown')})" for number in sorted(self._link_types)
        )
        return InputError(f"has unsupported link type {', '.join(names)}")
