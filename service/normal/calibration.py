"""Learns a site's normal from traffic that its owner believes to be benign."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from flowsight.capture.jit import Array
from flowsight.capture.schema import SECOND
from flowsight.models.runtime import Model
from flowsight.service.incidents.casebook import Casebook
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.records import Incident
from flowsight.service.normal.calibrated import open_calibration
from flowsight.service.normal.habits import Habits
from flowsight.service.normal.normal import Normal
from flowsight.service.normal.review import Review
from flowsight.service.pipeline import Analysis


class Calibration(NamedTuple):
    model: Model  # the same network, with this normal
    flows: int
    accepted: list[Incident]  # they would have been raised, and are now normal
    refused: list[Incident]  # certain, or of a kind that daily work does not resemble


def calibrate(model: Model, batches: Iterable[Array], layout: Layout) -> Calibration:
    database = open_calibration(None)
    habits, analysis = Habits(database), Analysis(replace(model, calibration=None), layout, for_site=True)
    review = Review(layout, Normal(habits), lambda finding: finding.rows["start"][-1] / SECOND)
    book, plain = Casebook(review), set[str]()
    for finding in analysis.findings(batches):
        if book.add(finding) and (finding.is_certain or not CATALOGUE[finding.subject.kind].needs_normal):
            plain.add(finding.subject.id)
    incidents = book.incidents()
    refused = [incident for incident in incidents if incident.id in plain]
    habits.vouch_for_all_but(plain)
    accepted = [incident for incident in incidents if incident.id not in plain]
    return Calibration(
        replace(model, calibration=database.content()), analysis.scores.flows, accepted, refused
    )
