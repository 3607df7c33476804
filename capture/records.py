"""Walks the packet records of pcap and pcapng files, decoding each.

Both kernels run until the bytes or the room run out, and return why they stopped, the offset of the
first record not taken, and the number of packets in ``out``.
"""

from flowsight.capture.decoder import decode
from flowsight.capture.jit import Array, inline, kernel, layout
from flowsight.capture.packets import MAX_TIME_NS, Outcome
from flowsight.capture.wire import u16, u32

NEEDS_BYTES, OUT_IS_FULL, DESCRIPTION, CORRUPT = range(4)
MAX_RECORD_BYTES = 1 << 24  # Wireshark's limit on a block; a longer length is damage, not data
UNTIMED = -1  # the time of simple packet blocks that come before any timestamp

INTERFACE = layout(link_type="i8", ticks_per_second="i8", offset_seconds="i8", snap_length="i8")
SECTION_BLOCK, INTERFACE_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, PACKET_BLOCK = (
    0x0A0D0D0A,
    1,
    2,
    3,
    6,
)
_NS = 10**9


@inline
def take(
    data: Array,
    at: int,
    captured: int,
    wire: int,
    link_type: int,
    time: int,
    out: Array,
    count: int,
    tally: Array,
) -> int:
    """Decodes a frame that lies inside ``data``, counts its outcome and returns the new packet count."""
    stop = at + min(max(wire, captured), MAX_RECORD_BYTES)
    outcome = decode(data, at, at + captured, stop, link_type, out, count)
    out[count].time_ns = time
    tally[outcome.value] += 1
    return count + (outcome == Outcome.DECODED)


@kernel
def walk_pcap(
    data: Array, at: int, big: bool, header: int, interfaces: Array, out: Array, count: int, tally: Array
) -> tuple[int, int, int]:
    link_type, tick_ns = interfaces[0].link_type, _NS // interfaces[0].ticks_per_second
    while at + header <= len(data):
        if count + 2 > len(out):
            return OUT_IS_FULL, at, count
        captured, wire = u32(data, at + 8, big), u32(data, at + 12, big)
        if captured > MAX_RECORD_BYTES:
            return CORRUPT, at, count
        if at + header + captured > len(data):
            break
        time = u32(data, at, big) * _NS + u32(data, at + 4, big) * tick_ns
        count = take(data, at + header, captured, wire, link_type, time, out, count, tally)
        at += header + captured
    return NEEDS_BYTES, at, count


@inline
def nanoseconds(high: int, low: int, ticks_per_second: int, offset_seconds: int) -> int:
    """A pcapng timestamp, or a negative number when it cannot be a time."""
    if high >> 31:
        return -1
    seconds, ticks = divmod(high << 32 | low, ticks_per_second)
    if not -offset_seconds <= seconds < MAX_TIME_NS // _NS - offset_seconds:
        return -1
    fraction = (
        ticks * _NS // ticks_per_second if ticks_per_second <= _NS else int(ticks / ticks_per_second * _NS)
    )
    return (seconds + offset_seconds) * _NS + fraction


@kernel
def walk_pcapng(
    data: Array, at: int, big: bool, time: int, interfaces: Array, out: Array, count: int, tally: Array
) -> tuple[int, int, int]:
    """Stops at each section or interface description. Blocks without a timestamp get the latest ``time``."""
    while at + 12 <= len(data):
        if count + 2 > len(out):
            return OUT_IS_FULL, at, count
        kind, size = u32(data, at, big), u32(data, at + 4, big)
        if kind in (SECTION_BLOCK, INTERFACE_BLOCK):
            return DESCRIPTION, at, count
        if size < 12 or size % 4 or size > MAX_RECORD_BYTES:
            return CORRUPT, at, count
        if at + size > len(data):
            break
        if u32(data, at + size - 4, big) != size:
            return CORRUPT, at, count
        if kind in (PACKET_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK):
            header = 12 if kind == SIMPLE_PACKET_BLOCK else 28
            if size < header + 4:
                return CORRUPT, at, count
            number = u32(data, at + 8, big) if kind == PACKET_BLOCK else u16(data, at + 8, big)
            number = 0 if kind == SIMPLE_PACKET_BLOCK else number
            if number >= len(interfaces):
                return CORRUPT, at, count
            interface, wire = interfaces[number], u32(data, at + header - 4, big)
            if kind == SIMPLE_PACKET_BLOCK:
                captured, stamp = min(wire, interface.snap_length, size - 16), time
            else:
                captured, high, low = (
                    u32(data, at + 20, big),
                    u32(data, at + 12, big),
                    u32(data, at + 16, big),
                )
                stamp = nanoseconds(high, low, interface.ticks_per_second, interface.offset_seconds)
            if header + captured + 4 > size:
                return CORRUPT, at, count
            if stamp < 0 and kind != SIMPLE_PACKET_BLOCK:
                tally[Outcome.IMPOSSIBLE_TIME.value] += 1
            else:
                time = stamp
                count = take(data, at + header, captured, wire, interface.link_type, time, out, count, tally)
        at += size
    return NEEDS_BYTES, at, count
