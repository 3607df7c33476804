"""Reads a byte stream, decompressing it when its first bytes say so."""

import bz2
import functools
import lzma
import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import lz4.frame
from isal import igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_WINDOW_BYTES = 1 << 27  # Zstandard's own default, and twice what xz -9 needs
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": functools.partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
    b"\x50\x2a\x4d\x18": zstd.ZstdDecompressor,  # pzstd begins with a frame that is skipped
    b"\xfd7zXZ": functools.partial(lzma.LZMADecompressor, memlimit=MAX_WINDOW_BYTES),
    b"BZh": bz2.BZ2Decompressor,
    b"\x04\x22\x4d\x18": lz4.frame.LZ4FrameDecompressor,
}
_READ_BYTES = 1 << 16

# What reading damaged data raises, besides EOFError for a cut. LZ4 has no class of its own.
READ_ERRORS: tuple[Any, ...] = (
    OSError,
    igzip_lib.IsalError,
    zstd.ZstdError,
    lzma.LZMAError,
    RuntimeError,
)


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECOMPRESSORS))


class Stream:
    """Hands over whatever can be had without waiting for more.

    The libraries' own file objects fill the buffer first, and so lose what they hold when a file is cut.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file: Any = file
        self._unread = file.read(8)
        self.consumed = len(self._unread)  # bytes of the file, for progress
        self._new_decompressor = next(
            (new for magic, new in _DECOMPRESSORS.items() if self._unread.startswith(magic)), None
        )
        self._decompressor: Any = None

    def _read(self) -> bytes:
        data, self._unread = self._unread, b""
        if not data:
            data = self._file.read1(_READ_BYTES)
            self.consumed += len(data)
        return data

    def read_into(self, buffer: memoryview) -> int:
        """Returns 0 at the end, and raises EOFError where compressed data is cut."""
        if self._new_decompressor:
            data = self._decompress(self._new_decompressor, len(buffer))
        elif self._unread:
            data = self._read()
        else:
            size = self._file.readinto1(buffer)
            self.consumed += size
            return size
        buffer[: len(data)] = data
        return len(data)

    def _decompress(self, new_decompressor: Callable[[], Any], most: int) -> bytes:
        while True:
            is_hungry = self._decompressor is None or self._decompressor.needs_input
            compressed = self._read() if is_hungry else b""
            if self._decompressor is None and not compressed:
                return b""
            decompressor = self._decompressor = self._decompressor or new_decompressor()
            data = decompressor.decompress(compressed, most)
            if decompressor.eof:  # files joined with cat go on with another member
                self._unread, self._decompressor = decompressor.unused_data or b"", None
            elif is_hungry and not compressed and not data:
                raise EOFError
            if data:
                return data
