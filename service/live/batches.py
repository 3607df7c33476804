"""A batch of flows on its way from a sensor to windows."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import LAST_CLOCK, ROW
from flowsight.service.parcels import Format

BATCH = Format(b"FLOW", 1, {"rows": ROW})


class Batch(NamedTuple):
    rows: Array
    watermark: int  # the sensor's clock: its later flows will not be earlier
    ended: bool = False  # the sensor has stopped, so whatever is unscored should be scored
    source: str = ""  # one run of one sensor
    sequence: int = 0  # counts that source's batches to one shard from 1, so that repeats and gaps show

    def pack(self) -> bytes:
        return BATCH.pack([self.watermark, self.ended, self.source, self.sequence], {"rows": self.rows})


def join_rows(parts: list[Array]) -> Array:
    """As bytes, which is ten times as fast as NumPy's copy of one field after another."""
    return np.concatenate([np.empty(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(ROW)


def unpack_batch(parcel: bytes) -> Batch:
    with BATCH.unpack(parcel) as ((watermark, ended, source, sequence), arrays):
        if not 0 <= watermark < LAST_CLOCK or not 0 <= sequence < 1 << 53:
            raise ValueError("it holds impossible values")
        return Batch(arrays["rows"], int(watermark), bool(ended), str(source)[:64], int(sequence))
