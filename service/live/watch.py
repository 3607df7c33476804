"""The running detector: batches from any number of sensors in, findings out."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np

from flowsight.capture.clock import LEAP, MAX_CLOCK
from flowsight.models.features import LAST_CLOCK, ROW
from flowsight.models.frames import NODE
from flowsight.models.runtime import Model
from flowsight.models.scoring import Scorer
from flowsight.models.snapshots import restore_graphs, restore_windows, save_graphs, save_windows
from flowsight.models.window_store import WINDOW
from flowsight.models.windows import TICK, Frames, Windows
from flowsight.service.incidents.detectors import Detectors
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.live.batches import Batch
from flowsight.service.parcels import Format

MAX_SOURCES = 4096
LATE = 2 * TICK  # more than one move can overshoot by, or two sensors would leapfrog for ever
WILD = 60 * TICK  # ahead of their watermark; the capture processes of one sensor are never so far apart
_END = LAST_CLOCK - MAX_CLOCK // 2  # where the clock stops rather than overflow
SNAPSHOT = Format(
    b"SNAP",
    1,
    {"window_keys": np.int64, "windows": WINDOW, "rows": ROW, "pending": np.int64, "next_tick": np.int64}
    | {"graph_keys": np.int64, "frames_seen": np.int64, "nodes": NODE, "embeddings": np.float32},
)


class Watch:
    """Its findings depend on the order of the batches alone, so replaying them after a snapshot repeats them.

    Sensors' clocks differ, and a replayed capture's is years out. The latest watermark drives the ticks,
    and a source that is behind is moved forward by whole ticks, which leaves its own frames as they were.
    """

    def __init__(self, model: Model, shard: int | None = None) -> None:
        self._shard = shard
        self._windows, self._scorer = Windows(shard=shard), Scorer(model, shard=shard)
        self._sources: OrderedDict[str, tuple[int, int]] = OrderedDict()  # last sequence, and clock offset
        self._detectors, self._clock = Detectors(for_site=True), 0
        self._findings: list[Finding] = []
        self._counts: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()

    def use(self, model: Model) -> None:
        """Graphs start again under a new model, since its embeddings mean something else."""
        if model.hash != self._scorer.model.hash:
            self._counts.update(self._scorer.counters)
            self._scorer = Scorer(model, shard=self._shard)

    def add(self, batch: Batch) -> None:
        is_known = batch.source in self._sources
        sequence, offset = self._sources.get(batch.source, (batch.sequence - 1, 0))
        if batch.sequence and batch.sequence <= sequence:
            return  # sent again because its acknowledgement was lost
        self._counts["missing_batches"] += max(batch.sequence - sequence - 1, 0)
        rows = batch.rows
        is_wild = rows["clock"] > batch.watermark + WILD  # no tick would fire again until the clock got there
        rows["clock"][is_wild] = batch.watermark
        self._counts["retimed_flows"] += int(np.count_nonzero(is_wild))
        earliest = int(rows["clock"].min(initial=batch.watermark))
        lead = (self._clock + LEAP - earliest) // TICK * TICK
        offset = max(min(offset, lead), 0)  # a leap ahead uses up the offset, as in the meter's clock
        earliest += offset
        if self._clock - earliest > LATE:
            self._counts["late_flows"] += is_known * int(
                np.count_nonzero(rows["clock"] + offset < self._clock - LATE)
            )
            offset += (self._clock // TICK - earliest // TICK) * TICK
        rows["clock"] = np.minimum(rows["clock"], _END - offset) + offset
        self._sources[batch.source] = batch.sequence, offset
        self._sources.move_to_end(batch.source)
        if len(self._sources) > MAX_SOURCES:
            self._sources.popitem(last=False)

        self._counts["windowed_flows"] += len(rows)
        self._clock = min(max(self._clock, batch.watermark + offset), _END)
        self._judge(self._windows.add(rows, self._clock))
        if batch.ended:
            self._judge(self._windows.finish())
            self._clock = min(self._windows.next_tick - TICK, _END)

    def _judge(self, batches: Iterable[Frames]) -> None:
        for frames in batches:
            self._findings += self._detectors.findings(frames, self._scorer.score(frames), self._scorer.model)

    def take(self) -> tuple[list[Finding], Counter[str]]:
        """The findings and the counts since the last call."""
        self._judge(self._windows.drain())
        found, self._findings = self._findings, []
        self._counts["findings"] += sum(
            each.detector == Detector.NETWORK and not each.is_lead for each in found
        )
        totals = self._counts + Counter(self._windows.counters) + Counter(self._scorer.counters)
        counts, self._reported = totals - self._reported, totals
        return found, counts

    def snapshot(self, position: Any) -> bytes:
        """Of one shard, just after ``take``. ``position`` is the caller's, and comes back from ``restore``."""
        assert self._shard is not None
        header = [position, self._clock, list(self._sources.items()), self._scorer.model.hash]
        return SNAPSHOT.pack(
            header, save_windows(self._windows, self._shard) | save_graphs(self._scorer.graphs, self._shard)
        )

    def restore(self, snapshot: bytes) -> Any:
        assert self._shard is not None
        with SNAPSHOT.unpack(snapshot) as ((position, clock, sources, model), arrays):
            self._clock = int(clock)
            self._sources = OrderedDict(
                (name, (int(sequence), int(offset))) for name, (sequence, offset) in sources
            )
            if not 0 <= self._clock <= _END or not all(
                0 <= offset <= _END for _, offset in self._sources.values()
            ):
                raise ValueError("its header is impossible")
            restore_windows(self._windows, self._shard, arrays)
            if model == self._scorer.model.hash:
                restore_graphs(self._scorer.graphs, self._shard, arrays)
            return position
