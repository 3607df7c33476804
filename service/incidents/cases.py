"""Merges findings into incidents."""

from collections import OrderedDict
from dataclasses import dataclass, field

from flowsight.capture.addresses import Address, community_id, to_ip
from flowsight.capture.jit import Record
from flowsight.capture.packets import SCTP, TCP, UDP
from flowsight.capture.schema import SECOND
from flowsight.models.views import View
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.findings import Finding, Subject
from flowsight.service.incidents.home import Networks
from flowsight.service.incidents.records import Evidence, Incident, utc
from flowsight.service.incidents.tally import Tally
from flowsight.service.incidents.wording import protocol_name, reasons

MAX_INCIDENTS = 10_000
MAX_WINDOWS = 256  # remembered by one incident
SUSTAINED_FLOWS, SUSTAINED_TIME = 1000, 3600 * SECOND  # an incident past both is one level more severe
_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def evidence_of(row: Record) -> Evidence:
    src, dst = (int(row["src_hi"]), int(row["src_lo"])), (int(row["dst_hi"]), int(row["dst_lo"]))
    protocol, src_port, dst_port = int(row["protocol"]), int(row["src_port"]), int(row["dst_port"])
    has_ports = protocol in (TCP, UDP, SCTP)
    return Evidence(
        start=utc(int(row["start"])),
        end=utc(int(row["start"] + row["duration"])),
        src_ip=str(to_ip(src)),
        src_port=src_port if has_ports else None,
        dest_ip=str(to_ip(dst)),
        dest_port=dst_port if has_ports else None,
        protocol=protocol_name(protocol),
        community_id=community_id(src, dst, protocol, src_port, dst_port),
        packets_sent=int(row["fwd_packets"]),
        packets_received=int(row["bwd_packets"]),
        bytes_sent=int(row["fwd_bytes"]),
        bytes_received=int(row["bwd_bytes"]),
    )


@dataclass
class Case:
    """An incident while it gathers findings.

    One flow is in up to three views, so each view has its own tally and the fullest speaks for all.
    """

    subject: Subject
    confidence: float = 0.0
    model: str = ""  # of the latest finding
    tallies: dict[View, Tally] = field(default_factory=dict)
    windows: set[tuple[int, ...]] = field(default_factory=set)

    @property
    def id(self) -> str:
        return self.subject.id

    def add(self, finding: Finding) -> None:
        window = (int(finding.view), *finding.window)
        is_first = window not in self.windows and len(self.windows) < MAX_WINDOWS
        if is_first:
            self.windows.add(window)
        self.confidence, self.model = max(self.confidence, finding.confidence), finding.model
        self.tallies.setdefault(finding.view, Tally()).add(
            finding.rows if is_first else finding.rows[-finding.fresh :]
        )

    def describe(self, home: Networks) -> Incident:
        def is_home(address: Address) -> bool:
            return any(to_ip(address) in network for network in home)

        kind, entry = self.subject.kind, CATALOGUE[self.subject.kind]
        tally = max((self.tallies[view] for view in sorted(self.tallies)), key=lambda tally: tally.flows)
        attacker, victim = tally.sources.top, tally.targets.top
        severity = entry.from_home if is_home(attacker) else entry.from_outside
        if tally.flows >= SUSTAINED_FLOWS and tally.last - tally.first >= SUSTAINED_TIME:
            severity = Severity(max(severity - 1, Severity.CRITICAL))
        return Incident(
            id=self.id,
            kind=kind.label,
            severity=severity.label,
            confidence=self.confidence,
            attacker=str(to_ip(attacker)),
            attackers=min(tally.sources.count, tally.flows),
            victim=str(to_ip(victim)),
            victims=min(tally.targets.count, tally.flows),
            direction=_DIRECTIONS[is_home(attacker), is_home(victim)],
            first_seen=utc(min(tally.first for tally in self.tallies.values())),
            last_seen=utc(max(tally.last for tally in self.tallies.values())),
            flows=tally.flows,
            stage=entry.stage,
            technique=entry.technique,
            model=self.model,
            reasons=reasons(kind, tally),
            evidence=[evidence_of(row) for row in tally.sample],
        )


def by_urgency(incident: Incident) -> tuple[int, float, float, str]:
    return (
        Severity[incident.severity.upper()],
        -incident.confidence,
        incident.first_seen.timestamp(),
        incident.id,
    )


class Casebook:
    """Past its cap it closes the case that has been quiet longest: that is kept, but gathers no more."""

    def __init__(self, home: Networks, capacity: int = MAX_INCIDENTS) -> None:
        self._home, self._capacity = home, capacity
        self._open: OrderedDict[Subject, Case] = OrderedDict()
        self._closed: dict[str, Incident] = {}
        self.dropped = 0

    def add(self, finding: Finding) -> None:
        if finding.subject not in self._open:
            self._open[finding.subject] = Case(finding.subject)
        self._open[finding.subject].add(finding)
        self._open.move_to_end(finding.subject)
        if len(self._open) > self._capacity:
            self._close(self._open.popitem(last=False)[1], self._closed)
        if len(self._closed) > 2 * self._capacity:
            kept = sorted(self._closed.values(), key=by_urgency)[: self._capacity]
            self.dropped += len(self._closed) - len(kept)
            self._closed = {incident.id: incident for incident in kept}

    def _close(self, case: Case, closed: dict[str, Incident]) -> None:
        """When a case is closed twice, its fuller part stands."""
        incident = case.describe(self._home)
        closed[case.id] = max(closed.get(case.id, incident), incident, key=lambda each: each.flows)

    def incidents(self) -> list[Incident]:
        closed = dict(self._closed)
        for case in self._open.values():
            self._close(case, closed)
        return sorted(closed.values(), key=by_urgency)
