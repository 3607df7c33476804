"""Running totals of an incident's flows, in bounded space."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import TypeAlias

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.direction import Reply
from flowsight.models.features import ROW
from flowsight.service.incidents.counting import FLOWS, HASH, NO_COUNTS, counted

EXACT_UP_TO = 2048  # distinct values; larger counts are estimates, within about 2%
COMMONEST = 32
SAMPLE_FLOWS = 10
RECENT_GAPS = 64
MAX_SPELLS = 64


@dataclass
class Spread:
    """The commonest values of something, and how many distinct ones there were, from their smallest hashes."""

    counts: Array = field(default_factory=NO_COUNTS.copy)  # [value]: its two words, and its flows
    hashes: Array = field(default_factory=lambda: np.empty(0, np.uint64))

    def add(self, first: Array, second: Array) -> None:
        counts = counted(first, second, self.counts)
        if len(counts) > len(self.counts):
            merged = np.concatenate([self.hashes, counts[len(self.counts) :, HASH].view(np.uint64)])
            if len(merged) > 1:
                merged.sort()
                merged = np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]][:EXACT_UP_TO]])
            self.hashes = merged
        if len(counts) > COMMONEST:
            counts = counts.take(np.argsort(-counts[:, FLOWS], kind="stable")[:COMMONEST], axis=0)
        self.counts = counts[:, :HASH].copy()

    @property
    def commonest(self) -> Counter[tuple[int, int]]:
        return Counter({(first, second): flows for first, second, flows in self.counts.tolist()})

    @property
    def is_exact(self) -> bool:
        return len(self.hashes) <= EXACT_UP_TO

    @property
    def count(self) -> int:
        return len(self.hashes) if self.is_exact else round(EXACT_UP_TO * 2.0**64 / float(self.hashes[-1]))

    @property
    def top(self) -> tuple[int, int]:
        return min((-flows, (first, second)) for first, second, flows in self.counts.tolist())[1]


Spell: TypeAlias = tuple[int, int, int]  # flows, as when the first and the last started, and how many


def _thinned(spells: list[Spell]) -> list[Spell]:
    """Joins those that begin in the same slot of the whole time, which leaves half of the cap."""
    spells = sorted(spells)
    origin, slot = spells[0][0], 1 + (spells[-1][0] - spells[0][0]) // (MAX_SPELLS // 2)
    groups = (list(group) for _, group in groupby(spells, lambda spell: (spell[0] - origin) // slot))
    return [(each[0][0], max(one[1] for one in each), sum(one[2] for one in each)) for each in groups]


@dataclass
class Tally:
    """Nothing here depends on the order in which shards report, short of the caps."""

    flows: int = 0
    connections: int = 0  # flows that are not a later slice of one: with a SYN, or not TCP
    packets_sent: int = 0
    packets_received: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    first: int = 0
    last: int = 0
    replies: Array = field(default_factory=lambda: np.zeros(len(Reply), np.int64))
    sources: Spread = field(default_factory=Spread)
    targets: Spread = field(default_factory=Spread)
    services: Spread = field(default_factory=Spread)  # protocol and port
    starts: Array = field(default_factory=lambda: np.empty(0, np.int64))  # of the latest flows
    sample: Array = field(default_factory=lambda: np.empty(0, ROW))  # the first flows and the latest
    spells: list[Spell] = field(default_factory=list)

    def add(self, rows: Array) -> None:
        first, last = int(rows["start"].min()), int((rows["start"] + rows["duration"]).max())
        self.first, self.last = (
            (min(self.first, first), max(self.last, last)) if self.flows else (first, last)
        )
        self.flows += len(rows)
        self.spells.append((first, int(rows["start"].max()), len(rows)))
        if len(self.spells) > MAX_SPELLS:
            self.spells = _thinned(self.spells)
        self.connections += int(np.count_nonzero(rows["own"]["syn"] | ~rows["own"]["tcp"]))
        self.packets_sent += int(rows["fwd_packets"].sum())
        self.packets_received += int(rows["bwd_packets"].sum())
        self.bytes_sent += int(rows["fwd_bytes"].sum())
        self.bytes_received += int(rows["bwd_bytes"].sum())
        self.replies += np.bincount(rows["reply"], minlength=len(Reply))
        self.sources.add(rows["src_hi"], rows["src_lo"])
        self.targets.add(rows["dst_hi"], rows["dst_lo"])
        self.services.add(rows["protocol"], rows["dst_port"])
        self.starts = np.sort(np.concatenate([self.starts, rows["start"]]))[-RECENT_GAPS:].copy()
        kept = np.frombuffer(self.sample.tobytes() + rows.tobytes(), ROW)
        order = np.lexsort([kept["src_lo"], kept["start"]])
        self.sample = kept.take(
            order
            if len(order) <= SAMPLE_FLOWS
            else np.delete(order, slice(SAMPLE_FLOWS // 2, -SAMPLE_FLOWS // 2))
        )
