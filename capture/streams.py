"""Opens a byte stream, decompressing it when its first bytes say so."""

import bz2
import io
import lzma
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import lz4.frame
from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": igzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
    b"\x04\x22\x4d\x18": lz4.frame.open,
}

# What reading damaged data raises, besides EOFError for a cut. LZ4 has no class of its own.
READ_ERRORS = (OSError, isal_zlib.error, zstd.ZstdError, lzma.LZMAError, RuntimeError)


class CountedStream(io.RawIOBase):
    """Counts the bytes taken from a stream, for progress, and hands over what a pipe has without waiting."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream: Any = stream
        self.consumed = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto1(buffer)
        self.consumed += size
        return size


def decompressed(stream: CountedStream) -> io.BufferedIOBase:
    buffered = io.BufferedReader(stream)
    start = buffered.peek(8)
    return next((open_(buffered) for magic, open_ in _OPENERS.items() if start.startswith(magic)), buffered)
