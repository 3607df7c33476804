"""Captures and flow files, from files, folders or standard input, as one stream of flows in time order.

The flow reader is imported only when there is a flow file, since Arrow is slow to load.
"""

import codecs
import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.reader import begins_capture
from flowsight.capture.schema import FLOW
from flowsight.capture.slices import sliced
from flowsight.capture.sources import Captures, Input, Source, is_flow_file
from flowsight.capture.streams import is_compressed

if TYPE_CHECKING:
    from flowsight.capture.flow_reader import FlowFile

BATCH_FLOWS = 1 << 13
HELD_BYTES = 1 << 28  # of several files' flows in memory; more wait on disk
_FEWEST_MEASURES = 20  # of a flow file in a folder; a file of scores has five
_SAMPLE_PACKETS = 4096


def in_batches(flows: Array) -> Iterator[Array]:
    return (flows[at : at + BATCH_FLOWS] for at in range(0, len(flows), BATCH_FLOWS))


def merged(streams: Iterable[Iterator[Array]]) -> Iterator[Array]:
    """Each stream's batches are in the order of their clock, and none is empty."""
    heads = {stream: batch for stream in streams if (batch := next(stream, None)) is not None}
    while heads:
        horizon, parts = min(batch["clock"][-1] for batch in heads.values()), []
        for stream, batch in list(heads.items()):
            if batch["clock"][0] <= horizon:
                end = np.searchsorted(batch["clock"], horizon, "right")
                parts.append(batch[:end])
                heads[stream] = batch[end:] if end < len(batch) else next(stream, batch[:0])
                if not len(heads[stream]):
                    del heads[stream]
        flows = parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=FLOW)
        yield flows if len(parts) == 1 else flows.take(np.argsort(flows["clock"], kind="stable"))


def holds_flows(stream: BinaryIO, fewest_measures: int = 0) -> bool:
    """By its content. The stream is left where it was."""
    began = stream.tell()
    try:
        if begins_capture(stream):
            return False
        from flowsight.capture.flow_reader import open_flow_table
        from flowsight.capture.headings import count_measures

        stream.seek(began)
        with open_flow_table(stream) as table:
            return count_measures(table.names) >= fewest_measures
    except InputError:
        return False
    finally:
        stream.seek(began)


def is_text(stream: BinaryIO) -> bool:
    """UTF-8 or UTF-16, by its first bytes. The stream is left where it was."""
    head = stream.read(64)
    stream.seek(-len(head), io.SEEK_CUR)
    is_plain = len(head) > 8 and not re.search(rb"[\0-\x08\x0e-\x1f]", head) and not is_compressed(head)
    return is_plain or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def _on_disk(flows: Array) -> Array:
    with tempfile.TemporaryFile() as file:
        flows.tofile(file)
        file.flush()
        return np.asarray(np.memmap(file, FLOW, "c"))


