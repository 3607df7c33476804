"""The IP graph that MIG reads: flows, the hosts at their ends, and who talked to whom."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.features import OWN_FEATURES
from flowsight.models.flagged import FLAGGED_FEATURES, flagged
from flowsight.service.hosts.profiles import Profile
from flowsight.service.incidents.findings import Detector, addresses
from flowsight.service.live.batches import join_rows

BETA = 0.7
HOST_FEATURES = [*FLAGGED_FEATURES, "by_statistic", "frames", "in_incident"]
# Of a flow's own features, beside the detector's opinion of it. At full weight they tell the few attackers of a
# training set apart, and the network learns those by heart.
OWN_WEIGHT = 0.1
_MOST_FRAMES = 100


class Graph(NamedTuple):
    """The network's inputs, under their names."""

    flows: Array  # [flow, feature]
    ends: Array  # [flow, 2]: the originator's node and the responder's
    shares: Array  # [flow, 2]: its weight in the profile of each
    edges: Array  # [edge, 2]: once in each direction, and from every node to itself
    degrees: Array  # [node]: the edges that leave it


def _shares(groups: Sequence[Hashable], beta: float | None) -> list[float]:
    """The inference layer, ``profile = beta * next + (1 - beta) * profile``, unrolled. None gives the mean."""
    sizes: dict[Hashable, int] = {}
    places = []
    for group in groups:
        places.append(place := sizes.get(group, 0))
        sizes[group] = place + 1
    if beta is None:
        return [1 / sizes[group] for group in groups]
    return [
        (beta if place else 1) * (1 - beta) ** (sizes[group] - 1 - place)
        for group, place in zip(groups, places, strict=True)
    ]


def link(
    features: Array, sources: Sequence[Address], targets: Sequence[Address], beta: float | None = BETA
) -> tuple[dict[Address, int], Graph]:
    """Each host's node, and the graph. Flows fold into their pair, and pairs into a host, in the order given."""
    nodes = {host: node for node, host in enumerate(dict.fromkeys([*sources, *targets]))}
    ends = [(nodes[source], nodes[target]) for source, target in zip(sources, targets, strict=True)]
    pairs = list(dict.fromkeys(ends[::-1]))[::-1]  # each where its last flow is
    sent, received = (_shares([pair[end] for pair in pairs], beta) for end in (0, 1))
    of_pair = dict(zip(pairs, zip(sent, received, strict=True), strict=True))
    shares = [
        (share * of_pair[pair][0], share * of_pair[pair][1])
        for pair, share in zip(ends, _shares(ends, beta), strict=True)
    ]
    both_ways = [*pairs, *((target, source) for source, target in pairs), *enumerate(range(len(nodes)))]
    edges = np.array(list(dict.fromkeys(both_ways)), np.int64).reshape(-1, 2)
    return nodes, Graph(
        features,
        np.array(ends, np.int64).reshape(-1, 2),
        np.array(shares, np.float32).reshape(-1, 2),
        edges,
        np.bincount(edges[:, 0]).astype(np.float32),
    )


def frames_level(frames: int) -> float:
    return math.log1p(min(frames, _MOST_FRAMES)) / math.log1p(_MOST_FRAMES)


def host_graph(
    profiles: Mapping[Address, Profile], now: float, beta: float | None = BETA
) -> tuple[dict[Address, int], Graph]:
    """A host's strongest finding is folded in last, so that the work that it does afterwards cannot bury it."""
    parts: list[Array] = []
    facts: list[tuple[float, ...]] = []
    for host in sorted(profiles):
        parts.append(profiles[host].usual_at(now))
        facts.append((0, 0, 0, 0, 0))
        for kind, mark in profiles[host].marks_at(now):
            parts.append(mark.rows)
            by_statistic = mark.detector != Detector.NETWORK
            facts.append((mark.score, kind, by_statistic, frames_level(mark.frames), mark.stands))
    rows = join_rows(parts)
    known = np.array(facts).reshape(-1, 5).repeat([len(part) for part in parts], axis=0)
    features = np.concatenate([flagged(rows, known[:, 0], known[:, 1]), known[:, 2:]], 1, dtype=np.float32)
    features[:, 1:OWN_FEATURES] *= OWN_WEIGHT
    return link(features, addresses(rows, "src"), addresses(rows, "dst"), beta)
