"""A flow with the detector's opinion of it: what the host, stage and posture networks read."""

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import FLOW_FEATURES, OWN_AT, as_bytes
from flowsight.models.kinds import KINDS
from flowsight.models.levels import ON

FLAGGED_FEATURES = [*FLOW_FEATURES, "score", "odds", *KINDS]
_SUREST = 10_000  # odds; scores have four decimals


def flagged(rows: Array, score: Array, kind: Array) -> Array:
    """``[row, feature]`` from 0 to 1. A row's kind counts only if it has a score."""
    score = score[:, None]
    odds = np.log((score / np.maximum(1 - score, 1 / _SUREST)).clip(1, _SUREST)) / np.log(_SUREST)
    kinds = (kind[:, None] == np.arange(len(KINDS))) & (score > 0)
    return np.concatenate([as_bytes(rows)[:, OWN_AT:] / ON, score, odds, kinds], axis=1, dtype=np.float32)
