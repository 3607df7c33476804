"""Scores frames: encode each once, join it to its host's graph, classify."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array, inline, kernel
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import HOSTS_PER_SHARD, Graphs
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model, Runtime
from flowsight.models.windows import CHARACTERS, FRAME_ROWS, Frames

ROW_BUCKETS = np.array([6, 12, 24, 36, FRAME_ROWS])  # frames are cut to the first of these that holds them
ROWS_PER_CALL = 800  # keeps the convolution's maps in the processor's cache


class Scored(NamedTuple):
    heads: Array
    rows: Array
    probability: Array  # [frame]: that it shows an attack
    kind: Array  # [frame]: the likeliest Kind
    membership: Array  # [row]: 1 for the flows that make up the frame's attack, if it is one; less for others


def kind_bits(kinds: Sequence[Kind]) -> int:
    return sum(1 << kind for kind in kinds)


def batches_by_size(sizes: Array, rows_per_call: int = ROWS_PER_CALL) -> Iterator[tuple[Array, int]]:
    """Indices of frames, in groups that share a number of rows."""
    buckets = np.searchsorted(ROW_BUCKETS, sizes)
    for bucket in sorted(set(buckets.tolist())):
        chosen, rows = np.flatnonzero(buckets == bucket), int(ROW_BUCKETS[bucket])
        for start in range(0, len(chosen), rows_per_call // rows):
            yield chosen[start : start + rows_per_call // rows], rows


def encode_all(runtime: Runtime, width: int, pixels: Array, sizes: Array) -> tuple[Array, Array]:
    embeddings = np.empty((len(pixels), width), np.float32)
    flow_logits = np.zeros((len(pixels), FRAME_ROWS), np.float32)
    for chosen, rows in batches_by_size(sizes):
        embeddings[chosen], flow_logits[chosen, :rows] = runtime.encode(pixels[chosen, :rows])
    return embeddings, flow_logits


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

    A flow that no frame held scores the mean of the frame's flows of its character.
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
            out.membership[row] = alike[character, 0] / max(alike[character, 1], 1)
        for row in range(head.end - max(head.fresh, head.size), head.end):
            relative = out.membership[row] / strongest
            out.membership[row] = 1.0 if relative >= 0.5 else relative


class Scorer:
    def __init__(self, model: Model, hosts_per_shard: int = HOSTS_PER_SHARD) -> None:
        self.model = model
        self._graphs = Graphs(model.embedding_width, hosts_per_shard)
        self._kinds, self._kind_bits = np.array(model.kinds, np.int64), kind_bits(model.kinds)
        self._scored = self._ruled_out = 0

    def score(self, frames: Frames) -> Scored:
        painted = paint(frames, self._kind_bits)
        count, runtime = len(painted.heads), self.model.runtime
        self._scored += count
        self._ruled_out += len(frames.heads) - count
        out = Scored(
            painted.heads, frames.rows, np.empty(count), np.empty(count, np.int64), np.zeros(len(frames.rows))
        )
        if count:
            embeddings, flow_logits = encode_all(
                runtime, self.model.embedding_width, painted.pixels, painted.heads["size"]
            )
            logits = runtime.classify(*self._graphs.link(painted.heads, painted.nodes, embeddings))
            if not np.isfinite(logits.sum() + flow_logits.sum()):
                raise ModelError(f"the model {self.model.hash} gives scores that are not numbers")
            write_verdicts(painted, self._kinds, logits, flow_logits, out, np.empty((CHARACTERS, 2)))
        return out

    @property
    def counters(self) -> dict[str, int]:
        return {"scored_frames": self._scored, "ruled_out_frames": self._ruled_out} | self._graphs.counters
