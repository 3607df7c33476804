"""Runs the network on a GPU with CUDA graphs, which replay a whole function for the cost of one launch.

A graph has fixed shapes, so batches are padded up to a few sizes. On a CPU device the same buffers and
padding are used without graphs, which is how all but the capture itself is tested without a GPU.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from flowsight.capture.jit import Array
from flowsight.models.checkpoint import Checkpoint
from flowsight.models.features import FEATURES
from flowsight.models.graphs import NODES
from flowsight.models.network import WIDTH
from flowsight.models.torch_runtime import load_network
from flowsight.models.windows import FRAME_ROWS

BATCH_SIZES = (1, 16, 128, 1024)
_WARM_UP_RUNS = 3  # lets cuDNN choose its kernels before the capture


class _Replay:
    """One function at one batch size, from pinned host memory to pinned host memory."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], examples: Sequence[Tensor], device: torch.device
    ) -> None:
        self._function, self._device, is_cuda = function, device, device.type == "cuda"
        self._inputs = [example.pin_memory() if is_cuda else example for example in examples]
        shapes = [output.shape for output in function(*(example.to(device) for example in examples))]
        self._outputs = [torch.empty(shape, dtype=torch.float32, pin_memory=is_cuda) for shape in shapes]
        self._host_inputs, self._host_outputs = (
            [each.numpy() for each in tensors] for tensors in (self._inputs, self._outputs)
        )
        self._graph = None
        if is_cuda:
            self._stream = torch.cuda.Stream(device)
            with torch.cuda.stream(self._stream):
                for _ in range(_WARM_UP_RUNS):
                    self._run()
            self._stream.synchronize()
            self._graph = torch.cuda.CUDAGraph()
            # The copies are part of the graph. Another thread may be serving an older checkpoint meanwhile.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._run()

    def _run(self) -> None:
        results = self._function(*(each.to(self._device, non_blocking=True) for each in self._inputs))
        for output, result in zip(self._outputs, results, strict=True):
            output.copy_(result.float().contiguous(), non_blocking=True)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        count = len(arrays[0])
        for target, array in zip(self._host_inputs, arrays, strict=True):
            target[:count] = array  # rows beyond hold an earlier batch, and their results are not read
        if self._graph is None:
            self._run()
        else:
            with torch.cuda.stream(self._stream):
                self._graph.replay()
            self._stream.synchronize()
        return [output[:count].copy() for output in self._host_outputs]


def _in_batches(replays: dict[int, _Replay], arrays: Sequence[Array]) -> list[Array]:
    parts = []
    for start in range(0, len(arrays[0]), BATCH_SIZES[-1]):
        part = [array[start : start + BATCH_SIZES[-1]] for array in arrays]
        parts.append(replays[next(size for size in BATCH_SIZES if size >= len(part[0]))](part))
    return parts[0] if len(parts) == 1 else [np.concatenate(each) for each in zip(*parts, strict=True)]


class GraphRuntime:
    """For one thread at a time. ``half`` runs the convolutions, which are most of the work, in 16 bits."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cuda", half: bool = False) -> None:
        torch.backends.cudnn.allow_tf32 = False  # which would reduce precision unasked
        target = torch.device(device)
        network = load_network(checkpoint).requires_grad_(False).to(target)
        if half:
            network.encoder.convolution.half()
        self._encode, self._classify = {}, {}
        for size in BATCH_SIZES:
            frames = torch.zeros(size, FRAME_ROWS, len(FEATURES), dtype=torch.uint8)
            graphs = torch.zeros(size, NODES, WIDTH), torch.zeros(size, NODES, NODES)
            self._encode[size] = _Replay(network.encoder, [frames], target)
            self._classify[size] = _Replay(lambda *graph: [network.classifier(*graph)], graphs, target)

    def encode(self, frames: Array) -> tuple[Array, Array]:
        embeddings, flow_logits = _in_batches(self._encode, [frames])
        return embeddings, flow_logits

    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return _in_batches(self._classify, [embeddings, adjacency])[0]
