"""Incidents in SQLite. A finding's effects and its id commit together, so each counts once."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from flowsight.capture.addresses import Address, is_within, parse_address
from flowsight.capture.errors import FlowsightError
from flowsight.models.kinds import KINDS
from flowsight.service.allowlist.stored import StoredRules
from flowsight.service.database import Database
from flowsight.service.hosts.networks import SiteNetworks
from flowsight.service.hosts.profiles import Profile, profiled_host
from flowsight.service.hosts.stored import StoredHosts
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.notices import DAY, Notices
from flowsight.service.incidents.packing import pack_case, unpack_case
from flowsight.service.incidents.records import Incident
from flowsight.service.incidents.schema import MIGRATIONS
from flowsight.service.normal import habits
from flowsight.service.normal.normal import FALSE_ALARMS_A_DAY, LEARNING_HOURS, Normal
from flowsight.service.normal.review import Outcome, Review
from flowsight.service.outputs.eve import eve_line
from flowsight.service.triage.audit import FLOWSIGHT, Audit
from flowsight.service.triage.states import DISMISSED_SQL, Triage

MAX_STORED = 200_000
MAX_UNRIPE = 50_000
FILE_NAME = "incidents.sqlite"
DOCUMENT = TypeAdapter(Incident)


@dataclass(frozen=True)
class Policy:
    layout: Layout
    notify_from: Severity = Severity.HIGH
    daily_budget: int = 20
    retention_days: float = 90
    learning_hours: int = LEARNING_HOURS
    false_alarms: float = FALSE_ALARMS_A_DAY


def _words(incident: Incident) -> str:
    """What a search looks through."""
    return " ".join(
        [
            incident.id,
            incident.attacker,
            incident.victim,
            incident.kind,
            incident.technique,
            incident.reasons[0],
        ]
    )


def quiet_period(case: Case, incident: Incident) -> float:
    """Its kind's, or longer for an attack so slow that two findings are further apart than that."""
    pace = (incident.last_seen - incident.first_seen).total_seconds() / incident.flows
    return max(60 * CATALOGUE[case.subject.kind].quiet_minutes, min(100 * pace, DAY))


