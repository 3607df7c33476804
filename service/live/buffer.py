"""Holds flows between a sensor, which must never wait, and Redis or the detector, which sometimes do."""

import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import ROW
from flowsight.service.lifecycle import log
from flowsight.service.live.batches import Batch, join_rows
from flowsight.service.metrics import Metrics

PERIOD = 0.1  # seconds between batches, while the reader keeps up
BATCH_ROWS = 1 << 16


class Buffer:
    def __init__(self, megabytes: int, metrics: Metrics) -> None:
        self.capacity = (megabytes << 20) // ROW.itemsize
        self._metrics, self._lock = metrics, threading.Lock()
        self._parts: deque[Array] = deque()
        self._flows = 0
        self._overflowing = False
        self._watermark: int | None = None  # a sensor's; without one, wall time

    @property
    def now(self) -> int:
        return time.time_ns() // 1000 if self._watermark is None else self._watermark

    def put(self, rows: Array, watermark: int) -> None:
        """A sensor's flows. When there is no room the oldest go, and are counted."""
        with self._lock:
            self._watermark = watermark
            self._append(rows)
            while self._flows > self.capacity:
                lost = len(self._parts.popleft())
                self._flows -= lost
                self._metrics.add("overflowed_flows_total", lost)
                if not self._overflowing:
                    log.error("the buffer of %d flows is full; the oldest are being lost", self.capacity)
                self._overflowing = True
            self._metrics.set("buffered_flows", self._flows)

    def offer(self, rows: Array) -> bool:
        """Posted flows, which leave "now" whatever their own times. False when there is no room for all."""
        with self._lock:
            if self._flows + len(rows) > self.capacity:
                return False
            rows["clock"] = self.now
            self._append(rows)
            self._metrics.set("buffered_flows", self._flows)
            return True

    def _append(self, rows: Array) -> None:
        if len(rows):
            self._parts.append(rows)
            self._flows += len(rows)

    def _take(self) -> Batch:
        with self._lock:
            parts, taken = [], 0
            while self._parts and taken < BATCH_ROWS:
                parts.append(self._parts.popleft())
                taken += len(parts[-1])
            self._flows -= taken
            self._overflowing &= self._flows > 0
            self._metrics.set("buffered_flows", self._flows)
            watermark = min(self.now, int(self._parts[0]["clock"][0])) if self._parts else self.now
        rows = join_rows(parts)
        return Batch(rows.take(np.argsort(rows["clock"], kind="stable")), watermark)

    def feed(self, send: Callable[[Batch], None], done: threading.Event) -> None:
        """Sends until ``done`` and empty, and then says that the sensor has ended."""
        while self._flows >= BATCH_ROWS or not done.wait(PERIOD) or self._flows:
            send(self._take())
        send(self._take()._replace(ended=True))
