"""Scores frames: encode each once, join it to its host's graph, classify."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array, inline, kernel
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import NODES, Graphs
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.models.window_store import CHARACTERS
from flowsight.models.windows import Frames


class Scored(NamedTuple):
    heads: Array
    rows: Array
    probability: Array  # [frame]: that it shows an attack
    kind: Array  # [frame]: the likeliest Kind
    membership: Array  # [row]: 1 for the flows that make up the frame's attack, if it is one; less for others
    embeddings: Array  # [frame, width]
    pixels: Array
    open_kinds: Array


def kind_bits(kinds: Sequence[Kind]) -> int:
    return sum(1 << kind for kind in kinds)


@inline
def choose_kind(logits: Array, kinds: Array, open_bits: int) -> tuple[float, int]:
    """A softmax over "normal" and the open kinds."""
    odds, best, best_odds = 0.0, 0, -1.0
    for at in range(len(kinds)):
        if open_bits >> kinds[at] & 1:
            these = np.exp(min(np.float64(logits[at + 1]) - logits[0], 50.0))
            odds += these
            if these > best_odds:
                best, best_odds = kinds[at], these
    return round(odds / (1 + odds), 4), best  # rounded, since the last bits vary with the batch


@kernel
def write_verdicts(
    painted: Painted, kinds: Array, logits: Array, flow_logits: Array, out: Scored, alike: Array
) -> None:
    """Members are the flows that score at least half as high as the frame's highest.

    A flow that no frame held scores the mean of the frame's flows of its character. If there are none it
    is no member, but it keeps some of the frame's suspicion.
    """
    for frame in range(len(painted.heads)):
        head = painted.heads[frame]
        out.probability[frame], kind = choose_kind(logits[frame], kinds, int(np.int64(painted.kinds[frame])))
        out.kind[frame] = kind
        alike[:] = 0
        first, strongest = head.end - head.size, 0.0
        for at in range(head.size):
            is_open = painted.row_kinds[frame, at] >> kind & 1
            out.membership[first + at] = is_open * max(
                round(1 / (1 + np.exp(-np.float64(flow_logits[frame, at]))), 3), 0.001
            )
            strongest = max(strongest, out.membership[first + at])
            alike[painted.rows[first + at].character, 0] += out.membership[first + at]
            alike[painted.rows[first + at].character, 1] += 1
        for row in range(head.end - head.fresh, first):
            character = painted.rows[row].character
            total, count = alike[character, 0], alike[character, 1]
            out.membership[row] = total / count if count else alike[:, 0].sum() / head.size / 4
        for row in range(head.end - max(head.fresh, head.size), head.end):
            relative = out.membership[row] / strongest
            out.membership[row] = 1.0 if relative >= 0.5 else relative


@kernel
def write_probabilities(
    logits: Array, kinds: Array, open_bits: Array, probability: Array, kind: Array
) -> None:
    for frame in range(len(logits)):
        probability[frame], kind[frame] = choose_kind(logits[frame], kinds, int(np.int64(open_bits[frame])))


def _require_numbers(model: Model, *outputs: Array) -> None:
    """A NaN would otherwise pass for a low score."""
    if not all(np.isfinite(output).all() for output in outputs):
        raise ModelError(f"the model {model.hash} gives scores that are not numbers")


def logits_alone(model: Model, frames: Array) -> Array:
    """Of each frame as the first of its host: its graph holds no other."""
    nodes = np.zeros((len(frames), NODES, model.embedding_width), np.float32)
    adjacency = np.zeros((len(frames), NODES, NODES), np.float32)
    nodes[:, 0], adjacency[:, 0, 0] = model.runtime.encode(frames)[0], 1
    _require_numbers(model, logits := model.runtime.classify(nodes, adjacency))
    return logits


def score_alone(model: Model, frames: Array, open_bits: Array) -> tuple[Array, Array]:
    """Each frame's probability and Kind, without a graph."""
    probability, kind = np.empty(len(frames)), np.empty(len(frames), np.int64)
    write_probabilities(
        logits_alone(model, frames), np.array(model.kinds, np.int64), open_bits, probability, kind
    )
    return probability, kind


class Scorer:
    def __init__(self, model: Model, most_hosts: int = 1 << 62, shard: int | None = None) -> None:
        self.model = model
        self.graphs = Graphs(model.embedding_width, shard=shard, most_hosts=most_hosts)
        self._kinds, self._kind_bits = np.array(model.kinds, np.int64), kind_bits(model.kinds)
        self._scored = self._ruled_out = 0

    def score(self, frames: Frames) -> Scored:
        painted = paint(frames, self._kind_bits)
        count, runtime = len(painted.heads), self.model.runtime
        self._scored += count
        self._ruled_out += len(frames.heads) - count
        embeddings, flow_logits = (
            runtime.encode(painted.pixels) if count else (np.empty((0, 0), np.float32), np.empty(0))
        )
        verdicts = np.empty(count), np.empty(count, np.int64), np.zeros(len(frames.rows))
        out = Scored(
            painted.heads, frames.rows, *verdicts, np.array(embeddings), painted.pixels, painted.kinds
        )
        if count:
            logits = runtime.classify(*self.graphs.link(painted.heads, painted.nodes, embeddings))
            _require_numbers(self.model, logits, flow_logits)
            write_verdicts(painted, self._kinds, logits, flow_logits, out, np.empty((CHARACTERS, 2)))
        return out

    @property
    def counters(self) -> dict[str, int]:
        return {"scored_frames": self._scored, "ruled_out_frames": self._ruled_out} | self.graphs.counters
