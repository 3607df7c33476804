"""The ``cso-cnn`` recipe: a CNN that gives each flow's APT stage, tuned by Cat Swarm Optimization."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from flowsight.capture.jit import Array
from flowsight.models.flagged import FLAGGED_FEATURES, flagged
from flowsight.models.parts import STAGE
from flowsight.models.stage_network import INPUTS, StageCnn
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes.baselines import FOREST
from flowsight.training.recipes.columns import Columns, least_correlated, min_max, published, rows_of, subset
from flowsight.training.recipes.detections import HeldOutDetectors
from flowsight.training.recipes.fit import Hyper
from flowsight.training.recipes.learn import Plan, epochs_for
from flowsight.training.recipes.rowwise import Learner, Outcome, Rowwise, rows_to_use
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.splits import Split, way_to_split
from flowsight.training.recipes.stage_incidents import Detected, detect, stages_right

LEARNING_RATE, BATCH, EPOCHS, PATIENCE = 0.001, 640, 5, 2  # the paper's, and the centre of the search
STEPS = 430  # as many as those make of the paper's data
MOST_ROWS = 20_000  # when split by source, where every fold has its own search
INCIDENTS = "The stage of each held-out incident"


def _learners(run: Run, classes: int, rows: int) -> list[Learner]:
    batch = min(BATCH, max(rows // 100, 8))
    hyper = Hyper(
        LEARNING_RATE, batch, 2 if run.settings.quick else epochs_for(STEPS, batch, rows * 7 // 10, EPOCHS)
    )
    name = f"CNN, search: {run.settings.search or 'cso'}"
    own = Learner(name, lambda _: StageCnn(classes), Plan(hyper, search="cso"), {"patience": PATIENCE})
    rivals = [
        replace(own, name=f"CNN, search: {way}", settings={"search": way})
        for way in ("cso", "random", "none")
    ]
    return [own, *(each for each in rivals if each.name != name and run.settings.compare)]


def _incidents(
    dataset: Dataset, detected: Sequence[Detected], outcomes: Sequence[Outcome], tests: Sequence[Array]
) -> list[dict[str, Any]]:
    def logits_of(network: nn.Module) -> Callable[[Array], Array]:
        return lambda features: network(torch.from_numpy(features)).detach().numpy()

    folds = zip(detected, outcomes, tests, strict=True)
    right = np.array(
        [
            each
            for found, outcome, test in folds
            for each in stages_right(dataset, found, test, logits_of(outcome.learnt.fitted.network))
        ]
    ).reshape(-1, 2)
    return [
        {"by": name, "incidents": len(right), "right": int(column.sum())}
        for name, column in zip(("CNN", "Kind-to-stage table"), right.T, strict=True)
    ]


def train(run: Run, whole: Dataset) -> Result:
    settings = run.settings
    used, notes = rows_to_use(run, whole, MOST_ROWS)
    dataset = subset(whole, used)
    notes += [
        "The stages follow from each attack's kind by the catalogue's table, and are no one's labels."
    ] * whole.stages_by_rule
    learners = _learners(run, len(dataset.stages), len(dataset))
    if settings.is_paper or not dataset.has_addresses:
        own = rows_of(dataset)
        columns = (
            least_correlated(min_max(published(dataset, one_hot=False)), INPUTS, settings.seed)
            if settings.is_paper
            else Columns(FLAGGED_FEATURES, flagged(own, np.zeros(len(own)), np.zeros(len(own))))
        )
        result, outcomes = Rowwise(
            run, dataset, dataset.stages, dataset.stage_labels, lambda _: columns
        ).study(learners, [FOREST])
        why = "its flows had no addresses, so they made no incidents to learn the stages of"
        run.save_for_the_record(outcomes[0].learnt.fitted.network, dataset.stages, columns.names, why)
        result.notes += notes
        return result

    detectors, by_source = HeldOutDetectors(run, whole), way_to_split(whole, settings) == "source"

    def detected(split: Split) -> Detected:
        tested = dataset.sources[dataset.source[split.test[0]]].fold
        return detect(run, whole, detectors, [tested] * by_source)

    def columns_for(split: Split) -> Columns:
        found = detected(split)
        return Columns(FLAGGED_FEATURES, flagged(rows_of(dataset), found.score[used], found.kind[used]))

    rows = Rowwise(run, dataset, dataset.stages, dataset.stage_labels, columns_for)
    result, outcomes = rows.study(learners, [FOREST])
    tests = [
        np.flatnonzero(np.isin(whole.source, dataset.source[split.test])) if by_source else used[split.test]
        for split in rows.splits
    ]
    result.tables[INCIDENTS] = by_cnn, by_table = _incidents(
        whole, list(map(detected, rows.splits)), outcomes, tests
    )
    wins = by_cnn["right"] > by_table["right"]
    example = torch.zeros(3, len(FLAGGED_FEATURES))
    run.save_part(
        STAGE,
        rows.to_keep(learners[0], outcomes).learnt.fitted.network,
        {"features": example},
        dataset.stages,
        FLAGGED_FEATURES,
        beats_the_rule=wins,
    )
    result.facts["default"] = "network" if wins else "rule"
    result.notes += notes + detectors.notes
    result.notes.append(
        f"Of {by_cnn['incidents']} held-out incidents, the CNN gave {by_cnn['right']} the right stage and the table "
        f"{by_table['right']}, so the default is the {'CNN' if wins else 'table'}."
    )
    return result
