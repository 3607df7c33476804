"""Which events wake someone. Every incident is recorded regardless."""

from flowsight.service.database import Database
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.findings import Subject
from flowsight.service.normal.normal import Normal

DAY = 86_400
REMINDER_DAYS = 7  # before an uncertain incident that keeps coming back notifies again
SILENT, NOTIFIED, HELD, WHILE_LEARNING, REPEATED = range(5)  # stored with each event


class Notices:
    def __init__(self, database: Database, normal: Normal, notify_from: Severity, daily_budget: int) -> None:
        self._query, self._normal = database.query, normal
        self._notify_from, self._daily_budget = notify_from, daily_budget

    def choose(self, subject: Subject, severity: Severity, now: float, is_certain: bool) -> int:
        if severity > self._notify_from:
            return SILENT
        if CATALOGUE[subject.kind].needs_normal and self._normal.is_learning:
            return WHILE_LEARNING
        if not is_certain and self._query(
            "SELECT 1 FROM events WHERE incident = ? AND notice IN (?, ?) AND severity <= ? AND happened_at > ?",
            *(subject.id, NOTIFIED, HELD, severity, now - REMINDER_DAYS * DAY),
        ):
            return REPEATED
        [(spent,)] = self._query(
            "SELECT count(*) FROM events WHERE notice = ? AND happened_at > ?", NOTIFIED, now - DAY
        )
        return NOTIFIED if severity == Severity.CRITICAL or spent < self._daily_budget else HELD

    def note_certainty(self, subject: Subject, severity: Severity, now: float) -> None:
        """An open incident that has become certain is no longer a mere repeat."""
        latest = "SELECT number, notice FROM events WHERE incident = ? ORDER BY number DESC LIMIT 1"
        for number, notice in self._query(latest, subject.id):
            if notice == REPEATED:
                self._query(
                    "UPDATE events SET notice = ? WHERE number = ?",
                    self.choose(subject, severity, now, True),
                    number,
                )

    def release_after_learning(self, now: float) -> None:
        """What waited joins the summary of what was held."""
        if not self._normal.is_learning:
            self._query(
                "UPDATE events SET notice = ?, happened_at = ? WHERE notice = ?", HELD, now, WHILE_LEARNING
            )
