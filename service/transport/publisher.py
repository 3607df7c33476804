"""Sends a sensor's flows to the streams of their originator's shard and their responder's."""

import secrets
import time
from collections import deque

import numpy as np
from redis.exceptions import OutOfMemoryError

from flowsight.capture.jit import Array
from flowsight.models.views import SHARDS, shard_bits
from flowsight.models.windows import REST, TICK
from flowsight.service.lifecycle import Lifecycle, log
from flowsight.service.live.batches import Batch
from flowsight.service.metrics import Metrics
from flowsight.service.transport.layout import Streams

ENTRY_ROWS = 4096
WARNING_SECONDS = 600
# Kept for each shard, to send again when a restart or a failover has cost Redis its last seconds.
RECENT_ENTRIES, RECENT_BYTES = 128, 2 << 20


class Publisher:
    """``send`` returns once Redis has the batch. A full stream drops its oldest, or with ``waits`` is waited for."""

    def __init__(
        self, streams: Streams, megabytes: int, waits: bool, metrics: Metrics, life: Lifecycle
    ) -> None:
        self._streams, self._metrics, self._life = streams, metrics, life
        self._limit, self._waits = (megabytes << 20) // SHARDS, waits
        self._source = secrets.token_hex(8)
        self._sequences = [0] * SHARDS
        self._told = [0] * SHARDS  # the last watermark sent
        self._due = [0] * SHARDS  # until when a shard's windows may be waiting for ticks
        self._recent: list[deque[tuple[bytes, int]]] = [deque() for _ in range(SHARDS)]
        self._has_waited, self._next_warning = False, 0.0

    def send(self, batch: Batch) -> None:
        with self._metrics.stage("publish").time():
            bits = shard_bits(batch.rows)
            for shard in range(SHARDS):
                rows = batch.rows.take(np.flatnonzero(bits >> shard & 1))
                if len(rows):
                    self._due[shard] = max(batch.watermark, int(rows["clock"][-1])) + REST + TICK
                while len(rows) > ENTRY_ROWS:
                    self._append(
                        shard, rows[:ENTRY_ROWS], min(batch.watermark, int(rows["clock"][ENTRY_ROWS])), False
                    )
                    rows = rows[ENTRY_ROWS:]
                needs_tick = (
                    self._told[shard] < self._due[shard]
                    and batch.watermark // TICK > self._told[shard] // TICK
                )
                if len(rows) or needs_tick or (batch.ended and self._sequences[shard]):
                    self._append(shard, rows, batch.watermark, batch.ended)

    def _append(self, shard: int, rows: Array, watermark: int, ended: bool) -> None:
        self._sequences[shard] += 1
        self._told[shard] = watermark
        sequence, recent = self._sequences[shard], self._recent[shard]
        recent.append((Batch(rows, watermark, ended, self._source, sequence).pack(), len(rows)))
        while len(recent) > RECENT_ENTRIES or sum(len(body) for body, _ in recent) > RECENT_BYTES:
            recent.popleft()
        oldest, sending = sequence - len(recent) + 1, sequence
        while sending <= sequence:
            with self._streams.attempt(self._life, "send its last flows"):
                entry = (self._source, sending, int(sending == oldest), *recent[sending - oldest])
                try:
                    last = self._streams.run(shard, "publish", *entry, self._limit, int(self._waits))
                except OutOfMemoryError:
                    self._wait_for_memory()
                    continue
                self._streams.health.up()
                self._metrics.set("redis_full", 0)
                sent, sending = sending, max(last + 1, oldest)
                if sending == sent:
                    self._wait_for_room()

    def _wait_for_memory(self) -> None:
        self._metrics.set("redis_full", 1)
        if time.monotonic() > self._next_warning:
            self._next_warning = time.monotonic() + WARNING_SECONDS
            log.warning(
                "%s is full, so flows wait here; raise its maxmemory, or lower --stream-size",
                self._streams.name,
            )
        for shard in range(SHARDS):
            self._streams.run(shard, "crowd")
        self._life.pause(0.2, f"send its last flows: {self._streams.name} is full")

    def _wait_for_room(self) -> None:
        if not self._has_waited:
            log.info("the streams are full; waiting for workers")
        self._has_waited = True
        self._life.pause(0.05, "send its last flows: the streams are full")
