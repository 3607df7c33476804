"""Runs an exported network on the CPU, without PyTorch."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import CLASSIFIER, ENCODER, SHIPPED, Checkpoint, read_checkpoint
from flowsight.models.features import FEATURES
from flowsight.models.kinds import KINDS, Kind
from flowsight.models.parts import Part, read_parts
from flowsight.models.reference import unpack_reference
from flowsight.models.sessions import open_session
from flowsight.models.windows import FRAME_ROWS

ROW_BUCKETS = np.array([6, 12, 24, 36, FRAME_ROWS])  # frames are cut to the first of these that holds them
ROWS_PER_CALL = 800  # keeps the convolution's maps in the processor's cache


def batches_by_size(sizes: Array, rows_per_call: int = ROWS_PER_CALL) -> Iterator[tuple[Array, int]]:
    """Indices of frames, in groups that share a number of rows."""
    buckets = np.searchsorted(ROW_BUCKETS, sizes)
    for bucket in sorted(set(buckets.tolist())):
        chosen, rows = np.flatnonzero(buckets == bucket), int(ROW_BUCKETS[bucket])
        for start in range(0, len(chosen), rows_per_call // rows):
            yield chosen[start : start + rows_per_call // rows], rows


def encode_by_size(
    encode: Callable[[Array], Sequence[Array]], frames: Array, width: int
) -> tuple[Array, Array]:
    """Spares a CPU the empty rows of short frames. Flow logits mean nothing in those rows."""
    if len(frames) == 1:
        embeddings, flow_logits = encode(frames)
        return embeddings, flow_logits
    embeddings = np.empty((len(frames), width), np.float32)
    flow_logits = np.zeros((len(frames), FRAME_ROWS), np.float32)
    for chosen, rows in batches_by_size(FRAME_ROWS - np.argmax(frames[:, ::-1, 0] > 0, axis=1)):
        embeddings[chosen], flow_logits[chosen, :rows] = encode(frames[chosen, :rows])
    return embeddings, flow_logits


class Runtime(Protocol):
    """The two halves of MC-GCN; ``network.py`` gives the shapes."""

    def encode(self, frames: Array) -> tuple[Array, Array]: ...

    def classify(self, embeddings: Array, adjacency: Array) -> Array: ...


class OnnxRuntime:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._encoder, self._classifier = (
            open_session(checkpoint.files[name]) for name in (ENCODER, CLASSIFIER)
        )
        self._width = checkpoint.manifest.embedding_width
        classes, width = len(checkpoint.manifest.classes), self._width
        if (self._classifier.get_outputs()[0].shape[-1], self._classifier.get_inputs()[0].shape[-1]) != (
            classes,
            width,
        ):
            raise ModelError("the checkpoint's network does not fit its manifest")

    def encode(self, frames: Array) -> tuple[Array, Array]:
        return encode_by_size(
            lambda some: self._encoder.run(["embeddings", "flow_logits"], {"frames": some}),
            frames,
            self._width,
        )

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return self._classifier.run(["logits"], {"nodes": embeddings, "adjacency": adjacency})[0]


@dataclass(frozen=True)
class Model:
    runtime: Runtime
    kinds: list[Kind]  # of the classes after "normal"
    threshold: float
    embedding_width: int
    hash: str
    calibration: bytes | None = field(default=None, repr=False)  # the site's normal, as a database
    parts: Mapping[str, Part] = field(default_factory=dict, repr=False)
    judges: Mapping[str, str] = field(default_factory=dict)  # "rule" or "network", where the user has chosen
    # Each feature's mean in training, which hides a feature by setting it to this.
    usual: Array = field(
        default_factory=lambda: np.zeros(len(FEATURES), np.float32), repr=False, compare=False
    )
    reference: Array | None = field(default=None, repr=False, compare=False)  # see reference.py

    def judging(self, judges: Iterable[tuple[str, str]]) -> "Model":
        return replace(self, judges=dict(judges))

    def network_for(self, name: str) -> Part | None:
        """None where the plain rule is to be used."""
        part = self.parts.get(name)
        is_wanted = (
            self.judges[name] == "network" if name in self.judges else part and part.manifest.beats_the_rule
        )
        return part if is_wanted else None

    def at(self, threshold: float | None) -> "Model":
        """The same model with another threshold, or with its own for None."""
        if threshold is not None and not 0 < threshold <= 1:
            raise ModelError(f"the threshold {threshold} is not a probability")
        return self if threshold is None else replace(self, threshold=threshold)


def load_model(
    folder: str | os.PathLike[str] | None = None, runtime: Callable[[Checkpoint], Runtime] = OnnxRuntime
) -> Model:
    """Loads a checkpoint, by default the one that ships with Flowsight."""
    home = SHIPPED if folder is None else Path(folder)
    checkpoint = read_checkpoint(home)
    manifest = checkpoint.manifest
    kinds = [KINDS[name] for name in manifest.classes[1:]]
    return Model(
        runtime(checkpoint),
        kinds,
        manifest.threshold,
        manifest.embedding_width,
        checkpoint.hash,
        checkpoint.calibration,
        read_parts(home),
        usual=np.array(manifest.scaler["mean"], np.float32),
        reference=None if checkpoint.reference is None else unpack_reference(checkpoint.reference),
    )
