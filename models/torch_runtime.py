"""Runs the network in PyTorch, and moves it to and from a checkpoint."""

import contextlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowsight.capture.jit import Array
from flowsight.models.checkpoint import CLASSIFIER, ENCODER, NORMAL, WEIGHTS, Checkpoint, Manifest
from flowsight.models.features import FEATURES
from flowsight.models.graphs import NODES
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH
from flowsight.models.parts import NETWORK, PartManifest
from flowsight.models.runtime import encode_by_size
from flowsight.models.windows import FRAME_ROWS


class TorchRuntime:
    def __init__(self, network: MCGCN) -> None:
        self._network = network.eval()

    @torch.inference_mode()
    def encode(self, frames: Array) -> tuple[Array, Array]:
        return encode_by_size(
            lambda some: [out.numpy() for out in self._network.encoder(torch.from_numpy(some))], frames, WIDTH
        )

    @torch.inference_mode()
    def classify(self, embeddings: Array, adjacency: Array) -> Array:
        return self._network.classifier(torch.from_numpy(embeddings), torch.from_numpy(adjacency)).numpy()


def load_network(checkpoint: Checkpoint) -> MCGCN:
    network = MCGCN(len(checkpoint.manifest.classes))
    weights = safetensors.torch.load(checkpoint.files[WEIGHTS])
    if checkpoint.manifest.format_version == 1:  # with zeros for the profile it is the same function
        weights |= {name: 0 * value for name, value in network.state_dict().items() if ".profile." in name}
        weights["encoder.embed.weight"] = functional.pad(weights["encoder.embed.weight"], (0, 2 * WIDTH))
    network.load_state_dict(weights)
    return network.eval()


def _export(module: nn.Module, inputs: dict[str, tuple[Tensor, Any]], outputs: list[str], path: Path) -> None:
    examples, shapes = zip(*inputs.values(), strict=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program = torch.onnx.export(
            module,
            examples,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=18,
        )
    assert program is not None
    model = program.model_proto
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
    ):
        del part.metadata_props[:]  # stack traces, with the paths of the machine that trained it
    onnx.save(model, path)


def save_checkpoint(network: MCGCN, manifest: Manifest, folder: Path) -> None:
    network.eval()
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(network.state_dict()))
    free = torch.export.Dim.DYNAMIC
    frames = torch.zeros((3, FRAME_ROWS, len(FEATURES)), dtype=torch.uint8)
    _export(
        network.encoder,
        {"frames": (frames, {0: free, 1: free})},
        ["embeddings", "flow_logits"],
        folder / ENCODER,
    )
    graph = {
        "nodes": (torch.zeros(3, NODES, WIDTH), {0: free}),
        "adjacency": (torch.zeros(3, NODES, NODES), {0: free}),
    }
    _export(network.classifier, graph, ["logits"], folder / CLASSIFIER)
    manifest.write(folder)


def save_network(
    network: MCGCN, kinds: Sequence[Kind], threshold: float, provenance: dict[str, Any], folder: Path
) -> None:
    """A newly trained network, with the manifest that follows from it."""
    scaler = {"mean": network.encoder.mean.tolist(), "scale": network.encoder.scale.tolist()}
    classes = [NORMAL, *(kind.label for kind in kinds)]
    save_checkpoint(network, Manifest(classes, threshold, WIDTH, scaler, provenance), folder)


def save_part(
    network: nn.Module, inputs: dict[str, tuple[Tensor, Any]], manifest: PartManifest, folder: Path
) -> None:
    """``inputs`` has an example of each argument, and its free dimensions."""
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(network.cpu().eval().state_dict()))
    _export(network, inputs, ["logits"], folder / NETWORK)
    manifest.write(folder)
