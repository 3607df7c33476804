"""The ``detector`` recipe: labelled captures in, a checkpoint and an honest estimate of its worth out.

The checkpoint trains on all folds, and takes its threshold from their held-out scores.
"""

import itertools
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flowsight.models.checkpoint import NORMAL, Manifest
from flowsight.models.network import WIDTH
from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import save_checkpoint
from flowsight.training.fitting import QUICK, Schedule
from flowsight.training.manifest import Labelled
from flowsight.training.material import read_material
from flowsight.training.report import write_report
from flowsight.training.study import Folds, Study


def _credits(captures: Sequence[Labelled]) -> list[dict[str, Any]]:
    def origin(capture: Labelled) -> tuple[str, str, str]:
        return capture.source, capture.credit, capture.licence

    return [
        {"source": source, "from": credit, "licence": licence, "captures": len(list(group))}
        for (source, credit, licence), group in itertools.groupby(sorted(captures, key=origin), origin)
    ]


def train_detector(
    data: Iterable[str | os.PathLike[str]], output: str | os.PathLike[str], quick: bool = False, seed: int = 0
) -> dict[str, Any]:
    """Writes the checkpoint, ``report.json`` and ``report.html`` to ``output``, and returns the report."""
    began, folder = time.monotonic(), Path(output)
    materials = read_material([Path(path) for path in data])
    folder.mkdir(parents=True, exist_ok=True)
    # An older checkpoint stays until this one is whole.
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as scratch:
        study, draft = Study(materials, QUICK if quick else Schedule(), seed), Path(scratch)
        networks = study.networks(with_final=True)
        held_out = study.hold_out("Testing", lambda without: study.model(networks[without]))
        network, threshold = networks[Folds()], held_out.final_threshold()
        provenance = {
            "recipe": "detector",
            "flowsight": version("flowsight"),
            "torch": version("torch"),
            "seed": seed,
            "schedule": asdict(study.schedule),
            "frames": int(study.examples.usable.sum()),
            "sources": _credits([capture for capture in study.captures if capture.is_tested]),
            "trained_only": sorted({capture.source for capture in study.captures if not capture.is_tested}),
        }
        scaler = {"mean": network.encoder.mean.tolist(), "scale": network.encoder.scale.tolist()}
        classes = [NORMAL, *(kind.label for kind in study.kinds)]
        save_checkpoint(network, Manifest(classes, threshold, WIDTH, scaler, provenance), draft)
        taught = set(study.examples.capture[study.examples.right_kinds != 0].tolist())
        untaught = [each.name for at, each in enumerate(study.captures) if each.kinds and at not in taught]
        report = {
            "model": load_model(draft).hash,
            "threshold": threshold,
            "too_small_to_learn_from": untaught,
        }
        report |= study.figures(networks, held_out) | {"seconds": round(time.monotonic() - began)}
        write_report(report, draft)
        for file in draft.iterdir():
            file.replace(folder / file.name)
    return report
