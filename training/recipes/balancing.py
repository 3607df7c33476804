"""Synthetic rows for the classes that have few."""

from typing import NamedTuple

import numpy as np
from imblearn.over_sampling import SMOTE, SVMSMOTE, BorderlineSMOTE
from imblearn.under_sampling import EditedNearestNeighbours

from flowsight.capture.jit import Array
from flowsight.training.mf_cgan import MF_CGAN, Design, TabularGan
from flowsight.training.recipes.splits import at_most

GROWTH = 2.5  # about what the MC-GCN paper's Table 5 gives its rare classes
MOST_NEW = 50_000  # for one class at a time
NEIGHBOURS = 5
CLASS_GAN = Design(noise=100, batch=64, generator=(256, 128, 64), discriminator=(64, 128, 256), leak=0.2)
_SMOTES = {"smote": SMOTE, "smote-enn": SMOTE, "borderline-smote": BorderlineSMOTE, "svm-smote": SVMSMOTE}
_MOST_SEEN = {"svm-smote": 8_000}  # it fits an SVM for each class
_SEEN = 100_000


class Pool(NamedTuple):
    """Training rows to learn new ones from."""

    x: Array  # [row, feature]
    y: Array
    conditions: Array  # [row, condition] of integers, for MF-CGAN; there may be none


class Extra(NamedTuple):
    x: Array
    like: Array  # a row of the pool whose class, hosts and place each new row takes

    def __add__(self, other: "Extra") -> "Extra":  # type: ignore[override]
        return Extra(np.concatenate([self.x, other.x]), np.concatenate([self.like, other.like]))


def nothing_for(pool: Pool) -> Extra:
    return Extra(pool.x[:0].astype(np.float32), np.empty(0, np.int64))


def shortfall(y: Array) -> Array:
    """For each class, the rows that it is to get. None outgrows the largest."""
    counts = np.bincount(y)
    return np.minimum(np.minimum(counts * GROWTH, counts.max()).astype(np.int64) - counts, MOST_NEW)


def _models(y: Array, wanted: Array, seed: int) -> Array:
    """Rows of each class in turn, in their order, going round as often as needed."""
    starts = np.random.default_rng(seed).integers(len(y), size=len(wanted))
    rows = [np.flatnonzero(y == label) for label in range(len(wanted))]
    return np.concatenate(
        [
            each[(start + np.arange(n)) % max(len(each), 1)]
            for each, start, n in zip(rows, starts, wanted, strict=True)
        ]
    )


def by_gan(pool: Pool, wanted: Array, seed: int, steps: int, design: Design = MF_CGAN) -> Extra:
    if not wanted.any():
        return nothing_for(pool)
    like, given = _models(pool.y, wanted, seed), np.column_stack([pool.y, pool.conditions])
    seen = at_most(np.flatnonzero(np.isin(pool.y, np.flatnonzero(wanted))), pool.y, _SEEN, seed)
    gan = TabularGan(pool.x[seen].astype(np.float32), given[seen], seed, steps, design)
    return Extra(gan.generate(given[like], np.random.default_rng(seed)).astype(np.float32), like)


def by_smote(pool: Pool, method: str, seed: int) -> Extra:
    """A class with too few rows to have neighbours gets none. ENN edits only the new rows, so no real one is lost."""
    seen = at_most(np.arange(len(pool.y)), pool.y, _MOST_SEEN.get(method, _SEEN), seed)
    x, y, extra = pool.x[seen].astype(np.float32), pool.y[seen], nothing_for(pool)
    counts = np.bincount(y)
    for label, wanted in enumerate(shortfall(pool.y)):
        if not wanted or counts[label] <= NEIGHBOURS:
            continue
        sampler = _SMOTES[method](sampling_strategy={1: int(counts[label] + wanted)}, random_state=seed)
        try:
            all_x, all_y = sampler.fit_resample(x, (y == label).astype(int))
        except ValueError:  # the borderline methods, when a class has no border to draw along
            continue
        kept = np.arange(len(x), len(all_x))
        if method == "smote-enn":
            editor = EditedNearestNeighbours(sampling_strategy=[1])
            editor.fit_resample(all_x, all_y)
            kept = np.intersect1d(kept, editor.sample_indices_)
        extra += Extra(all_x[kept], _models(pool.y, np.bincount([label]) * len(kept), seed))
    return extra
