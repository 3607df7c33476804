"""A simulated week of an office, made of held-out captures and run through the live site stage.

Each host is given one benign capture's busiest host, and each day does a random half of what that one did.
Each day one host in ten also does something that it never has. A third of the hosts keep no office hours.
"""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from numpy.random import Generator

from flowsight.capture.addresses import Address, is_within, parse_address, to_ip
from flowsight.capture.jit import Array
from flowsight.capture.recording import START
from flowsight.capture.schema import SECOND
from flowsight.models.runtime import Model
from flowsight.service.incidents.detectors import HOUR
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Layout
from flowsight.service.incidents.notices import DAY, HELD, NOTIFIED
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.pipeline import Analysis
from flowsight.training.evaluation import is_among
from flowsight.training.mixing import (
    are_attempts,
    begun_at,
    busiest,
    merged,
    planted,
    rename,
    squeezed,
)
from flowsight.training.trials import Test, outcome

DAYS = 7
LONGEST_SESSION, LONGEST_ATTACK = 1500, 5000  # flows
_MIDNIGHT = START // DAY * DAY * SECOND


class Department(NamedTuple):
    """The hosts that one model watches, being made of captures that it never saw."""

    flows: int
    clean: list[Finding]
    attacked: list[Finding]
    targets: list[tuple[str, bool]]  # each attack's host, and whether that attack is found alone


def _persona(test: Test, subnet: str) -> tuple[Address, Array]:
    """The busiest host's attempts, with its neighbours moved to a subnet of their own."""
    host = busiest(test.flows, "src")
    is_own = is_among(test.flows, "src", [host]) | is_among(test.flows, "dst", [host])
    attempts = is_own & are_attempts(test.flows)
    flows = squeezed(test.flows[attempts if attempts.any() else is_own])
    peers = {peer for end in ("src", "dst") for peer in flows[[f"{end}_hi", f"{end}_lo"]].tolist()} - {host}
    for number, peer in enumerate(sorted(peer for peer in peers if is_within(peer, PRIVATE_NETWORKS))):
        rename(flows, peer, parse_address(f"{subnet}:{number:x}"))
    return host, flows


def _session(persona: tuple[Address, Array], host: Address, moment: int, random: Generator) -> Array:
    size = min(-(len(persona[1]) // -2), LONGEST_SESSION)
    first = random.integers(len(persona[1]) - size + 1)
    flows = begun_at(persona[1][first : first + size], moment)
    rename(flows, persona[0], host)
    return flows


def _moment(day: int, keeps_hours: bool, random: Generator) -> int:
    return _MIDNIGHT + int((24 * day + random.uniform(*((8, 18) if keeps_hours else (0, 24)))) * HOUR)


def _work(
    benign: Sequence[Test], hosts: Sequence[Address], number: int, random: Generator
) -> Iterator[Array]:
    personas = [_persona(test, f"fd00:{number:x}::{at:x}") for at, test in enumerate(benign)]
    for at, host in enumerate(hosts):
        for day in range(DAYS):
            yield _session(personas[at % len(personas)], host, _moment(day, at % 3 > 0, random), random)
            if random.random() < 0.1:
                yield _session(
                    personas[random.integers(len(personas))], host, _moment(day, True, random), random
                )


def department(model: Model, tests: Sequence[Test], number: int, size: int, random: Generator) -> Department:
    """The tests' attacks are planted from the third day on, each on a host of its own while those last."""
    benign = [test for test in tests if not test.capture.kinds]
    if not benign:
        return Department(0, [], [], [])
    hosts = [parse_address(f"10.{200 + number % 50}.{at >> 7}.{(at & 127) + 1}") for at in range(size)]
    work = merged(_work(benign, hosts, number, random))
    attacks, targets = [], []
    for test, at in zip(
        (test for test in tests if test.capture.kinds), random.permutation(size), strict=False
    ):
        moment = _moment(int(random.integers(2, DAYS)), False, random)
        attacks.append(planted(test.capture, test.flows[:LONGEST_ATTACK], hosts[at], moment)[1])
        targets.append((str(to_ip(hosts[at])), outcome(model, test).found))
    clean, attacked = (
        list(Analysis(model, for_site=True).findings([flows])) for flows in (work, merged([work, *attacks]))
    )
    return Department(len(work), clean, attacked, targets)


def _events(findings: Sequence[Finding]) -> list[tuple[int, int, str, str, str]]:
    """The day, notice, kind, attacker and victim of each event that the site stage makes of them."""

    def minute(finding: Finding) -> int:
        return int(finding.rows["clock"].max()) // (60 * SECOND)

    with tempfile.TemporaryDirectory() as folder:
        clock = [0.0]
        store = Store(Path(folder), Policy(Layout()), lambda: clock[0])
        store.query("PRAGMA synchronous = OFF")
        for now, group in groupby(sorted(findings, key=minute), minute):
            clock[0] = 60.0 * now
            store.apply(list(group))
        return store.query(
            f"SELECT CAST((happened_at - ?) / {DAY} AS INTEGER), notice, kind, attacker, victim"
            " FROM events JOIN incidents ON id = incident",
            _MIDNIGHT / SECOND,
        )


def week(departments: Sequence[Department]) -> dict[str, Any]:
    """The week is run twice: clean, to count false notifications, and with the attacks."""
    clean, attacked = (
        _events([f for each in departments for f in getattr(each, run)]) for run in ("clean", "attacked")
    )
    named = {
        host for _, notice, _, *hosts in set(attacked) - set(clean) if notice == NOTIFIED for host in hosts
    }
    targets = [target for each in departments for target in each.targets]
    summary_days = {day for day, notice, *_ in clean if notice == HELD}
    return {
        "flows": sum(each.flows for each in departments),
        "false_incidents_by_day": [sum(event[0] == day for event in clean) for day in range(DAYS)],
        "false_notifications_by_day": [
            sum(event[:2] == (day, NOTIFIED) for event in clean) + (day in summary_days)
            for day in range(DAYS)
        ],
        "false_notifications": [[day, kind] for day, notice, kind, *_ in clean if notice == NOTIFIED],
        "attacks": len(targets),
        "attacks_found_alone": sum(found for _, found in targets),
        "attacks_notified": sum(host in named for host, _ in targets),
    }
