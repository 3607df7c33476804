"""Many captures, from files, folders or standard input, as one stream of packets in time order."""

import contextlib
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.reader import BATCH_PACKETS, CaptureReader
from flowsight.capture.stamps import Stamps

Input: TypeAlias = str | os.PathLike[str] | BinaryIO

# A folder's own notes and checksums are not captures, but rotated captures have all sorts of names.
_NOT_CAPTURES = {
    ".md",
    ".txt",
    ".csv",
    ".json",
    ".html",
    ".log",
    ".parquet",
    ".md5",
    ".sha256",
    ".yaml",
    ".toml",
}
_FLOW_FILES = (".csv", ".tsv", ".parquet", ".csv.gz")


def is_flow_file(path: Path) -> bool:
    """By its name."""
    return path.name.lower().endswith(_FLOW_FILES)


@dataclass
class Source:
    """One input, and what came of reading it."""

    name: str
    open: Callable[[], contextlib.AbstractContextManager[BinaryIO]]
    size: int | None = None  # None for a pipe, which can be opened only once
    consumed: int = 0
    tally: Array = field(default_factory=lambda: np.zeros(len(Outcome), np.int64))
    stamps: Stamps = field(default_factory=Stamps)
    cut_short: bool = False
    error: InputError | None = None
    holds_flows: bool = False  # rather than packets

    def batches(self, batch: int, max_bytes: int | None) -> Generator[Array]:
        """Never raises for a bad input: it sets ``error``, so that the other inputs are still read."""
        try:
            with self.open() as stream:
                reader = CaptureReader(stream, batch, max_bytes)
                self.tally, self.stamps = reader.tally, Stamps()
                for packets in self.stamps.of_file(reader):
                    self.consumed = reader.stream.consumed
                    yield packets
                self.cut_short = reader.cut_short
        except InputError as error:
            self.error = error
        except OSError as error:
            self.error = InputError(f"cannot be opened: {error.strerror}")
        self.consumed = self.size or self.consumed


class _Cursor:
    """A source's next packets. They are merged by the latest time so far, which keeps a file's own order."""

    def __init__(self, batches: Generator[Array]) -> None:
        self.batches = batches
        self.packets: Array = np.empty(0, PACKET)
        self.order: Array = np.empty(0, np.int64)
        self.latest = 0

    def refill(self) -> bool:
        if not len(self.packets):
            self.packets = next(self.batches, self.packets)
            self.order = np.maximum(np.maximum.accumulate(self.packets["time_ns"]), self.latest)
            self.latest = int(self.order.max(initial=self.latest))
        return len(self.packets) > 0

    def take(self, count: int) -> tuple[Array, Array]:
        taken = self.packets[:count], self.order[:count]
        self.packets, self.order = self.packets[count:], self.order[count:]
        return taken


