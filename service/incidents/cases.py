"""Merges one subject's findings into an incident."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from flowsight.capture.addresses import community_id, is_within
from flowsight.capture.jit import Array
from flowsight.capture.packets import SCTP, TCP, UDP
from flowsight.capture.schema import SECOND
from flowsight.models.kinds import Kind
from flowsight.models.parts import Part
from flowsight.models.views import View
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.evidence import is_a_round, suffices
from flowsight.service.incidents.exhibits import Exhibit, with_exhibit
from flowsight.service.incidents.findings import Detector, Finding, Subject, addresses, text_of
from flowsight.service.incidents.home import Networks
from flowsight.service.incidents.records import Evidence, Incident, utc
from flowsight.service.incidents.stages import stage_of
from flowsight.service.incidents.tally import Tally
from flowsight.service.incidents.wording import protocol_name, reasons

MAX_WINDOWS = 256  # remembered by one incident
SUSTAINED_FLOWS, SUSTAINED_TIME = 1000, 3600 * SECOND  # an incident past both is one level more severe
_FACTS = [
    *("start", "duration", "protocol", "src_port", "dst_port"),
    *("fwd_packets", "bwd_packets", "fwd_bytes", "bwd_bytes"),
]
_DIRECTIONS = {
    (True, True): "internal",
    (True, False): "outbound",
    (False, True): "inbound",
    (False, False): "external",
}


def evidence_of(rows: Array) -> Iterator[Evidence]:
    ends = zip(addresses(rows, "src"), addresses(rows, "dst"), strict=True)
    for (src, dst), facts in zip(ends, rows[_FACTS].tolist(), strict=True):
        start, duration, protocol, src_port, dst_port, *counts = facts
        has_ports = protocol in (TCP, UDP, SCTP)
        yield Evidence(
            utc(start),
            utc(start + duration),
            text_of(src),
            src_port if has_ports else None,
            text_of(dst),
            dst_port if has_ports else None,
            protocol_name(protocol),
            community_id(src, dst, protocol, src_port, dst_port),
            *counts,
        )


@dataclass
class Case:
    """Findings about one subject. It is an incident once a detector stands behind it.

    One flow is in up to three views and can be found by several detectors, so each pair of those has its
    own tally, and the fullest speaks for all.
    """

    subject: Subject
    model: str = ""  # of the latest finding
    confidences: dict[Detector, float] = field(default_factory=dict)
    standing: set[Detector] = field(default_factory=set)
    tallies: dict[tuple[Detector, View], Tally] = field(default_factory=dict)
    windows: set[tuple[int, ...]] = field(default_factory=set)
    exhibits: list[Exhibit] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.subject.id

    @property
    def is_incident(self) -> bool:
        is_sweep = self.subject.kind == Kind.HOST_SWEEP
        return bool(self.standing) and not (is_sweep and any(map(is_a_round, self.tallies.values())))

    @property
    def detectors(self) -> list[Detector]:
        return sorted(self.standing or self.confidences)

    @property
    def witnesses(self) -> list[Tally]:
        """The tallies that its description rests on."""
        return [self.tallies[key] for key in sorted(self.tallies) if key[0] in self.detectors]

    @property
    def fullest(self) -> Tally:
        return max(self.witnesses, key=lambda tally: tally.flows)

    def add(self, finding: Finding) -> None:
        detector, key = finding.detector, (finding.detector, finding.view)
        window = (int(detector), int(finding.view), *finding.window)
        is_first = window not in self.windows and len(self.windows) < MAX_WINDOWS
        if is_first:
            self.windows.add(window)
        self.confidences[detector] = max(self.confidences.get(detector, 0), finding.confidence)
        self.model = finding.model
        if finding.exhibit:
            self.exhibits = with_exhibit(self.exhibits, finding.exhibit)
        rows = finding.rows if is_first else finding.rows[-finding.fresh :]
        pauses = [] if detector in self.standing else self._resumptions(key, rows)
        runs = np.searchsorted(pauses, rows["start"], "right")
        for run in range(len(pauses) + 1):  # a run that suffices stands, whatever stray flow comes after it
            if run and detector not in self.standing:
                self.tallies.pop(key, None)
            if len(part := rows[runs == run] if pauses else rows):
                self.tallies.setdefault(key, Tally()).add(part)
                if detector not in self.standing and suffices(detector, self.subject.kind, self.tallies[key]):
                    self.standing.add(detector)

    def _resumptions(self, key: tuple[Detector, View], rows: Array) -> list[int]:
        """Scraps that are far apart never add up to an incident, unless that is simply their pace."""
        earlier = self.tallies[key].starts if key in self.tallies else rows["start"][:0]
        starts = np.sort(np.concatenate([earlier, rows["start"]]))
        gaps, quiet = np.diff(starts), min(CATALOGUE[self.subject.kind].quiet_minutes, 60) * 60 * SECOND
        if gaps.max(initial=0) <= quiet:
            return []
        resumed = starts[1:][gaps > max(quiet, 20 * np.median(gaps))]
        return resumed.tolist() if len(resumed) and resumed[-1] <= rows["start"].max() else []

    def describe(self, home: Networks, stages: Part | None = None) -> Incident:
        kind, entry = self.subject.kind, CATALOGUE[self.subject.kind]
        detectors, tallies, tally = self.detectors, self.witnesses, self.fullest
        attacker, victim = tally.sources.top, tally.targets.top
        severity = entry.from_home if is_within(attacker, home) else entry.from_outside
        if Detector.NETWORK not in detectors:  # a statistic alone never passes the notification budget
            is_slight = kind == Kind.LATERAL_MOVEMENT and not suffices(Detector.NETWORK, kind, tally)
            severity = max(
                severity, Severity.MEDIUM if is_slight else Severity.HIGH
            )  # people log in to new hosts daily
        elif tally.flows >= SUSTAINED_FLOWS and tally.last - tally.first >= SUSTAINED_TIME:
            severity = Severity(max(severity - 1, Severity.CRITICAL))
        confidence, stage = max(self.confidences[each] for each in detectors), entry.stage
        if stages and self.standing:
            stage = stage_of(stages.logits, stages.manifest.classes, tally.sample, confidence, kind)
        return Incident(
            id=self.id,
            kind=kind.label,
            severity=severity.label,
            confidence=confidence,
            attacker=text_of(attacker),
            attackers=min(tally.sources.count, tally.flows),
            victim=text_of(victim),
            victims=min(tally.targets.count, tally.flows),
            direction=_DIRECTIONS[is_within(attacker, home), is_within(victim, home)],
            first_seen=utc(min(tally.first for tally in tallies)),
            last_seen=utc(max(tally.last for tally in tallies)),
            flows=tally.flows,
            stage=stage,
            technique=entry.technique,
            model=self.model,
            reasons=reasons(kind, tally, detectors),
            evidence=list(evidence_of(tally.sample)),
            detectors=[each.label for each in detectors],
        )
