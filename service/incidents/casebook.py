"""The incidents of a finite input, in memory."""

from collections import OrderedDict, defaultdict

from flowsight.models.kinds import Kind
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.findings import Finding, Subject
from flowsight.service.incidents.records import Incident
from flowsight.service.normal.review import Review

MAX_INCIDENTS = 10_000


def by_urgency(incident: Incident) -> tuple[int, float, float, str]:
    return (
        Severity[incident.severity.upper()],
        -incident.confidence,
        incident.first_seen.timestamp(),
        incident.id,
    )


class Casebook:
    """Past its cap it closes the case that has been quiet longest: that is kept, but gathers no more."""

    def __init__(self, review: Review, capacity: int = MAX_INCIDENTS) -> None:
        self._review, self._capacity = review, capacity
        self._open: OrderedDict[Subject, Case] = OrderedDict()
        self._closed: dict[str, Incident] = {}
        self.dropped = 0

    def add(self, finding: Finding) -> bool:
        """True when it is now part of an incident."""
        if not self._review.admits(finding):
            return False
        if finding.subject not in self._open:
            self._open[finding.subject] = Case(finding.subject)
        case = self._open[finding.subject]
        case.add(finding)
        self._open.move_to_end(finding.subject)
        if len(self._open) > self._capacity:
            self._close(self._open.popitem(last=False)[1], self._closed)
        if len(self._closed) > 2 * self._capacity:
            kept = sorted(self._closed.values(), key=by_urgency)[: self._capacity]
            self.dropped += len(self._closed) - len(kept)
            self._closed = {incident.id: incident for incident in kept}
        if stands := finding.detector in case.standing:
            self._review.note_incident(finding)
        return stands

    def _close(self, case: Case, closed: dict[str, Incident]) -> None:
        """When a case is closed twice, its fuller part stands."""
        if case.is_incident:
            incident = self._review.describe(case)
            closed[case.id] = max(closed.get(case.id, incident), incident, key=lambda each: each.flows)

    def incidents(self) -> list[Incident]:
        closed = dict(self._closed)
        for case in self._open.values():
            self._close(case, closed)
        against, by = defaultdict[str, list[Incident]](list), defaultdict[str, list[Incident]](list)
        for incident in closed.values():
            against[incident.victim].append(incident)
            by[incident.attacker].append(incident)
        own = (
            each
            for each in closed.values()
            if not self._review.is_echo(
                each, (by if each.kind == Kind.ANOMALY.label else against)[each.attacker]
            )
        )
        return sorted(own, key=by_urgency)
