"""Reads the corrected CICFlowMeter's flows from CSV or Parquet.

Other revisions use the same headings for other quantities, so they are told apart and refused.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_cells import Cells, value_range
from flowsight.capture.jit import Array
from flowsight.capture.schema import COLUMNS, FLOW, Column

MAX_TABLE_BYTES = 4 << 30  # about six million flows
_SUFFIXES = (".csv", ".tsv", ".parquet", ".csv.gz")
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 1 << 16  # in which the header must lie
_NOT_UTF8 = "this is not UTF-8 text; save it as CSV UTF-8"
_LABELS = ("Label", "Derived Label")
_NO_LABEL = ("", "NeedManualLabel")  # the latter is what CICFlowMeter puts in every row


class FlowFile(NamedTuple):
    flows: Array  # in the order of their clock, which is their start
    labels: Array | None


class _Dialect(NamedTuple):
    name: str
    signs: tuple[str, ...]  # any one of these headings gives it away
    lacks: tuple[str, ...] = ()
    convert: Callable[[Array], None] | None = None  # to the schema's meanings; None if it cannot be read


def _fewest_data_packets(flows: Array, side: str) -> Array:
    """A lower bound from the lengths' sum and deviation (Cauchy-Schwarz), exact when payloads are equal."""
    packets, size = flows[f"{side}_packets"], flows[f"{side}_bytes"].astype(np.float64)
    squares = (packets - 1) * flows[f"{side}_length_std"] ** 2 + size**2 / np.maximum(packets, 1)
    fewest = np.maximum(np.ceil(size**2 / np.maximum(squares, 1) - 1e-3), flows[f"{side}_psh"] * (size > 0))
    return np.where(flows[f"{side}_length_min"] > 0, packets, np.minimum(fewest, packets))


def _from_2022(flows: Array) -> None:
    """That build leaves the first packet out of three counts, and does not count backward data packets.

    Its subflow columns and backward window mean something else, and stay as they are: nothing reads them.
    """
    flows["fwd_data_packets"] = np.maximum(flows["fwd_data_packets"], _fewest_data_packets(flows, "fwd"))
    flows["bwd_data_packets"] = _fewest_data_packets(flows, "bwd")
    opens_with_reset = flows["rst"] > flows["fwd_rst"] + flows["bwd_rst"]
    opens_forward = flows["fwd_header_min"] > 0
    flows["fwd_rst"] += opens_with_reset & opens_forward
    flows["bwd_rst"] += opens_with_reset & ~opens_forward


# The first that fits is taken. To read another revision, give it a converter and its own headings.
_DIALECTS = (
    _Dialect("the corrected CICFlowMeter", ("Bwd Act Data Pkts", "Bwd Seg Size Min"), (), lambda flows: None),
    _Dialect(
        "the corrected CICFlowMeter of 2022",
        ("Total TCP Flow Time", "Fwd RST Flags", "Bwd RST Flags"),
        ("Bwd Act Data Pkts", "Bwd Seg Size Min"),
        _from_2022,
    ),
    _Dialect("the original CICFlowMeter of 2017 (CIC-IDS2017, CIC-DDoS2019)", ("Total Backward Packets",)),
    _Dialect("the original CICFlowMeter of 2018 (CSE-CIC-IDS2018) or its Python port", ("Tot Fwd Pkts",)),
    _Dialect("the original CICFlowMeter of 2019 or later", ("Total Fwd Packet", "FWD Init Win Bytes")),
)


def _key(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())


_HEADINGS = {_key(heading): heading for heading in (*(column.heading for column in COLUMNS), *_LABELS)}


def _dialect_of(names: list[str]) -> _Dialect | None:
    keys = set(map(_key, names))
    return next((dialect for dialect in _DIALECTS if keys & set(map(_key, dialect.signs))), None)


