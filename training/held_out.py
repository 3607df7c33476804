"""The networks of a detector's cross-validation, kept beside it for the recipes that build on its scores."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import safetensors.torch

from flowsight.models.checkpoint import reading
from flowsight.models.network import MCGCN
from flowsight.models.runtime import Model
from flowsight.models.torch_runtime import TorchRuntime
from flowsight.training.manifest import Labelled

FOLDER, FOLDS = "held-out", "folds.json"


def _path(checkpoint: Path, unseen: frozenset[int]) -> Path:
    return checkpoint / FOLDER / f"without-{'-'.join(map(str, sorted(unseen)))}.safetensors"


def write_networks(
    checkpoint: Path, model: str, networks: Mapping[frozenset[int], MCGCN], captures: Sequence[Labelled]
) -> None:
    (checkpoint / FOLDER).mkdir()
    for unseen in filter(None, networks):
        _path(checkpoint, unseen).write_bytes(safetensors.torch.save(networks[unseen].state_dict()))
    folds = {capture.source: capture.fold for capture in captures if capture.is_tested}
    (checkpoint / FOLDER / FOLDS).write_text(json.dumps({model: folds}, indent=1) + "\n")


def read_folds(checkpoint: Path, model: str) -> dict[str, int]:
    """Each source's fold; nothing if the networks are absent or another model's."""
    path = checkpoint / FOLDER / FOLDS
    with reading(checkpoint):
        return json.loads(path.read_text()).get(model, {}) if path.exists() else {}


def read_network(checkpoint: Path, unseen: frozenset[int], like: Model) -> Model:
    network = MCGCN(len(like.kinds) + 1)
    with reading(checkpoint):
        network.load_state_dict(safetensors.torch.load(_path(checkpoint, unseen).read_bytes()))
    return replace(like, runtime=TorchRuntime(network))
