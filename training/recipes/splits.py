"""Divides rows between training, validation and test, before anything is framed, scaled or generated."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.manifest import EVERY_FOLD, FOLDS
from flowsight.training.recipes.settings import Settings

_STRIPES = 40  # every eighth validates, so that validation spans the same time as training


class Split(NamedTuple):
    """Ascending row numbers: about 70%, 10% and 20% within classes, or three folds, one and one of sources."""

    train: Array
    validation: Array
    test: Array


def places_in_class(labels: Array, key: Array) -> Array:
    """Each row's place, between 0 and 1, among those of its class when they are sorted by ``key``."""
    order, counts = np.lexsort([key, labels]), np.bincount(labels)
    places = np.empty(len(labels))
    places[order] = (np.arange(len(labels)) - (np.cumsum(counts) - counts)[labels[order]] + 0.5) / counts[
        labels[order]
    ]
    return places


def within_classes(labels: Array, key: Array) -> list[Split]:
    """Five, of which the first tests on each class's last fifth by ``key``."""
    places = places_in_class(labels, key)
    fold, validates = FOLDS - 1 - (places * FOLDS).astype(int), (places * _STRIPES).astype(int) % 8 == 3
    splits = [
        Split(*map(np.flatnonzero, ((fold != at) & ~validates, (fold != at) & validates, fold == at)))
        for at in range(FOLDS)
    ]
    if not all(len(part) for split in splits for part in split):
        raise InputError(f"{len(labels)} labelled samples are too few to train, validate and test on")
    return splits


def at_random(labels: Array, seed: int) -> list[Split]:
    return within_classes(labels, np.random.default_rng(seed).random(len(labels)))


def by_fold(fold: Array) -> list[Split]:
    """Each fold is tested once, and the next one validates. EVERY_FOLD only trains."""
    folds = np.setdiff1d(fold, EVERY_FOLD).tolist()
    if len(folds) < 3:
        raise InputError(
            f"a split by source needs sources in three folds or more, and these are in {len(folds)}"
        )
    return [
        Split(*map(np.flatnonzero, ((fold != test) & (fold != after), fold == after, fold == test)))
        for test, after in zip(folds, [*folds[1:], folds[0]], strict=True)
    ]


def way_to_split(dataset: Dataset, settings: Settings) -> str:
    """Flow files are split by time, since a published set's attacks are each in one of its files."""
    is_captures = len({each.fold for each in dataset.sources if each.kinds and each.is_tested}) >= 3
    return settings.split or ("random" if settings.is_paper else "source" if is_captures else "time")


def splits_to_run(
    way: str, settings: Settings, labels: Array, times: Array, folds: Array, is_tested: Array
) -> list[Split]:
    """The arrays have an entry for each sample. Those that only train are taken out of validation and test."""
    if way == "source":
        splits = by_fold(folds)
    else:
        splits = within_classes(labels, times) if way == "time" else at_random(labels, settings.seed)
    splits = [Split(train, *(rows[is_tested[rows]] for rows in others)) for train, *others in splits]
    if not (splits := [each for each in splits if len(each.validation) and len(each.test)]):
        raise InputError("no fold has sources to validate and test on")
    return splits[: fold_count(settings, way)]


def splits_of(dataset: Dataset, settings: Settings, labels: Array) -> list[Split]:
    times = dataset.flows["start"] if dataset.has_times else np.arange(len(labels))
    folds, is_tested = (
        np.array([getattr(each, name) for each in dataset.sources])[dataset.source]
        for name in ("fold", "is_tested")
    )
    return splits_to_run(way_to_split(dataset, settings), settings, labels, times, folds, is_tested)


def fold_count(settings: Settings, way: str) -> int:
    """One fold of sources says little, so all are tested."""
    return settings.folds or (FOLDS if (settings.compare or way == "source") and not settings.quick else 1)


def at_most(rows: Array, groups: Array, most: int, seed: int, evenness: float = 1) -> Array:
    """A random ``most`` of the rows, taken from the largest groups, or at 0 ``evenness`` from all alike."""
    if len(rows) <= most:
        return rows
    own, random = groups[rows], np.random.default_rng(seed)
    rank = places_in_class(own, random.random(len(rows))) * np.bincount(own)[own] ** evenness
    return np.sort(rows[np.argsort(rank, kind="stable")[:most]])
