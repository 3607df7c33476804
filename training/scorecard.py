"""The figures of an evaluation, from its captures' traces and outcomes."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from flowsight.service.incidents.findings import Detector
from flowsight.training.evaluation import Outcome, Trace, judge, summarise

CURVE = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999)
BINS = (0.5, 0.7, 0.9, 0.97, 0.99, 0.999, 1.0001)


def by_kind(outcomes: Sequence[Outcome]) -> dict[str, dict[str, Any]]:
    """A capture counts under the first of its kinds."""
    rows = {}
    for kind in sorted({outcome.expected[0] for outcome in outcomes if outcome.expected}):
        own = [outcome for outcome in outcomes if outcome.expected[:1] == [kind]]
        times = [outcome.seconds_to_detect for outcome in own if outcome.seconds_to_detect is not None]
        rows[kind] = {
            "captures": len(own),
            "found": len(times),
            "recall": round(len(times) / len(own), 3),
            "median_seconds_to_detect": round(statistics.median(times), 1) if times else None,
        }
    return rows


def by_detector(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    """A statistical detector is credited only with what the network did not find."""
    found = Counter(outcome.detectors[0] for outcome in outcomes if outcome.found)
    false = Counter(
        outcome.detectors[0] for outcome in outcomes if outcome.incidents and not outcome.expected
    )
    return {name: {"found": found[name], "false_alarms": false[name]} for name in sorted(found | false)}


def _false_incidents(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    benign = [outcome for outcome in outcomes if not outcome.expected]
    count, flows = sum(outcome.incidents for outcome in benign), sum(outcome.flows for outcome in benign)
    return {
        "incidents": count,
        "benign_flows": flows,
        "per_capture": round(count / len(benign), 4) if benign else None,
        "per_million_flows": round(1e6 * count / flows, 1) if flows else None,
    }


def precision_recall(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Over captures, with one threshold for all."""
    points = []
    for threshold in CURVE:
        counts = summarise([judge(trace, threshold) for trace in traces])
        found, raised = counts["found"], counts["found"] + counts["false_alarms"]
        if raised and counts["attack_captures"]:
            shares = {
                "precision": round(found / raised, 3),
                "recall": round(found / counts["attack_captures"], 3),
            }
            points.append(
                {"threshold": threshold, "found": found, "false_alarms": counts["false_alarms"]} | shares
            )
    return points


def _reliability(traces: Sequence[Trace]) -> list[dict[str, Any]]:
    """Each subject of each capture counts once, at its highest probability, so that long attacks do not dominate."""
    verdicts: list[tuple[float, bool]] = []
    for trace in traces:
        capture, highest = trace.capture, {}
        for finding in sorted(trace.findings, key=lambda each: each.confidence):
            if finding.detector == Detector.NETWORK:
                is_right = (
                    finding.attacker in capture.attackers
                    if capture.attackers
                    else finding.victim in capture.victims
                )
                highest[finding.subject] = finding.confidence, is_right
        verdicts += highest.values()
    groups = ([each for each in verdicts if low <= each[0] < high] for low, high in pairwise(BINS))
    return [
        {
            "probability": round(statistics.mean(confidence for confidence, _ in group), 4),
            "share_of_attacks": round(statistics.mean(is_right for _, is_right in group), 4),
            "subjects": len(group),
        }
        for group in groups
        if group
    ]


def scorecard(traces: Sequence[Trace], outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "by_kind": by_kind(outcomes),
        "by_detector": by_detector(outcomes),
        "false_incidents": _false_incidents(outcomes),
        "precision_recall": precision_recall(traces),
        "calibration": _reliability(traces),
        "captures": [asdict(outcome) for outcome in outcomes],
    }
