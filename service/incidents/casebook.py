"""The incidents of a finite input, in memory."""

from collections import OrderedDict, defaultdict

from flowsight.capture.addresses import parse_address
from flowsight.models.kinds import KINDS, Kind
from flowsight.models.parts import Part
from flowsight.service.hosts.book import HostBook
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.records import Incident
from flowsight.service.normal.review import Outcome, Review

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

    def __init__(self, review: Review, capacity: int = MAX_INCIDENTS, stages: Part | None = None) -> None:
        self._review, self._capacity, self._stages = review, capacity, stages
        self.hosts = HostBook(review.layout.home)
        self._open: OrderedDict[str, Case] = OrderedDict()  # by id, whose hash a sender cannot choose
        self._closed: dict[str, Incident] = {}
        self.dropped = 0

    def add(self, finding: Finding) -> bool:
        """True when it is now part of an incident."""
        outcome, finding = self._review.judge(finding)
        stands = outcome == Outcome.ADMITTED and self._gather(finding)
        self.hosts.add(finding, outcome, stands)
        return stands

    def _gather(self, finding: Finding) -> bool:
        if (key := finding.subject.id) not in self._open:
            self._open[key] = Case(finding.subject)
        case = self._open[key]
        case.add(finding)
        self._open.move_to_end(key)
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
            incident = self._review.describe(case, self._stages)
            closed[case.id] = max(closed.get(case.id, incident), incident, key=lambda each: each.flows)
        elif case.standing and case.subject.attacker:
            self.hosts.clear(case.subject.attacker, case.subject.kind)

    def cases(self) -> dict[str, Case]:
        """Those that are still open, by id."""
        return {case.id: case for case in self._open.values()}

    def incidents(self) -> list[Incident]:
        """Hosts are cleared here of what turns out to be monitoring, or an echo of another's attack."""
        closed = dict(self._closed)
        for case in self._open.values():
            self._close(case, closed)
        against, by = defaultdict[str, list[Incident]](list), defaultdict[str, list[Incident]](list)
        for incident in closed.values():
            against[incident.victim].append(incident)
            by[incident.attacker].append(incident)
        own = []
        for each in closed.values():
            if self._review.is_echo(
                each, (by if each.kind == Kind.ANOMALY.label else against)[each.attacker]
            ):
                self.hosts.clear(parse_address(each.attacker), KINDS[each.kind])
            else:
                own.append(each)
        return sorted(own, key=by_urgency)
