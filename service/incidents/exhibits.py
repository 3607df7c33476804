"""The frames that an incident keeps: to show why it was raised, and to learn from if it was false."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.scoring import Scored
from flowsight.models.windows import FRAME_ROWS

LATEST = 3  # kept beside the strongest


class Exhibit(NamedTuple):
    pixels: Array  # [FRAME_ROWS, feature], exactly as the network saw it
    open_kinds: int  # bits
    members: Array  # [FRAME_ROWS]: the flows that made the finding
    confidence: float
    start: int  # of its newest flow, in microseconds


def exhibit_of(scored: Scored, frame: int) -> Exhibit:
    end, size = int(scored.heads["end"][frame]), int(scored.heads["size"][frame])
    members = np.zeros(FRAME_ROWS, bool)
    members[:size] = scored.membership[end - size : end] == 1
    return Exhibit(
        scored.pixels[frame].copy(),
        int(scored.open_kinds[frame]),
        members,
        float(scored.probability[frame]),
        int(scored.rows["start"][end - 1]),
    )


def _strength(exhibit: Exhibit) -> tuple[float, int]:
    """Scores crowd together near 1, and there the fuller frame says more."""
    return round(exhibit.confidence, 2), int(np.count_nonzero(exhibit.members))


def with_exhibit(kept: Sequence[Exhibit], new: Exhibit) -> list[Exhibit]:
    """The strongest first, and then the latest."""
    if not kept:
        return [new]
    strongest, other = (new, kept[0]) if _strength(new) > _strength(kept[0]) else (kept[0], new)
    return [strongest, *sorted([*kept[1:], other], key=lambda each: each.start)[-LATEST:]]
