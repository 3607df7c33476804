"""How good a classifier was. Class 0 is the harmless one, and "binary" sets it against all others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn import metrics

from flowsight.capture.jit import Array

ROC_POINTS = 120
_DIGITS = 5


class Tested(NamedTuple):
    truth: Array  # [sample]
    probabilities: Array  # [sample, class]


def pooled(folds: Sequence[Tested]) -> Tested:
    return Tested(*map(np.concatenate, zip(*folds, strict=True)))


def confusion(tested: Tested) -> Array:
    """``[true, predicted]``."""
    count = tested.probabilities.shape[1]
    cells = tested.truth.astype(np.int64) * count + tested.probabilities.argmax(1)
    return np.bincount(cells, minlength=count * count).reshape(count, count)


def by_class(tested: Tested) -> dict[str, Array]:
    matrix = confusion(tested)
    right, true, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    return {
        "samples": true,
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(true, 1),
        "f1": 2 * right / np.maximum(true + predicted, 1),
    }


def scores(tested: Tested) -> dict[str, float]:
    """Averages are over the classes that the test holds."""
    each = by_class(tested)
    held = each["samples"] > 0
    return {
        "accuracy": float(np.mean(tested.probabilities.argmax(1) == tested.truth)),
        "binary_accuracy": float(np.mean((tested.probabilities[:, 0] < 0.5) == (tested.truth > 0))),
        "macro_f1": float(each["f1"][held].mean()),
        "lowest_recall": float(each["recall"][held].min()),
    }


def merit(tested: Tested) -> float:
    """What validation maximises: rare classes count, yet a few rows of one cannot decide alone."""
    figures = scores(tested)
    return (figures["accuracy"] + figures["macro_f1"]) / 2


def row(name: str, folds: Sequence[Tested]) -> dict[str, Any]:
    """Means over the folds, each with the half-width of its 95% t interval when there are several."""
    each, cells = [scores(fold) for fold in folds], dict[str, Any](model=name)
    for key in each[0]:
        values = [one[key] for one in each]
        cells[key] = round(float(np.mean(values)), _DIGITS)
        if len(folds) > 1:
            cells[f"{key}_ci"] = round(float(stats.t.ppf(0.975, len(folds) - 1) * stats.sem(values)), _DIGITS)
    return cells


def _auc(is_positive: Array, score: Array) -> float | None:
    if is_positive.all() or not is_positive.any():
        return None
    return round(float(metrics.roc_auc_score(is_positive, score)), _DIGITS)


def _roc(is_positive: Array, score: Array) -> list[list[float]]:
    """Points evenly spaced along the curve."""
    false, true, _ = metrics.roc_curve(is_positive, score)
    chosen = np.unique(np.searchsorted(false + true, np.linspace(0, 2, ROC_POINTS)))
    return np.column_stack([false, true])[chosen].round(_DIGITS).tolist()


def figures(folds: Sequence[Tested], classes: Sequence[str]) -> dict[str, Any]:
    """All but ``scores`` are of the folds' test samples taken together."""
    tested = pooled(folds)
    each, attack = by_class(tested), (tested.truth > 0, 1 - tested.probabilities[:, 0].astype(np.float64))
    auc = _auc(*attack)
    return {
        "scores": {key: value for key, value in row("", folds).items() if key != "model"} | {"auc": auc},
        "classes": list(classes),
        "per_class": [
            {"class": name}
            | {key: round(values[at].item(), _DIGITS) for key, values in each.items()}
            | {"auc": _auc(tested.truth == at, tested.probabilities[:, at])}
            for at, name in enumerate(classes)
        ],
        "confusion_matrix": confusion(tested).tolist(),
        "roc": [] if auc is None else _roc(*attack),
    }
