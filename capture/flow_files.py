"""Writes tables of flows as CSV or Parquet."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pyarrow as pa

from flowsight.capture.errors import FlowsightError
from flowsight.capture.files import is_stream

# Dictionaries and statistics for every column would take longer than metering does.
_PARQUET = {"compression": "snappy", "use_dictionary": False, "write_statistics": ["Timestamp"]}


def file_format(path: Path) -> Literal["csv", "parquet"]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return "parquet"
    if suffix == ".csv" or is_stream(path):
        return "csv"
    raise FlowsightError(f"cannot tell the format of {path}: its name must end in .csv or .parquet")


def write_groups(groups: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path, format_: str) -> int:
    """Returns the number of rows written."""
    rows = 0
    with path.open("ab") as file:
        if format_ == "parquet":
            from pyarrow import parquet

            writer = parquet.ParquetWriter(file, schema, write_batch_size=1 << 14, **_PARQUET)
        else:
            from pyarrow import csv

            # CICFlowMeter writes UTC without naming the zone.
            at = schema.get_field_index("Timestamp")
            schema = schema.set(at, schema.field(at).with_type(pa.timestamp("us")))
            groups = (
                group.set_column(at, schema.field(at), group[at].view(pa.timestamp("us"))) for group in groups
            )
            options = csv.WriteOptions(quoting_style="none", quoting_header="none")
            writer = csv.CSVWriter(file, schema, write_options=options)
        with writer:
            for group in groups:
                writer.write_batch(group)
                rows += group.num_rows
    return rows
