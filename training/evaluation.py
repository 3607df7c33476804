"""Judges a model by the incidents that the real pipeline makes of labelled captures."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from flowsight.capture.addresses import parse_address
from flowsight.capture.jit import Array
from flowsight.capture.schema import SECOND
from flowsight.models.runtime import Model
from flowsight.service.incidents.casebook import Casebook
from flowsight.service.incidents.detectors import LEAD_FLOOR
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.records import Incident
from flowsight.service.normal.calibrated import normal_of
from flowsight.service.normal.review import Review
from flowsight.service.pipeline import Analysis
from flowsight.training.manifest import Labelled

FALSE_ALARM_BUDGET = 0.02  # the share of benign validation captures that may raise an incident
BUDGETS = (FALSE_ALARM_BUDGET, 0.04, 0.08)  # the looser ones are only reported
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = LEAD_FLOOR, 0.9999
LOWEST_DEFAULT = 0.95  # a few benign captures cannot vouch for less on a real network


class Trace(NamedTuple):
    """A capture's findings down to the lowest threshold, from which its incidents at any other follow."""

    capture: Labelled
    findings: list[Finding]
    flows: int
    began: int  # the attack's first packet
    layout: Layout
    calibration: bytes | None


@dataclass(frozen=True)
class Outcome:
    """One capture's incidents, and the most confident of them."""

    file: str
    fold: int
    expected: list[str]
    threshold: float
    flows: int
    incidents: int
    found: bool = False
    confidence: float = 0.0
    kind: str | None = None
    detectors: Sequence[str] = ()
    reason: str = ""
    seconds_to_detect: float | None = None


def is_among(rows: Array, end: str, hosts: Sequence[tuple[int, int]]) -> Array:
    """No hosts means any."""
    among = np.full(len(rows), not hosts)
    for hi, lo in hosts:
        among |= (rows[f"{end}_hi"] == hi) & (rows[f"{end}_lo"] == lo)
    return among


def in_attack(rows: Array, capture: Labelled) -> Array:
    """Those from the capture's attackers to its victims; of a benign capture, which names neither, all."""
    return is_among(rows, "src", capture.attackers) & is_among(rows, "dst", capture.victims)


def trace(model: Model, capture: Labelled, flows: Array, layout: Layout | None = None) -> Trace:
    analysis = Analysis(model, most_flows=len(flows), for_site=True)
    attack = flows["start"][in_attack(flows, capture)]
    began = int((attack if len(attack) else flows["start"]).min())
    return Trace(
        capture, list(analysis.findings([flows])), len(flows), began, layout or Layout(), model.calibration
    )


def replay(trace: Trace, threshold: float) -> tuple[list[Incident], dict[str, int]]:
    """The incidents, and for each the time at which the flows that raised it had left the meter."""
    book, raised = Casebook(Review(trace.layout, normal_of(trace.calibration))), dict[str, int]()
    for finding in trace.findings:
        if book.add(
            replace(finding, threshold=threshold) if finding.detector == Detector.NETWORK else finding
        ):
            raised.setdefault(finding.subject.id, int(finding.rows["clock"][-1]))
    return book.incidents(), raised


def names_the_attacker(incident: Incident, capture: Labelled) -> bool:
    if capture.attackers:
        return parse_address(incident.attacker) in capture.attackers
    return parse_address(incident.victim) in capture.victims


def outcome_of(
    trace: Trace, threshold: float, incidents: Sequence[Incident], raised: dict[str, int]
) -> Outcome:
    capture, expected = trace.capture, [kind.label for kind in trace.capture.kinds]
    outcome = Outcome(capture.name, capture.fold, expected, threshold, trace.flows, len(incidents))
    if not incidents:
        return outcome
    top = max(incidents, key=lambda incident: (incident.confidence, incident.flows))
    outcome = replace(
        outcome, confidence=top.confidence, kind=top.kind, detectors=top.detectors, reason=top.reasons[0]
    )
    if not expected or not names_the_attacker(top, capture):
        return outcome
    first = min(raised[each.id] for each in incidents if names_the_attacker(each, capture))
    return replace(outcome, found=True, seconds_to_detect=round(max(first - trace.began, 0) / SECOND, 1))


def judge(trace: Trace, threshold: float) -> Outcome:
    return outcome_of(trace, threshold, *replay(trace, threshold))


def alarm_level(trace: Trace) -> float:
    """The highest threshold at which the network raises an incident; 0 if it raises none."""
    own = trace._replace(findings=[each for each in trace.findings if each.detector == Detector.NETWORK])
    levels = [0.0, *sorted({finding.confidence for finding in own.findings})]
    return levels[bisect.bisect_left(levels, True, 1, key=lambda level: not replay(own, level)[0]) - 1]


def choose_threshold(benign_levels: Sequence[float], budget: float = FALSE_ALARM_BUDGET) -> float:
    """The lowest that keeps benign validation captures within the budget."""
    if not benign_levels:
        return LOWEST_DEFAULT
    just_above = sorted(benign_levels, reverse=True)[int(budget * len(benign_levels))] + 1e-4
    lowest = LOWEST_DEFAULT if budget == FALSE_ALARM_BUDGET else LOWEST_THRESHOLD
    return round(float(np.clip(just_above, lowest, HIGHEST_THRESHOLD)), 4)


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    attacks = [outcome for outcome in outcomes if outcome.expected]
    benign = [outcome for outcome in outcomes if not outcome.expected]
    return {
        "attack_captures": len(attacks),
        "found": sum(outcome.found for outcome in attacks),
        "right_kind": sum(outcome.found and outcome.kind in outcome.expected for outcome in attacks),
        "benign_captures": len(benign),
        "false_alarms": sum(outcome.incidents > 0 for outcome in benign),
    }
