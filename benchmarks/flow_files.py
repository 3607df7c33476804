"""``scan`` of flow files beside a plain Arrow read. Large files repeat a sample at other addresses and times."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import EVERY_MODEL, FLOWSIGHT, Run, cost, heading, row
from pyarrow import compute as pc
from pyarrow import csv, parquet

from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.headings import fields_of

SAMPLES = {
    "corrected": "ids2017-cns2022_ip_per-class",
    "of 2017": "ids2017-orig_ip_monday-one-host",
    "of 2017, no addresses": "ids2017-orig_noip_natural-mix",
}
ROWS = 100_000, 1_000_000
ARROW = """
import sys, pyarrow
pyarrow.set_cpu_count(1)
if sys.argv[1].endswith(".csv"): from pyarrow.csv import read_csv as read
else: from pyarrow.parquet import read_table as read
read(sys.argv[1])
"""


def write(sample: Path, rows: int, path: Path, random: np.random.Generator) -> None:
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
                network = f"10.{random.integers(250)}."
                for end in (names["src_ip"], names["dst_ip"]):
                    columns[end] = pc.replace_substring(columns[end], "192.168.", network)
            writer.write_table(pa.table(columns).cast(table.schema).slice(0, rows - first))


def main(run: Run) -> None:
    sizes = [round(rows * run.scale) for rows in ROWS]
    heading(
        "File",
        "MB",
        "Arrow, CPU s",
        "`scan`, CPU s",
        "Wall s",
        "Peak MB",
        "A tenth of the rows: CPU s",
        "Peak MB",
    )
    for (name, sample), format_ in itertools.product(SAMPLES.items(), ("CSV", "Parquet")):
        path, scans = run.folder / f"flows.{format_.lower()}", []
        for rows in sizes:
            write(run.data / f"flows/cic/{sample}.parquet", rows, path, run.random())
            scans.append(cost([FLOWSIGHT, "scan", *EVERY_MODEL, path], 1 if scans else 2))
        (tenth, whole), arrow = scans, cost([sys.executable, "-c", ARROW, path], 1)
        row(
            f"{format_}, {name}",
            f"{path.stat().st_size / 1e6:,.0f}",
            *(f"{seconds:.1f}" for seconds in (arrow.cpu, whole.cpu, whole.wall)),
            f"{whole.megabytes:,.0f}",
            f"{tenth.cpu:.1f}",
            f"{tenth.megabytes:,.0f}",
        )
