"""Flows as the lines that Arrow's CSV writer would give, several times sooner.

Most cells are small whole numbers, even in columns of floats. Arrow spells only the others, and the times.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flowsight.capture.jit import Array, inline, kernel
from flowsight.capture.schema import COLUMNS, FLOW, MEASURES
from flowsight.capture.text import MAX_TEXT, WORD, put, put_address, put_decimal, put_flow_id, put_integer

HEADER = (",".join(column.heading for column in COLUMNS) + "\n").encode()

_INT32, _INT64, _FLOAT = range(3)
_TYPES = np.array([("i4", "i8", "f8").index(column.type) for column in MEASURES])
_PLACES = np.array([FLOW.fields[column.field][1] // FLOW[column.field].itemsize for column in MEASURES])  # type: ignore[index]
_FLOAT_PLACES = _PLACES[_TYPES == _FLOAT]
_PLAIN_BELOW = 1e10  # from here Arrow writes an exponent
_MAX_LINE = 2 * MAX_TEXT + 32 * len(COLUMNS)
_COMMA, _NEWLINE = b",\n"


class _Words(NamedTuple):
    """The same records, as [flow, word] of each type."""

    int32: Array
    int64: Array
    floats: Array


class _Texts(NamedTuple):
    offsets: Array
    text: Array


@inline
def is_plain(words: _Words, row: int, place: np.uint64) -> bool:
    value = words.floats[row, place]
    return (words.int64[row, place] >= 0) & (value < _PLAIN_BELOW) & (value == np.floor(value)) | (
        value == -1
    )


@kernel
def gather_others(words: _Words, out: Array) -> int:
    count = 0
    for row in range(len(words.floats)):
        for place in _FLOAT_PLACES:
            out[np.uint64(count)] = words.floats[row, np.uint64(place)]
            count += not is_plain(words, row, np.uint64(place))
    return count


@inline
def put_text(text: Array, at: int, texts: _Texts, index: int) -> int:
    for place in range(texts.offsets[index], texts.offsets[index + 1]):
        at = put(text, at, texts.text[np.uint64(place)])
    return at


@kernel
def write_lines(flows: Array, words: _Words, times: _Texts, others: _Texts, text: Array) -> int:
    at = other = 0
    for row in range(len(flows)):
        flow = flows[row]
        at = put(text, put_flow_id(text, at, flow), _COMMA)
        at = put(text, put_address(text, at, flow.src_hi, flow.src_lo), _COMMA)
        at = put(text, put_decimal(text, at, flow.src_port), _COMMA)
        at = put(text, put_address(text, at, flow.dst_hi, flow.dst_lo), _COMMA)
        at = put(text, put_decimal(text, at, flow.dst_port), _COMMA)
        at = put(text, put_decimal(text, at, flow.protocol), _COMMA)
        at = put_text(text, at, times, row)
        for column in range(len(_TYPES)):
            at, place = put(text, at, _COMMA), np.uint64(_PLACES[column])
            if _TYPES[column] == _INT32:
                at = put_integer(text, at, words.int32[row, place])
            elif _TYPES[column] == _INT64:
                at = put_integer(text, at, words.int64[row, place])
            elif is_plain(words, row, place):
                at = put_integer(text, at, int(words.floats[row, place]))
            else:
                at, other = put_text(text, at, others, other), other + 1
        at = put(text, at, _NEWLINE)
    return at


def _spelled(values: Array, type_: pa.DataType) -> _Texts:
    texts = pa.Array.from_buffers(type_, len(values), [None, pa.py_buffer(values)]).cast(pa.string())
    _, offsets, text = texts.buffers()
    return _Texts(np.frombuffer(offsets, np.int32), np.frombuffer(text, np.uint8))


def csv_lines(flows: Array) -> Array:
    """Bytes. Times are UTC and do not name the zone, as CICFlowMeter writes them."""
    words = _Words(*(flows.view(word).reshape(len(flows), -1) for word in (np.int32, np.int64, np.float64)))
    others = np.empty(len(flows) * len(_FLOAT_PLACES))
    spelled = _spelled(others[: gather_others(words, others)], pa.float64())
    text = np.empty(len(flows) * _MAX_LINE + WORD, np.uint8)
    return text[
        : write_lines(flows, words, _spelled(flows["start"].copy(), pa.timestamp("us")), spelled, text)
    ]
