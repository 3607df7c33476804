"""``flowsight train`` for the five papers' recipes: data in, a checkpoint and its report out."""

import importlib
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flowsight.capture.errors import FlowsightError, InputError
from flowsight.models.checkpoint import (
    CALIBRATION,
    CLASSIFIER,
    ENCODER,
    MANIFEST,
    PREVIOUS,
    REFERENCE,
    SHIPPED,
    WEIGHTS,
)
from flowsight.models.parts import PARTS
from flowsight.models.runtime import load_model
from flowsight.service.commands.training import RECIPES
from flowsight.service.inference.devices import choose_device
from flowsight.training import held_out
from flowsight.training.credits import provenance_of
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.datasets.reading import read_dataset
from flowsight.training.journal import Journal, install
from flowsight.training.recipes.figures import figures, row
from flowsight.training.recipes.run import RECORD, Result, Run
from flowsight.training.recipes.settings import Settings
from flowsight.training.recipes.splits import way_to_split
from flowsight.training.report import write_report

_DETECTOR = (WEIGHTS, ENCODER, CLASSIFIER, CALIBRATION, REFERENCE, PREVIOUS, held_out.FOLDER, MANIFEST)
_PAPER = (
    "This follows the paper's protocol, leaks and all. Its figures say little about a live network, and the "
    "service refuses its checkpoint."
)
_RANDOM = "The split is random, so the test holds near copies of training rows."
_NO_TIMES = "The files give no times, so each class is split in the order of its rows."


def _is_servable(folder: Path) -> bool:
    return (folder / ENCODER).exists()


def _refuse_to_replace(output: Path, settings: Settings, is_servable: bool) -> None:
    if _is_servable(output) and not is_servable:
        raise FlowsightError(f"will not write {output}: it holds a servable checkpoint, and this one is not")
    if settings.model and _is_servable(output) and load_model(output).hash != load_model(settings.model).hash:
        raise FlowsightError(f"will not write {output}: it holds another detector than --model's")


def _complete(draft: Path, base: Path, output: Path) -> None:
    """What the recipe did not train, and the output does not hold, comes from the checkpoint that it builds on."""
    held = {entry.name for entry in output.iterdir()} if _is_servable(output) else set()
    for name in PARTS if _is_servable(draft) else (*PARTS, *_DETECTOR):
        if name in held or (draft / name).exists():
            continue
        if (base / name).is_dir():
            shutil.copytree(base / name, draft / name, ignore=shutil.ignore_patterns("report.json"))
        elif (base / name).exists():
            shutil.copyfile(base / name, draft / name)


def _report(recipe: str, settings: Settings, dataset: Dataset, result: Result) -> dict[str, Any]:
    way, counts = way_to_split(dataset, settings), Counter(dataset.labels.tolist())
    notes = [_PAPER] * settings.is_paper + [_RANDOM] * (way == "random")
    notes += [_NO_TIMES] * (way == "time" and not dataset.has_times)
    folds = [row(f"fold {at + 1}", [each]) for at, each in enumerate(result.tested)]
    return {
        "recipe": recipe,
        "protocol": settings.protocol,
        "split": way,
        "folds": len(result.tested),
        "seed": settings.seed,
        "quick": settings.quick,
        "unit": result.unit,
        "notes": notes + result.notes + dataset.notes,
        "data": {
            "name": dataset.name,
            "flows": {name: counts[at] for at, name in enumerate(dataset.classes)},
        },
        "training": result.facts,
        **figures(result.tested, result.classes),
        "tables": result.tables | ({"Fold by fold": folds} if len(folds) > 1 else {}),
    }


def train(
    recipe: str, data: Iterable[str | os.PathLike[str]], output: str | os.PathLike[str], **choices: Any
) -> dict[str, Any]:
    """Writes the checkpoint, ``report.json`` and ``report.html`` to ``output``, and returns the report.

    ``choices`` are the command's options. Without ``model`` it builds on the checkpoint in ``output``, if any.
    """
    if recipe not in RECIPES:
        raise FlowsightError(f"the recipe is {recipe!r}, not one of {', '.join(RECIPES)}")
    began, folder, settings = time.monotonic(), Path(output), Settings(**choices)
    base = Path(settings.model or (folder if _is_servable(folder) else SHIPPED))
    _refuse_to_replace(folder, settings, not settings.is_paper)
    settings, device = replace(settings, model=base), choose_device(settings.device)
    detector = load_model(base).hash
    dataset = read_dataset([Path(path) for path in data], with_table=settings.is_paper)
    if len(present := np.unique(dataset.labels)) < 2:
        raise InputError(
            f"every flow is labelled {dataset.classes[present[0]]!r}; training needs two classes or more"
        )
    if present[0] and not settings.is_paper:
        raise InputError("no flow is labelled benign, so a model of these would call everything an attack")
    torch.set_num_threads(1)
    module = importlib.import_module(f"{__package__}.{recipe.replace('-', '_')}")
    chosen = asdict(replace(settings, model=None))
    journal = Journal(
        folder, (recipe, chosen, detector, dataset.sources), [source.path for source in dataset.sources]
    )
    provenance = provenance_of(recipe, dataset.sources, settings=chosen)
    run = Run(settings, journal, journal.scratch("draft"), torch.device(device), provenance)
    try:
        with threadpool_limits(1):  # fits run side by side, and sums add up the same on any number of cores
            result = module.train(run, dataset)
    except InputError:
        journal.discard()
        raise
    trained = ["detector"] * _is_servable(run.draft) + [name for name in PARTS if (run.draft / name).exists()]
    _refuse_to_replace(folder, Settings(), bool(trained))
    draft = run.draft if trained else run.draft / RECORD
    if trained:
        shutil.rmtree(draft / RECORD, ignore_errors=True)
        _complete(draft, base, folder)
    report = _report(recipe, settings, dataset, result)
    report |= {"serves": trained, "device": device, "seconds": round(time.monotonic() - began)}
    write_report(report, draft, kept_as=recipe)
    install(draft, folder)
    journal.discard()
    return report
