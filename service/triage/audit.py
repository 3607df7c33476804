"""Who decided what, and when. Nothing in it can be changed, and it outlasts the incidents."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from flowsight.service.database import Database
from flowsight.service.incidents.records import Documented, moment

MAX_ACTIONS = 200_000
FLOWSIGHT = "Flowsight"  # as an actor


@dataclass(frozen=True)
class Action(Documented):
    number: int
    time: datetime
    by: str
    """The name that came with the token, and the client's address."""
    action: str
    """An incident's new triage state, or note, entry_added or entry_removed."""
    incident: str | None
    entry: str | None
    """Of the allow-list."""
    note: str | None


class Audit:
    def __init__(self, database: Database, now: Callable[[], float]) -> None:
        self._query, self._read, self._now = database.query, database.read, now

    def write(
        self, by: str, action: str, incident: str | None, entry: str | None = None, note: str | None = None
    ) -> None:
        self._query(
            "INSERT INTO audit VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            self._now(),
            by,
            action,
            incident,
            entry,
            note,
        )

    def latest(self, limit: int, before: int | None = None, incident: str | None = None) -> list[Action]:
        about = "" if incident is None else "AND incident = ?"
        saved = self._read(
            f"SELECT * FROM audit WHERE number < ? {about} ORDER BY number DESC LIMIT {limit}",
            before or 1 << 62,
            *([incident] if about else []),
        )
        return [Action(number, moment(at), *rest) for number, at, *rest in saved]

    def prune(self) -> None:
        self._query("DELETE FROM audit WHERE number <= (SELECT max(number) FROM audit) - ?", MAX_ACTIONS)