class Store:
    def __init__(
        self,
        folder: Path,
        policy: Policy,
        now: Callable[[], float] = time.time,
        networks: SiteNetworks | None = None,
    ) -> None:
        self.path, self.policy, self.now = folder / FILE_NAME, policy, now
        self.networks = networks or SiteNetworks()
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            database = Database(self.path, MIGRATIONS)
        except (OSError, sqlite3.Error) as error:
            raise FlowsightError(
                f"cannot keep incidents in {self.path}: {error}. Choose a folder with --state"
            ) from error
        self.query, self.read, self.transaction = database.query, database.read, database.transaction
        self.rules, self.audit = StoredRules(database), Audit(database, now)
        self.normal = Normal(habits.Habits(database), policy.learning_hours, policy.false_alarms)
        # By the server's clock, so that a replay gives what a scan does and no sender can hasten trust.
        self.review = Review(policy.layout, self.normal, lambda _: now(), now)
        self.load_allowlist()
        self._notices = Notices(database, self.normal, policy.notify_from, policy.daily_budget)
        self.hosts = StoredHosts(database)
        self.revision = 0  # rises whenever findings or verdicts have been stored

    def load_allowlist(self) -> None:
        self.review.layout = self.policy.layout._replace(allowlist=self.rules.allowlist(self.now()))

    def apply(self, findings: Sequence[Finding]) -> list[Incident]:
        """Returns the incidents that opened, reopened or escalated."""
        with self.transaction():
            now, cases, active, certain = self.now(), dict[str, Case](), set[str](), set[str]()
            profiles: dict[Address, Profile] = {}
            self.review.hits.clear()
            for new in (each for each in findings if self._is_new(each, now)):
                outcome, finding = self.review.judge(new)
                if stands := outcome == Outcome.ADMITTED and self._gather(finding, cases):
                    certain |= {finding.subject.id} if finding.is_certain else set()
                    active.add(finding.subject.id)
                if host := profiled_host(finding, outcome):
                    if host not in profiles:
                        profiles[host] = self.hosts.load(host) or Profile()
                        profiles[host].is_home = is_within(host, self.policy.layout.home)
                    profiles[host].add(finding, outcome, stands, now)
            self.hosts.save(profiles)
            self.rules.count_hits(self.review.hits, now)
            self._notices.release_after_learning(now)
            saved = [self._save(case, now, key in active, key in certain) for key, case in cases.items()]
            self.revision += 1
            return [incident for incident in saved if incident]

    def _is_new(self, finding: Finding, now: float) -> bool:
        """A summary replaces the one before it, so it may as well come twice."""
        return finding.detector == Detector.SUMMARY or bool(
            self.query("INSERT OR IGNORE INTO findings VALUES (?, ?) RETURNING 1", finding.id, now)
        )

    def _gather(self, finding: Finding, cases: dict[str, Case]) -> bool:
        """True when its detector stands behind the case."""
        if (key := finding.subject.id) not in cases:
            cases[key] = self._load(key) or Case(finding.subject)
        cases[key].add(finding)
        if stands := finding.detector in cases[key].standing:
            self.review.note_incident(finding)
        return stands

    def _load(self, key: str) -> Case | None:
        """What was dismissed is no evidence for what comes next."""
        saved = self.query(
            "SELECT state FROM unripe WHERE id = ?1"
            f" UNION ALL SELECT state FROM incidents WHERE id = ?1 AND triage NOT IN {DISMISSED_SQL}",
            key,
        )
        return unpack_case(saved[0][0]) if saved else None

    def _is_its_own(self, incident: Incident, now: float) -> bool:
        others = self.query(
            "SELECT document FROM incidents WHERE (attacker = ?1 OR victim = ?1) AND ends_at > ?2 LIMIT 100",
            incident.attacker,
            now,
        )
        is_echo = self.review.is_echo(incident, (DOCUMENT.validate_json(document) for (document,) in others))
        return not is_echo and not self.review.should_wait(incident)

    def _save(self, case: Case, now: float, is_active: bool, is_certain: bool) -> Incident | None:
        incident = self.review.describe(case, self.networks.stage)
        severity = Severity[incident.severity.upper()]
        ongoing = self.query("SELECT severity FROM incidents WHERE id = ? AND ends_at > ?", incident.id, now)
        if not is_active or not case.is_incident or not (ongoing or self._is_its_own(incident, now)):
            self.query("REPLACE INTO unripe VALUES (?, ?, ?)", case.id, now, pack_case(case))
            if is_active:  # monitoring, or what a relay only passed on
                self.hosts.clear(parse_address(incident.attacker), case.subject.kind, now)
            return None
        self.query("DELETE FROM unripe WHERE id = ?", case.id)
        self._write(case, incident, now)
        if ongoing and ongoing[0][0] <= severity:
            if is_certain:
                self._notices.note_certainty(case.subject, severity, now)
            return None
        self._announce(case, incident, now, is_certain, is_escalation=bool(ongoing))
        return incident

    def _write(self, case: Case, incident: Incident, now: float) -> None:
        changing = "severity, attacker, victim, last_seen, updated_at, ends_at, document, state, words"
        values = "?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11"
        self.query(
            f"INSERT INTO incidents (id, kind, {changing}) VALUES (?1, ?2, {values})"
            f" ON CONFLICT (id) DO UPDATE SET ({changing}) = ({values})",
            *(
                incident.id,
                incident.kind,
                Severity[incident.severity.upper()],
                incident.attacker,
                incident.victim,
            ),
            *(incident.last_seen.timestamp(), now, now + quiet_period(case, incident)),
            *(DOCUMENT.dump_json(incident).decode(), pack_case(case), _words(incident)),
        )

    def _announce(
        self, case: Case, incident: Incident, now: float, is_certain: bool, is_escalation: bool
    ) -> None:
        """It has opened, reopened or escalated, and so needs a look, whatever was decided before."""
        severity = Severity[incident.severity.upper()]
        notice = self._notices.choose(case.subject, severity, now, is_certain)
        [(event,)] = self.query(
            "INSERT INTO events (incident, severity, happened_at, notice, eve) VALUES (?, ?, ?, ?, ?) RETURNING number",
            *(incident.id, severity, now, notice, eve_line(incident)),
        )
        if self.query("SELECT 1 FROM incidents WHERE id = ? AND triage != ?", incident.id, Triage.NEW):
            cause = "It became more severe" if is_escalation else "There was new activity"
            self.audit.write(FLOWSIGHT, Triage.NEW, incident.id, note=cause)
        self.query(
            "UPDATE incidents SET triage = ?, entry = NULL, opened = iif(?, opened, ?) WHERE id = ?",
            *(Triage.NEW, is_escalation, event, incident.id),
        )
        self.query(
            "INSERT INTO totals VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET events = events + 1",
            incident.kind,
            severity,
        )

    def clear_attacker(self, incident: str) -> None:
        """Takes back the risk that an incident gave its host."""
        for attacker, kind in self.query("SELECT attacker, kind FROM incidents WHERE id = ?", incident):
            self.hosts.clear(parse_address(attacker), KINDS[kind], self.now())

    def prune(self) -> int:
        """Deletes ended incidents past retention and, past the cap, the least severe and oldest. Returns how many."""
        with self.transaction():
            now = self.now()
            self.query(
                "DELETE FROM findings WHERE applied_at < (SELECT max(applied_at) FROM findings) - 3600"
            )
            newest = "SELECT updated_at FROM unripe ORDER BY updated_at DESC LIMIT 1 OFFSET ?"
            self.query(
                f"DELETE FROM unripe WHERE updated_at < ? OR updated_at <= ({newest})", now - DAY, MAX_UNRIPE
            )
            self.audit.prune()
            self.query("DELETE FROM allowlist WHERE expires_at < ?", now - self.policy.retention_days * DAY)
            old = self.query(
                "DELETE FROM incidents WHERE ends_at < ? RETURNING 1", now - self.policy.retention_days * DAY
            )
            beyond_cap = "SELECT id FROM incidents ORDER BY severity, updated_at DESC LIMIT -1 OFFSET ?"
            return len(old) + len(
                self.query(f"DELETE FROM incidents WHERE id IN ({beyond_cap}) RETURNING 1", MAX_STORED)
            )
