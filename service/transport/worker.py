"""The windowing worker: holds a share of the shards, and turns their flows into findings.

Findings are committed with the cursor after every read, and windows are saved now and then. A new owner
restores the snapshot and replays the entries up to the cursor in silence, which rebuilds the same windows.
So any failure is handled in one way: forget the shard, and load it again.
"""

import contextlib
import re
import secrets
import time
from collections import Counter
from collections.abc import Callable

from flowsight.models.runtime import Model
from flowsight.models.views import SHARDS
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.packing import pack_findings
from flowsight.service.inference.client import InferenceError
from flowsight.service.lifecycle import Health, Lifecycle, log
from flowsight.service.live.batches import unpack_batch
from flowsight.service.live.watch import Watch
from flowsight.service.metrics import Metrics
from flowsight.service.parcels import ParcelError
from flowsight.service.transport.layout import REDIS_ERRORS, START, WORKERS_KEY, Entry, Streams

LEASE_MS = 4000
ROUND_SECONDS = 0.5  # between renewals of leases
IDLE_SECONDS = 0.05
SNAPSHOT_SECONDS = 30
READ_ENTRIES = 16
FINDINGS_BYTES = 16 << 20  # in one shard's stream


class FencedError(Exception):
    """The shard is no longer ours, or Redis is no longer as we left it."""


def _order(id_: str) -> tuple[int, ...]:
    return tuple(map(int, id_.split("-")))


def _entry_id(position: object) -> str:
    if not (isinstance(position, str) and re.fullmatch("[0-9]{1,19}-[0-9]{1,19}", position)):
        raise ParcelError("it does not say which entry it follows")
    return position


class Shard:
    def __init__(self, number: int, owner: str, streams: Streams, model: Model, metrics: Metrics) -> None:
        self.number, self._owner, self._streams, self._metrics = number, owner, streams, metrics
        self.watch, self.position = Watch(model, number), START
        committed, snapshot = streams.run(number, "load")
        self._committed: str = committed.decode()
        if snapshot:
            try:
                self.position = _entry_id(self.watch.restore(snapshot))
            except ParcelError as error:
                streams.set_aside(number, f"the snapshot before {self._committed}", snapshot, error)
                self.watch = Watch(model, number)
        self._last = Entry(self.position, 0, 0, b"")
        self._saved, self._saved_at = self.position, time.monotonic()
        self._missing = 0
        self.is_crowded = False

    def consume(self, entries: list[Entry]) -> None:
        replayed = [entry for entry in entries if _order(entry.id) <= _order(self._committed)]
        if replayed:
            _, counts = self._feed(replayed)
            self._missing += counts["missing_batches"]  # trimmed since the snapshot, so the windows lack them
        if fresh := entries[len(replayed) :]:
            with self._metrics.stage("detect").time():
                found, counts = self._feed(fresh)
            self._missing += counts["missing_batches"]
            self._commit(found, b"")
            self._metrics.add_all(counts)

    def _feed(self, entries: list[Entry]) -> tuple[list[Finding], Counter[str]]:
        for entry in entries:
            try:
                batch = unpack_batch(entry.body)
            except ParcelError as error:
                self._streams.set_aside(self.number, f"flows entry {entry.id}", entry.body, error)
            else:
                self.watch.add(batch)
            self.position = entry.id
            self._last = Entry(
                entry.id, max(entry.total, self._last.total), max(entry.written, self._last.written), b""
            )
        return self.watch.take()

    def save(self, now: bool = False) -> None:
        """A snapshot lets the stream be trimmed. None is made during a replay, which has not reached the cursor."""
        is_due = now or self.is_crowded or time.monotonic() - self._saved_at > SNAPSHOT_SECONDS
        if is_due and self._saved != self.position == self._committed:
            with self._metrics.stage("snapshot").time():
                self._commit([], self.watch.snapshot(self.position))
            self._saved, self._saved_at, self.is_crowded = self.position, time.monotonic(), False

    def _commit(self, found: list[Finding], snapshot: bytes) -> None:
        place = (self._owner, self._committed, self.position, self._last.total, self._last.written)
        findings = (pack_findings(found) if found else b"", len(found), FINDINGS_BYTES)
        if not self._streams.run(self.number, "commit", *place, *findings, snapshot, self._missing):
            raise FencedError
        self._committed, self._missing = self.position, 0


class Worker:
    def __init__(
        self, streams: Streams, current_model: Callable[[], Model], metrics: Metrics, life: Lifecycle
    ) -> None:
        self._streams, self._current_model, self._metrics, self._life = streams, current_model, metrics, life
        self._name = secrets.token_hex(8)
        self._shards: dict[int, Shard] = {}
        self._next_round = 0.0
        self.inference = Health("Inference", lambda up: metrics.set("inference_up", up))

    @property
    def is_ready(self) -> bool:
        return self._streams.health.is_up and self.inference.is_up

    def run(self) -> None:
        while not self._life.stopping.is_set():
            try:
                self._step()
                continue
            except REDIS_ERRORS as error:
                self._streams.health.down(error)
            except InferenceError as error:
                self.inference.down(error)
            self._shards.clear()
            self._metrics.set("owned_shards", 0)
            self._next_round = 0
            self._life.stopping.wait(ROUND_SECONDS)
        with contextlib.suppress(*REDIS_ERRORS, InferenceError):  # what is not handed over is replayed
            self._leave()

    def _step(self) -> None:
        self._keep_shards()
        positions = {number: shard.position for number, shard in self._shards.items()}
        entries = self._streams.read("flows", positions, READ_ENTRIES)
        held = dict(self._shards)
        for number, shard in held.items():
            self._keep_shards()
            if self._shards.get(number) is shard:
                try:
                    shard.consume(entries[number])
                    shard.save()
                except FencedError:
                    log.warning("lost shard %d; what was not committed will be done again", number)
                    del self._shards[number]
        self.inference.up()
        most = max(map(len, entries.values()), default=0)
        if most < READ_ENTRIES:
            self._life.stopping.wait(IDLE_SECONDS)

    def _share(self) -> range:
        """Workers that are alive, by Redis's clock, deal the shards out in the order of their names."""
        names = sorted(self._streams.announce(self._name, LEASE_MS))
        return range(names.index(self._name.encode()), SHARDS, len(names))

    def _keep_shards(self) -> None:
        if time.monotonic() < self._next_round:
            return
        self._streams.measure()
        self._streams.health.up()
        model = self._current_model()  # a worker that cannot score lets its leases run out
        self._metrics.set_model(model.hash)
        share, before = self._share(), set(self._shards)
        for number in before.difference(share):
            self._hand_over(number)
        for number in share:
            crowded = self._streams.run(number, "hold", self._name, LEASE_MS)
            if crowded is None:
                self._shards.pop(number, None)
                continue
            if number not in self._shards:
                self._shards[number] = Shard(number, self._name, self._streams, model, self._metrics)
            self._shards[number].is_crowded = bool(crowded)
            self._shards[number].watch.use(model)
        if set(self._shards) != before:
            log.info("holding %d of %d shards", len(self._shards), SHARDS)
        self._metrics.set("owned_shards", len(self._shards))
        self._next_round = time.monotonic() + ROUND_SECONDS

    def _hand_over(self, number: int) -> None:
        with contextlib.suppress(FencedError):
            self._shards.pop(number).save(now=True)
        self._streams.run(number, "release", self._name)

    def _leave(self) -> None:
        """Reads once more, then saves and releases every shard."""
        self._step()
        self._streams.client.zrem(WORKERS_KEY, self._name)
        for number in list(self._shards):
            self._hand_over(number)
