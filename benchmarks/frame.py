"""One full frame and its graph, on one core: ONNX Runtime beside eager PyTorch."""

import dataclasses
import functools
import io

import torch
from measure import heading, latencies, row

from flowsight.capture.meter import Meter
from flowsight.capture.sources import Captures
from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import Graphs
from flowsight.models.runtime import Model, load_model
from flowsight.models.scoring import Scorer, kind_bits
from flowsight.models.torch_runtime import TorchRuntime, load_network
from flowsight.models.windows import FRAME_ROWS, Frames, frames_of
from flowsight.service.demo import demo_capture


def score_one(model: Model, graphs: Graphs, frame: Painted) -> None:
    embeddings, _ = model.runtime.encode(frame.pixels)
    model.runtime.classify(*graphs.link(frame.heads, frame.nodes, embeddings))


def main() -> None:
    torch.set_num_threads(1)
    model = load_model()
    [frames] = frames_of(Meter("live").flows(Captures([io.BytesIO(demo_capture())])))
    heads = paint(frames, kind_bits(model.kinds)).heads
    full = heads[heads["size"] == FRAME_ROWS]
    frame, many = (
        paint(Frames(full[:1], frames.rows), kind_bits(model.kinds)),
        Frames(full.repeat(8), frames.rows),
    )
    eager = dataclasses.replace(model, runtime=TorchRuntime(load_network(read_checkpoint(SHIPPED))))
    heading("Runtime", "One frame, median µs", "p99 µs", "In a batch, µs a frame")
    for name, each in (("ONNX Runtime", model), ("Eager PyTorch", eager)):
        median, p99 = latencies(
            functools.partial(score_one, each, Graphs(model.embedding_width), frame), 10_000
        )
        batched, _ = latencies(functools.partial(Scorer(each).score, many), 50)
        row(name, f"{median:.0f}", f"{p99:.0f}", f"{batched / len(many.heads):.0f}")
