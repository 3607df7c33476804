"""The one step between every detector and the incidents: direction, the allow-list, roles, and the site's normal."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import timedelta
from enum import Enum, auto

from flowsight.capture.addresses import Address, is_within, parse_address, to_ip
from flowsight.models.kinds import Kind
from flowsight.models.parts import Part
from flowsight.service.allowlist.matching import sift
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.incidents.home import Layout, Role
from flowsight.service.incidents.records import Incident
from flowsight.service.normal.habits import key_of
from flowsight.service.normal.normal import Normal
from flowsight.service.normal.roles import RELAYS, is_expected

_NEED_A_NORMAL = (Detector.FIRST_SEEN, Detector.NOVELTY)
RELAY_DELAY = timedelta(seconds=60)  # by then a client's long flow has given the frames that blame it


class Outcome(Enum):
    IGNORED = auto()  # it says nothing against anybody here
    SUMMARY = auto()
    ALLOWED = auto()
    EXCUSED = auto()
    LEAD = auto()  # under the threshold: it counts towards a host's risk alone
    ADMITTED = auto()  # it counts towards an incident


class Review:
    def __init__(
        self,
        layout: Layout,
        normal: Normal | None = None,
        time_of: Callable[[Finding], float] | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        """With ``time_of`` it learns, and the site ages by those seconds. Rules expire by ``now``."""
        self.layout, self.normal, self._time_of = layout, normal, time_of
        self._habits = normal.habits if normal and time_of else None
        self.now, self.excused, self.allowed = now, 0, 0
        self.hits: Counter[str] = Counter()  # by the rule's key

    def judge(self, finding: Finding) -> tuple[Outcome, Finding]:
        """Also gives the finding without its allowed flows. Those are not learnt, or they would outlive their rule."""
        if finding.detector == Detector.SUMMARY:
            return Outcome.SUMMARY, finding
        if not self.layout.allowlist.rules or finding.detector == Detector.SERVING:
            return self._weigh(finding), finding
        left, rule = sift(self.layout.allowlist, finding, self.now())
        accuses = finding.detector not in _NEED_A_NORMAL and self._has_the_direction(finding)
        if rule and (accuses or self._is_unusual(finding)) and not finding.is_lead:
            self.hits[rule] += 1
            self.allowed += 1
        if left:
            return self._weigh(left), left
        return Outcome.ALLOWED if accuses else Outcome.IGNORED, finding

    def unallowed(self, finding: Finding) -> Finding | None:
        """What the allow-list leaves of it, with no hit counted."""
        return sift(self.layout.allowlist, finding, self.now())[0] if self.layout.allowlist.rules else finding

    def _is_unusual(self, finding: Finding) -> bool:
        can_judge = self.normal is not None and self._has_the_direction(finding)
        return can_judge and not (self.normal and self.normal.excuses(finding, key_of(finding)))

    def _weigh(self, finding: Finding) -> Outcome:
        """When learning, it is learnt whatever the outcome."""
        key = key_of(finding) if self.normal else None
        can_judge = self.normal is not None or finding.detector not in _NEED_A_NORMAL
        accuses = can_judge and self._has_the_direction(finding)
        is_excused = accuses and (
            self._is_expected(finding) or bool(self.normal and key and self.normal.excuses(finding, key))
        )
        if self._habits and self._time_of and key:
            self._habits.note_traffic(self._time_of(finding))
            is_inside = self._is_home(parse_address(key.host))
            if is_inside or finding.detector != Detector.SERVING:
                self._habits.learn(finding, key, is_inside)
        if not accuses or (is_excused and finding.detector in _NEED_A_NORMAL):
            return Outcome.IGNORED
        self.excused += is_excused and not finding.is_lead
        return Outcome.EXCUSED if is_excused else Outcome.LEAD if finding.is_lead else Outcome.ADMITTED

    def note_incident(self, finding: Finding) -> None:
        """An attack under way must not become normal."""
        if self._habits:
            self._habits.suspect(key_of(finding), finding.subject.id)

    def _is_home(self, host: Address) -> bool:
        return is_within(host, self.layout.home)

    def _has_the_direction(self, finding: Finding) -> bool:
        """Polling and uploads within a site are its daily work."""
        match finding.detector:
            case Detector.PERIODICITY | Detector.BULK_UPLOAD:
                leaves = not self._is_home(finding.victim) or Role.PROXY in self.roles_of(finding.victim)
                return leaves and self._is_home(finding.attacker)
            case Detector.FIRST_SEEN:
                return self._is_home(finding.attacker) and self._is_home(finding.victim)
            case _:
                return finding.detector != Detector.SERVING

    def _declared(self, host: Address) -> set[Role]:
        return {role for role, network in self.layout.roles if to_ip(host) in network}

    def suggested(self, host: Address) -> set[Role]:
        if not self.normal:
            return set()
        return self.normal.suggested_roles(str(to_ip(host)), lambda peer: self._is_home(parse_address(peer)))

    def roles_of(self, host: Address) -> set[Role]:
        return self._declared(host) | self.suggested(host)

    def _is_expected(self, finding: Finding) -> bool:
        if not (self.layout.roles or self.normal):
            return False
        roles = self._declared(finding.attacker) if finding.is_certain else self.roles_of(finding.attacker)
        return any(is_expected(role, finding, self._is_home(finding.victim)) for role in roles)

    def _relay(self, incident: Incident) -> Role | None:
        """The role in which its attacker may only have passed this traffic on."""
        roles, is_dns = self.roles_of(parse_address(incident.attacker)), _is_dns(incident)
        fitting = {Role.RESOLVER: is_dns, Role.PROXY: not is_dns and incident.direction == "outbound"}
        return next((role for role in RELAYS if role in roles and fitting.get(role, True)), None)

    def describe(self, case: Case, stages: Part | None = None) -> Incident:
        incident = case.describe(self.layout.home, stages)
        if role := self._relay(incident):
            note = f"{incident.attacker} is {RELAYS[role]}, so the source may be one of its clients"
            return replace(incident, reasons=[*incident.reasons, note])
        return incident

    def should_wait(self, incident: Incident) -> bool:
        """Live, a relay's traffic can be judged before its client's."""
        if incident.last_seen - incident.first_seen >= RELAY_DELAY or not _is_dns(incident):
            return False
        served = self.normal.served_roles(incident.attacker, however_new=True) if self.normal else set()
        return Role.RESOLVER in served | self._declared(parse_address(incident.attacker))

    def is_echo(self, incident: Incident, others: Iterable[Incident]) -> bool:
        """Whether one of the incidents that involve its attacker explains it."""
        for other in others:
            is_meanwhile = (
                other.first_seen - RELAY_DELAY <= incident.last_seen
                and incident.first_seen <= other.last_seen + RELAY_DELAY
            )
            if other.id == incident.id or not is_meanwhile:
                continue
            if incident.kind == Kind.ANOMALY.label and other.attacker == incident.attacker:
                return True
            if other.victim == incident.attacker != other.attacker and incident.victim != other.attacker:
                if other.kind == Kind.DNS_ABUSE.label and _is_dns(incident):
                    return True
                if other.kind == incident.kind and self._relay(incident) == Role.PROXY:
                    return True
        return False


def _is_dns(incident: Incident) -> bool:
    return all(flow.dest_port == 53 for flow in incident.evidence)