def _columns(names: list[str]) -> tuple[_Dialect, dict[str, int]]:
    """The dialect, and the place of each heading that is read."""
    dialect = _dialect_of(names)
    if not dialect:
        raise InputError("there is no header with CICFlowMeter's columns, such as 'Total Fwd Packet'")
    if not dialect.convert:
        raise InputError(
            f"this seems to be from {dialect.name}, whose columns hold other quantities than the corrected "
            "CICFlowMeter's; give the capture instead, or what 'flowsight flows' makes of it"
        )
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if (heading := _HEADINGS.get(_key(name))) and places.setdefault(heading, place) != place:
            raise InputError(f"the column {heading!r} is there twice")
    if missing := [c.heading for c in COLUMNS if c.heading not in (*places, *dialect.lacks, "Flow ID")]:
        more = f" and {len(missing) - 5} more columns" if len(missing) > 5 else ""
        raise InputError(f"missing {', '.join(map(repr, missing[:5]))}{more}")
    return dialect, places


def _capped(parts: Iterable[pa.RecordBatch | pa.Buffer]) -> Iterator[pa.RecordBatch | pa.Buffer]:
    size = 0
    for part in parts:
        if (size := size + (part.size if isinstance(part, pa.Buffer) else part.nbytes)) > MAX_TABLE_BYTES:
            raise LimitError(
                f"flow files are limited to {MAX_TABLE_BYTES >> 30} GiB unpacked; split this one"
            )
        yield part


def _read_parquet(path: Path) -> tuple[_Dialect, Cells]:
    with path.open("rb") as stream, parquet.ParquetFile(stream) as file:
        dialect, places = _columns(file.schema_arrow.names)
        schema = pa.schema(file.schema_arrow.field(place) for place in places.values())
        table = pa.Table.from_batches(_capped(file.iter_batches(columns=schema.names)), schema)
    return dialect, Cells(table.rename_columns(list(places)), np.arange(len(table)) + 1)


def _header(head: bytes) -> tuple[int, str, list[str]]:
    """The header's line number, separator and names. No names if there is no header."""
    if b"\0" in head:
        raise InputError(_NOT_UTF8)
    for number, line in enumerate(head.splitlines(), 1):
        text = line.decode("utf-8-sig", "replace")
        separator = max(_SEPARATORS, key=text.count)
        names = next(csv.reader([text], delimiter=separator), [])
        if _dialect_of(names):
            return number, separator, names
    return 0, "", []


def _unpacked(path: Path) -> pa.Buffer:
    whole = pa.BufferOutputStream()
    with pa.input_stream(path.open("rb"), "gzip" if path.suffix.lower() == ".gz" else None) as stream:
        for part in _capped(iter(lambda: stream.read_buffer(1 << 20), pa.py_buffer(b""))):
            whole.write(part)
    return whole.getvalue()


def _read_csv(path: Path) -> tuple[_Dialect, Cells]:
    content = _unpacked(path)
    header_row, separator, names = _header(content[:_HEAD_BYTES].to_pybytes())
    dialect, places = _columns(names)
    try:
        str(content, "utf-8")  # Arrow would print a traceback for a ragged row that is not
    except UnicodeDecodeError as error:
        raise InputError(_NOT_UTF8) from error
    skipped: list[int] = []
    ragged: list[arrow_csv.InvalidRow] = []

    def on_other_width(row: arrow_csv.InvalidRow) -> str:
        if row.text.lstrip(f' "{_SEPARATORS}')[:1] in ("", "#"):
            skipped.append(row.number)
            return "skip"
        ragged.append(row)
        return "error"

    numbered, wanted = list(map(str, range(len(names)))), list(map(str, places.values()))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(use_threads=False, skip_rows=header_row - 1, column_names=numbered),
            arrow_csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_other_width
            ),
            arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, "string")),
        ).rename_columns(list(places))
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        row = ragged[0]
        raise InputError(
            f"row {row.number} has {row.actual_columns} cells, but the header has {len(names)}"
        ) from error
    rows = np.setdiff1d(np.arange(len(table) + len(skipped)) + header_row, skipped, assume_unique=True)
    return dialect, _without_filler(Cells(table, rows))


