"""Which features drove a frame's score: each is hidden in turn, just as training hides features."""

from dataclasses import dataclass

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.levels import ON
from flowsight.models.runtime import Model
from flowsight.models.scoring import logits_alone
from flowsight.service.incidents.exhibits import Exhibit
from flowsight.service.incidents.records import Documented

DRIVERS = 8
SLIGHTEST = 0.05


@dataclass(frozen=True)
class Driver(Documented):
    feature: str
    weight: float
    """How far the attack's log-odds fall when this feature is set to its training mean."""
    level: float
    """Its mean over the attack's flows, from 0 to 1."""
    usual: float
    """That training mean, on the same scale."""


def _log_odds(model: Model, frames: Array, open_kinds: int) -> Array:
    logits = logits_alone(model, frames)
    is_open = np.array([False, *(bool(open_kinds >> kind & 1) for kind in model.kinds)])
    return np.logaddexp.reduce(logits[:, is_open], axis=1, initial=-1e4) - logits[:, 0]


def drivers(model: Model, exhibit: Exhibit) -> list[Driver]:
    """The strongest first. The frame is scored without its graph."""
    pixels, names = exhibit.pixels, list(FEATURES)
    frames = np.tile(pixels, (len(names), 1, 1))  # the first stays whole, since its feature is the mask
    for feature in range(1, len(names)):
        frames[feature, pixels[:, 0] > 0, feature] = round(float(model.usual[feature]))
    odds = _log_odds(model, frames, exhibit.open_kinds)
    weights, levels = odds[0] - odds, pixels[exhibit.members].sum(0) / max(exhibit.members.sum(), 1)
    return [
        Driver(
            names[at],
            *(round(float(value), 3) for value in (weights[at], levels[at] / ON, model.usual[at] / ON)),
        )
        for at in np.argsort(-weights)[:DRIVERS]
        if weights[at] >= SLIGHTEST
    ]
