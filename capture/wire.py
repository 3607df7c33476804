"""Integers from bytes. Callers check the length first; unsigned indices spare Numba's test for negatives."""

import numpy as np

from flowsight.capture.jit import Array, inline


@inline
def u8(data: Array, at: int) -> int:
    return int(np.int64(data[np.uint64(at)]))


@inline
def be16(data: Array, at: int) -> int:
    return u8(data, at) << 8 | u8(data, at + 1)


@inline
def be32(data: Array, at: int) -> int:
    return be16(data, at) << 16 | be16(data, at + 2)


@inline
def be64(data: Array, at: int) -> int:
    return be32(data, at) << 32 | be32(data, at + 4)


@inline
def le16(data: Array, at: int) -> int:
    return u8(data, at) | u8(data, at + 1) << 8


@inline
def le32(data: Array, at: int) -> int:
    return le16(data, at) | le16(data, at + 2) << 16


@inline
def u16(data: Array, at: int, big_endian: bool) -> int:
    return be16(data, at) if big_endian else le16(data, at)


@inline
def u32(data: Array, at: int, big_endian: bool) -> int:
    return be32(data, at) if big_endian else le32(data, at)
