"""Writes tables of flows as CSV or Parquet."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pyarrow as pa

from flowsight.capture.errors import FlowsightError
from flowsight.capture.files import is_stream
from flowsight.capture.jit import Array
from flowsight.capture.overlap import overlapped
from flowsight.capture.tables import SCHEMA, row_groups

# Dictionaries and statistics for every column would take longer than metering does.
_PARQUET = {"compression": "snappy", "use_dictionary": False, "write_statistics": ["Timestamp"]}
_BUFFER_BYTES = 1 << 20


def file_format(path: Path) -> Literal["csv", "parquet"]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return "parquet"
    if suffix == ".csv" or is_stream(path):
        return "csv"
    raise FlowsightError(f"cannot tell the format of {path}: its name must end in .csv or .parquet")


def _write_parquet(groups: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> int:
    from pyarrow import parquet

    def write(group: pa.RecordBatch) -> int:
        writer.write_batch(group)
        return group.num_rows

    with (
        path.open("ab") as file,
        pa.output_stream(file, buffer_size=_BUFFER_BYTES) as buffered,
        parquet.ParquetWriter(buffered, schema, write_batch_size=1 << 16, **_PARQUET) as writer,
    ):
        return sum(overlapped(write, groups, ahead=1))


def write_groups(groups: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, format_: str) -> int:
    """Any table that has a Timestamp. Returns the number of rows written."""
    if format_ == "parquet":
        return _write_parquet(groups, schema, path)
    from pyarrow import csv

    # CICFlowMeter writes UTC without naming the zone.
    at, rows = schema.get_field_index("Timestamp"), 0
    schema = schema.set(at, schema.field(at).with_type(pa.timestamp("us")))
    options = csv.WriteOptions(quoting_style="none", quoting_header="none")
    with path.open("ab") as file, csv.CSVWriter(file, schema, write_options=options) as writer:
        for group in groups:
            writer.write_batch(group.set_column(at, schema.field(at), group[at].view(pa.timestamp("us"))))
            rows += group.num_rows
    return rows


def write_flow_file(batches: Iterable[Array], path: Path, format_: str) -> int:
    """The meter's flows, encoded while the next are metered. Returns how many there were."""
    if format_ == "parquet":
        return _write_parquet(row_groups(batches), SCHEMA, path)
    from flowsight.capture.csv_lines import HEADER, csv_lines

    rows = 0
    with path.open("ab") as file:
        file.write(HEADER)
        for count, lines in overlapped(
            lambda flows: (len(flows), csv_lines(flows)), batches, ahead=4, threads=2
        ):
            file.write(lines.data)
            rows += count
    return rows
