"""Runs an exported network on the CPU, without PyTorch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import onnxruntime

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import CLASSIFIER, ENCODER, SHIPPED, Checkpoint, read_checkpoint
from flowsight.models.kinds import KINDS, Kind


class Runtime(Protocol):
    """The two halves of MC-GCN; ``network.py`` gives the shapes."""

    def encode(self, frames: Array) -> tuple[Array, Array]: ...

    def classify(self, embeddings: Array, adjacency: Array) -> Array: ...


class OnnxRuntime:
    def __init__(self, checkpoint: Checkpoint) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # frames are too small to share out
        options.log_severity_level = 4  # errors come back as exceptions
        try:
            self._encoder, self._classifier = (
                onnxruntime.InferenceSession(
                    checkpoint.files[name], options, providers=["CPUExecutionProvider"]
                )
                for name in (ENCODER, CLASSIFIER)
            )
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelError(f"cannot load the checkpoint's network: {error}") from error
        classes, width = len(checkpoint.manifest.classes), checkpoint.manifest.embedding_width
        if (self._classifier.get_outputs()[0].shape[-1], self._classifier.get_inputs()[0].shape[-1]) != (
            classes,
            width,
        ):
            raise ModelError("the checkpoint's network does not fit its manifest")

    def encode(self, frames: Array) -> tuple[Array, Array]:
        embeddings, flow_logits = self._encoder.run(["embeddings", "flow_logits"], {"frames": frames})
        return embeddings, flow_logits

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return self._classifier.run(["logits"], {"nodes": embeddings, "adjacency": adjacency})[0]


@dataclass(frozen=True)
class Model:
    runtime: Runtime
    kinds: list[Kind]  # of the classes after "normal"
    threshold: float
    embedding_width: int
    hash: str


def load_model(folder: str | os.PathLike[str] | None = None) -> Model:
    """Loads a checkpoint, by default the one that ships with Flowsight."""
    checkpoint = read_checkpoint(SHIPPED if folder is None else Path(folder))
    manifest = checkpoint.manifest
    kinds = [KINDS[name] for name in manifest.classes[1:]]
    return Model(
        OnnxRuntime(checkpoint), kinds, manifest.threshold, manifest.embedding_width, checkpoint.hash
    )
