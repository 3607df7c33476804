"""A report's plots, as SVG to put in its page."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def _axes(title: str, x: str, y: str) -> Axes:
    axes = Figure((5.2, 4), layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(0, 1.02), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    return axes


def _svg(axes: Axes) -> str:
    text, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": axes.get_title()}):
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def precision_recall(curves: Mapping[str, Sequence[dict[str, Any]]]) -> str:
    axes = _axes("Precision and recall, over captures", "Recall", "Precision")
    for name, points in curves.items():
        axes.plot(
            [each["recall"] for each in points], [each["precision"] for each in points], ".-", label=name
        )
    axes.legend(loc="lower left")
    return _svg(axes)


def calibration(bins: Sequence[dict[str, Any]]) -> str:
    axes = _axes("Calibration", "The network's probability", "Share that were attacks")
    axes.set_xlim(0.5, 1.02)
    axes.plot([0.5, 1], [0.5, 1], ":", color="grey")
    axes.plot([each["probability"] for each in bins], [each["share_of_attacks"] for each in bins], "o-")
    for each in bins:
        place = each["probability"], each["share_of_attacks"]
        axes.annotate(f"n={each['subjects']}", place, (-6, 4), textcoords="offset points", ha="right")
    return _svg(axes)


def roc(points: Sequence[Sequence[float]], area: float) -> str:
    axes = _axes(f"ROC, attack against benign (area {area:.4f})", "False positive rate", "True positive rate")
    axes.set_xlim(-0.02, 1)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot(*zip(*points, strict=True))
    return _svg(axes)


def confusion(matrix: Sequence[Sequence[int]], classes: Sequence[str]) -> str:
    """Shaded by each cell's share of its true class."""
    counts, side = np.array(matrix), 3.6 + 0.36 * len(classes)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes = Figure((side, side), layout="constrained").subplots()
    axes.set(title="Confusion matrix", xlabel="Predicted", ylabel="True")
    axes.pcolormesh(*[np.arange(len(classes))] * 2, shares, cmap="Blues", vmin=0, vmax=1)
    axes.invert_yaxis()
    axes.set_xticks(range(len(classes)), classes, rotation=90, parse_math=False)
    axes.set_yticks(range(len(classes)), classes, parse_math=False)
    for true, predicted in np.argwhere(counts):
        colour = "white" if shares[true, predicted] > 0.5 else "black"
        axes.text(predicted, true, counts[true, predicted], ha="center", va="center", color=colour, size=8)
    return _svg(axes)
