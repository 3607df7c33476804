"""A live site's ranking of hosts and its posture, worked out now and then, and their history."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from flowsight.capture.addresses import Address, is_within
from flowsight.service.hosts.book import MAX_RANKED
from flowsight.service.hosts.describing import MAX_INCIDENTS, describe
from flowsight.service.hosts.posture import LEVELS, level_of, severity_count, situation, value_by_network
from flowsight.service.hosts.profiles import FAINTEST, Profile
from flowsight.service.hosts.risk import Ranked, rank
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.findings import text_of
from flowsight.service.incidents.records import Documented, Host, Incident, Judge, moment
from flowsight.service.incidents.store import DOCUMENT, Store
from flowsight.service.triage.states import DISMISSED_SQL

STALE_SECONDS = 30  # risk fades and incidents end, even when no finding comes
REST = 30  # times as long as an assessment took, so that a busy site spends little on them
RISK_STEP = 0.05  # a smaller change adds no point to a host's history
MAX_RISK_POINTS, MAX_HOST_POINTS = 200_000, 500
POSTURE_PERIOD = 300  # seconds, for which the history keeps the highest value
MAX_POSTURE_POINTS = 30 * 86_400 // POSTURE_PERIOD
MAX_READ, DRIVERS = 500, 5  # open incidents that the network reads; incidents and hosts that are named
_WORST_FIRST = "ORDER BY severity, last_seen DESC, id"


@dataclass(frozen=True)
class Point(Documented):
    time: datetime
    """By the server's clock."""
    value: float


@dataclass(frozen=True)
class Posture(Documented):
    """How bad things are for the whole site."""

    value: float
    """From 0 to 1."""
    level: str
    """safe, low, medium, high or emergency: the fifth that the value is in."""
    judge: Judge
    """What gave the value. The rule is a count of open incidents by severity."""
    open_incidents: dict[str, int]
    """By severity."""
    incidents: list[str]
    """The five most severe of them."""
    hosts: list[str]
    """The five riskiest."""
    updated: datetime


class _Assessment(NamedTuple):
    ranking: list[Ranked]
    posture: Posture
    at: float


class Outlook:
    def __init__(self, store: Store) -> None:
        self._store, self._query, self._read = store, store.query, store.read
        self._revision, self._rested_at = store.revision, 0.0
        self._latest, self._is_recorded = self._assess(), False

    @property
    def ranking(self) -> list[Ranked]:
        return self._latest.ranking

    @property
    def posture(self) -> Posture:
        return self._latest.posture

    def keep_up(self) -> None:
        is_stale = abs(self._store.now() - self._latest.at) >= STALE_SECONDS
        has_news = self._store.revision != self._revision or not self._is_recorded
        if (is_stale or has_news) and time.monotonic() >= self._rested_at:
            began = time.thread_time()
            self.refresh()
            self._rested_at = time.monotonic() + REST * (time.thread_time() - began)

    def refresh(self) -> None:
        self._revision, self._is_recorded = self._store.revision, False
        self._latest = self._assess()
        with self._store.transaction():
            self._store.hosts.prune(self._latest.at)
            self._record_risks(self.ranking, self._latest.at)
            self._record_posture(self.posture.value, self._latest.at)
        self._is_recorded = True

    def _incidents(self, where: str, *values: object) -> list[Incident]:
        chosen = self._read(f"SELECT document FROM incidents WHERE {where}", *values)
        return [DOCUMENT.validate_json(document) for (document,) in chosen]

    def _assess(self) -> _Assessment:
        now = self._store.now()
        profiles = self._store.hosts.foremost(MAX_RANKED, now)
        ranking = rank(profiles, self._store.networks.hosts, now)
        return _Assessment(ranking, self._posture(profiles, ranking, now), now)

    def _posture(self, profiles: Mapping[Address, Profile], ranking: Sequence[Ranked], now: float) -> Posture:
        network = self._store.networks.posture
        found = dict(self._read("SELECT severity, count(*) FROM incidents WHERE ends_at > ? GROUP BY 1", now))
        counts = {severity: found.get(severity, 0) for severity in Severity}
        worst = self._incidents(
            f"id IN (SELECT id FROM incidents WHERE ends_at > ? {_WORST_FIRST} LIMIT ?) {_WORST_FIRST}",
            *(now, MAX_READ if network else DRIVERS),
        )
        if network:
            seen = situation(profiles, worst, now)
            value = value_by_network(network, seen)
        else:
            value = severity_count(counts)
        return Posture(
            value=value,
            level=LEVELS[level_of(value)],
            judge="network" if network else "rule",
            open_incidents={severity.label: count for severity, count in counts.items()},
            incidents=[incident.id for incident in worst[:DRIVERS]],
            hosts=[text_of(each.host) for each in ranking[:DRIVERS] if each.risk >= FAINTEST],
            updated=moment(now),
        )

    def _record_risks(self, ranking: Sequence[Ranked], now: float) -> None:
        for each in ranking:
            address = text_of(each.host)
            last = self._query(
                "SELECT risk FROM risks WHERE address = ? ORDER BY number DESC LIMIT 1", address
            )
            if abs(each.risk - (last[0][0] if last else 0)) >= RISK_STEP:
                self._query("INSERT INTO risks VALUES (NULL, ?, ?, ?)", address, now, each.risk)
        self._query("DELETE FROM risks WHERE number <= (SELECT max(number) FROM risks) - ?", MAX_RISK_POINTS)

    def _record_posture(self, value: float, now: float) -> None:
        began_at = int(now // POSTURE_PERIOD) * POSTURE_PERIOD
        self._query(
            "INSERT INTO postures VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value < ?2",
            began_at,
            value,
        )
        self._query("DELETE FROM postures WHERE began_at <= ?", now - MAX_POSTURE_POINTS * POSTURE_PERIOD)

    def _naming(self, host: Address) -> list[Incident]:
        """Its own first, so that a much-attacked host keeps its stages."""
        found: dict[str, Incident] = {}
        for role in ("attacker", "victim"):
            latest = f"{role} = ? AND +triage NOT IN {DISMISSED_SQL} ORDER BY last_seen DESC LIMIT ?"
            found |= {
                each.id: each for each in self._incidents(latest, text_of(host), MAX_INCIDENTS - len(found))
            }
        return list(found.values())

    def describe(self, ranked: Ranked) -> Host:
        return describe(ranked, self._naming(ranked.host), self._latest.at)

    def host(self, host: Address) -> Host | None:
        """One that is not in the ranking is judged by the rule. None if it has no profile and no incident."""
        if ranked := next((each for each in self.ranking if each.host == host), None):
            return self.describe(ranked)
        profile, incidents, now = self._store.hosts.load(host), self._naming(host), self._store.now()
        [ranked] = rank(
            {host: profile or Profile(is_within(host, self._store.policy.layout.home))}, None, now
        )
        return describe(ranked, incidents, now) if profile or incidents else None

    def risk_history(self, address: str) -> list[Point]:
        latest = "SELECT assessed_at, risk FROM risks WHERE address = ? ORDER BY number DESC LIMIT ?"
        return [Point(moment(at), risk) for at, risk in self._read(latest, address, MAX_HOST_POINTS)[::-1]]

    def posture_history(self, hours: float) -> list[Point]:
        since = self._store.now() - 3600 * hours - POSTURE_PERIOD
        points = self._read("SELECT began_at, value FROM postures WHERE began_at > ? ORDER BY 1", since)
        return [Point(moment(at), value) for at, value in points]
