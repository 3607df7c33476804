"""What the server offers under /v2/models: the two halves of MC-GCN for workers, and the whole for anyone else."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.graphs import NODES
from flowsight.models.runtime import Model
from flowsight.models.scoring import score_alone
from flowsight.models.windows import FRAME_ROWS
from flowsight.service.inference.protocol import Tensor

FRAMES = Tensor("frames", "UINT8", (FRAME_ROWS, len(FEATURES)))


class Signature(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]


def signatures(width: int, classes: int) -> dict[str, Signature]:
    return {
        "mc-gcn": Signature(
            [FRAMES, Tensor("open_kinds", "UINT16", ())],
            [Tensor("probability", "FP32", ()), Tensor("kind", "UINT8", ())],
        ),
        "encode": Signature(
            [FRAMES], [Tensor("embeddings", "FP32", (width,)), Tensor("flow_logits", "FP32", (FRAME_ROWS,))]
        ),
        "classify": Signature(
            [Tensor("nodes", "FP32", (NODES, width)), Tensor("adjacency", "FP32", (NODES, NODES))],
            [Tensor("logits", "FP32", (classes,))],
        ),
    }


class Version:
    """One checkpoint's functions. Its hash is their version."""

    def __init__(self, model: Model) -> None:
        def whole(frames: Array, open_kinds: Array) -> Sequence[Array]:
            probability, kind = score_alone(model, frames, open_kinds)
            return probability.astype(np.float32), kind.astype(np.uint8)

        self.model = model
        self.signatures = signatures(model.embedding_width, len(model.kinds) + 1)
        self.functions: dict[str, Callable[..., Sequence[Array]]] = {
            "mc-gcn": whole,
            "encode": model.runtime.encode,
            "classify": lambda nodes, adjacency: [model.runtime.classify(nodes, adjacency)],
        }
