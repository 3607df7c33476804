"""A score for each flow: the highest that any of its frames gave it."""

import numpy as np

from flowsight.capture.jit import Array, kernel, layout
from flowsight.models.kinds import Kind
from flowsight.models.scoring import Scored

VERDICT = layout(score="u2", kind="u1", scored="?")  # four bytes a flow, the score in ten-thousandths
SCALE = 10_000
KIND_LABELS = np.array([kind.label for kind in Kind])


@kernel
def raise_scores(scored: Scored, verdicts: Array) -> None:
    for frame in range(len(scored.heads)):
        head = scored.heads[frame]
        for row in range(head.end - max(head.fresh, head.size), head.end):
            verdict = verdicts[scored.rows[row].serial]
            verdict.scored = True
            score = round(scored.probability[frame] * scored.membership[row] * SCALE)
            if score > verdict.score:
                verdict.score, verdict.kind = score, scored.kind[frame]


class FlowScores:
    def __init__(self) -> None:
        self._verdicts = np.zeros(0, VERDICT)
        self.flows = 0

    def extend(self, flows: int) -> None:
        self.flows += flows
        if self.flows > len(self._verdicts):
            grown = np.zeros(2 * self.flows, VERDICT)
            grown[: len(self._verdicts)] = self._verdicts
            self._verdicts = grown

    def add(self, scored: Scored) -> None:
        raise_scores(scored, self._verdicts)

    @property
    def scored_flows(self) -> int:
        return int(np.count_nonzero(self._verdicts["scored"]))

    def columns(self, threshold: float, first: int, end: int) -> dict[str, Array]:
        """For flows ``first`` to ``end``: the score, its kind (empty at 0), and whether it reaches the threshold."""
        verdicts = self._verdicts[first:end]
        score = verdicts["score"] / SCALE
        return {
            "score": score,
            "kind": np.where(score > 0, KIND_LABELS[verdicts["kind"]], ""),
            "attack": score >= threshold,
        }
