"""The allow-list in the site's database, with each entry's hits."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from flowsight.capture.errors import LimitError
from flowsight.service.allowlist.rules import MAX_RULES, Rule
from flowsight.service.database import Database
from flowsight.service.incidents.home import Allowlist
from flowsight.service.incidents.records import moment

Origin = Literal["api", "verdict", "config"]


class Entry(Rule):
    id: str
    active: bool
    """It has not expired."""
    origin: Origin
    """An entry from the config file can be changed only there."""
    incident: str | None
    """The one that it was made from."""
    by: str
    created: datetime
    hits: int
    """Findings that it has silenced, and stored incidents that it ended."""
    last_hit: datetime | None


class StoredRules:
    def __init__(self, database: Database) -> None:
        self._query, self._read = database.query, database.read

    def allowlist(self, now: float) -> Allowlist:
        saved = self._query(
            "SELECT rule FROM allowlist WHERE coalesce(expires_at > ?, 1) ORDER BY rowid", now
        )
        return Allowlist(tuple(Rule.model_validate_json(rule) for (rule,) in saved))

    def entries(self, now: float, id_: str | None = None, limit: int = -1, offset: int = 0) -> list[Entry]:
        """The newest first."""
        saved = self._read(
            "SELECT id, rule, coalesce(expires_at > ?2, 1), origin, incident, actor, created_at, hits, hit_at"
            " FROM allowlist WHERE ?1 IS NULL OR id = ?1 ORDER BY created_at DESC, id LIMIT ?3 OFFSET ?4",
            *(id_, now, limit, offset),
        )
        return [
            Entry.model_construct(
                **vars(Rule.model_validate_json(rule)),
                id=key,
                active=bool(is_active),
                origin=origin,
                incident=incident,
                by=actor,
                created=moment(created_at),
                hits=hits,
                last_hit=hit_at and moment(hit_at),
            )
            for key, rule, is_active, origin, incident, actor, created_at, hits, hit_at in saved
        ]

    def put(self, rule: Rule, origin: Origin, incident: str | None, by: str, now: float) -> None:
        """One of the same scope is replaced, and keeps its hits."""
        self._query(
            "INSERT INTO allowlist VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, NULL)"
            " ON CONFLICT DO UPDATE SET (rule, expires_at, origin, incident, actor) = (?2, ?3, ?4, ?5, ?6)",
            *(
                rule.key,
                rule.model_dump_json(),
                rule.expires and rule.expires.timestamp(),
                origin,
                incident,
                by,
                now,
            ),
        )
        if (
            self._query("SELECT count(*) FROM allowlist WHERE coalesce(expires_at > ?, 1)", now)[0][0]
            > MAX_RULES
        ):
            raise LimitError(
                f"the allow-list is full at {MAX_RULES:,} entries; remove some, or use CIDR blocks"
            )

    def count_hits(self, hits: Mapping[str, int], now: float) -> None:
        for id_, count in hits.items():
            self._query("UPDATE allowlist SET hits = hits + ?, hit_at = ? WHERE id = ?", count, now, id_)
