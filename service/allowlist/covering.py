"""Rules and cases: whether rules cover what a case has gathered, and the narrowest rule that would."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.service.allowlist.matching import PROTOCOLS, UNMATCHED, matches
from flowsight.service.allowlist.rules import WITH_PORTS, Rule, Scope
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.findings import text_of
from flowsight.service.incidents.home import Allowlist
from flowsight.service.incidents.tally import Tally

COVERED = 0.9  # of its flows; a few strays are no attack of their own
_COLUMNS = {
    "sources": ("src_hi", "src_lo"),
    "targets": ("dst_hi", "dst_lo"),
    "services": ("protocol", "dst_port"),
}


def _stand_ins(tally: Tally) -> Iterator[tuple[Array, Array]]:
    """Flows and their weights. A case keeps few flows, so its typical one is varied in each thing that it counts."""
    yield tally.sample, np.ones(len(tally.sample))
    typical = tally.sample[:1].copy()
    for name, (first, second) in _COLUMNS.items():
        typical[first], typical[second] = getattr(tally, name).top
    for name, (first, second) in _COLUMNS.items():
        commonest = getattr(tally, name).commonest
        rows = typical.repeat(len(commonest))
        rows[first], rows[second] = zip(*commonest, strict=True)
        yield rows, np.array(list(commonest.values()))


def covers(allowlist: Allowlist, case: Case, now: float) -> bool:
    return all(
        np.average(matches(allowlist, rows, case.subject.kind, now) != UNMATCHED, weights=weights) >= COVERED
        for tally in case.witnesses
        for rows, weights in _stand_ins(tally)
    )


def narrowest(case: Case) -> Scope:
    """Its host and kind, with its service if it has one, and its peer where incidents are kept by peer."""

    def fits(scope: dict[str, Any]) -> bool:
        return covers(Allowlist((Rule(**scope, reason="?"),)), case, 0)

    kind, tally = case.subject.kind, case.fullest
    attacker, victim = text_of(case.subject.attacker or tally.sources.top), text_of(tally.targets.top)
    scope: dict[str, Any] = {"address": attacker, "kind": kind.label}
    if not case.subject.attacker and not fits(scope):  # a crowd
        scope |= {"address": victim, "direction": "destination"}
    elif CATALOGUE[kind].one_per != "attacker":
        scope["peer"] = victim
    number, port = tally.services.top
    for protocol in (name for name in PROTOCOLS if PROTOCOLS[name] == number and kind != Kind.PORT_SCAN):
        service = {"protocol": protocol, "port": port if protocol in WITH_PORTS else None}
        scope |= service if fits(scope | service) else {}
    return Scope(**scope)
