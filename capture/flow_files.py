"""Writes tables of flows as CSV or Parquet."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from flowsight.capture.errors import FlowsightError
from flowsight.capture.files import is_stream
from flowsight.capture.jit import Array
from flowsight.capture.overlap import overlapped
from flowsight.capture.tables import SCHEMA, Groups

# Dictionaries and statistics for every column would take longer than metering does.
_PARQUET = {"compression": "snappy", "use_dictionary": False, "write_statistics": ["Timestamp"]}
_BUFFER_BYTES = 1 << 18
_AHEAD = 16  # batches that the meter can make while a group is compressed


def file_format(path: Path) -> Literal["csv", "parquet"]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return "parquet"
    if suffix == ".csv" or is_stream(path):
        return "csv"
    raise FlowsightError(f"cannot tell the format of {path}: its name must end in .csv or .parquet")


@contextlib.contextmanager
def _parquet_writer(path: Path, schema: pa.Schema) -> Iterator[Any]:
    from pyarrow import parquet

    with (
        path.open("ab") as file,
        pa.output_stream(file, buffer_size=_BUFFER_BYTES) as buffered,
        parquet.ParquetWriter(buffered, schema, write_batch_size=1 << 16, **_PARQUET) as writer,
    ):
        yield writer


def _written(groups: Iterable[pa.RecordBatch], write: Callable[[pa.RecordBatch], None]) -> int:
    rows = 0
    for group in groups:
        write(group)
        rows += group.num_rows
    return rows


def write_groups(groups: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, format_: str) -> int:
    """Any table that has a Timestamp. Returns the number of rows written."""
    if format_ == "parquet":
        with _parquet_writer(path, schema) as writer:
            return _written(groups, writer.write_batch)
    from pyarrow import csv

    # CICFlowMeter writes UTC without naming the zone.
    at = schema.get_field_index("Timestamp")
    schema = schema.set(at, schema.field(at).with_type(pa.timestamp("us")))
    groups = (group.set_column(at, schema.field(at), group[at].view(pa.timestamp("us"))) for group in groups)
    options = csv.WriteOptions(quoting_style="none", quoting_header="none", batch_size=1 << 12)
    with path.open("ab") as file, csv.CSVWriter(file, schema, write_options=options) as writer:
        return _written(groups, writer.write_batch)


def write_flow_file(batches: Iterable[Array], path: Path, format_: str) -> int:
    """The meter's flows, encoded on a second thread. Returns how many there were."""
    if format_ == "parquet":
        groups = Groups()
        with _parquet_writer(path, SCHEMA) as writer:
            full = sum(
                overlapped(lambda flows: _written(groups.add(flows), writer.write_batch), batches, _AHEAD)
            )
            return full + _written(groups.drain(), writer.write_batch)
    from flowsight.capture.csv_lines import HEADER, csv_lines

    rows = 0
    with path.open("ab") as file:
        file.write(HEADER)
        for count, lines in overlapped(lambda flows: (len(flows), csv_lines(flows)), batches, _AHEAD):
            file.write(lines.data)
            rows += count
    return rows
