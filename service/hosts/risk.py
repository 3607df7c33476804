"""Ranks hosts by how likely they are to be attacking or compromised."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.parts import Part
from flowsight.service.hosts.graph import host_graph
from flowsight.service.hosts.profiles import Profile
from flowsight.service.incidents.records import Judge
from flowsight.service.incidents.stages import probabilities


class Ranked(NamedTuple):
    host: Address
    profile: Profile
    risk: float
    judge: Judge


def _freshness(profile: Profile, now: float) -> float:
    """The network reads scores as they were, and its answer fades as the rule's does."""
    return profile.score_at(now) / max(mark.score for _, mark in profile.marks_at(now))


def suspects(profiles: Mapping[Address, Profile], now: float) -> set[Address]:
    """The hosts that the network judges. The others are its context: no risk comes from flows that nothing flagged."""
    return {host for host, profile in profiles.items() if profile.marks_at(now)}


def at_one_half(scores: Array, threshold: float) -> Array:
    """Scales the odds, so that the threshold becomes 0.5."""
    raised = scores * (1 - threshold)
    return raised / np.maximum(raised + (1 - scores) * threshold, 1e-12)


def _by_network(profiles: Mapping[Address, Profile], network: Part, now: float) -> dict[Address, float]:
    if not (judged := suspects(profiles, now)):
        return {}
    nodes, graph = host_graph(profiles, now)
    chances = probabilities(network.logits(**graph._asdict()))[:, 1]
    risks = at_one_half(chances, network.manifest.threshold).tolist()
    return {host: risks[nodes[host]] * _freshness(profiles[host], now) for host in judged}


def _order(ranked: Ranked) -> tuple[float, bool, int, Address]:
    frames = sum(mark.frames for mark in ranked.profile.marks.values())
    return -ranked.risk, not ranked.profile.is_home, -frames, ranked.host


def rank(profiles: Mapping[Address, Profile], network: Part | None, now: float = 0) -> list[Ranked]:
    risks = _by_network(profiles, network, now) if network else {}
    ranked = (
        Ranked(host, profile, round(risks[host], 4), "network")
        if host in risks
        else Ranked(host, profile, round(profile.score_at(now), 4), "rule")
        for host, profile in profiles.items()
    )
    return sorted(ranked, key=_order)
