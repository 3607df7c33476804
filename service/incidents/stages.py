"""An incident's APT stage: the one that its kind belongs to, or a network's reading of its flows."""

from collections.abc import Callable, Sequence

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.flagged import flagged
from flowsight.models.kinds import Kind
from flowsight.service.incidents.catalogue import CATALOGUE


def probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return odds / odds.sum(axis=-1, keepdims=True)


def stage_of(
    logits: Callable[..., Array], classes: Sequence[str], rows: Array, confidence: float, kind: Kind
) -> str:
    """``logits(features=[flow, feature])`` gives ``[flow, class]``, and the first class is benign.

    A network that has never seen the stage of this kind cannot tell it from the others, so the table stands.
    """
    by_table = CATALOGUE[kind].stage
    if by_table not in classes:
        return by_table
    features = flagged(np.ascontiguousarray(rows), np.full(len(rows), confidence), np.full(len(rows), kind))
    return classes[1 + int(probabilities(logits(features=features)).sum(axis=0)[1:].argmax())]
