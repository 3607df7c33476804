"""Labelled traffic as small sites, for host risk and posture."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from flowsight.capture.addresses import Address, is_within
from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.schema import SECOND
from flowsight.models.features import to_rows
from flowsight.models.kinds import Kind
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.findings import addresses
from flowsight.service.incidents.home import PRIVATE_NETWORKS
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.manifest import Labelled
from flowsight.training.mixing import BACKGROUND, are_attempts, busiest, merged, rename, shifted, squeezed
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.splits import way_to_split

WINDOW = 600 * SECOND
MOST_WINDOWS, QUICK_WINDOWS = 1500, 200
EXCERPT = 2000  # flows that one capture brings to a shared site
_EARLY_STAGES = ("reconnaissance", "foothold")
_HOME = (0xFD << 56) - (1 << 64)  # the upper half of a private address, as a signed word


class Attack(NamedTuple):
    kind: Kind
    attacker: Address | None  # None for a crowd
    victim: Address | None  # None for many


class Site(NamedTuple):
    source: Labelled  # that it is counted under
    attacks: list[Attack]
    flows: Callable[[], Array]  # made when needed, since many sites share each capture
    is_mixed: bool = False

    @property
    def attackers(self) -> set[Address]:
        return {attack.attacker for attack in self.attacks if attack.attacker}


class Recorded(NamedTuple):
    """A capture that is labelled as a whole."""

    capture: Labelled
    flows: Array
    movable: Array  # its attempts, at addresses whose upper half says only whether they are at home

    @property
    def attacks(self) -> list[Attack]:
        kinds, attackers, victims = self.capture.kinds, self.capture.attackers, self.capture.victims
        return [
            Attack(kind, host, next(iter(victims), None))
            for kind in kinds[:1]
            for host in attackers or [None]
        ]

    def alone(self) -> Site:
        return Site(self.capture, self.attacks, lambda: self.flows)


def require_hosts(dataset: Dataset, needs_times: bool = True) -> None:
    if not dataset.has_addresses:
        raise InputError(f"{dataset.name} has no addresses, and this recipe learns about hosts")
    if needs_times and not dataset.has_times:
        raise InputError(f"{dataset.name} has no times, which the detector needs; try --protocol paper")


def _moved(host: Address, number: int = 0) -> Address:
    return (_HOME if is_within(host, PRIVATE_NETWORKS) else BACKGROUND) + number, host[1]


def _movable(capture: Labelled, flows: Array) -> Array:
    """Under other addresses, broadcasts would pass for attempts."""
    flows = flows[are_attempts(flows)][: EXCERPT if capture.kinds else None]
    upper = functools.cache(lambda host: _moved(host)[0])
    for end in ("src", "dst"):
        flows[f"{end}_hi"] = list(map(upper, addresses(flows, end)))
    return flows if capture.kinds or not len(flows) else squeezed(flows)


def recordings(run: Run, dataset: Dataset) -> list[Recorded]:
    """None unless the split is by source, since a capture's copies must all fall on one side of it."""
    if way_to_split(dataset, run.settings) != "source":
        return []
    whole = [
        (each, merged([dataset.flows[dataset.source == at]]))
        for at, each in enumerate(dataset.sources)
        if not each.labels_rows
    ]
    return [Recorded(each, flows, _movable(each, flows)) for each, flows in whole]


def _placed(recorded: Recorded, number: int, first: int, share: float) -> Array:
    """An excerpt at addresses of its own, with that share of its flows before one fixed moment."""
    flows = recorded.movable[first : first + EXCERPT]
    flows = shifted(flows, 10**9 * SECOND - flows["clock"][int(share * len(flows))])
    flows["src_hi"] += number
    flows["dst_hi"] += number
    return flows


def laid_together(
    attacks: Sequence[Recorded], benign: Sequence[Recorded], random: Generator, outsiders: float = 0
) -> Site:
    """Half of the time an attacker is also the busiest host of a benign capture, and goes on with that work.

    That share of those that scan or seek a foothold come from outside instead.
    """
    places = [
        (each, number, int(random.integers(max(len(each.movable) - EXCERPT, 0) + 1)), random.random())
        for number, each in enumerate(benign)
    ]
    laid: list[Attack] = []
    renames = []
    for at, each in enumerate(attacks):
        number, shares_a_host = len(places), at < len(benign) and random.random() < 0.5
        places.append((each, number, 0, 0.0))
        for kind, *ends in each.attacks:
            attacker, victim = (host and _moved(host, number) for host in ends)
            host = attacker
            if attacker and CATALOGUE[kind].stage in _EARLY_STAGES and random.random() < outsiders:
                host = BACKGROUND + number, attacker[1]
            elif attacker and shares_a_host:
                host, shares_a_host = busiest(_placed(*places[at]), "src"), False
            if attacker and host:
                renames.append((attacker, host))
            laid.append(Attack(kind, host, victim))

    def flows() -> Array:
        together = merged(_placed(*place) for place in places)
        for old, new in renames:
            rename(together, old, new)
        return together

    return Site([*attacks, *benign][0].capture, laid, flows, is_mixed=True)


def can_be_laid(recorded: Sequence[Recorded], fold: int, is_tested: bool) -> list[Recorded]:
    """Those that may share a site. What only trains never joins what is tested."""
    return [
        each
        for each in recorded
        if (each.capture.fold, each.capture.is_tested) == (fold, is_tested) and len(each.movable)
    ]


def _window(dataset: Dataset, chosen: Array) -> Site:
    hostile = chosen[dataset.labels[chosen] > 0]
    rows, labels = to_rows(dataset.flows[hostile]), dataset.labels[hostile].tolist()
    found = dict.fromkeys(zip(labels, addresses(rows, "src"), addresses(rows, "dst"), strict=True))
    attacks = [Attack((*dataset.kinds[label], Kind.ANOMALY)[0], *ends) for label, *ends in found]
    return Site(dataset.sources[dataset.source[chosen[0]]], attacks, lambda: merged([dataset.flows[chosen]]))


def windows(run: Run, dataset: Dataset) -> list[Site]:
    """Every ten minutes of the sources that are not ``recordings``, in order of time. Past a cap, a sample."""
    by_source = way_to_split(dataset, run.settings) == "source"
    is_cut = np.array([each.labels_rows or not by_source for each in dataset.sources])
    rows = np.flatnonzero(is_cut[dataset.source])
    keys = dataset.flows["start"][rows] // WINDOW * len(dataset.sources) + dataset.source[rows]
    order = np.argsort(keys, kind="stable")
    groups = np.split(rows[order], np.unique(keys[order], return_index=True)[1])[1:]
    most = QUICK_WINDOWS if run.settings.quick else MOST_WINDOWS
    kept = np.sort(np.random.default_rng(run.settings.seed).permutation(len(groups))[:most])
    return [_window(dataset, groups[at]) for at in kept]
