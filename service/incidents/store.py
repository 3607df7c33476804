"""Incidents in SQLite. A finding's effects and its id commit together, so each counts once."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from flowsight.capture.errors import FlowsightError
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import Networks
from flowsight.service.incidents.packing import pack_case, unpack_case
from flowsight.service.incidents.records import Incident
from flowsight.service.outputs.eve import eve_line

DAY = 86_400
MAX_STORED = 200_000
SILENT, NOTIFIED, HELD = range(3)  # what an event did about waking someone
DOCUMENT = TypeAdapter(Incident)

# Each script takes the schema up one version. Times that end in _at are wall-clock seconds.
MIGRATIONS = [
    """
    CREATE TABLE incidents (
        id TEXT PRIMARY KEY, kind TEXT NOT NULL, severity INTEGER NOT NULL, attacker TEXT NOT NULL,
        victim TEXT NOT NULL, last_seen REAL NOT NULL, updated_at REAL NOT NULL, ends_at REAL NOT NULL,
        document TEXT NOT NULL, state BLOB NOT NULL
    );
    CREATE INDEX incidents_by_update ON incidents (updated_at);
    CREATE INDEX incidents_by_end ON incidents (ends_at, kind, severity);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY AUTOINCREMENT, incident TEXT NOT NULL REFERENCES incidents ON DELETE CASCADE,
        severity INTEGER NOT NULL, happened_at REAL NOT NULL, notice INTEGER NOT NULL, delivered_at REAL,
        eve TEXT NOT NULL
    );
    CREATE INDEX events_by_incident ON events (incident);
    CREATE INDEX events_by_notice ON events (notice, happened_at);
    CREATE TABLE totals (kind TEXT, severity INTEGER, events INTEGER NOT NULL, PRIMARY KEY (kind, severity));
    CREATE TABLE findings (id BLOB PRIMARY KEY, applied_at REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE outputs (name TEXT PRIMARY KEY, last_event INTEGER NOT NULL);
    """
]


@dataclass(frozen=True)
class Policy:
    home: Networks
    notify_from: Severity = Severity.HIGH
    daily_budget: int = 20
    retention_days: float = 90


def quiet_period(case: Case, incident: Incident) -> float:
    """Its kind's, or longer for an attack so slow that two findings are further apart than that."""
    pace = (incident.last_seen - incident.first_seen).total_seconds() / incident.flows
    return max(60 * CATALOGUE[case.subject.kind].quiet_minutes, min(100 * pace, DAY))


class Store:
    """One connection for all threads, kept open so that it still works after root is dropped."""

    def __init__(self, folder: Path, policy: Policy, now: Callable[[], float] = time.time) -> None:
        self.path, self.policy, self.now = folder / "incidents.sqlite", policy, now
        self._lock = threading.RLock()
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))
            self._db = sqlite3.connect(self.path, check_same_thread=False, isolation_level=None)
            self._db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY"
            )
            self._migrate()
        except (OSError, sqlite3.Error) as error:
            raise FlowsightError(
                f"cannot keep incidents in {self.path}: {error}. Choose a folder with --state"
            ) from error

    def _migrate(self) -> None:
        with self._transaction():
            [(version,)] = self.query("PRAGMA user_version")
            if version > len(MIGRATIONS):
                raise sqlite3.DatabaseError(f"a later release wrote it (version {version})")
            for statement in ";".join(MIGRATIONS[version:]).split(";"):
                self.query(statement)
            self.query(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, values).fetchall()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def apply(self, findings: Sequence[Finding]) -> list[Incident]:
        """Returns the incidents that opened, reopened or escalated."""
        with self._transaction():
            now, cases = self.now(), dict[str, Case]()
            for finding in findings:
                if self.query("INSERT OR IGNORE INTO findings VALUES (?, ?) RETURNING 1", finding.id, now):
                    if (key := finding.subject.id) not in cases:
                        saved = self.query("SELECT state FROM incidents WHERE id = ?", key)
                        cases[key] = unpack_case(saved[0][0]) if saved else Case(finding.subject)
                    cases[key].add(finding)
            return [incident for case in cases.values() if (incident := self._save(case, now))]

    def _save(self, case: Case, now: float) -> Incident | None:
        incident = case.describe(self.policy.home)
        severity = Severity[incident.severity.upper()]
        ongoing = self.query("SELECT severity FROM incidents WHERE id = ? AND ends_at > ?", incident.id, now)
        self.query(
            "INSERT INTO incidents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (id) DO UPDATE SET"
            " (severity, attacker, victim, last_seen, updated_at, ends_at, document, state)"
            " = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)",
            *(
                incident.id,
                incident.kind,
                severity,
                incident.attacker,
                incident.victim,
                incident.last_seen.timestamp(),
            ),
            *(
                now,
                now + quiet_period(case, incident),
                DOCUMENT.dump_json(incident).decode(),
                pack_case(case),
            ),
        )
        if ongoing and ongoing[0][0] <= severity:
            return None
        self.query(
            "INSERT INTO events (incident, severity, happened_at, notice, eve) VALUES (?, ?, ?, ?, ?)",
            *(incident.id, severity, now, self._notice(severity, now), eve_line(incident)),
        )
        self.query(
            "INSERT INTO totals VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET events = events + 1",
            incident.kind,
            severity,
        )
        return incident

    def _notice(self, severity: Severity, now: float) -> int:
        if severity > self.policy.notify_from:
            return SILENT
        [(spent,)] = self.query(
            "SELECT count(*) FROM events WHERE notice = ? AND happened_at > ?", NOTIFIED, now - DAY
        )
        return NOTIFIED if severity == Severity.CRITICAL or spent < self.policy.daily_budget else HELD

    def prune(self) -> int:
        """Deletes ended incidents past retention and, past the cap, the least severe and oldest. Returns how many."""
        with self._transaction():
            now = self.now()
            self.query(
                "DELETE FROM findings WHERE applied_at < (SELECT max(applied_at) FROM findings) - 3600"
            )
            old = self.query(
                "DELETE FROM incidents WHERE ends_at < ? RETURNING 1", now - self.policy.retention_days * DAY
            )
            beyond_cap = "SELECT id FROM incidents ORDER BY severity, updated_at DESC LIMIT -1 OFFSET ?"
            return len(old) + len(
                self.query(f"DELETE FROM incidents WHERE id IN ({beyond_cap}) RETURNING 1", MAX_STORED)
            )
