"""Stored incidents, by search, filter and page. Only the rows of the page itself are read."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, IPvAnyAddress

from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.names import KindName, SeverityName
from flowsight.service.incidents.notices import NOTIFIED
from flowsight.service.incidents.records import Incident, moment
from flowsight.service.incidents.store import DOCUMENT, Store
from flowsight.service.triage.errors import MissingError
from flowsight.service.triage.states import Triage

MAX_TERMS = 6
_CHUNK = 500
_LISTED = "incidents INDEXED BY incidents_listed"


@dataclass(frozen=True, kw_only=True)
class StoredIncident(Incident):
    status: Literal["open", "ended"]
    """It ends after a quiet period that suits its kind, or with a verdict. New activity reopens it."""
    updated: datetime
    """When its latest finding was stored, by the server's clock."""
    notified: bool
    """It was severe enough for Alertmanager, and within the budget."""
    triage: Triage


class Filters(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    q: Annotated[str, Field(max_length=200)] = ""
    """Words that must all be in its id, hosts, kind, technique, first reason or notes."""
    status: Literal["open", "ended"] | None = None
    triage: list[Triage] = []
    """May be repeated. By default, all but allowed."""
    kind: KindName | None = None
    severity: SeverityName | None = None
    host: IPvAnyAddress | None = None
    """Its busiest attacker or victim."""
    since: datetime | None = None
    """Last seen at or after this; UTC unless it says."""
    sort: Literal["updated", "severity"] = "updated"


def _term(term: str) -> tuple[str, tuple[str, ...]]:
    """A whole address finds that host alone: 10.0.0.1 is also how 10.0.0.10 starts."""
    with contextlib.suppress(ValueError):
        return "? IN (attacker, victim)", (str(ip_address(term)),)
    pattern = "%" + re.sub(r"[\\%_]", r"\\\g<0>", term) + "%"
    return "(words LIKE ? ESCAPE '\\' OR notes LIKE ? ESCAPE '\\')", (pattern, pattern)


def _where(filters: Filters, now: float) -> tuple[str, list[Any]]:
    since, states = filters.since, sorted(set(filters.triage))
    single = {
        "ends_at > ?" if filters.status == "open" else "ends_at <= ?": filters.status and now,
        "kind = ?": filters.kind,
        "severity = ?": filters.severity and Severity[filters.severity.upper()],
        "? IN (attacker, victim)": None if filters.host is None else str(filters.host),
        "last_seen >= ?": since and since.replace(tzinfo=since.tzinfo or UTC).timestamp(),
    }
    clauses: list[tuple[str, Sequence[Any]]] = [
        (f"triage IN ({', '.join('?' * len(states))})", states) if states else ("triage != 'allowed'", ()),
        *((clause, (value,)) for clause, value in single.items() if value is not None),
        *map(_term, filters.q.split(maxsplit=MAX_TERMS - 1)),
    ]
    return " AND ".join(clause for clause, _ in clauses), [value for _, values in clauses for value in values]


class Listing:
    def __init__(self, store: Store) -> None:
        self._store = store

    def _ids(self, filters: Filters, limit: int = -1, offset: int = 0) -> list[str]:
        where, values = _where(filters, self._store.now())
        query = f"SELECT id FROM {_LISTED} WHERE {where} ORDER BY updated_at DESC, id LIMIT ? OFFSET ?"
        return [id_ for (id_,) in self._store.read(query, *values, limit, offset)]

    def _parts(self, filters: Filters) -> list[tuple[Filters, int]]:
        """Runs of the list, in order, with their lengths. Sorting 100,000 rows would take longer than counting."""
        where, values = _where(filters, self._store.now())
        by_severity = ", ".join(f"count(*) FILTER (WHERE severity = {each:d})" for each in Severity)
        [counts] = self._store.read(f"SELECT {by_severity} FROM {_LISTED} WHERE {where}", *values)
        if filters.sort == "updated":
            return [(filters, sum(counts))]
        parts = (filters.model_copy(update={"severity": each}) for each in SeverityName)
        return list(zip(parts, counts, strict=True))

    def page(self, filters: Filters, limit: int, offset: int) -> tuple[list[StoredIncident], int]:
        """With the number that pass the filters."""
        ids, total = list[str](), 0
        for part, count in self._parts(filters):
            skipped = max(offset - total, 0)
            if (wanted := min(limit - len(ids), count - skipped)) > 0:
                ids += self._ids(part, wanted, skipped)
            total += count
        return self.named(ids), total

    def everything(self, filters: Filters) -> Iterator[list[StoredIncident]]:
        for ids in [self._ids(part) for part, count in self._parts(filters) if count]:
            yield from (self.named(ids[at : at + _CHUNK]) for at in range(0, len(ids), _CHUNK))

    def one(self, id_: str) -> StoredIncident:
        if found := self.named([id_]):
            return found[0]
        raise MissingError("there is no such incident")

    def named(self, ids: Sequence[str]) -> list[StoredIncident]:
        notified = f"EXISTS (SELECT 1 FROM events WHERE incident = id AND +notice = {NOTIFIED})"
        rows = self._store.read(
            f"SELECT id, document, ends_at, updated_at, {notified}, triage FROM incidents"
            f" WHERE id IN ({', '.join('?' * len(ids))})",
            *ids,
        )
        found = {
            id_: StoredIncident(
                **vars(DOCUMENT.validate_json(document)),
                status="open" if ends_at > self._store.now() else "ended",
                updated=moment(updated_at),
                notified=bool(was_notified),
                triage=Triage(triage),
            )
            for id_, document, ends_at, updated_at, was_notified, triage in rows
        }
        return [found[id_] for id_ in ids if id_ in found]
