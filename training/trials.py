"""Harder tests than a capture alone: an attack among work, and a calibrated site."""

from collections import Counter
from collections.abc import Sequence
from ipaddress import ip_network
from typing import NamedTuple

from numpy.random import Generator

from flowsight.capture.addresses import to_ip
from flowsight.capture.jit import Array
from flowsight.models.runtime import Model
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Layout
from flowsight.service.normal.calibration import calibrate
from flowsight.training.evaluation import Outcome, judge, trace
from flowsight.training.manifest import Labelled
from flowsight.training.mixing import busiest, merged, planted, squeezed, subject

LONG = 200  # flows, from which a benign capture is a background, and can be halved
DRAWS = 3  # backgrounds for each attack


class Test(NamedTuple):
    capture: Labelled
    flows: Array


class Site(NamedTuple):
    """A long benign capture: a model calibrated on its first half, and the second."""

    model: Model
    later: Test
    layout: Layout


def outcome(model: Model, test: Test, layout: Layout | None = None) -> Outcome:
    return judge(trace(model, *test, layout), model.threshold)


def backgrounds(tests: Sequence[Test]) -> list[Test]:
    return [
        Test(capture, squeezed(flows)) for capture, flows in tests if not capture.kinds and len(flows) >= LONG
    ]


def _layout(work: Array) -> Layout:
    """Some captures are of hosts with public addresses, whose owners would say so."""
    return Layout((*PRIVATE_NETWORKS, ip_network(to_ip(busiest(work, "src")))))


def among_work(attack: Test, work: Array, random: Generator) -> Test:
    """The work's busiest host makes the attack too, starting in its first half."""
    host, moment = busiest(work, subject(*attack)[1]), random.choice(work["clock"][: len(work) // 2 + 1])
    capture, flows = planted(*attack, host, moment)
    return Test(capture, merged([work, flows]))


def mixed(model: Model, tests: Sequence[Test], random: Generator) -> Counter[str]:
    counts, works = Counter[str](), backgrounds(tests)
    for attack in (test for test in tests if test.capture.kinds and works):
        is_found = outcome(model, attack).found
        for at in random.integers(len(works), size=DRAWS):
            work = works[at].flows
            counts.update(trials=1, found_alone=is_found)
            counts["found_mixed"] += outcome(model, among_work(attack, work, random), _layout(work)).found
    return counts


def sites(model: Model, tests: Sequence[Test]) -> list[Site]:
    found = []
    for capture, flows in backgrounds(tests):
        half, layout = len(flows) // 2, _layout(flows)
        found.append(
            Site(calibrate(model, [flows[:half]], layout).model, Test(capture, flows[half:]), layout)
        )
    return found


def calibrated(model: Model, tests: Sequence[Test], random: Generator) -> Counter[str]:
    counts, places = Counter[str](), sites(model, tests)
    for site in places:
        counts["benign_captures"] += 1
        counts["false_incidents_before"] += outcome(model, site.later, site.layout).incidents
        counts["false_incidents_after"] += outcome(site.model, site.later, site.layout).incidents
    for attack in (test for test in tests if test.capture.kinds and places):
        site = places[random.integers(len(places))]
        test = among_work(attack, site.later.flows, random)
        counts["attack_captures"] += 1
        counts["found_before"] += outcome(model, test, site.layout).found
        counts["found_after"] += outcome(site.model, test, site.layout).found
    return counts
