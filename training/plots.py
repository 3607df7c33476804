"""A report's plots, as SVG to put in its page."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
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
