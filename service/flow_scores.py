"""A score for each flow: the highest that any of its frames gave it."""

import numpy as np

from flowsight.capture.jit import Array, kernel, layout
from flowsight.models.kinds import Kind
from flowsight.models.scoring import Scored

VERDICT = layout(score="u2", kind="u1", scored="?")  # four bytes a flow, the score in ten-thousandths
SCALE = 10_000
ALONE, ATTACKS = "flows_scored_alone", "attack_flows"  # counters; the latter also with a kind after it
_LABELS = np.array(["", *(kind.label for kind in Kind)], object)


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
        self._alone: tuple[int, float] | None = (
            None  # the first flow that was scored alone, and its threshold
        )

    def extend(self, flows: int) -> None:
        self.flows += flows
        if self.flows > len(self._verdicts):
            grown = np.zeros(2 * self.flows, VERDICT)
            grown[: len(self._verdicts)] = self._verdicts
            self._verdicts = grown

    def add(self, scored: Scored) -> None:
        raise_scores(scored, self._verdicts)

    def rejoin(self, later_slices: Array) -> None:
        """Each of these flows is a slice of the one before it. The whole gets the highest score of its slices."""
        verdicts = self._verdicts[: self.flows]
        for at in later_slices[::-1].tolist():
            if verdicts[at]["scored"] and verdicts[at]["score"] >= verdicts[at - 1]["score"]:
                verdicts[at - 1] = verdicts[at]
        self._verdicts = np.delete(verdicts, later_slices)
        self.flows = len(self._verdicts)

    def add_alone(self, verdicts: Array, threshold: float) -> None:
        """Flows that were scored without frames. They come after all others."""
        self._alone = self._alone or (self.flows, threshold)
        self.extend(len(verdicts))
        self._verdicts[self.flows - len(verdicts) : self.flows] = verdicts

    @property
    def counts_alone(self) -> dict[str, int]:
        if not self._alone:
            return {}
        verdicts = self._verdicts[self._alone[0] : self.flows]
        kinds = np.bincount(verdicts["kind"][verdicts["score"] / SCALE >= self._alone[1]]).tolist()
        by_kind = {f"{ATTACKS}_{Kind(kind).label}": count for kind, count in enumerate(kinds) if count}
        return {ALONE: len(verdicts), ATTACKS: sum(kinds)} | by_kind

    @property
    def scored_flows(self) -> int:
        return int(np.count_nonzero(self._verdicts["scored"]))

    def columns(self, threshold: float, first: int, end: int) -> dict[str, Array]:
        """For flows ``first`` to ``end``: the score, its kind (empty at 0), and whether it reaches the threshold."""
        verdicts = self._verdicts[first:end]
        score = verdicts["score"] / SCALE
        attack = score >= threshold
        if self._alone:
            alone = slice(max(self._alone[0] - first, 0), None)
            attack[alone] = score[alone] >= self._alone[1]
        return {
            "score": score,
            "kind": _LABELS.take((verdicts["kind"] + 1) * (score > 0)),
            "attack": attack,
        }