class Inputs(Captures):
    """Iterating gives the captures' packets, and ``flows`` gives everything."""

    def __init__(self, inputs: Iterable[Input], every_column: bool = False) -> None:
        self._noted: dict[str, list[str]] = {}
        self.unplaced: list[tuple[Source, FlowFile]] = []  # they lack addresses or times, so join no stream
        self.whole_flows = 0  # that ``live_flows`` has given, before slicing
        self._every_column = every_column
        self._found_in_folders: set[str] = set()
        super().__init__(inputs)

    @property
    def has_flow_files(self) -> bool:
        return any(source.holds_flows for source in self.sources)

    @property
    def notes(self) -> list[str]:
        """On how flow files were read. Files that share a note share its line."""
        return [
            f"{names[0]}{f' and {len(names) - 1:,} more' * (len(names) > 1)}: {note}"
            for note, names in self._noted.items()
        ]

    def note(self, source: Source, *notes: str) -> None:
        for note in notes:
            self._noted.setdefault(note, []).append(source.name)

    def _is_ignored(self, path: Path) -> bool:
        if path.name.startswith(".") or not is_flow_file(path) or not path.is_file():
            return super()._is_ignored(path)
        if path.resolve() not in self._seen:
            self._found_in_folders.add(str(path))
        with contextlib.suppress(OSError), path.open("rb") as stream:
            return not (holds_flows(stream, _FEWEST_MEASURES) or begins_capture(stream))
        return False  # opening it as an input names the cause

    def _classify(self, source: Source, stack: contextlib.ExitStack) -> None:
        """A pipe can be opened only once, and one that holds text is set aside, as the reader must seek."""
        with contextlib.ExitStack() as opened:
            stream = (stack if source.size is None else opened).enter_context(source.open())
            if not stream.seekable():
                head = stream.peek(8) if isinstance(stream, io.BufferedReader) else b""
                if (
                    len(head) >= 8
                    and b"\0" not in head[:4]
                    and not (is_compressed(head) or begins_capture(io.BytesIO(head)))
                ):
                    pipe, stream = stream, cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile()))
                    shutil.copyfileobj(pipe, stream)
                    stream.seek(0)
            if source.size is None:
                source.open = lambda: contextlib.nullcontext(stream)
            if stream.seekable():
                source.holds_flows = holds_flows(stream) or (
                    is_flow_file(Path(source.name)) and source.size is not None and not begins_capture(stream)
                )

    def _read(self, source: Source) -> "FlowFile | None":
        from flowsight.capture.flow_reader import read_flow_file

        def goes_on(stream: BinaryIO) -> bool:
            source.consumed = stream.tell()
            return not self.stopped

        try:
            with source.open() as stream:
                return read_flow_file(stream, self._every_column, goes_on=lambda: goes_on(stream))
        except InputError as error:
            source.error = type(error)(f"cannot be read: {error}")
        except OSError as error:
            source.error = InputError(f"cannot be opened: {error.strerror}")
        finally:
            source.consumed = source.size or source.consumed
        return None

    def _samples(self) -> list[Array]:
        """The connections with which each capture begins."""
        from flowsight.capture.flow_links import connection_keys

        files = (source.name for source in self.sources if source.size and not source.holds_flows)
        firsts = (next(iter(Captures([name], _SAMPLE_PACKETS)), None) for name in files)
        return [np.unique(connection_keys(packets)) for packets in firsts if packets is not None]

    @staticmethod
    def _repeats_a_capture(file: "FlowFile", samples: list[Array]) -> bool:
        """Some tools leave out most connections, so it is enough that either's are mostly the other's."""
        from flowsight.capture.flow_links import connection_keys

        if not samples or not file.has_addresses or not len(file.flows):
            return bool(samples)
        keys = np.unique(connection_keys(file.flows))
        return any(
            2 * np.count_nonzero(keys[np.searchsorted(keys[:-1], sample)] == sample)
            >= min(len(sample), len(keys))
            for sample in samples
        )

    def _flow_files(self) -> Iterator[Array]:
        sources = sorted((each for each in self.sources if each.holds_flows), key=lambda each: each.name)
        samples, held = self._samples() if self._found_in_folders and sources else [], 0
        for source in sources:
            if self.stopped or (file := self._read(source)) is None:
                continue
            if source.name in self._found_in_folders and self._repeats_a_capture(file, samples):
                self.sources = [each for each in self.sources if each is not source]
                self.ignored.append(source.name)
                continue
            self.note(source, *file.notes)
            if len(sources) > 1 and len(file.flows) and (held := held + file.flows.nbytes) > HELD_BYTES:
                file = replace(file, flows=_on_disk(file.flows))
            if file.lacks:
                self.unplaced.append((source, file))
            else:
                yield file.flows

    def flows(self, meter: Meter) -> Iterator[Array]:
        """Flow files are read whole first. A folder's flow file is left out if a capture gives its flows."""
        with contextlib.ExitStack() as stack:
            for source in (source for source in self.sources if not source.error):
                with contextlib.suppress(OSError):  # reading it as a capture names the cause
                    self._classify(source, stack)
            streams = [in_batches(flows) for flows in self._flow_files()]
            if any(not source.holds_flows for source in self.sources):
                streams.insert(0, meter.flows(self))
            yield from streams[0] if len(streams) == 1 else merged(streams)

    def live_flows(self, meter: Meter) -> Iterator[Array]:
        """As the windows take them. That needs hosts and times, so a file without them is an error."""
        for flows in self.flows(meter):
            self.whole_flows += len(flows)
            yield sliced(flows).flows if self.has_flow_files else flows
        for source, file in self.unplaced:
            source.error = InputError(f"cannot be used here: it has no {file.lacks}")
