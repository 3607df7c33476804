"""How the site's sensors are doing, and the traffic that they see. None of it is stored."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from flowsight.service.incidents.records import Documented, moment
from flowsight.service.live.sensor import NOTABLE_SHARE
from flowsight.service.metrics import Metrics

SAMPLE_SECONDS = 3
KEPT_SAMPLES = 600
SILENT_SECONDS, FORGOTTEN_SECONDS = 30, 86_400
MAX_SENSORS, MAX_NAME = 1000, 100
_RECENT_SAMPLES = 20  # that a sensor's troubles are judged on
_FEWEST = 100  # packets or flows, to speak of a share of them
_COUNTS = (
    *("packets", "dropped_packets", "doubled_packets"),
    *("flows", "established_flows", "one_way_flows", "overflowed_flows"),
)

Way = Literal["interface", "replay", "posted"]


@dataclass(frozen=True)
class Tidings:
    """What a sensor says of itself. Counts are since it started."""

    name: str
    way: Way
    at: float  # by its own clock
    counts: dict[str, float] = field(default_factory=dict)
    interfaces: dict[str, bool] = field(default_factory=dict)  # whether each is up
    has_stopped: bool = False

    @property
    def key(self) -> str:
        return " ".join([self.way, self.name, *sorted(self.interfaces)])


def tidings_of(name: str, interfaces: Sequence[str], metrics: Metrics) -> Tidings:
    """This process's own. Without interfaces it is replaying."""
    links = metrics.series("interface_up")
    return Tidings(
        name[:MAX_NAME],
        "interface" if interfaces else "replay",
        time.time(),
        {each: metrics.get(f"{each}_total") for each in _COUNTS},
        {each: bool(links.get((each,), True)) for each in interfaces},
    )


@dataclass(frozen=True)
class SensorHealth(Documented):
    name: str
    way: Way
    """How it gets its flows."""
    interfaces: list[str]
    state: Literal["up", "troubled", "silent", "stopped"]
    """Silent: no word for 30 s, and no goodbye. One that posts flows counts as stopped between posts."""
    troubles: list[str]
    """In the last minute."""
    last_heard: datetime
    packets_per_second: float
    flows_per_second: float
    flows: int


@dataclass(frozen=True)
class Traffic(Documented):
    time: datetime
    packets_per_second: float
    flows_per_second: float


def _gains(earlier: Tidings, later: Tidings) -> dict[str, float]:
    """A count that has fallen began again with its sensor."""
    pairs = {name: (earlier.counts.get(name, 0), later.counts.get(name, 0)) for name in _COUNTS}
    return {name: now - before * (now >= before) for name, (before, now) in pairs.items()}


def _troubles(earlier: Tidings, later: Tidings) -> list[str]:
    gains = _gains(earlier, later)
    found = [f"{interface} is down" for interface, is_up in later.interfaces.items() if not is_up]
    for name, words in (
        ("dropped_packets", "packets dropped"),
        ("overflowed_flows", "flows lost to a full buffer"),
    ):
        found += [f"{gains[name]:,.0f} {words}"] * bool(gains[name])
    for part, whole, words in (
        ("doubled_packets", "packets", "of packets came twice"),
        ("one_way_flows", "established_flows", "of connections were seen one way only"),
    ):
        if gains[whole] >= _FEWEST and gains[part] >= NOTABLE_SHARE * gains[whole]:
            found.append(f"{gains[part] / gains[whole]:.0%} {words}")
    return found


class _Known:
    def __init__(self, tidings: Tidings, now: float) -> None:
        self.latest, self.heard_at = tidings, now
        self.samples = deque([tidings], _RECENT_SAMPLES)
        self.rates = 0.0, 0.0

    def sample(self, now: float) -> None:
        latest = replace(self.latest, at=now) if self.latest.way == "posted" else self.latest
        seconds, gains = latest.at - self.samples[-1].at, _gains(self.samples[-1], latest)
        self.rates = (gains["packets"] / seconds, gains["flows"] / seconds) if seconds > 0 else (0, 0)
        self.samples.append(latest)

    def health(self, now: float) -> SensorHealth:
        latest, troubles = self.latest, _troubles(self.samples[0], self.latest)
        is_quiet = now - self.heard_at > SILENT_SECONDS
        has_stopped = latest.has_stopped or (is_quiet and latest.way != "interface")
        return SensorHealth(
            latest.name,
            latest.way,
            sorted(latest.interfaces),
            "stopped" if has_stopped else "silent" if is_quiet else "troubled" if troubles else "up",
            troubles,
            moment(self.heard_at),
            round(self.rates[0], 1),
            round(self.rates[1], 1),
            round(latest.counts.get("flows", 0)),
        )


class Sensors:
    """Past its cap it forgets the one that has been quiet longest."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, _Known] = OrderedDict()
        self._lock = threading.RLock()
        self._traffic: deque[Traffic] = deque(maxlen=KEPT_SAMPLES)

    def hear(self, tidings: Tidings, now: float) -> None:
        """The same tidings again are no sign of life."""
        with self._lock:
            known = self._known.setdefault(tidings.key, _Known(tidings, now))
            if tidings != known.latest:
                known.latest, known.heard_at = tidings, now
                self._known.move_to_end(tidings.key)
            if len(self._known) > MAX_SENSORS:
                self._known.popitem(last=False)

    def count_posted(self, name: str, flows: int, now: float) -> None:
        with self._lock:
            fresh = Tidings(name[:MAX_NAME], "posted", now - SAMPLE_SECONDS, {"flows": 0})
            before = self._known.setdefault(fresh.key, _Known(fresh, now)).latest.counts["flows"]
            self.hear(replace(fresh, at=now, counts={"flows": before + flows}), now)

    def sample(self, now: float) -> None:
        with self._lock:
            for key in [
                key for key, known in self._known.items() if now - known.heard_at > FORGOTTEN_SECONDS
            ]:
                del self._known[key]
            for known in self._known.values():
                known.sample(now)
            packets, flows = (
                round(sum(known.rates[at] for known in self._known.values()), 1) for at in (0, 1)
            )
            self._traffic.append(Traffic(moment(now), packets, flows))

    def health(self, now: float) -> list[SensorHealth]:
        with self._lock:
            return [self._known[key].health(now) for key in sorted(self._known)]

    def traffic(self) -> list[Traffic]:
        with self._lock:
            return list(self._traffic)
