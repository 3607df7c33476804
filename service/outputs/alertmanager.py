"""Keeps Alertmanager's view of notified incidents in step with the store."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import httpx

from flowsight.capture.errors import FlowsightError
from flowsight.models.kinds import KINDS
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.notices import DAY, HELD, NOTIFIED
from flowsight.service.incidents.store import DOCUMENT, Store
from flowsight.service.triage.states import WAITING_SQL

RESEND_SECONDS = 60
VALID_SECONDS = 15 * 60  # without a resend, so that a restart of Flowsight resolves nothing
RESOLVED_SECONDS = 5 * 60  # a resolved alert is repeated for this long
SHORTEST_SECONDS = 5 * 60  # an alert that is delivered late still fires for this long


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _alert(
    labels: dict[str, str], annotations: dict[str, str], start: float, end: float, now: float
) -> dict[str, Any]:
    """Times are the wall clock's: those of an old capture would resolve it at once."""
    return {
        "labels": labels,
        "annotations": annotations,
        "generatorURL": annotations["link"],
        "startsAt": _time(start),
        "endsAt": _time(end if end <= now else now + VALID_SECONDS),
    }


def _incident_alerts(store: Store, now: float, console: str) -> Iterator[tuple[int, bool, dict[str, Any]]]:
    """Labels are an alert's identity, so they hold only what cannot change while it fires."""
    rows = store.read(
        "SELECT max(number), events.severity, happened_at,"
        f" iif(triage IN {WAITING_SQL}, max(ends_at, coalesce(delivered_at, ?1) + ?2), ends_at), document"
        " FROM events JOIN incidents ON id = incident WHERE notice = ?3"
        " AND (max(ends_at, coalesce(delivered_at, 0) + ?2) > ?1 - ?4"
        " OR (delivered_at IS NULL AND happened_at > ?1 - ?5))"
        " AND (number >= opened OR coalesce(delivered_at, ?1) + ?2 > ?1 - ?4)"  # a silent reopening stays silent
        " GROUP BY incident, events.severity",
        *(now, SHORTEST_SECONDS, NOTIFIED, RESOLVED_SECONDS, DAY),
    )
    for number, severity, start, end, document in rows:
        incident = DOCUMENT.validate_json(document)
        entry = CATALOGUE[KINDS[incident.kind]]
        hosts = {"attacker": incident.attacker, "victim": incident.victim}
        labels = {
            "alertname": "FlowsightIncident",
            "incident_id": incident.id,
            "kind": incident.kind,
            "severity": Severity(severity).label,
        }
        labels |= {role: address for role, address in hosts.items() if entry.one_per in (role, "pair")}
        annotations = hosts | {
            "summary": f"{entry.title}: {incident.attacker} -> {incident.victim}",
            "description": "; ".join(incident.reasons),
            "confidence": str(incident.confidence),
            "first_seen": incident.first_seen.isoformat(),
            "last_seen": incident.last_seen.isoformat(),
            "link": f"{console}/#/incidents/{incident.id}",
        }
        yield number, end > now, _alert(labels, annotations, start, end, now)


def _overflow_alert(store: Store, now: float, console: str) -> Iterator[tuple[int, bool, dict[str, Any]]]:
    [(held, first, last)] = store.read(
        "SELECT count(*), min(happened_at), max(happened_at) FROM events WHERE notice = ? AND happened_at > ?",
        HELD,
        now - DAY - RESOLVED_SECONDS,
    )
    if held:
        summary = (
            f"{held} more incidents, past the budget of {store.policy.daily_budget} or held while learning"
        )
        labels = {"alertname": "FlowsightNotificationsHeld", "severity": "high"}
        annotations = {
            "summary": summary,
            "description": "See the console.",
            "link": f"{console}/#/incidents",
        }
        yield 0, last + DAY > now, _alert(labels, annotations, first, last + DAY, now)


class Alertmanager:
    """One of them. Each member of a cluster must be posted to, and each can fail on its own."""

    def __init__(self, url: str, console: str) -> None:
        """``console`` is the URL that alerts link to."""
        self._console = console
        try:
            self._url = httpx.URL(url.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts")
            if self._url.scheme not in ("http", "https") or not self._url.host:
                raise httpx.InvalidURL("it must start with http:// or https://")
        except httpx.InvalidURL as error:
            raise FlowsightError(f"--alertmanager is not a URL: {error}") from error
        self.name = f"Alertmanager at {self._url.netloc.decode()}"
        self._client = httpx.Client(timeout=5, trust_env=False)
        self._sent: set[tuple[int, bool]] = set()
        self._sent_at = 0.0

    def update(self, store: Store) -> None:
        """Posts when an alert starts or ends, and every minute. Raises OSError when that fails."""
        now = store.now()
        alerts = [*_incident_alerts(store, now, self._console), *_overflow_alert(store, now, self._console)]
        states = {(number, firing) for number, firing, _ in alerts}
        if not alerts or (states <= self._sent and 0 <= now - self._sent_at < RESEND_SECONDS):
            return
        self._sent = set()
        try:
            response = self._client.post(self._url, json=[alert for *_, alert in alerts])
        except httpx.HTTPError as error:
            raise OSError(str(error)) from error
        if not response.is_success:
            raise OSError(f"HTTP {response.status_code}: {response.text[:200]!r}")
        self._sent, self._sent_at = states, now
        newest = max(number for number, _ in states)
        store.query(
            "UPDATE events SET delivered_at = ?"
            " WHERE notice = ? AND delivered_at IS NULL AND number <= ? AND happened_at > ?",
            now,
            NOTIFIED,
            newest,
            now - DAY,
        )
