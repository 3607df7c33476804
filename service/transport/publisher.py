"""Sends a sensor's flows to the streams of their originator's shard and their responder's."""

import secrets

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.windows import REST, SHARDS, TICK, shard_bits
from flowsight.service.lifecycle import Lifecycle, log
from flowsight.service.live.batches import Batch
from flowsight.service.metrics import Metrics
from flowsight.service.transport.layout import Streams

ENTRY_ROWS = 4096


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
        self._has_waited = False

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
        body = Batch(rows, watermark, ended, self._source, self._sequences[shard]).pack()
        while True:
            with self._streams.attempt(self._life, "send its last flows"):
                accepted = self._streams.run(shard, "publish", body, len(rows), self._limit, int(self._waits))
                self._streams.health.up()
                if accepted:
                    return
                if not self._has_waited:
                    log.info("the streams are full; waiting for workers")
                self._has_waited = True
                self._life.pause(0.05, "send its last flows: the streams are full")
