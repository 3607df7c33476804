"""``/v1/incidents``: reading and exporting them."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import FastAPI, Query, Response
from pydantic import BaseModel, Field

from flowsight.models.runtime import Model
from flowsight.service.allowlist.rules import Proposal
from flowsight.service.api.base import DOWNLOAD, Format, download, problems
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.details import Details, details_of
from flowsight.service.incidents.notices import NOTIFIED
from flowsight.service.incidents.records import Documented, moment
from flowsight.service.incidents.store import Store
from flowsight.service.triage.audit import Action
from flowsight.service.triage.desk import Desk
from flowsight.service.triage.listing import Filters, Listing, StoredIncident

MAX_HISTORY = 100
NO_INCIDENT: dict[Any, Any] = problems({404: "No such incident"})


class Paging(Filters):
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0


class Page(BaseModel):
    incidents: list[StoredIncident]
    total: int


@dataclass(frozen=True)
class Event(Documented):
    """It opened, reopened or escalated."""

    time: datetime
    severity: str
    notified: bool


@dataclass(frozen=True)
class StoredDetails(Details):
    events: list[Event]
    """The latest 100, newest first."""
    actions: list[Action]
    """Likewise, from the audit trail."""
    proposal: Proposal
    """The entry that would allow it."""


def add_incident_routes(app: FastAPI, store: Store, desk: Desk, model: Callable[[], Model]) -> None:
    listing = Listing(store)

    @app.get("/v1/incidents", responses=problems({}))
    def incidents(paging: Annotated[Paging, Query()]) -> Page:
        """Stored incidents, the most recently updated first."""
        found, total = listing.page(paging, paging.limit, paging.offset)
        return Page(incidents=found, total=total)

    @app.get("/v1/incidents.{format}", **DOWNLOAD)
    def export(format: Format, filters: Annotated[Filters, Query()]) -> Response:
        """All that pass the filters. CSV leaves out the evidence."""
        return download(
            "incidents", format, StoredIncident, listing.everything(filters), without=["evidence"]
        )

    @app.get("/v1/incidents/{incident_id}", responses=NO_INCIDENT)
    def incident(incident_id: str) -> StoredIncident:
        """One incident, with its evidence."""
        return listing.one(incident_id)

    @app.get("/v1/incidents/{incident_id}/details", responses=NO_INCIDENT)
    def details(incident_id: str) -> StoredDetails:
        """Its timeline, its frame with what drove the score, its partners, and a Wireshark filter."""
        case = desk.case(incident_id)
        events = store.read(
            "SELECT happened_at, severity, notice FROM events WHERE incident = ? ORDER BY number DESC LIMIT ?",
            *(incident_id, MAX_HISTORY),
        )
        return StoredDetails(
            **vars(details_of(case, model())),
            events=[
                Event(moment(at), Severity(severity).label, notice == NOTIFIED)
                for at, severity, notice in events
            ],
            actions=store.audit.latest(MAX_HISTORY, incident=incident_id),
            proposal=desk.proposal(case),
        )
