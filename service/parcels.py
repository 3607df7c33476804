"""The one binary format of everything that is stored: batches, snapshots, findings and open cases.

A parcel is its four-letter kind, a version, and an LZ4 frame with a checksum. The frame holds a JSON
header and little-endian arrays, whose layouts the kind and version fix.
"""

import contextlib
import json
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import lz4.frame
import numpy as np

from flowsight.capture.errors import FlowsightError
from flowsight.capture.jit import Array
from flowsight.models.features import ROW, are_possible

MAX_BYTES = 64 << 20  # unpacked; four times the largest snapshot
_PREFIX, _LENGTH = struct.Struct("<4sH"), struct.Struct("<I")


class ParcelError(FlowsightError):
    pass


@dataclass(frozen=True)
class Format:
    kind: bytes
    version: int
    layouts: Mapping[str, Any]  # NumPy types
    upgrades: Mapping[int, Callable[[Any], Any]] = field(
        default_factory=dict
    )  # older versions' headers to this one's

    def pack(self, header: Any, arrays: Mapping[str, Array]) -> bytes:
        parts = [
            np.ascontiguousarray(arrays[name], layout).reshape(-1).view(np.uint8)
            for name, layout in self.layouts.items()
        ]
        text = json.dumps([header, [len(part) for part in parts]]).encode()
        content = b"".join([_LENGTH.pack(len(text)), text, *(part.data for part in parts)])
        return _PREFIX.pack(self.kind, self.version) + lz4.frame.compress(content, content_checksum=True)

    @contextlib.contextmanager
    def unpack(self, parcel: bytes) -> Iterator[tuple[Any, dict[str, Array]]]:
        """Gives the header and flat arrays. Whatever the block finds wrong with them becomes a ParcelError too."""
        try:
            kind, version = _PREFIX.unpack_from(parcel)
            if kind != self.kind:
                raise ValueError(f"it starts with {kind!r}")
            if version != self.version and version not in self.upgrades:
                raise ValueError(f"its version is {version}, and this release reads {self.version}")
            decompressor = lz4.frame.LZ4FrameDecompressor()
            size = lz4.frame.get_frame_info(parcel[_PREFIX.size :])["content_size"]
            content = decompressor.decompress(parcel[_PREFIX.size :], min(size, MAX_BYTES) + 1)
            if not decompressor.eof:
                raise ValueError("it is cut off or too large")
            at = _LENGTH.size + _LENGTH.unpack_from(content)[0]
            header, sizes = json.loads(content[_LENGTH.size : at])
            arrays = {}
            for (name, layout), size in zip(self.layouts.items(), sizes, strict=True):
                arrays[name] = np.frombuffer(bytearray(memoryview(content)[at : at + size]), layout)
                at += size
                if layout is ROW and not are_possible(arrays[name]):
                    raise ValueError("it holds impossible flows")
            yield header if version == self.version else self.upgrades[version](header), arrays
        except (struct.error, RuntimeError, ValueError, TypeError, LookupError, OverflowError) as error:
            raise ParcelError(f"not a readable {self.kind.decode()} parcel: {error}") from error
