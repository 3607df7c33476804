"""Judges a model by the incidents that the real pipeline makes of labelled captures."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowsight.capture.addresses import parse_address
from flowsight.capture.jit import Array
from flowsight.models.runtime import Model
from flowsight.service.pipeline import Analysis
from flowsight.training.manifest import Labelled

FALSE_ALARM_BUDGET = 0.03  # the share of benign validation captures that may raise an incident
BUDGETS = (FALSE_ALARM_BUDGET, 0.06, 0.12)  # the looser ones are only reported
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.5, 0.9999
UNVALIDATED_THRESHOLD = 0.9  # when no benign capture could be held out


@dataclass(frozen=True)
class Outcome:
    """One capture's most confident incident, or else its strongest lead."""

    file: str
    fold: int
    expected: list[str]
    threshold: float
    incidents: int
    confidence: float
    kind: str | None
    names_the_attacker: bool

    @property
    def found(self) -> bool:
        return self.incidents > 0 and self.names_the_attacker


def judge(model: Model, capture: Labelled, flows: Sequence[Array]) -> Outcome:
    analysis = Analysis(model)
    analysis.run(flows)
    report = analysis.report()
    top = max(report.incidents or report.leads, key=lambda incident: incident.confidence, default=None)
    named = top is not None and (
        parse_address(top.attacker) in capture.attackers
        if capture.attackers
        else parse_address(top.victim) in capture.victims
    )
    expected = [kind.label for kind in capture.kinds]
    confidence, kind = (top.confidence, top.kind) if top else (0.0, None)
    return Outcome(
        capture.name, capture.fold, expected, model.threshold, len(report.incidents), confidence, kind, named
    )


def choose_threshold(validation: Sequence[Outcome], budget: float = FALSE_ALARM_BUDGET) -> float:
    """The lowest that keeps benign validation captures within the budget."""
    benign = sorted((outcome.confidence for outcome in validation if not outcome.expected), reverse=True)
    if not benign:
        return UNVALIDATED_THRESHOLD
    just_above = benign[int(budget * len(benign))] + 1e-4
    return round(float(np.clip(just_above, LOWEST_THRESHOLD, HIGHEST_THRESHOLD)), 4)


def summarise(outcomes: Sequence[Outcome]) -> dict[str, int]:
    attacks = [outcome for outcome in outcomes if outcome.expected]
    benign = [outcome for outcome in outcomes if not outcome.expected]
    return {
        "attack_captures": len(attacks),
        "found": sum(outcome.found for outcome in attacks),
        "right_kind": sum(outcome.found and outcome.kind in outcome.expected for outcome in attacks),
        "benign_captures": len(benign),
        "false_alarms": sum(outcome.incidents > 0 for outcome in benign),
    }
