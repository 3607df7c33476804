"""What MC-GCN has to beat. Each is a ``Runtime``, so the real pipeline runs it on the same frames."""

from collections.abc import Callable, Sequence

import lightgbm
import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model, Runtime
from flowsight.training.examples import Examples

TREE_FRAMES = 60_000
_COLUMN = {name: at for at, name in enumerate(FEATURES)}
_RULED_OUT = -30.0


class _FrameByFrame:
    """Its "embedding" is the frame's logits, and it gives every flow the same score."""

    def __init__(self, logits: Callable[[Array], Array]) -> None:
        self._logits = logits

    def encode(self, frames: Array) -> tuple[Array, Array]:
        return self._logits(frames).astype(np.float32), np.zeros(frames.shape[:2], np.float32)

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return np.ascontiguousarray(embeddings[:, 0])


class WithoutGraph:
    """The network before its graph layers were fitted: the encoder, and the classifier's own term."""

    def __init__(self, runtime: Runtime, weight: Array, bias: Array) -> None:
        self.encode, self._weight, self._bias = runtime.encode, weight, bias

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return embeddings[:, 0] @ self._weight.T + self._bias


def _model(logits: Callable[[Array], Array], kinds: Sequence[Kind], name: str) -> Model:
    return Model(_FrameByFrame(logits), list(kinds), 0.5, len(kinds) + 1, name)


def counting_rule() -> Model:
    """Failed connections to many ports, or to many peers. Ten of them are even odds."""

    def logits(frames: Array) -> Array:
        def has(name: str) -> Array:
            return frames[..., _COLUMN[name]] > 0

        failed = has("present") & ~has("bwd_bytes") & (~has("answered") | has("bwd_reset"))
        ports, peers = (((failed & has(name)).sum(1) - 10) / 5 for name in ("new_port", "new_peer"))
        return np.column_stack([np.zeros(len(frames)), ports, peers, peers])

    return _model(logits, [Kind.PORT_SCAN, Kind.HOST_SWEEP, Kind.FLOOD], "counting rule")


def _statistics(frames: Array) -> Array:
    """Each feature's mean, deviation and maximum over the frame's flows."""
    levels, count = frames.astype(np.float32), (frames[..., :1] > 0).sum(1)
    mean = levels.sum(1) / count
    return np.hstack([mean, np.sqrt(np.maximum((levels**2).sum(1) / count - mean**2, 0)), frames.max(1)])


def trees(examples: Examples, kinds: Sequence[Kind], weights: Array, seed: int) -> Model:
    """LightGBM, on frames drawn as the network's are. Where several kinds are right, it learns the first."""
    drawn = np.random.default_rng(seed).choice(len(weights), TREE_FRAMES, p=weights / weights.sum())
    frames, counts = np.unique(drawn, return_counts=True)
    is_right = examples.right_kinds[frames, None] >> np.array(kinds) & 1
    classes = np.where(is_right.any(1), is_right.argmax(1) + 1, 0)
    table = np.vstack([_statistics(examples.pixels[part]) for part in np.array_split(frames, 16)])
    settings = {"objective": "multiclass", "num_class": len(kinds) + 1, "learning_rate": 0.12, "max_bin": 31}
    settings |= {"feature_fraction": 0.3, "lambda_l2": 10, "num_threads": 1, "seed": seed, "verbose": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(table, classes, weight=counts), 100)

    def logits(some: Array) -> Array:
        return np.maximum(
            np.asarray(booster.predict(_statistics(some), raw_score=True, num_threads=1)), _RULED_OUT
        )

    return _model(logits, kinds, "LightGBM")
