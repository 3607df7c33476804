"""Reads the flows of any CICFlowMeter revision from CSV or Parquet, in the schema's meanings."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from flowsight.capture.dialects import DIALECTS, SIGNS, Dialect, dialect_by_headings, recognise
from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_cells import Cells, WrittenTimes, matches
from flowsight.capture.flow_columns import NUMERIC, converted, id_is_reversed, read_columns, store
from flowsight.capture.flow_links import link_rows, mark_leftovers
from flowsight.capture.flow_times import repaired, scatter
from flowsight.capture.headings import LABELS, fields_of, is_flow_header, names_for_flow
from flowsight.capture.jit import Array, kernel
from flowsight.capture.overlap import overlapped
from flowsight.capture.packets import MAX_TIME_NS
from flowsight.capture.schema import COLUMNS, FLOW, NO_ADDRESSES, NO_TIME, SECOND
from flowsight.capture.table_file import NoHeaderError, Table, open_table

MAX_FLOWS = 8_000_000  # of one file, which take 4.8 GB
_NO_LABEL = ("", "NeedManualLabel", "No Label")  # what CICFlowMeter puts in every row
_HEADINGS = {column.field: column.heading for column in COLUMNS}
_IDENTITY = ("src_ip", "dst_ip", "start", "src_port", "dst_port", "protocol", "icmp_type", "icmp_code")
_NUMBER = r"^\d+([.,]\d*)?$"
_EARLIEST_UNIX_TIME = 10**8  # smaller numbers are codes
_COPIED_FLOWS = 1 << 16  # fewer are sorted sooner than a kernel loads


@dataclass(frozen=True)
class FlowFile:
    flows: Array  # in the order of their clock, which is their start
    labels: Array | None  # one for each flow
    order: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Each flow's place among the rows that ``open_flow_table`` yields. Every row is a flow."""
    has_addresses: bool = True  # if not, they are all zero
    has_times: bool = True  # if not, flows keep the file's order
    dialect: str = ""  # a key of DIALECTS
    notes: tuple[str, ...] = ()  # what was repaired, estimated or left out, as clauses for the user

    @property
    def lacks(self) -> str:
        """What keeps its flows from being grouped by host and time; empty if nothing does."""
        if not self.has_addresses:
            return "addresses ('Src IP' and 'Dst IP')"
        return "" if self.has_times else "times ('Timestamp')"


@contextlib.contextmanager
def open_flow_table(source: Path | BinaryIO, max_bytes: int | None = None) -> Iterator[Table]:
    try:
        with open_table(source, is_flow_header, names_for_flow, max_bytes) as table:
            yield table
    except NoHeaderError as error:
        hint = "; a flow file has CICFlowMeter's, such as 'Flow Duration'" * str(error).endswith("columns")
        raise NoHeaderError(f"{error}{hint}") from error


def _require(names: dict[str, str], dialect: Dialect) -> None:
    has_addresses = "src_ip" in names or "dst_ip" in names
    needed = {*dialect.needs, *("src_ip", "dst_ip", "src_port") * has_addresses}
    if not (dialect.has_bare_hours and "fwd_window" in names):
        needed.add("protocol")
    if missing := [heading for name, heading in _HEADINGS.items() if name in needed and name not in names]:
        more = f" and {len(missing) - 5} more columns" if len(missing) > 5 else ""
        raise InputError(f"missing {', '.join(map(repr, missing[:5]))}{more}")


def _needed(dialect: Dialect) -> set[str]:
    return {*_IDENTITY, "fwd_window", *dialect.needs, *dialect.uses}


def _holds_numbers(cells: Cells, name: str) -> bool:
    head = Cells(cells.table.select([name]).slice(0, 100), cells.rows[:100])
    return bool(matches(head.texts(name), _NUMBER).all())


