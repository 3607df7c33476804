"""What a recipe is given and what it gives back. A recipe is ``train(run, dataset) -> Result``."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from flowsight.models.checkpoint import MANIFEST, WEIGHTS
from flowsight.models.parts import PartManifest
from flowsight.models.torch_runtime import save_part
from flowsight.training.journal import Journal
from flowsight.training.parallel import each
from flowsight.training.recipes.figures import Tested
from flowsight.training.recipes.settings import Settings

_Job = TypeVar("_Job")
_Done = TypeVar("_Done")
RECORD = "not-served"  # the draft's folder for a network that the service cannot use


@dataclass
class Result:
    unit: str  # what was classified: "flows", "hosts" or "windows"
    classes: list[str]  # the harmless one first
    tested: list[Tested]  # the recipe's own network, fold by fold
    tables: dict[str, list[dict[str, Any]]] = field(
        default_factory=dict
    )  # by title; ``figures.row`` makes rows
    facts: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    settings: Settings
    journal: Journal
    draft: Path  # what is written here becomes the checkpoint
    device: torch.device
    provenance: dict[str, Any]

    def each(self, title: str, work: Callable[[_Job], _Done], jobs: Sequence[_Job]) -> list[_Done]:
        """Side by side on the CPU, so results are pickled; one by one on a GPU, which a fork cannot share."""
        if self.device.type == "cpu" and len(jobs) > 1:
            return each(title, work, jobs)
        return [work(job) for job in jobs]

    def by_fold(
        self, title: str, methods: Sequence[_Job], folds: int, work: Callable[[_Job, int], _Done]
    ) -> list[list[_Done]]:
        """By method, then by fold."""
        done = self.each(
            title, lambda job: work(methods[job // folds], job % folds), range(len(methods) * folds)
        )
        return [done[at : at + folds] for at in range(0, len(done), folds)]

    def save_part(
        self,
        name: str,
        network: nn.Module,
        examples: dict[str, Tensor],
        classes: list[str],
        features: list[str],
        threshold: float = 0.5,
        beats_the_rule: bool = True,
    ) -> None:
        """``examples`` has one of each argument. Only their first dimensions are free."""
        inputs = {key: (example, {0: torch.export.Dim.DYNAMIC}) for key, example in examples.items()}
        manifest = PartManifest(classes, features, self.provenance, threshold, beats_the_rule)
        save_part(network, inputs, manifest, self.draft / name)

    def save_for_the_record(
        self, network: nn.Module, classes: list[str], features: list[str], why: str = ""
    ) -> None:
        """It becomes the checkpoint if the recipe makes nothing servable, and the service then gives ``why``."""
        folder = self.draft / RECORD
        folder.mkdir(exist_ok=True)
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(network.cpu().state_dict()))
        if self.settings.is_paper:
            why = "it was trained with --protocol paper, on inputs that do not exist at detection time"
        manifest = {
            "not_servable": why,
            "classes": classes,
            "features": features,
            "provenance": self.provenance,
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
