"""The performance page's chart."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from measure import PAGE

# Flowsight in colours and its peers in greys, told apart by shape as well.
STYLES = [
    ("|", "black"),
    ("o", "#0072b2"),
    ("s", "0.35"),
    ("^", "0.6"),
    ("D", "#d55e00"),
    ("v", "0.35"),
    ("x", "0.6"),
]


def draw(rates: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    """By command and shape: millions of packets a CPU second, and a wall second."""
    figure = Figure((10, 4), layout="constrained")
    for at, (axes, unit) in enumerate(
        zip(figure.subplots(1, 2, sharex=True, sharey=True), ("CPU", "wall"), strict=True)
    ):
        for (name, by_shape), (marker, colour) in zip(rates.items(), STYLES, strict=True):
            speeds = [1e6 * rate[at] or np.nan for rate in by_shape.values()]
            axes.plot(
                speeds, list(by_shape), marker, color=colour, label=None if at else name.replace("`", "")
            )
        axes.set(xscale="log", xlabel=f"Packets a {unit} second, after start-up")
        axes.xaxis.set_major_formatter(matplotlib.ticker.EngFormatter())
        axes.yaxis.set_inverted(True)
        axes.grid(alpha=0.3)
    figure.legend(
        loc="outside upper center", ncols=len(rates), frameon=False, handletextpad=0, columnspacing=1
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": PAGE.name}):
        figure.savefig(
            PAGE.with_suffix(".svg"), metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
