"""How far the last day's traffic lies from what the model was trained on, judged by the hosts' summaries."""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.reference import (
    COMPARED,
    GROUPS,
    SHAPE,
    divergences,
    histograms,
    shipped_reference,
    unpack_reference,
)
from flowsight.models.runtime import Model
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.incidents.records import Documented
from flowsight.service.live.batches import join_rows

HOUR, HOURS = 3600, 24
LIMIT = 1.15  # the divergence, in nats, that reads as 0.5
LEAST_FLOWS = 500
DOUBT = 50  # a group of this many flows counts by half, since few flows differ from anything by chance
PAUSE = 300  # seconds in which a host's further summaries, which bursts bring, are passed over
MAX_HOSTS = 1 << 16  # one that is forgotten merely counts as new again
FEATURES_NAMED = 5


@dataclass(frozen=True)
class FeatureDrift(Documented):
    name: str
    meaning: str
    """What the feature is, and among which flows it moved."""
    value: float
    """From 0 to 1, on the same scale as the whole."""


@dataclass(frozen=True)
class DriftReading(Documented):
    """How unlike the training traffic the last day's is."""

    value: float | None
    """From 0 to 1: that of the feature that moved most. None until 500 flows have been sampled."""
    drifted: bool
    """The value is 0.5 or more."""
    flows: int
    """Sampled in the last day."""
    features: list[FeatureDrift]
    """The few that moved most, in that order."""


class Sampler:
    """A host with n summaries a day weighs as √n hosts, so that a few restless devices do not speak for a site."""

    def __init__(self) -> None:
        self._hosts: OrderedDict[Address | None, tuple[float, float]] = OrderedDict()

    def _weight(self, host: Address | None, now: float) -> float:
        last, count = self._hosts.get(host, (now - PAUSE, 0.0))
        if abs(now - last) < PAUSE:
            return 0
        count = 1 + count * np.exp(-abs(now - last) / (HOURS * HOUR))
        self._hosts[host] = now, count
        self._hosts.move_to_end(host)
        if len(self._hosts) > MAX_HOSTS:
            self._hosts.popitem(last=False)
        return count**-0.5

    def sample(self, findings: Sequence[Finding], now: float) -> tuple[Array, int]:
        """The histograms of the summaries among the findings, and their number of flows."""
        taken = [
            (each.rows, weight)
            for each in findings
            if each.detector == Detector.SUMMARY and (weight := self._weight(each.subject.attacker, now))
        ]
        if not taken:
            return np.zeros(SHAPE), 0
        parts, weights = zip(*taken, strict=True)
        rows = join_rows(list(parts))
        return histograms(rows, np.repeat(weights, [len(part) for part in parts])), len(rows)


def reading_of(counts: Array, flows: int, reference: Array) -> DriftReading:
    if flows < LEAST_FLOWS:
        return DriftReading(None, False, flows, [])
    sizes = counts.sum(2)
    distances = divergences(counts, reference) * sizes / (sizes + DOUBT)
    values = (distances**2 / (distances**2 + LIMIT**2)).max(0).round(3).tolist()
    features = [
        FeatureDrift(name, f"{FEATURES[name]} ({GROUPS[group]})", value)
        for name, group, value in zip(COMPARED, distances.argmax(0), values, strict=True)
    ]
    features.sort(key=lambda feature: -feature.value)
    return DriftReading(features[0].value, features[0].value >= 0.5, flows, features[:FEATURES_NAMED])


class Drift:
    """Safe to share between threads. It lives in memory, so it starts again with the process."""

    def __init__(self, model: Model) -> None:
        self._sampler, self._lock = Sampler(), threading.Lock()
        self._hours: dict[int, tuple[Array, int]] = {}
        self._offset = 0.0  # of the caller's clock, so that the day runs out even when nothing is added
        self.use(model)

    def use(self, model: Model) -> None:
        """Compares the same traffic with another checkpoint's."""
        self._reference = (
            unpack_reference(shipped_reference()) if model.reference is None else model.reference
        )

    def add(self, findings: Sequence[Finding], now: float) -> None:
        with self._lock:
            self._offset, hour = now - time.monotonic(), int(now // HOUR)
            counts, flows = self._sampler.sample(findings, now)
            if flows:
                self._forget(hour)
                before = self._hours.get(hour, (0, 0))
                self._hours[hour] = counts + before[0], flows + before[1]

    def _forget(self, hour: int) -> None:
        self._hours = {at: sums for at, sums in self._hours.items() if abs(hour - at) < HOURS}

    def reading(self) -> DriftReading:
        with self._lock:
            self._forget(int((time.monotonic() + self._offset) // HOUR))
            hours = list(self._hours.values())
        counts = sum((counts for counts, _ in hours), np.zeros(SHAPE))
        return reading_of(counts, sum(flows for _, flows in hours), self._reference)
