"""The ``detector`` recipe: labelled captures in, a checkpoint and an honest estimate of its worth out.

Each fold is tested by a model that never saw it, at a threshold chosen with models that never saw it
either. The checkpoint trains on all folds, and takes its threshold from their held-out scores.
"""

import functools
import itertools
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from flowsight.capture.meter import Meter
from flowsight.models.checkpoint import NORMAL, Manifest
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH
from flowsight.models.runtime import Model, load_model
from flowsight.models.torch_runtime import TorchRuntime, save_checkpoint
from flowsight.training.evaluation import (
    BUDGETS,
    FALSE_ALARM_BUDGET,
    Outcome,
    choose_threshold,
    judge,
    summarise,
)
from flowsight.training.examples import Examples, build_examples, read_traffic
from flowsight.training.fitting import QUICK, Schedule, fit
from flowsight.training.manifest import Labelled, read_manifests
from flowsight.training.report import write_report
from flowsight.training.scenarios import simulated_captures

_progress = functools.partial(track, console=Console(stderr=True))


class _Study:
    def __init__(self, captures: Sequence[Labelled], schedule: Schedule, seed: int) -> None:
        self.schedule, self.seed = schedule, seed
        self.folds = sorted({capture.fold for capture in captures})
        traffic = [read_traffic(capture) for capture in _progress(captures, "Reading")]
        self._tests = [
            (capture, list(Meter("live").flows([each.packets])))
            for capture, each in zip(captures, traffic, strict=True)
        ]
        simulated, scenarios = simulated_captures(self.folds)
        self.captures = [*captures, *simulated]
        self.kinds: list[Kind] = sorted({kind for capture in self.captures for kind in capture.kinds})
        parts = build_examples(self.captures, [*traffic, *scenarios], self.kinds, schedule.variations, seed)
        self.examples = Examples.joined(
            [part for each in _progress(parts, "Framing", len(self.captures)) for part in each]
        )

    def fit_all(self, exclusions: Iterable[frozenset[int]]) -> dict[frozenset[int], MCGCN | None]:
        return {
            without: fit(self.examples, self.captures, self.kinds, without, self.schedule, self.seed)
            for without in _progress(list(exclusions), "Training")
        }

    def outcomes(self, network: MCGCN | None, fold: int, threshold: float) -> list[Outcome]:
        if network is None:
            return []
        model = Model(TorchRuntime(network), self.kinds, threshold, WIDTH, "held-out")
        return [judge(model, capture, flows) for capture, flows in self._tests if capture.fold == fold]

    def cross_validate(self) -> tuple[MCGCN, dict[float, list[Outcome]]]:
        """The network trained on everything, and each capture's held-out outcome under each budget."""
        networks = self.fit_all(
            frozenset(folds) for size in range(3) for folds in itertools.combinations(self.folds, size)
        )
        final = networks[frozenset()]
        assert final is not None  # simulated traffic supplies both classes
        held_out: dict[float, list[Outcome]] = {budget: [] for budget in BUDGETS}
        for fold in _progress(self.folds, "Testing"):
            inner = (
                self.outcomes(networks[frozenset((fold, other))], other, 1)
                for other in self.folds
                if other != fold
            )
            validation = [outcome for outcomes in inner for outcome in outcomes]
            for budget, outcomes in held_out.items():
                outcomes += self.outcomes(
                    networks[frozenset([fold])], fold, choose_threshold(validation, budget)
                )
        return final, held_out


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
    captures = read_manifests([Path(path) for path in data])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=folder, prefix="."
    ) as scratch:  # an older checkpoint stays until this one is whole
        study = _Study(captures, QUICK if quick else Schedule(), seed)
        network, by_budget = study.cross_validate()
        outcomes = by_budget[FALSE_ALARM_BUDGET]
        threshold, draft = choose_threshold(outcomes), Path(scratch)
        provenance = {
            "recipe": "detector",
            "flowsight": version("flowsight"),
            "torch": version("torch"),
            "seed": seed,
            "schedule": asdict(study.schedule),
            "frames": int(study.examples.usable.sum()),
            "sources": _credits(captures),
        }
        scaler = {"mean": network.encoder.mean.tolist(), "scale": network.encoder.scale.tolist()}
        save_checkpoint(
            network,
            Manifest([NORMAL, *(kind.label for kind in study.kinds)], threshold, WIDTH, scaler, provenance),
            draft,
        )
        taught = set(study.examples.capture[study.examples.right_kinds != 0].tolist())
        report = {
            "model": load_model(draft).hash,
            "threshold": threshold,
            "held_out": summarise(outcomes),
            "by_budget": [
                {"budget": budget, "threshold": choose_threshold(outcomes, budget)} | summarise(each)
                for budget, each in by_budget.items()
            ],
            "untested": sorted(
                {capture.name for capture in captures} - {outcome.file for outcome in outcomes}
            ),
            "too_small_to_learn_from": [
                each.name for at, each in enumerate(captures) if each.kinds and at not in taught
            ],
            "seconds": round(time.monotonic() - began),
            "captures": [asdict(outcome) | {"found": outcome.found} for outcome in outcomes],
        }
        write_report(report, draft)
        for file in draft.iterdir():
            file.replace(folder / file.name)
    return report
