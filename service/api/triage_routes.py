"""Verdicts, the allow-list and the audit trail. Every change needs a token."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from fastapi import Depends, FastAPI, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from starlette.exceptions import HTTPException

from flowsight.capture.errors import InputError
from flowsight.service.allowlist.rules import Network, Rule, read_rule
from flowsight.service.allowlist.stored import Entry
from flowsight.service.api.access import TOKEN_FILE, Caller
from flowsight.service.api.base import DOWNLOAD, Format, download, problems
from flowsight.service.api.guard import SEND_THE_TOKEN
from flowsight.service.incidents.store import Store
from flowsight.service.triage.audit import Action
from flowsight.service.triage.desk import ALLOW_DAYS, Desk
from flowsight.service.triage.listing import Listing, StoredIncident

_CHUNK = 1000
_CHANGING: dict[Any, Any] = problems(
    {
        400: "The body is not JSON",
        404: "No such incident or entry",
        409: "The entry comes from the config file",
        413: "The body is too large, or the allow-list is full",
    }
)


async def _analyst(request: Request) -> str:
    """The guard has already turned the read-only token away."""
    caller: Caller | None = request.state.caller
    if not caller:
        raise HTTPException(401, f"{SEND_THE_TOKEN}; it is in the file '{TOKEN_FILE}' of the state folder")
    return f"{caller.name or 'token'} ({request.client.host if request.client else 'local'})"


Analyst = Annotated[str, Depends(_analyst)]


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    triage: Literal["new", "acknowledged", "closed", "false", "authorised"] | None = None
    """Leave it out to add a note alone. new takes a verdict back."""
    note: Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000)] | None = None
    allow_days: Annotated[float, Field(ge=0, le=3650)] = ALLOW_DAYS
    """For false and authorised: how long a narrow entry of the allow-list keeps it away. 0 makes none."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.triage or self.note):
            raise ValueError("give a triage state, a note, or both")
        return self


class NewEntry(Rule):
    address: Network | None = None  # type: ignore[assignment]
    incident: Annotated[str, Field(max_length=64)] | None = None
    """Take whatever is left out from this incident's proposal."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        """That is checked once it is whole."""
        return self


class Entries(BaseModel):
    entries: list[Entry]
    total: int


class Actions(BaseModel):
    actions: list[Action]


def add_triage_routes(app: FastAPI, store: Store, desk: Desk) -> None:
    listing = Listing(store)

    @app.post("/v1/incidents/{incident_id}/triage", responses=_CHANGING)
    def decide(incident_id: str, decision: Decision, by: Analyst) -> StoredIncident:
        """Gives a verdict, adds a note, or both."""
        desk.decide(incident_id, decision.triage, by, decision.note or None, decision.allow_days)
        return listing.one(incident_id)

    @app.get("/v1/allowlist", responses=problems({}))
    def allowlist(
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    ) -> Entries:
        """Its entries, expired ones included, the newest first."""
        [(total,)] = store.read("SELECT count(*) FROM allowlist")
        return Entries(entries=store.rules.entries(store.now(), limit=limit, offset=offset), total=total)

    @app.post("/v1/allowlist", status_code=201, responses=_CHANGING)
    def allow(entry: NewEntry, by: Analyst) -> Entry:
        """Adds an entry, or renews the one of the same scope. Open incidents that it covers end at once."""
        proposed = desk.proposal(desk.case(entry.incident)).model_dump() if entry.incident else {}
        rule = read_rule(
            proposed | {name: getattr(entry, name) for name in entry.model_fields_set - {"incident"}}
        )
        if rule.expires and rule.expires.timestamp() <= store.now():
            raise InputError("expires: that time has passed")
        desk.allow(rule, by, entry.incident)
        return store.rules.entries(store.now(), rule.key)[0]

    @app.delete("/v1/allowlist/{entry_id}", status_code=204, responses=_CHANGING)
    def disallow(entry_id: str, by: Analyst) -> None:
        """Removes an entry. Incidents that it had covered are new again."""
        desk.disallow(entry_id, by)

    @app.get("/v1/audit", responses=problems({}))
    def audit(
        incident: str | None = None,
        before: Annotated[int | None, Query(ge=1, le=1 << 53, description="An action's number")] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    ) -> Actions:
        """Verdicts, notes and changes to the allow-list, the newest first."""
        return Actions(actions=store.audit.latest(limit, before, incident))

    @app.get("/v1/audit.{format}", **DOWNLOAD)
    def export_audit(format: Format) -> Response:
        """The whole audit trail."""

        def chunks() -> Iterator[list[Action]]:
            before = None
            while chunk := store.audit.latest(_CHUNK, before):
                yield chunk
                before = chunk[-1].number

        return download("audit", format, Action, chunks())
