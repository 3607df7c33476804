"""The three text columns of a batch of flows, written straight into Arrow's layout."""

import numpy as np

from flowsight.capture.jit import Array, helper, inline, kernel
from flowsight.capture.packets import IPV4_PREFIX

FLOW_ID, SRC_IP, DST_IP = range(3)
MAX_TEXT = 2 * 39 + 2 * 5 + 3 + 4  # a Flow ID: two IPv6 addresses, two ports, a protocol and four dashes
_ZERO, _LETTER_A, _DOT, _COLON, _DASH = b"0a.:-"


@inline
def put(text: Array, at: int, character: int) -> int:
    text[np.uint64(at)] = character
    return at + 1


@inline
def put_decimal(text: Array, at: int, number: int) -> int:
    """Numbers from 0 to 99,999."""
    end = at + 1 + (number > 9) + (number > 99) + (number > 999) + (number > 9999)
    rest = np.uint32(number)
    for place in range(end - 1, at - 1, -1):
        put(text, place, _ZERO + int(rest % np.uint32(10)))
        rest = np.uint32(rest // np.uint32(10))
    return end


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
            for shift in (12, 8, 4, 0):
                if value >> shift or not shift:
                    digit = value >> shift & 0xF
                    at = put(text, at, _ZERO + digit if digit < 10 else _LETTER_A + digit - 10)
    return at


@inline
def put_address(text: Array, at: int, hi: int, lo: int) -> int:
    if hi or lo >> 32 != IPV4_PREFIX >> 32:
        return put_ipv6(text, at, hi, lo)
    for shift in (24, 16, 8):
        at = put(text, put_decimal(text, at, lo >> shift & 0xFF), _DOT)
    return put_decimal(text, at, lo & 0xFF)


@inline
def put_copy(texts: Array, offsets: Array, at: int, column: int, row: int) -> int:
    """Appends one of the row's addresses, and a dash, to its Flow ID."""
    source, flow_id = texts[column], texts[FLOW_ID]
    for place in range(offsets[column, row], offsets[column, row + 1]):
        at = put(flow_id, at, source[np.uint64(place)])
    return put(flow_id, at, _DASH)


@kernel
def write_texts(flows: Array, texts: Array, offsets: Array, first_row: int) -> None:
    """Fills ``texts[column]`` and ``offsets[column, first_row + 1:]``, given MAX_TEXT bytes for each row."""
    for index in range(len(flows)):
        flow, row = flows[index], first_row + index
        offsets[SRC_IP, row + 1] = put_address(texts[SRC_IP], offsets[SRC_IP, row], flow.src_hi, flow.src_lo)
        offsets[DST_IP, row + 1] = put_address(texts[DST_IP], offsets[DST_IP, row], flow.dst_hi, flow.dst_lo)
        columns = (DST_IP, SRC_IP) if flow.id_reversed else (SRC_IP, DST_IP)
        ports = (flow.dst_port, flow.src_port) if flow.id_reversed else (flow.src_port, flow.dst_port)
        at = int(np.int64(offsets[FLOW_ID, row]))
        for column in columns:
            at = put_copy(texts, offsets, at, column, row)
        for port in ports:
            at = put(texts[FLOW_ID], put_decimal(texts[FLOW_ID], at, port), _DASH)
        offsets[FLOW_ID, row + 1] = put_decimal(texts[FLOW_ID], at, flow.protocol)