def _unix_times(cells: Cells, name: str) -> WrittenTimes:
    """Seconds, or thousandths of the unit before, whichever gives a date that is not absurd."""
    values = cells.numbers(name)
    unit = SECOND / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], values[0])
    cells.require(name, (values >= 0) & (values * unit < MAX_TIME_NS // 1000), "not between 1970 and 2255")
    times = np.rint(values * unit).astype(np.int64)
    return WrittenTimes(times, (times % SECOND == 0).astype(np.uint8), True)


@kernel
def permute(flows: Array, order: Array, spare: Array) -> None:
    """``flows[order]`` in place, since a sorted copy would double the memory. It uses ``order`` up."""
    for first in range(len(order)):
        if order[first] == first:
            continue
        spare[0], at = flows[first], first
        while order[at] != first:
            source = order[at]
            flows[at], order[at] = flows[source], at
            at = source
        flows[at], order[at] = spare[0], at


class _Reading:
    """One file's flows so far. Times and labels wait for the whole file, which settles how they are read."""

    def __init__(self, headings: list[str], first: Cells | None, every_column: bool) -> None:
        names = fields_of(headings)
        signs = {name: first.numbers(names[name]) for name in SIGNS if name in names} if first else {}
        self.dialect = dialect = recognise(headings, signs)
        _require(names, dialect)
        self.notes = [f"read as from {dialect.title}, estimating {dialect.estimated}"] * bool(
            dialect.estimated
        )
        if dialect.is_original:
            self.notes.append(
                "that tool omits flows of one packet, so it hides scans and floods that got no answer"
            )
        if first and "src_ip" in names and _holds_numbers(first, names["src_ip"]):
            self.notes.append("its addresses have been replaced by codes")
            del names["src_ip"], names["dst_ip"]
        self._has_unix_times = bool(first and "start" in names and _holds_numbers(first, names["start"]))
        if first and self._has_unix_times and first.numbers(names["start"])[0] < _EARLIEST_UNIX_TIME:
            values = first.numbers(names["start"])
            first.require(
                names["start"], values % 1 == 0, "a spreadsheet's day number; format it as a date and time"
            )
            self.notes.append("its times have been replaced by codes")
            del names["start"]
        kept = {*_HEADINGS, *LABELS} - dialect.unread if every_column else _needed(dialect)
        self._names = {name: heading for name, heading in names.items() if name in kept}
        self._label = next((names[label] for label in LABELS if label in self._names), None)
        self.flows: Array = np.zeros(0, FLOW)
        self._times: list[Cells] = []
        self._codes: list[Array] = [np.empty(0, np.int32)]
        self._labels: dict[str, int] = {}

    def add(self, cells: Cells) -> None:
        names, count = self._names, len(cells.rows)
        self.flows.resize(len(self.flows) + count, refcheck=False)  # grows in place, and has no views now
        flows = self.flows[-count:]
        store(converted(read_columns(cells, names, self.dialect), self.dialect, count), flows)
        if "src_ip" in names:
            flows["src_hi"], flows["src_lo"] = cells.addresses(names["src_ip"])
            flows["dst_hi"], flows["dst_lo"] = cells.addresses(names["dst_ip"])
            if "flow_id" in names and not self.dialect.is_original:  # whose IDs put the lower address first
                flows["id_reversed"] = id_is_reversed(cells, names, flows)
        if "start" in names:
            self._times.append(cells.column(names["start"]))
        if self._label:
            labels, codes = cells.coded_labels(self._label)
            known = [self._labels.setdefault(label, len(self._labels)) for label in labels]
            self._codes.append(np.array(known, np.int32)[codes])

    def _set_times(self, has_addresses: bool) -> None:
        cells, name, self._times = Cells.joined(self._times), self._names["start"], []
        written = (
            _unix_times(cells, name)
            if self._has_unix_times
            else cells.written_times(name, day_first=self.dialect.is_original)
        )
        self.flows["start"], grains, notes = repaired(written, self.dialect)
        self.flows["marks"] |= grains
        self.notes += notes[: len(notes) - (grains.any() and not has_addresses)]  # it has no gaps to mask

    def finish(self) -> FlowFile:
        flows, has_addresses, has_times = self.flows, "src_ip" in self._names, "start" in self._names
        if self._times:
            self._set_times(has_addresses)
            pa.default_memory_pool().release_unused()  # it would keep what the times took as text
        if has_addresses and has_times:
            settle(flows, self.dialect)
        else:
            mark_leftovers(flows, self.dialect)
            flows["clock"] = flows["start"]
            flows["marks"] |= NO_ADDRESSES * (not has_addresses) | NO_TIME * (not has_times)
        order = np.argsort(flows["clock"], kind="stable")
        if len(flows) > _COPIED_FLOWS:
            permute(flows, order.copy(), np.empty(1, FLOW))
        else:
            flows = flows.take(order)
        is_labelled = not set(self._labels) <= set(_NO_LABEL)
        labels = np.array(list(self._labels))[np.concatenate(self._codes)[order]] if is_labelled else None
        return FlowFile(flows, labels, order, has_addresses, has_times, self.dialect.name, tuple(self.notes))


def settle(flows: Array, dialect: Dialect) -> None:
    """What follows once each row is converted and has its time as written."""
    link_rows(flows, dialect)
    scatter(flows)


def _require_few(flows: int, max_flows: int) -> None:
    if flows > max_flows:
        raise LimitError(f"flow files are limited to {max_flows:,} flows; split this one")


def read_cells(
    headings: list[str], blocks: Iterator[Cells], every_column: bool = True, max_flows: int = MAX_FLOWS
) -> FlowFile:
    """The blocks are under the file's own headings. The first tells the dialect."""
    first = next(blocks, None)
    reading = _Reading(headings, first, every_column)

    def add(cells: Cells) -> None:
        _require_few(len(reading.flows) + len(cells.rows), max_flows)
        reading.add(cells)

    list(overlapped(add, itertools.chain([first] if first else [], blocks), ahead=2))
    return reading.finish()


def read_flow_file(
    source: Path | BinaryIO,
    every_column: bool = True,
    max_flows: int = MAX_FLOWS,
    max_bytes: int | None = None,
    goes_on: Callable[[], bool] = lambda: True,
) -> FlowFile:
    """Reads block by block, and holds 600 bytes a flow. Flows that start together keep the file's order.

    Without ``every_column`` it reads only what scoring needs, and no labels. ``goes_on`` is asked
    for each block, and can end the file there.
    """
    with open_flow_table(source, max_bytes) as table:
        _require_few(table.stated_rows, max_flows)
        names = fields_of(table.names)
        if not every_column:
            dialect = dialect_by_headings(table.names)
            wanted = set(SIGNS).union(*map(_needed, [dialect] if dialect else DIALECTS.values()))
            names = {name: heading for name, heading in names.items() if name in wanted}
        numeric = [heading for name, heading in names.items() if name in NUMERIC]
        blocks = itertools.takewhile(lambda _: goes_on(), table.blocks(names.values(), numeric))
        return read_cells(table.names, blocks, every_column, max_flows)
