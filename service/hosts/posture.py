"""The whole site's posture, from 0 to 1: a count of open incidents by severity, or a network's reading."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address, parse_address
from flowsight.capture.jit import Array
from flowsight.models.kinds import KINDS
from flowsight.models.parts import Part
from flowsight.service.hosts.graph import frames_level
from flowsight.service.hosts.profiles import HOLD, Mark, Profile
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.findings import addresses
from flowsight.service.incidents.records import Incident
from flowsight.service.incidents.stages import probabilities

LEVELS = ["safe", "low", "medium", "high", "emergency"]
POINTS = {Severity.CRITICAL: 9, Severity.HIGH: 3, Severity.MEDIUM: 1, Severity.LOW: 0.25}
# The internet's scans and guesses never stop, so by themselves they never make the level high.
MOST_COUNTED = {Severity.MEDIUM: 6, Severity.LOW: 8}
NODES = 32
NODE_FEATURES = [
    *(f"{kind}_odds" for kind in KINDS),
    *(f"{kind}_incidents" for kind in KINDS),
    *("frames", "confidence", "flows", "attackers", "victims"),
]


def level_of(value: float) -> int:
    return min(int(round(value * len(LEVELS), 6)), len(LEVELS) - 1)


def severity_count(counts: Mapping[Severity, int]) -> float:
    """The plain rule. One point is the level low, and each level above takes three times as many."""
    points = sum(POINTS[each] * min(count, MOST_COUNTED.get(each, count)) for each, count in counts.items())
    return round(min((points if points < 1 else 1 + math.log(points, 3)) / len(LEVELS), 1), 4)


def is_background(severity: Severity, is_from_home: bool) -> bool:
    """The network is never told where a host is, so the rule keeps what is slight for coming from outside."""
    return not is_from_home and severity > Severity.HIGH


def _is_background(incident: Incident) -> bool:
    return is_background(Severity[incident.severity.upper()], incident.direction in ("internal", "outbound"))


def count_by_severity(incidents: Iterable[Incident]) -> dict[Severity, int]:
    labels = [incident.severity for incident in incidents]
    return {severity: labels.count(severity.label) for severity in Severity}


class Situation(NamedTuple):
    """The riskiest hosts of the last hour. Two are joined if one talked to the other, or both to a third."""

    nodes: Array  # [NODES, feature]
    adjacency: Array  # [NODES, NODES], with 1 on the diagonal where there is a host
    background: float  # the rule's value for the incidents that the graph leaves out


def _odds(score: float) -> float:
    return math.log10(max(score / max(1 - score, 1e-4), 1)) / 4


def _node(marks: Mapping[str, Mark], own: Sequence[Incident]) -> list[float]:
    counts = ((each.flows, each.attackers, each.victims) for each in own)
    return [
        *(_odds(marks[kind].score) if kind in marks else 0 for kind in KINDS),
        *(min(sum(each.kind == kind for each in own), 3) / 3 for kind in KINDS),
        frames_level(sum(mark.frames for mark in marks.values())),
        _odds(max((each.confidence for each in own), default=0)),
        *(min(math.log10(max(each)) / 4, 1) for each in zip((1, 1, 1), *counts, strict=True)),
    ]


def situation(
    profiles: Mapping[Address, Profile], incidents: Sequence[Incident], now: float = 0
) -> Situation:
    """``incidents`` are the open ones."""
    own, marks = defaultdict[Address, list[Incident]](list), defaultdict[Address, dict[str, Mark]](dict)
    for incident in incidents:
        if not _is_background(incident):
            own[parse_address(incident.attacker)].append(incident)
    for host, profile in profiles.items():
        recent = {
            kind.label: mark for kind, mark in profile.marks.items() if host in own or now - mark.at < HOLD
        }
        if recent and (host in own or profile.is_home):
            marks[host] = recent

    def weight(host: Address) -> tuple[float, float, Address]:
        points = sum(POINTS[Severity[each.severity.upper()]] for each in own[host])
        return points, max((mark.score for mark in marks[host].values()), default=0), host

    hosts = sorted({*own, *marks}, key=weight, reverse=True)[:NODES]
    reach = [
        {host, *(parse_address(each.victim) for each in own[host])}.union(
            *(addresses(mark.rows, "dst") for mark in marks[host].values())
        )
        for host in hosts
    ]
    nodes, adjacency = np.zeros((NODES, len(NODE_FEATURES)), np.float32), np.zeros((NODES, NODES), np.float32)
    for at, host in enumerate(hosts):
        nodes[at] = _node(marks[host], own[host])
        adjacency[at, : len(hosts)] = [not reach[at].isdisjoint(other) for other in reach]
    return Situation(nodes, adjacency, severity_count(count_by_severity(filter(_is_background, incidents))))


def value_of(chances: Array, seen: Situation) -> float:
    """The likeliest level, and within its fifth the place that the other levels' chances pull it to."""
    if not seen.adjacency.any():
        return seen.background
    level, expected = int(chances.argmax()), float(chances @ np.arange(len(LEVELS)))
    place = min(max(expected + 0.5 * bool(level), level), level + 0.999)
    return max(round(place / len(LEVELS), 4), seen.background)


def value_by_network(network: Part, seen: Situation) -> float:
    return value_of(
        probabilities(network.logits(nodes=seen.nodes[None], adjacency=seen.adjacency[None]))[0], seen
    )
