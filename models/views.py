"""The three windows that a flow belongs to, and the shards that hold them."""

from enum import IntEnum

import numpy as np

from flowsight.capture.jit import Array, Record, inline, kernel
from flowsight.capture.table import Key, mix


class View(IntEnum):
    ORIGINATOR = 0  # flows from one host
    RESPONDER = 1  # flows to one host
    CONVERSATION = 2  # flows from one host to one service of one peer


SHARDS = 16


@inline
def shard_of(hi: int, lo: int) -> int:
    return mix(mix(0, hi), lo) & SHARDS - 1


@inline
def peer_of(row: Record, view: int) -> tuple[int, int]:
    return (row.src_hi, row.src_lo) if view == View.RESPONDER else (row.dst_hi, row.dst_lo)


@inline
def service_of(row: Record) -> int:
    return int(np.int64(row.protocol)) << 16 | int(np.int64(row.dst_port))


@inline
def window_key(row: Record, view: int) -> Key:
    if view == View.CONVERSATION:
        return row.src_hi, row.src_lo, row.dst_hi, row.dst_lo, view << 32 | service_of(row)
    if view == View.RESPONDER:
        return row.dst_hi, row.dst_lo, 0, 0, view << 32
    return row.src_hi, row.src_lo, 0, 0, view << 32


@kernel
def write_shards(rows: Array, out: Array) -> None:
    for at in range(len(rows)):
        out[at] = 1 << shard_of(rows[at].src_hi, rows[at].src_lo) | 1 << shard_of(
            rows[at].dst_hi, rows[at].dst_lo
        )


def shard_bits(rows: Array) -> Array:
    """For each row, a bit for its originator's shard and one for its responder's."""
    out = np.empty(len(rows), np.int64)
    write_shards(rows, out)
    return out
