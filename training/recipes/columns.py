"""The rows and columns that a recipe learns from, and the papers' ways of cleaning, scaling and selecting them."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.models.features import FLOW_FEATURES, OWN_AT, as_bytes, to_rows
from flowsight.models.levels import ON
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes.splits import at_most, places_in_class

NEARLY_CONSTANT = 0.995
MOST_VALUES = 12  # of a nominal column that get a column of their own
_RANKED_ROWS, _FOREST_ROWS = 3000, 30_000


class Columns(NamedTuple):
    names: list[str]
    x: Array  # [row, column]

    def only(self, chosen: Array) -> "Columns":
        return Columns([self.names[at] for at in np.arange(len(self.names))[chosen]], self.x[:, chosen])

    def beside(self, other: "Columns") -> "Columns":
        return Columns(self.names + other.names, np.hstack([self.x, other.x]))


def subset(dataset: Dataset, rows: Array) -> Dataset:
    if len(rows) == len(dataset):
        return dataset
    table = dataset.table and dataset.table._replace(values=dataset.table.values[rows])
    source, flows, labels, stage_labels = (
        each[rows] for each in (dataset.source, dataset.flows, dataset.labels, dataset.stage_labels)
    )
    return replace(dataset, source=source, flows=flows, labels=labels, stage_labels=stage_labels, table=table)


def groups_of(dataset: Dataset) -> Array:
    """One for each class of each source."""
    return dataset.source.astype(np.int64) * len(dataset.classes) + dataset.labels


def stratified(dataset: Dataset, share: float, fewest: int, seed: int) -> Dataset:
    """That share of each class of each file, but at least ``fewest`` where there are so many."""
    groups = groups_of(dataset)
    places = places_in_class(groups, np.random.default_rng(seed).random(len(groups)))
    return subset(dataset, np.flatnonzero(places < np.maximum(share, fewest / np.bincount(groups)[groups])))


def cleaned(dataset: Dataset) -> Dataset:
    """Without rows that hold an infinity, and without repeats."""
    assert dataset.table
    finite = np.flatnonzero(~np.isinf(dataset.table.values).any(1))
    both = np.column_stack([dataset.table.values[finite], dataset.labels[finite].astype(np.float32)])
    records = np.ascontiguousarray(both).view(f"V{both.itemsize * both.shape[1]}").ravel()
    return subset(dataset, finite[np.sort(np.unique(records, return_index=True)[1])])


def rows_of(dataset: Dataset) -> Array:
    """Every flow counts here, even one that no window would hold."""
    rows = to_rows(dataset.flows)
    rows["own"]["present"] = ON
    return rows


def metered(dataset: Dataset) -> Columns:
    """Each flow's own features, as the detector has them."""
    return Columns(list(FLOW_FEATURES), as_bytes(rows_of(dataset))[:, OWN_AT:].copy())


def published(dataset: Dataset, one_hot: bool) -> Columns:
    """The files' own columns that vary. A missing or infinite cell becomes its column's mean."""
    assert dataset.table
    names, parts = [], []
    for name, column, is_nominal in zip(
        dataset.table.names, dataset.table.values.T, dataset.table.is_nominal, strict=True
    ):
        known = column[np.isfinite(column)]
        if not len(known) or known.min() == known.max():
            continue
        if is_nominal and one_hot:
            codes = np.argsort(-np.bincount(known.astype(np.int64)), kind="stable")[:MOST_VALUES]
            names += [f"{name}={code}" for code in codes]
            parts += [column == code for code in codes]
        else:
            names.append(name)
            parts.append(np.where(np.isfinite(column), column, np.float32(known.mean(dtype=np.float64))))
    if not names:
        raise InputError("every column holds a single value, so there is nothing to learn from")
    return Columns(names, np.stack(parts, 1, dtype=np.float32))


def address_bits(dataset: Dataset) -> Columns:
    """The last 32 bits of each end."""
    ends = ("src", "dst")
    bits = [
        np.unpackbits(dataset.flows[f"{end}_lo"].astype(">u4").view(np.uint8).reshape(-1, 4), 1)
        for end in ends
    ]
    return Columns(
        [f"{end} bit {at}" for end in ends for at in range(32)], np.hstack(bits).astype(np.float32)
    )


def min_max(columns: Columns) -> Columns:
    """Of signed logarithms: on the raw values, one huge flow would press all others to 0."""
    x = np.sign(columns.x) * np.log1p(np.abs(columns.x) * np.float32(1000))
    x -= x.min(0)
    return columns._replace(x=x / np.maximum(x.max(0), 1e-9))


def least_correlated(columns: Columns, count: int, seed: int) -> Columns:
    """While there are more than ``count``: drops nearly constant columns, then the later of the closest pair.

    A pair's closeness is the largest of its Pearson, Spearman and Kendall coefficients, unsigned.
    """
    x = columns.x[np.random.default_rng(seed).permutation(len(columns.x))[:_RANKED_ROWS]].astype(np.float64)
    closeness = np.zeros((x.shape[1],) * 2)
    sameness = np.array([np.unique(column, return_counts=True)[1].max() / len(x) for column in x.T])
    varied = np.flatnonzero(sameness < NEARLY_CONSTANT)
    if x.shape[1] > count and len(varied) > 1:
        pearson, spearman = (
            np.atleast_2d(np.corrcoef(each.T))
            for each in (x[:, varied], stats.rankdata(x[:, varied], axis=0))
        )
        for a, b in combinations(range(len(varied)), 2):
            kendall = stats.kendalltau(x[:, varied[a]], x[:, varied[b]]).statistic
            closeness[varied[b], varied[a]] = np.abs([pearson[a, b], spearman[a, b], kendall]).max()
    kept = np.arange(x.shape[1])
    while len(kept) > count:
        redundancy = np.where(
            sameness[kept] >= NEARLY_CONSTANT, 1 + sameness[kept], closeness[np.ix_(kept, kept)].max(1)
        )
        kept = np.delete(kept, redundancy.argmax())
    return columns.only(kept)


def most_important(columns: Columns, y: Array, count: int, seed: int) -> Columns:
    """By a random forest on all rows, as the paper selects them."""
    if len(columns.names) <= count:
        return columns
    seen = at_most(np.arange(len(y)), y, _FOREST_ROWS, seed)
    forest = RandomForestClassifier(40, random_state=seed).fit(columns.x[seen], y[seen])
    return columns.only(np.sort(np.argsort(-forest.feature_importances_, kind="stable")[:count]))
