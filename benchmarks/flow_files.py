"""``scan`` of flow files beside a plain Arrow read: python benchmarks/flow_files.py DATA [ROWS]

DATA holds CIC-IDS2017's Monday and the corrected sample, under flows/cic/. Larger files repeat their rows
with other addresses and later times.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import FLOWSIGHT, cost, heading, row
from pyarrow import compute as pc
from pyarrow import csv, parquet

from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.headings import fields_of

SAMPLES = {
    "corrected": "ids2017-cns2022_ip_per-class",
    "of 2017": "ids2017-orig_ip_monday-one-host",
    "of 2017, no addresses": "ids2017-orig_noip_natural-mix",
}
SMALL, FULL = 2500, 2_830_743  # the latter is all of CIC-IDS2017
ARROW = """
import sys, pyarrow
pyarrow.set_cpu_count(1)
if sys.argv[1].endswith(".csv"): from pyarrow.csv import read_csv as read
else: from pyarrow.parquet import read_table as read
read(sys.argv[1])
"""
READ = """
import sys, pathlib
from flowsight.capture.flow_reader import read_flow_file
read_flow_file(pathlib.Path(sys.argv[1]))
"""


def write(sample: Path, rows: int, path: Path) -> None:
    table, file = parquet.read_table(sample), read_flow_file(sample)
    names, starts = fields_of(table.column_names), file.flows["start"][np.argsort(file.order)]
    if path.suffix == ".csv":
        writer = csv.CSVWriter(path, table.schema, write_options=csv.WriteOptions(quoting_style="none"))
    else:
        writer = parquet.ParquetWriter(path, table.schema)
    with writer:
        for copy, first in enumerate(range(0, rows, len(table))):
            columns = dict(zip(table.column_names, table.columns, strict=True))
            if file.has_addresses:
                times = pa.array((starts + copy * 60_000_000).astype("M8[us]"))
                coarse = pc.strftime(times.cast(pa.timestamp("s"), safe=False), "%d/%m/%Y %H:%M:%S")
                columns[names["start"]] = coarse if file.notes else times.cast(pa.string())
                for end in (names["src_ip"], names["dst_ip"]):
                    columns[end] = pc.replace_substring(columns[end], "192.168.", f"10.{copy % 250}.")
            writer.write_table(pa.table(columns).cast(table.schema).slice(0, rows - first))


def main(data: Path, large: int) -> None:
    heading(
        "File", "Rows", "MB", "Arrow, CPU s", "`read_flow_file`, CPU s", "Peak MB", "`scan`, CPU s", "Peak MB"
    )
    with tempfile.TemporaryDirectory() as folder:
        for rows in (SMALL, large):
            for name, sample in SAMPLES.items():
                for suffix in ("csv", "parquet"):
                    write(data / f"flows/cic/{sample}.parquet", rows, path := Path(folder, f"flows.{suffix}"))
                    arrow, read, scan = (
                        cost([*command, path], 3 if rows == SMALL else 1)
                        for command in (
                            [sys.executable, "-c", ARROW],
                            [sys.executable, "-c", READ],
                            [FLOWSIGHT, "scan"],
                        )
                    )
                    figures = (f"{each.cpu:.2f} | {each.megabytes:.0f}" for each in (read, scan))
                    row(
                        f"{suffix}, {name}",
                        f"{rows:,}",
                        f"{path.stat().st_size / 1e6:.0f}",
                        f"{arrow.cpu:.2f}",
                        *figures,
                    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else FULL)
