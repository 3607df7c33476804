"""Trains and tests a network that classifies rows, fold by fold. Four of the recipes are such networks at heart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from flowsight.capture.jit import Array
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.mf_cgan import interactions
from flowsight.training.recipes.balancing import Extra, Pool
from flowsight.training.recipes.baselines import baseline
from flowsight.training.recipes.columns import Columns, groups_of, subset
from flowsight.training.recipes.figures import Tested, row
from flowsight.training.recipes.fit import Rows, Samples, Task, predict
from flowsight.training.recipes.learn import Learnt, Plan, learn
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.splits import Split, at_most, splits_of, way_to_split

QUICK_ROWS = 8000
ROWS_BY_SOURCE = 60_000  # few captures hold most flows, so this evens the sources out
SIDE_BY_SIDE = "Side by side, on the same test samples"
_SAMPLE = 20_000


def rows_to_use(run: Run, dataset: Dataset, most_by_source: int = ROWS_BY_SOURCE) -> tuple[Array, list[str]]:
    """With a note if that is not all of them."""
    by_source = way_to_split(dataset, run.settings) == "source"
    most = QUICK_ROWS if run.settings.quick else most_by_source if by_source else len(dataset)
    note = f"Of {len(dataset):,} flows, {most:,} were used; the largest classes of the largest sources were thinned."
    rows = at_most(
        np.arange(len(dataset)), groups_of(dataset), most, run.settings.seed, 1 if by_source else 0.5
    )
    return rows, [note] * (most < len(dataset))


def sized(run: Run, dataset: Dataset) -> tuple[Dataset, list[str]]:
    rows, notes = rows_to_use(run, dataset)
    return subset(dataset, rows), notes


def sample_of(x: Array) -> Tensor:
    return torch.from_numpy(x[:: len(x) // _SAMPLE + 1].astype(np.float32))


def pool_of(dataset: Dataset, x: Array, y: Array, rows: Array) -> Pool:
    return Pool(x[rows], y[rows], interactions(dataset.flows).astype(np.int8)[rows])


def with_extra(pool: Pool, extra: Extra) -> tuple[Array, Array]:
    if not len(extra.like):
        return pool.x, pool.y
    new = extra.x if pool.x.dtype == np.float32 else np.rint(extra.x).astype(pool.x.dtype)
    return np.concatenate([pool.x, new]), np.concatenate([pool.y, pool.y[extra.like]])


@dataclass(frozen=True)
class Learner:
    name: str
    network: Callable[[Tensor], nn.Module]  # from a sample of the training rows
    plan: Plan
    task: dict[str, Any] = field(default_factory=dict)  # further fields of its Task
    # From the real training rows, some rows and their labels.
    samples: Callable[[Array, Array, Array], Samples] = lambda _, x, y: Rows([x], y)
    settings: dict[str, Any] = field(default_factory=dict)  # that it has whatever the user chose


class Outcome(NamedTuple):
    learnt: Learnt
    names: list[str]
    validated: Tested
    tested: Tested


@dataclass(frozen=True)
class Rowwise:
    run: Run
    dataset: Dataset
    classes: list[str]
    y: Array
    columns: Callable[[Split], Columns]

    @property
    def splits(self) -> list[Split]:
        return splits_of(self.dataset, self.run.settings, self.y)

    def outcome(self, learner: Learner, title: str, split: Split) -> Outcome:
        run, y = replace(self.run, settings=replace(self.run.settings, **learner.settings)), self.y
        names, x = self.columns(split)
        pool = pool_of(self.dataset, x, y, split.train)
        validation, test = (learner.samples(pool.x, x[rows], y[rows]) for rows in split[1:])

        def task_with(extra: Extra) -> Task:
            train = learner.samples(pool.x, *with_extra(pool, extra))
            return Task(lambda: learner.network(sample_of(pool.x)), train, validation, **learner.task)

        learnt = learn(run, f"{learner.name}, {title}", task_with, pool, learner.plan)
        return Outcome(learnt, names, *(predict(learnt.fitted.network, each) for each in (validation, test)))

    def baselines(self, names: Sequence[str]) -> list[dict[str, Any]]:
        splits, y = self.splits, self.y

        def test(name: str, fold: int) -> Tested:
            def work() -> Tested:
                x, (train, _, test) = self.columns(splits[fold]).x, splits[fold]
                return baseline(self.run, name, (x[train], y[train]), (x[test], y[test]), len(self.classes))

            return Tested(*self.run.journal.remembered((name, fold), work))

        return list(map(row, names, self.run.by_fold("Baselines", names, len(splits), test)))

    def study(self, learners: Sequence[Learner], baselines: Sequence[str]) -> tuple[Result, list[Outcome]]:
        """The first learner is the recipe's own, and its outcomes come back too."""
        splits = self.splits
        outcomes = self.run.by_fold(
            "Training",
            learners,
            len(splits),
            lambda each, at: self.outcome(each, f"fold {at + 1}", splits[at]),
        )
        rows = [
            row(learner.name, [each.tested for each in folds])
            for learner, folds in zip(learners, outcomes, strict=True)
        ]
        first = outcomes[0][0]
        tables = {SIDE_BY_SIDE: rows + self.baselines(baselines)} | first.learnt.tables
        facts = first.learnt.facts | {"features": first.names}
        return Result("flows", self.classes, [each.tested for each in outcomes[0]], tables, facts), outcomes[
            0
        ]

    def to_keep(self, learner: Learner, outcomes: Sequence[Outcome]) -> Outcome:
        """The first fold's network. By source, one that also learns from the sources which that was tested on."""
        if way_to_split(self.dataset, self.run.settings) != "source" or self.run.settings.quick:
            return outcomes[0]
        train, validation, test = self.splits[0]
        return self.outcome(learner, "all folds", Split(np.union1d(train, test), validation, validation))
