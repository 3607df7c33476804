"""Flow records as Arrow tables, under CICFlowMeter's headings."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from flowsight.capture.jit import Array, kernel
from flowsight.capture.schema import COARSE, COLUMNS, FLOW, NO_ADDRESSES, NO_TIME, Column, grains_of
from flowsight.capture.text import MAX_TEXT, write_texts

GROUP_ROWS = 32_768

_ARROW_TYPES = {
    "text": pa.string(),
    "time": pa.timestamp("us", "UTC"),
    "i4": pa.int32(),
    "i8": pa.int64(),
    "f8": pa.float64(),
}
SCHEMA = pa.schema(pa.field(column.heading, _ARROW_TYPES[column.type], nullable=False) for column in COLUMNS)

_TEXT_FIELDS = [column.field for column in COLUMNS if column.type == "text"]
_UNKNOWN_WHEN = dict.fromkeys(("Flow ID", "Src IP", "Dst IP"), NO_ADDRESSES) | {"Timestamp": NO_TIME}
_TILE = 32  # records transposed at a time, so that they stay in the first-level cache


@kernel
def transpose(records: Array, words: Array, columns: Array, first_row: int) -> None:
    """Copies word ``words[n]`` of every record to ``columns[n, first_row:]``."""
    for start in range(0, len(records), _TILE):
        for column in range(len(words)):
            word, target = np.uint64(words[column]), columns[column]
            for row in range(start, min(start + _TILE, len(records))):
                target[np.uint64(first_row + row)] = records[np.uint64(row), word]


class _Columns:
    """Room for a group of rows, column by column."""

    def __init__(self, rows: int, columns: Sequence[Column] = COLUMNS) -> None:
        self._columns, self.filled = columns, 0
        self._schema = SCHEMA if columns is COLUMNS else pa.schema(SCHEMA.field(c.heading) for c in columns)
        self._texts = np.empty((len(_TEXT_FIELDS), rows * MAX_TEXT), np.uint8)
        self._offsets = np.zeros((len(_TEXT_FIELDS), rows + 1), np.int32)
        self._numbers: dict[str, Array] = {}
        self._blocks = []
        for word in (np.dtype(np.int32), np.dtype(np.int64)):
            fields = [
                c.field for c in columns if c.type != "text" and FLOW[c.field].itemsize == word.itemsize
            ]
            places = np.array([FLOW.fields[field][1] // word.itemsize for field in fields], np.int64)  # type: ignore[index]
            block = np.empty((len(fields), rows + 16), word)  # padded, or all columns would share cache sets
            self._blocks.append((word, places, block))
            self._numbers.update(zip(fields, block, strict=True))

    def add(self, flows: Array) -> None:
        write_texts(flows, self._texts, self._offsets, self.filled)
        for word, places, block in self._blocks:
            transpose(
                flows.view(word).reshape(len(flows), FLOW.itemsize // word.itemsize),
                places,
                block,
                self.filled,
            )
        self.filled += len(flows)

    def take(self) -> pa.RecordBatch:
        arrays = []
        for column, field in zip(self._columns, self._schema, strict=True):
            if column.type == "text":
                at = _TEXT_FIELDS.index(column.field)
                parts = [self._offsets[at], self._texts[at]]
            else:
                parts = [self._numbers[column.field]]
            arrays.append(pa.Array.from_buffers(field.type, self.filled, [None, *map(pa.py_buffer, parts)]))
        self.filled = 0
        return pa.RecordBatch.from_arrays(arrays, schema=self._schema)


def row_groups(batches: Iterable[Array], rows: int = GROUP_ROWS) -> Iterator[pa.RecordBatch]:
    """Groups take turns in two buffers: one can be written out while the next is made, but no later."""
    columns, spare = _Columns(rows), _Columns(rows)
    for flows in batches:
        while len(flows):
            room = rows - columns.filled
            columns.add(flows[:room])
            flows = flows[room:]
            if columns.filled == rows:
                yield columns.take()
                columns, spare = spare, columns
    if columns.filled:
        yield columns.take()


def to_table(flows: Array, columns: Sequence[Column] = COLUMNS) -> pa.Table:
    """Flows from a file get their times as it wrote them, and nulls for what it lacked.

    ``columns`` must include Timestamp.
    """
    group = _Columns(len(flows), columns)
    group.add(flows)
    table = pa.Table.from_batches([group.take()])
    if not flows["marks"].any():
        return table
    if (flows["marks"] & COARSE).any():
        starts = pa.array(flows["start"] - flows["start"] % grains_of(flows), _ARROW_TYPES["time"])
        table = table.set_column(table.schema.get_field_index("Timestamp"), SCHEMA.field("Timestamp"), starts)
    for heading, mark in _UNKNOWN_WHEN.items():
        if heading in table.schema.names and (unknown := flows["marks"] & mark > 0).any():
            known = table[heading].take(pa.array(np.arange(len(flows)), mask=unknown))
            table = table.set_column(table.schema.get_field_index(heading), heading, known)
    return table
