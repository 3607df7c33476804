"""Host F1 by source, and the threshold that is best by it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array

CLEAR_GAIN = 0.05


class Judged(NamedTuple):
    """One entry for each host of each site. A host that the detector never suspected has a score of 0."""

    truth: Array
    score: Array
    source: Array
    weight: Array  # one over its source's number of sites
    is_mixed: Array

    def only(self, chosen: Array) -> "Judged":
        return Judged(*(each[chosen] for each in self))


def together(parts: Sequence[Judged]) -> Judged:
    return Judged(*map(np.concatenate, zip(*parts, strict=True)))


def f1(truth: Array, flagged: Array, weight: Array) -> float:
    return float(2 * weight[truth & flagged].sum() / max(weight[truth].sum() + weight[flagged].sum(), 1e-9))


def pooled_f1(judged: Judged, threshold: float = 0.5) -> float:
    """Every source counts as one site, so a benign source's false hosts weigh as much as a missed attacker."""
    return f1(judged.truth, judged.score >= threshold, judged.weight)


def f1_by_source(judged: Judged) -> dict[str, float]:
    """For the sources that have attackers."""
    sources = np.unique(judged.source[judged.truth]).tolist()
    return {source: pooled_f1(judged.only(judged.source == source)) for source in sources}


def mean_f1(judged: Judged) -> float:
    return float(np.mean([*f1_by_source(judged).values()] or [0]))


def best_threshold(validation: Judged) -> float:
    """Validation has few attackers, so the threshold leaves one half only as far as a clear gain requires."""
    scores = np.unique([0, *validation.score.round(4), 1])
    thresholds = np.array([0.5, *(scores[1:] + scores[:-1]) / 2])
    merits = np.array([pooled_f1(validation, each) for each in thresholds])
    good = thresholds[merits >= merits.max() - CLEAR_GAIN]
    return float(good[np.abs(good - 0.5).argmin()])
