"""Addresses, Flow IDs and whole numbers as text. Each ``put`` returns where its text ends.

Digits are stored a word at a time, so a buffer needs WORD bytes of room past its text.
"""

import numpy as np

from flowsight.capture.jit import Array, Record, helper, inline, kernel
from flowsight.capture.packets import IPV4_PREFIX

FLOW_ID, SRC_IP, DST_IP = range(3)
WORD = 8
MAX_TEXT = (
    2 * 39 + 2 * 5 + 3 + 4 + WORD
)  # a Flow ID: two IPv6 addresses, two ports, a protocol and four dashes
_DOT, _COLON, _DASH = b".:-"
_MILLION = 10**6
# Characters in the order of a little-endian word.
_THREE_DIGITS = np.array([int.from_bytes(b"%03d" % number, "little") for number in range(1000)], np.int32)
_TWO_HEX_DIGITS = np.array([int.from_bytes(b"%02x" % number, "little") for number in range(256)], np.int32)


@inline
def put(text: Array, at: int, character: int) -> int:
    text[np.uint64(at)] = character
    return at + 1


@inline
def put_word(text: Array, at: int, word: int, size: int) -> int:
    """The compiler makes one store of the loop."""
    for byte in range(WORD):
        put(text, at + byte, word >> 8 * byte)
    return at + size


@inline
def six_digits(number: int) -> int:
    high, low = np.uint32(number) // np.uint32(1000), np.uint32(number) % np.uint32(1000)
    return int(np.int64(_THREE_DIGITS[high]) | np.int64(_THREE_DIGITS[low]) << 24)


@inline
def put_decimal(text: Array, at: int, number: int) -> int:
    """Numbers from 0 to 999,999."""
    size = 1 + (number > 9) + (number > 99) + (number > 999) + (number > 9999) + (number > 99999)
    return put_word(text, at, six_digits(number) >> 8 * (6 - size), size)


@helper
def put_long(text: Array, at: int, number: int) -> int:
    if number < 0:
        at = put(text, at, _DASH)
    size, million, unit = np.uint64(abs(number)), np.uint64(_MILLION), np.uint64(1)
    while size // unit >= million:
        unit *= million
    at = put_decimal(text, at, int(np.int64(size // unit)))
    while unit >= million:
        unit //= million
        at = put_word(text, at, six_digits(int(np.int64(size // unit % million))), 6)
    return at


@inline
def put_integer(text: Array, at: int, number: int) -> int:
    return (
        put_decimal(text, at, number) if 0 <= number < _MILLION else put_long(text, at, int(np.int64(number)))
    )


@inline
def group(hi: int, lo: int, index: int) -> int:
    return (hi if index < 4 else lo) >> 16 * (3 - index % 4) & 0xFFFF


@helper
def put_ipv6(text: Array, at: int, hi: int, lo: int) -> int:
    """RFC 5952: lower case, no leading zeros, the first longest run of zero groups left out."""
    gap_start, gap_size, run = 8, 1, 0
    for index in range(8):
        run = 0 if group(hi, lo, index) else run + 1
        if run > gap_size:
            gap_start, gap_size = index - run + 1, run
    for index in range(8):
        if index == gap_start:
            at = put(text, put(text, at, _COLON), _COLON)
        elif not gap_start < index < gap_start + gap_size:
            if index not in (0, gap_start + gap_size):
                at = put(text, at, _COLON)
            value = group(hi, lo, index)
            size = 1 + (value > 0xF) + (value > 0xFF) + (value > 0xFFF)
            digits = np.int64(_TWO_HEX_DIGITS[value >> 8]) | np.int64(_TWO_HEX_DIGITS[value & 0xFF]) << 16
            at = put_word(text, at, int(digits >> 8 * (4 - size)), size)
    return at


@inline
def put_address(text: Array, at: int, hi: int, lo: int) -> int:
    if hi or lo >> 32 != IPV4_PREFIX >> 32:
        return put_ipv6(text, at, hi, lo)
    for shift in (24, 16, 8):
        at = put(text, put_decimal(text, at, lo >> shift & 0xFF), _DOT)
    return put_decimal(text, at, lo & 0xFF)


@inline
def put_flow_id(text: Array, at: int, flow: Record) -> int:
    src, dst = (flow.src_hi, flow.src_lo, flow.src_port), (flow.dst_hi, flow.dst_lo, flow.dst_port)
    first, second = (dst, src) if flow.id_reversed else (src, dst)
    at = put(text, put_address(text, at, first[0], first[1]), _DASH)
    at = put(text, put_address(text, at, second[0], second[1]), _DASH)
    at = put(text, put_decimal(text, at, first[2]), _DASH)
    at = put(text, put_decimal(text, at, second[2]), _DASH)
    return put_decimal(text, at, flow.protocol)


@kernel
def write_texts(flows: Array, texts: Array, offsets: Array, first_row: int) -> None:
    """Fills Arrow's ``texts[column]`` and ``offsets[column, first_row + 1:]``, given MAX_TEXT bytes a row."""
    for index in range(len(flows)):
        flow, row = flows[index], first_row + index
        offsets[SRC_IP, row + 1] = put_address(texts[SRC_IP], offsets[SRC_IP, row], flow.src_hi, flow.src_lo)
        offsets[DST_IP, row + 1] = put_address(texts[DST_IP], offsets[DST_IP, row], flow.dst_hi, flow.dst_lo)
        offsets[FLOW_ID, row + 1] = put_flow_id(texts[FLOW_ID], offsets[FLOW_ID, row], flow)