class Captures:
    """Iterates once over the packets of all inputs. A file is open only while the clock is inside it."""

    def __init__(
        self, inputs: Iterable[Input], batch: int = BATCH_PACKETS, max_bytes: int | None = None
    ) -> None:
        self.sources: list[Source] = []
        self.ignored: list[str] = []  # files in folders whose names say that they are no captures
        self.stopped = False
        self._batch, self._max_bytes = batch, max_bytes
        self._seen: set[Path] = set()
        for given in inputs:
            sources, seen = len(self.sources), len(self._seen)
            self._add(given)
            if (
                len(self.sources) == sources
                and len(self._seen) > seen
                and not self._has_source_in(Path(str(given)))
            ):
                self._add_failure(Path(str(given)), "is a folder with no captures in it")

    def stop(self) -> None:
        """Ends the stream after the batch in hand."""
        self.stopped = True

    @property
    def packets(self) -> int:
        return sum(int(source.tally.sum()) for source in self.sources)

    @property
    def skipped(self) -> Counter[str]:
        tally = sum((source.tally for source in self.sources), np.zeros(len(Outcome), np.int64))
        counts = enumerate(tally.tolist())
        return Counter(
            {Outcome(why).reason: count for why, count in counts if count and why != Outcome.DECODED}
        )

    @property
    def errors(self) -> list[str]:
        return [f"{source.name} {source.error}" for source in self.sources if source.error]

    @property
    def warnings(self) -> list[str]:
        cut = (source for source in self.sources if source.cut_short and not self.stopped)
        return [
            f"{source.name} is cut off; the {source.tally.sum():,} packets before the cut were read"
            for source in cut
        ] + [
            f"{source.name} has wild timestamps: {mended:,} of its packets took the time of a neighbour"
            for source in self.sources
            if (mended := source.stamps.mended)
        ]

    def _add(self, given: Input) -> None:
        if given == "-":
            self.sources.append(Source("standard input", lambda: contextlib.nullcontext(sys.stdin.buffer)))
        elif not isinstance(given, str | os.PathLike):
            self.sources.append(Source("the capture", lambda: contextlib.nullcontext(given)))
        elif (path := Path(given)).resolve() in self._seen:
            pass  # named twice, or through a link: its packets count once
        else:
            self._seen.add(path.resolve())
            try:
                if path.is_dir():
                    self._add_folder(path)
                else:
                    size = path.stat().st_size if path.is_file() else None
                    self.sources.append(Source(str(path), lambda: path.open("rb"), size))
            except OSError as error:
                self._add_failure(path, f"cannot be opened: {error.strerror}")

    def _is_ignored(self, path: Path) -> bool:
        return path.name.startswith(".") or (path.suffix.lower() in _NOT_CAPTURES and not path.is_dir())

    def _add_folder(self, folder: Path) -> None:
        for path in sorted(folder.iterdir()):
            if self._is_ignored(path):
                self.ignored.append(str(path))
            else:
                self._add(path)

    def _has_source_in(self, folder: Path) -> bool:
        return any(Path(source.name).resolve().is_relative_to(folder.resolve()) for source in self.sources)

    def _add_failure(self, path: Path, cause: str) -> None:
        self.sources.append(Source(str(path), lambda: path.open("rb"), 0, error=InputError(cause)))

    def __iter__(self) -> Iterator[Array]:
        readable = [source for source in self.sources if not source.error and not source.holds_flows]
        alone = len(readable) == 1
        batches = readable[0].batches(self._batch, self._max_bytes) if alone else self._merged(readable)
        with contextlib.closing(batches):
            for packets in batches:
                yield packets
                if self.stopped:
                    return

    def _by_start(self, sources: list[Source]) -> list[tuple[int, _Cursor]]:
        """Files that start at the same time go by their second packet, then by name: never by argument order."""
        starts = []
        for source in sources:
            cursor = _Cursor(source.batches(self._batch, self._max_bytes))
            peek = cursor if source.size is None else _Cursor(source.batches(64, self._max_bytes))
            if not self.stopped and peek.refill():
                starts.append((int(peek.order[0]), peek.latest, source.name, cursor))
                if peek is not cursor:
                    peek.batches.close()
                    source.consumed, source.tally = 0, np.zeros_like(source.tally)
        return [(start[0], start[-1]) for start in sorted(starts, key=lambda start: start[:-1])]

    def _merged(self, sources: list[Source]) -> Generator[Array]:
        waiting = deque(self._by_start(sources))
        active: list[_Cursor] = []
        while (active := [cursor for cursor in active if cursor.refill()]) or waiting:
            # Equal times go to the earlier file, so the first cursor to reach the horizon sets the limit.
            horizon, limit = min(((cursor.latest, at) for at, cursor in enumerate(active)), default=(0, 0))
            if waiting and (not active or waiting[0][0] < horizon):
                active.append(waiting.popleft()[1])
                continue
            parts = [
                cursor.take(int(np.searchsorted(cursor.order, horizon, "right" if at <= limit else "left")))
                for at, cursor in enumerate(active)
            ]
            parts = [part for part in parts if len(part[0])]
            if len(parts) == 1:
                yield parts[0][0]
            else:
                packets = np.concatenate([part[0] for part in parts], dtype=PACKET)
                yield packets.take(np.argsort(np.concatenate([part[1] for part in parts]), kind="stable"))