def _without_filler(cells: Cells) -> Cells:
    """Leaves out blank rows and headers, of which joined files have several."""
    telling = [cells.texts(heading) for heading in ("Src IP", "Dst IP", "Timestamp", "Flow Duration")]
    is_header = pc.match_substring_regex(telling[0], r"(?i)^src[\W_]*ip$")
    is_blank = pc.equal(pc.max_element_wise(*map(pc.binary_length, telling)), 0)
    kept = np.flatnonzero(~pc.or_(is_header, is_blank).to_numpy(zero_copy_only=False))
    only_the_header = len(kept) == len(cells.rows) - 1  # the usual case, which needs no copy
    return Cells(cells.table.slice(1) if only_the_header else cells.table.take(kept), cells.rows[kept])


def _measure(cells: Cells, column: Column, flows: Array) -> Array:
    """``flows`` has the columns before this one."""
    values, (least, most) = cells.numbers(column.heading), value_range(column)
    if column.field.endswith("_rate"):  # builds differ over a rate without a duration
        return np.where(
            np.isfinite(values), values, -1 if column.field in ("byte_rate", "packet_rate") else 0
        )
    if column.field.startswith("gap_"):  # and over the gaps of a single packet
        values = np.where(np.isnan(values) & (flows["fwd_packets"] + flows["bwd_packets"] < 2), 0, values)
    if column.field.endswith("_header_bytes"):  # the build of 2022 adds these up in 16 bits
        values = np.where(values < 0, values + 2**16, values)
    if column.field == "length_variance":
        most = most**2
    cells.require(column.heading, ~np.isnan(values), "not a number")
    cells.require(column.heading, (values >= least) & (values <= most), f"not from {least:,} to {most:,}")
    if column.type != "f8":
        cells.require(column.heading, values == np.floor(values), "not a whole number")
    return values


def _id_is_reversed(cells: Cells, flows: Array) -> Array:
    numbers = [
        pa.array(flows[field]).cast(pa.large_string()) for field in ("dst_port", "src_port", "protocol")
    ]
    ends = [cells.texts("Dst IP"), cells.texts("Src IP"), *numbers]
    backwards = pc.binary_join_element_wise(*ends, pa.scalar("-", pa.large_string()))
    is_symmetric = pc.and_(pc.equal(ends[0], ends[1]), pc.equal(ends[2], ends[3]))
    return pc.and_not(pc.equal(cells.texts("Flow ID"), backwards), is_symmetric).to_numpy(
        zero_copy_only=False
    )


def _flow_file(dialect: _Dialect, cells: Cells) -> FlowFile:
    flows, present = np.zeros(len(cells.rows), FLOW), cells.table.column_names
    flows["clock"] = flows["start"] = cells.times("Timestamp")
    flows["src_hi"], flows["src_lo"] = cells.addresses("Src IP")
    flows["dst_hi"], flows["dst_lo"] = cells.addresses("Dst IP")
    for column in COLUMNS:
        if column.type not in ("text", "time") and column.heading in present:
            flows[column.field] = _measure(cells, column, flows)
    if "Flow ID" in present:
        flows["id_reversed"] = _id_is_reversed(cells, flows)
    assert dialect.convert
    dialect.convert(flows)
    order = np.argsort(flows["clock"], kind="stable")
    labels = next((cells.labels(heading) for heading in _LABELS if heading in present), None)
    if labels is None or (len(labels) and np.isin(labels, _NO_LABEL).all()):
        return FlowFile(flows[order], None)
    return FlowFile(flows[order], labels[order])


def is_flow_file(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def read_flow_file(path: Path) -> FlowFile:
    """Holds the whole file in memory. Flows that start together keep the file's order."""
    try:
        return _flow_file(*(_read_parquet if path.suffix.lower() == ".parquet" else _read_csv)(path))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read: {cause}") from error
