"""``GET /v1/incidents``."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query
from pydantic import BaseModel, IPvAnyAddress
from starlette.exceptions import HTTPException

from flowsight.models.kinds import KINDS
from flowsight.service.api.base import problems
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.notices import NOTIFIED
from flowsight.service.incidents.records import Incident
from flowsight.service.incidents.store import DOCUMENT, Store

KindName = StrEnum("KindName", list(KINDS))  # type: ignore[misc]
SeverityName = StrEnum("SeverityName", [severity.label for severity in Severity])  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class StoredIncident(Incident):
    status: Literal["open", "ended"]
    """It ends after a quiet period that suits its kind, and new activity reopens it."""
    updated: datetime
    """When its latest finding was stored, by the server's clock."""
    notified: bool
    """It was severe enough for Alertmanager, and within the budget."""


class Page(BaseModel):
    incidents: list[StoredIncident]
    total: int


def add_incident_routes(app: FastAPI, store: Store) -> None:
    def select(where: str, *values: Any) -> list[StoredIncident]:
        notified = f"EXISTS (SELECT 1 FROM events WHERE incident = id AND notice = {NOTIFIED})"
        rows = store.query(
            f"SELECT document, ends_at, updated_at, {notified} FROM incidents WHERE {where}", *values
        )
        return [
            StoredIncident(
                **vars(DOCUMENT.validate_json(document)),
                status="open" if ends_at > store.now() else "ended",
                updated=datetime.fromtimestamp(updated_at, UTC),
                notified=bool(was_notified),
            )
            for document, ends_at, updated_at, was_notified in rows
        ]

    @app.get("/v1/incidents", responses=problems({}))
    def incidents(
        status: Literal["open", "ended"] | None = None,
        kind: KindName | None = None,
        severity: SeverityName | None = None,
        host: Annotated[IPvAnyAddress | None, Query(description="Its busiest attacker or victim")] = None,
        since: Annotated[
            datetime | None, Query(description="Last seen at or after this; UTC unless it says")
        ] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> Page:
        """Stored incidents, the most recently updated first."""
        filters = {
            "ends_at > ?" if status == "open" else "ends_at <= ?": status and store.now(),
            "kind = ?": kind and kind.value,
            "severity = ?": severity and Severity[severity.upper()],
            "? IN (attacker, victim)": None if host is None else str(host),
            "last_seen >= ?": since and since.replace(tzinfo=since.tzinfo or UTC).timestamp(),
        }
        given = {clause: value for clause, value in filters.items() if value is not None}
        where = " AND ".join(given) or "1"
        [(total,)] = store.query(f"SELECT count(*) FROM incidents WHERE {where}", *given.values())
        return Page(
            incidents=select(
                f"{where} ORDER BY updated_at DESC, id LIMIT ? OFFSET ?", *given.values(), limit, offset
            ),
            total=total,
        )

    @app.get("/v1/incidents/{incident_id}", responses=problems({404: "No such incident"}))
    def incident(incident_id: str) -> StoredIncident:
        """One incident, with its evidence."""
        if found := select("id = ?", incident_id):
            return found[0]
        raise HTTPException(404, "there is no such incident")
