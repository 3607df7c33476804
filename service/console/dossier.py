"""A finite input's report with its incidents' details: all that the console needs to show it."""

from dataclasses import dataclass

from flowsight.service.incidents.details import Details, details_of
from flowsight.service.incidents.records import Report
from flowsight.service.outputs.summary import counter_notes
from flowsight.service.pipeline import Analysis

MAX_DETAILED = 200  # each takes about 10 kB


@dataclass(frozen=True)
class Dossier(Report):
    details: dict[str, Details]
    """Of the 200 most urgent incidents, by id."""
    notes: list[str]
    """What the coverage's counters mean for the result, in words."""


def dossier_of(report: Report, analysis: Analysis) -> Dossier:
    cases = analysis.cases()
    detailed = (incident.id for incident in report.incidents[:MAX_DETAILED] if incident.id in cases)
    return Dossier(
        **vars(report),
        details={id_: details_of(cases[id_], analysis.model) for id_ in detailed},
        notes=counter_notes(report.coverage.counters),
    )
