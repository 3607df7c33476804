"""The site's memory: what each host does that a detector has noticed.

Time is the site's *age*: how many hours have had traffic. So a pause neither ages nor erases anything.
"""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np

from flowsight.capture.addresses import to_ip
from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.models.views import View
from flowsight.service.database import Database
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.wording import service_name

MATURITY = 24  # hours, after which a habit that raised no incident is trusted
MEMORY = 14 * 24  # hours, after which an unused one is forgotten: weekly jobs stay, a lost lease does not
TAINT = 2  # hours on either side of an incident in which its attacker's new habits are suspect too
MAX_HABITS = 200_000

# ``suspect`` is the incident that keeps a habit from being trusted, and ``raised`` that it is that incident's cause.
# ``vouched`` is 1 for a habit from calibration, and 2 for one that a person accepted.
SCHEMA = """
    CREATE TABLE habits (
        host TEXT, detector TEXT, kind TEXT, peer TEXT, service TEXT, inside INTEGER NOT NULL, peak REAL NOT NULL,
        embedding BLOB, born INTEGER NOT NULL, seen INTEGER NOT NULL, suspect TEXT,
        raised INTEGER NOT NULL DEFAULT 0, vouched INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (host, detector, kind, peer, service)
    ) WITHOUT ROWID;
    CREATE INDEX habits_by_peer ON habits (detector, peer, service);
    CREATE INDEX habits_by_peak ON habits (detector, inside, peak);
    CREATE TABLE hours (age INTEGER PRIMARY KEY, hour INTEGER UNIQUE);
    CREATE TABLE calibrations (digest TEXT PRIMARY KEY)
"""
AGE = "(SELECT coalesce(max(age), 0) FROM hours)"
TRUSTED = f"(suspect IS NULL AND (vouched OR born <= {AGE} - {MATURITY}))"
IS_KEY = "(host, detector, kind, peer, service) = (:host, :detector, :kind, :peer, :service)"

# Kinds whose habits may be a victim's, or say too little against a host.
_BLAMELESS = (Kind.FLOOD.label, Kind.SLOW_DOS.label, Kind.ANOMALY.label)
_TAINTS = f"raised AND kind NOT IN {_BLAMELESS} AND seen >= {AGE} - {TAINT}"


class Key(NamedTuple):
    host: str  # the attacker, or the server when a crowd is at it
    detector: str
    kind: str
    peer: str  # empty where peers vary; for novelty, the model and the embedding's strongest dimension
    service: str


def key_of(finding: Finding) -> Key:
    kind, detector, rows = finding.subject.kind, finding.detector, finding.rows
    has_peer = CATALOGUE[kind].one_per == "pair" or kind == Kind.LATERAL_MOVEMENT
    peer = str(to_ip(finding.victim)) if has_peer else ""
    if finding.embedding is not None:
        peer = f"{finding.model}/{finding.embedding.argmax()}"
    services, counts = np.unique(rows["protocol"].astype(int) << 16 | rows["dst_port"], return_counts=True)
    main = int(services[counts.argmax()])
    service = service_name(main >> 16, main & 0xFFFF) if 2 * counts.max() > len(rows) else ""
    host = finding.victim if finding.view == View.RESPONDER else finding.attacker
    return Key(str(to_ip(host)), detector.label, kind.label, peer, service)


class Habits:
    def __init__(self, database: Database) -> None:
        self.query = database.query

    @property
    def age(self) -> int:
        return self.query(f"SELECT {AGE}")[0][0]

    @property
    def is_calibrated(self) -> bool:
        return bool(self.query("SELECT 1 FROM calibrations"))

    def note_traffic(self, seconds: float) -> None:
        if self.query("INSERT OR IGNORE INTO hours (hour) VALUES (?) RETURNING 1", int(seconds // 3600)):
            self._forget()

    def learn(self, finding: Finding, key: Key, is_inside: bool) -> None:
        """A trusted habit's peak rises only under the threshold, so an attacker cannot creep up on it."""
        self.query(
            "INSERT INTO habits VALUES (:host, :detector, :kind, :peer, :service, :inside, :peak, :embedding,"
            f" {AGE}, {AGE}, (SELECT suspect FROM habits WHERE host = :host AND {_TAINTS}), 0, 0)"
            f" ON CONFLICT DO UPDATE SET seen = {AGE}, peak = iif({TRUSTED} AND NOT :is_lead, peak, max(peak, :peak))",
            **key._asdict(),
            inside=is_inside,
            peak=finding.confidence,
            is_lead=finding.is_lead,
            embedding=None if finding.embedding is None else finding.embedding.astype("<f4").tobytes(),
        )

    def _forget(self) -> None:
        newest = "SELECT seen FROM habits ORDER BY seen DESC LIMIT 1 OFFSET ?"
        self.query(f"DELETE FROM habits WHERE seen < {AGE} - {MEMORY} OR seen <= ({newest})", MAX_HABITS)

    def suspect(self, key: Key, incident: str) -> None:
        self.query(
            f"UPDATE habits SET suspect = :incident, raised = 1 WHERE {IS_KEY}",
            **key._asdict(),
            incident=incident,
        )
        if key.kind not in _BLAMELESS:
            young = f"host = ? AND suspect IS NULL AND NOT vouched AND born >= {AGE} - {TAINT}"
            self.query(f"UPDATE habits SET suspect = ? WHERE {young}", incident, key.host)

    def accept(self, incident: str) -> int:
        """Takes what this incident kept from being trusted as normal. Returns how many habits that is."""
        cleared = "suspect = NULL, raised = 0, vouched = 1 + raised"
        return len(self.query(f"UPDATE habits SET {cleared} WHERE suspect = ? RETURNING 1", incident))

    def vouch_for_all_but(self, incidents: set[str]) -> None:
        self.query(
            "UPDATE habits SET suspect = NULL, raised = 0, vouched = 1"
            " WHERE suspect IS NULL OR suspect NOT IN (SELECT value FROM json_each(?))",
            json.dumps(sorted(incidents)),
        )
        self.query("INSERT OR IGNORE INTO calibrations VALUES ('')")

    def reset(self, host: str | None = None) -> int:
        """Forgets one host, or everything, after which learning starts again. Returns how many habits went."""
        if host is None:
            self.query("DELETE FROM hours")
            self.query("DELETE FROM calibrations")
        return len(self.query("DELETE FROM habits WHERE ?1 IS NULL OR ?1 IN (host, peer) RETURNING 1", host))

    def adopt(self, calibrated: Database) -> None:
        """Takes over a calibration's habits, once, so that they decay like any other."""
        digest = hashlib.sha256(calibrated.content()).hexdigest()
        if self.query("INSERT OR IGNORE INTO calibrations VALUES (?) RETURNING 1", digest):
            columns = "host, detector, kind, peer, service, inside, peak, embedding, vouched"
            for row in calibrated.query(f"SELECT {columns} FROM habits WHERE vouched"):
                self.query(
                    f"REPLACE INTO habits ({columns}, born, seen) VALUES ({'?, ' * 9}{AGE}, {AGE})", *row
                )

    def shapes(self, model: str, most: int) -> Array:
        """The trusted embeddings of that model, most recently seen first."""
        rows: list[Any] = self.query(
            f"SELECT embedding FROM habits WHERE detector = 'novelty' AND peer GLOB ? AND {TRUSTED}"
            " ORDER BY seen DESC LIMIT ?",
            f"{model}/*",
            most,
        )
        return np.array([np.frombuffer(embedding, "<f4") for (embedding,) in rows])
