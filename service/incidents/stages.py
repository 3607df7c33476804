"""An incident's APT stage: the one that its kind belongs to, or a network's reading of its flows."""

from collections import Counter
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
    counts = Counter(map(bytes, features))  # a scan's or a flood's flows are mostly the same to the network
    distinct = np.frombuffer(bytearray().join(counts), features.dtype).reshape(len(counts), -1)
    votes = np.dot(list(counts.values()), probabilities(logits(features=distinct)))
    return classes[1 + int(votes[1:].argmax())]
