"""The CUDA path, host memory to host memory, beside eager PyTorch: python benchmarks/gpu.py [DEVICE]"""

import functools
import sys

import numpy as np
import torch
from measure import heading, latencies, row

from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.graph_runtime import GraphRuntime
from flowsight.models.graphs import NODES
from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import load_network
from flowsight.service.inference.devices import trial_frames, verdicts_hold

BATCH = 1024


class Eager:
    def __init__(self, device):
        self.device, self.network = device, load_network(read_checkpoint(SHIPPED)).to(device)

    @torch.inference_mode()
    def encode(self, frames):
        return [each.cpu().numpy() for each in self.network.encoder(torch.from_numpy(frames).to(self.device))]

    @torch.inference_mode()
    def classify(self, *graph):
        return (
            self.network.classifier(*(torch.from_numpy(each).to(self.device) for each in graph)).cpu().numpy()
        )


def timed(runtime, count, repeats):
    trial = trial_frames()
    frames = np.resize(trial.pixels[trial.heads["size"] == 50], (count, 50, 50))
    nodes, adjacency = np.zeros((count, NODES, 32), np.float32), np.ones((count, NODES, NODES), np.float32)

    def score():
        nodes[:, 0] = runtime.encode(frames)[0]
        runtime.classify(nodes, adjacency)

    return latencies(score, repeats)


def main(device):
    print(torch.cuda.get_device_name() if device == "cuda" else device)
    reference = load_model()
    models = {
        f"CUDA graphs, {bits}-bit convolutions": load_model(
            None, functools.partial(GraphRuntime, device=device, half=bits == 16)
        )
        for bits in (16, 32)
    }
    models |= {
        "Eager PyTorch": load_model(None, lambda _: Eager(device)),
        "ONNX Runtime, one CPU core": reference,
    }
    heading("Runtime", "Verdicts equal the CPU's", "One frame, median µs", "p99 µs", f"µs a frame in {BATCH}")
    for name, model in models.items():
        median, p99 = timed(model.runtime, 1, 5000)
        row(
            name,
            verdicts_hold(model, reference),
            f"{median:.0f}",
            f"{p99:.0f}",
            f"{timed(model.runtime, BATCH, 30)[0] / BATCH:.2f}",
        )


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cuda")
