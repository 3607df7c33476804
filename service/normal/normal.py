"""What the site's habits say about a finding."""

import math
from collections.abc import Callable

import numpy as np

from flowsight.capture.jit import Array
from flowsight.capture.packets import TCP, UDP
from flowsight.models.kinds import Kind
from flowsight.service.incidents.findings import CERTAIN_ODDS, Detector, Finding, scale_odds
from flowsight.service.incidents.home import Role
from flowsight.service.incidents.wording import service_name
from flowsight.service.normal.habits import AGE, IS_KEY, MATURITY, MEMORY, TRUSTED, Habits, Key
from flowsight.service.normal.roles import PROXY_PORTS

LEARNING_HOURS = 24
FALSE_ALARMS_A_DAY = 1.0
MANY = 3  # hosts that make a peer a common one, and peers that make a host an administrator
HABIT_ODDS = 10  # a finding this much likelier than its habit's peak is something else
NOVELTY_RADIUS = 0.2  # cosine distance
MAX_SHAPES = 4096
MONITORED, GATEWAY_CONVERSATIONS = 8, 30  # regular conversations that suggest a monitor, or a NAT gateway

_SERVED = {service_name(protocol, 53): Role.RESOLVER for protocol in (TCP, UDP)} | {
    service_name(TCP, port): Role.PROXY for port in PROXY_PORTS
}


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


class Normal:
    def __init__(
        self, habits: Habits, learning_hours: int = LEARNING_HOURS, false_alarms: float = FALSE_ALARMS_A_DAY
    ) -> None:
        self.habits, self.learning_hours, self._false_alarms = habits, learning_hours, false_alarms
        self._query = habits.query
        self._shapes: tuple[object, Array] = None, np.empty(0)

    @property
    def is_learning(self) -> bool:
        return self.habits.age <= self.learning_hours > 0

    @property
    def knows_enough(self) -> bool:
        """To call something new."""
        return self.habits.age > MATURITY or self.habits.is_calibrated

    def excuses(self, finding: Finding, key: Key) -> bool:
        """Asked before the finding is learnt."""
        if self._query(f"SELECT 1 FROM habits WHERE {IS_KEY} AND vouched = 2", **key._asdict()):
            return True
        match finding.detector:
            case Detector.NETWORK:
                return not finding.is_certain and self._is_look_alike(finding, key)
            case Detector.FIRST_SEEN:
                return not self.knows_enough or self._is_known_administration(key)
            case Detector.NOVELTY:
                is_usual = self._has(1, f"host = ? AND service = ? AND {TRUSTED}", key.host, key.service)
                return not self.knows_enough or is_usual or self.novelty(finding) < NOVELTY_RADIUS
            case _:
                return self._is_regular(key)

    def _is_regular(self, key: Key) -> bool:
        """This host's own habit, or one that several had from the start, such as asking for updates."""
        # A beacon is an incident long before it could be trusted, but a slow upload is not.
        trusted = TRUSTED if key.detector == Detector.PERIODICITY.label else f"{TRUSTED} AND vouched"
        if self._query(f"SELECT 1 FROM habits WHERE {IS_KEY} AND {trusted}", **key._asdict()):
            return True
        founding = f"born <= {MATURITY} AND {AGE} > {MATURITY}"
        same = "(detector, kind, peer, service) = (?, ?, ?, ?)"
        return bool(key.peer) and self._has(MANY, f"{same} AND ({TRUSTED} OR {founding})", *key[1:])

    def _has(self, count: int, condition: str, *values: str) -> bool:
        return bool(
            self._query(f"SELECT 1 FROM habits WHERE {condition} LIMIT 1 OFFSET {count - 1}", *values)
        )

    def _is_look_alike(self, finding: Finding, key: Key) -> bool:
        kind = finding.subject.kind
        # Of any kind, since the network wavers between them on traffic that is none.
        alike = "host = ? AND detector = 'network' AND peer = ? AND service = ?"
        [(peak,)] = self._query(
            f"SELECT max(peak) FROM habits WHERE {alike} AND {TRUSTED}", key.host, key.peer, key.service
        )
        if peak and finding.confidence <= scale_odds(peak, HABIT_ODDS):
            return True
        if kind == Kind.COMMAND_AND_CONTROL and self._is_regular(
            key._replace(detector=Detector.PERIODICITY.label)
        ):
            return True
        return finding.confidence <= self.thresholds(finding.threshold).get(key.kind, 0)

    def _is_known_administration(self, key: Key) -> bool:
        """The pair is known, the peer is a server to many, or the host looks after many."""
        known = f"detector = 'first_seen' AND suspect IS NULL AND (born <= {MATURITY} OR {TRUSTED})"
        return (
            self._has(
                1, "host = ? AND detector = 'first_seen' AND peer = ? AND suspect IS NULL", key.host, key.peer
            )
            or self._has(MANY, f"{known} AND peer = ? AND service = ?", key.peer, key.service)
            or self._has(MANY, f"{known} AND host = ? AND service = ?", key.host, key.service)
        )

    def novelty(self, finding: Finding) -> float:
        """The cosine distance to the nearest trusted embedding."""
        assert finding.embedding is not None
        version = finding.model, self.habits.age, self._query("PRAGMA data_version")
        if self._shapes[0] != version:
            self._shapes = version, _unit(self.habits.shapes(finding.model, MAX_SHAPES))
        shapes = self._shapes[1]
        return 1 - float((shapes @ _unit(finding.embedding)).max()) if shapes.size else 0.0

    def thresholds(self, threshold: float) -> dict[str, float]:
        """Raised for the kinds that several home hosts have long resembled, so that the budget would have held.

        The budget always allows one habit, so no single attack raises anything, and certain ones do not count.
        """
        allowed = max(1, math.floor(self._false_alarms * min(self.habits.age, MEMORY) / 24))
        peaks = self._query(
            "SELECT kind, peak FROM habits WHERE detector = 'network' AND inside = 1 AND peak >= ? AND peak < ?"
            f" AND (vouched OR born <= {AGE} - {MATURITY}) ORDER BY peak DESC",
            threshold,
            scale_odds(threshold, CERTAIN_ODDS),
        )
        kinds = [kind for kind, _ in peaks]
        crowded = {kind for kind in set(kinds) if kinds.count(kind) >= MANY}
        return dict.fromkeys(crowded, peaks[allowed][1]) if len(peaks) > allowed else {}

    def served_roles(self, host: str, however_new: bool = False) -> set[Role]:
        served = self._query(
            f"SELECT service FROM habits WHERE host = ? AND detector = 'serving' AND (? OR {TRUSTED})",
            host,
            however_new,
        )
        return {_SERVED[service] for (service,) in served if service in _SERVED}

    def suggested_roles(self, host: str, is_home: Callable[[str], bool]) -> set[Role]:
        """A scanner is never suggested: that is what an intruder looks like."""
        roles = self.served_roles(host)
        peers = self._query(
            f"SELECT peer FROM habits WHERE host = ? AND detector = 'periodicity' AND {TRUSTED}", host
        )
        inside = sum(is_home(peer) for (peer,) in peers)
        counts = {Role.MONITOR: inside >= MONITORED, Role.NAT: len(peers) - inside >= GATEWAY_CONVERSATIONS}
        return roles | {role for role, is_enough in counts.items() if is_enough}
