"""The ``detector`` recipe: labelled captures in, a checkpoint and an honest estimate of its worth out.

The checkpoint trains on all folds, and takes its threshold from their held-out scores.
"""

import os
import time
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import save_network
from flowsight.training.credits import provenance_of
from flowsight.training.fitting import QUICK, Schedule
from flowsight.training.held_out import write_networks
from flowsight.training.journal import Journal, install
from flowsight.training.material import read_material
from flowsight.training.reference import write_reference
from flowsight.training.report import write_report
from flowsight.training.study import Folds, Study


def train_detector(
    data: Iterable[str | os.PathLike[str]], output: str | os.PathLike[str], quick: bool = False, seed: int = 0
) -> dict[str, Any]:
    """Writes the checkpoint, ``report.json`` and ``report.html`` to ``output``, and returns the report."""
    began, folder = time.monotonic(), Path(output)
    materials = read_material([Path(path) for path in data])
    schedule = QUICK if quick else Schedule()
    files = sorted({capture.path for capture, origin in materials if not callable(origin)})
    labels = [capture for capture, _ in materials]
    journal = Journal(folder, ("detector", schedule, seed, labels), files)
    study, draft = Study(materials, schedule, seed, journal), journal.scratch("draft")
    networks = study.networks(with_final=True)
    held_out = study.hold_out("Testing", lambda without: study.model(networks[without]))
    network, threshold = networks[Folds()], held_out.final_threshold()
    frames = int(study.examples.usable.sum())
    provenance = provenance_of(
        "detector", study.captures, seed=seed, schedule=asdict(schedule), frames=frames
    )
    save_network(network, study.kinds, threshold, provenance, draft)
    taught = set(study.examples.capture[study.examples.right_kinds != 0].tolist())
    untaught = [each.name for at, each in enumerate(study.captures) if each.kinds and at not in taught]
    model = load_model(draft).hash
    write_reference(draft, ((each.source, flows) for each, flows in study.tests if not each.kinds))
    write_networks(draft, model, networks, study.captures)
    report = {"model": model, "threshold": threshold, "too_small_to_learn_from": untaught}
    report |= study.figures(networks, held_out) | {"seconds": round(time.monotonic() - began)}
    write_report(report, draft, kept_as="detector")
    install(draft, folder)  # an older checkpoint stays until this one is whole
    journal.discard()
    return report
