"""The strongest findings that made no incident, so that "no incidents" is not taken for "clean"."""

from collections.abc import Callable

import numpy as np

from flowsight.models.runtime import Model
from flowsight.models.scoring import Scored
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.findings import Detector, Finding, Subject, finding_of
from flowsight.service.incidents.home import Networks
from flowsight.service.incidents.records import Incident

SHOWN = 5
KEPT = 64  # more than are shown, since some will turn out to belong to incidents


class Leads:
    def __init__(self, model: Model, unallowed: Callable[[Finding], Finding | None]) -> None:
        self._model, self._unallowed, self._floor = model, unallowed, 0.0
        self._best: dict[Subject, Finding] = {}

    def add(self, scored: Scored) -> None:
        for frame in np.flatnonzero(
            (scored.probability > self._floor) & (scored.probability < self._model.threshold)
        ):
            if scored.probability[frame] > self._floor and (
                finding := finding_of(scored, int(frame), self._model.hash, self._model.threshold)
            ):
                self._keep(finding)

    def add_unripe(self, finding: Finding) -> None:
        """One that reached the threshold, but was excused or is too little to be an incident."""
        if finding.detector == Detector.NETWORK and not finding.is_lead and finding.confidence > self._floor:
            self._keep(finding)

    def _keep(self, found: Finding) -> None:
        if not (finding := self._unallowed(found)):
            return
        held = self._best.get(finding.subject)
        if held is None or finding.confidence > held.confidence:
            self._best[finding.subject] = finding
        if len(self._best) > KEPT:
            weakest = min(self._best.values(), key=lambda lead: lead.confidence)
            self._floor = self._best.pop(weakest.subject).confidence

    def strongest(self, incidents: list[Incident], home: Networks) -> list[Incident]:
        """Leaves out leads that became incidents, or are between two hosts that one names."""
        ids = {incident.id for incident in incidents}
        named = {(incident.attacker, incident.victim) for incident in incidents}
        named_kinds = {(incident.attacker, incident.kind) for incident in incidents}
        leads: list[Incident] = []
        for finding in sorted(self._best.values(), key=lambda lead: -lead.confidence):
            case = Case(finding.subject)
            case.add(finding)
            lead = case.describe(home)
            is_named = (lead.attacker, lead.victim) in named or (lead.attacker, lead.kind) in named_kinds
            if lead.id not in ids and not is_named:
                leads.append(lead)
            if len(leads) == SHOWN:
                break
        return leads
