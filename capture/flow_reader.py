"""Reads the corrected CICFlowMeter's flows from CSV or Parquet.

Other revisions use the same headings for other quantities, so they are told apart and refused.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from flowsight.capture.errors import InputError
from flowsight.capture.flow_cells import Cells, value_range
from flowsight.capture.jit import Array
from flowsight.capture.schema import COLUMNS, FLOW, Column
from flowsight.capture.table_file import open_table

MAX_TABLE_BYTES = 4 << 30  # about six million flows
_SUFFIXES = (".csv", ".tsv", ".parquet", ".csv.gz")
_LABELS = ("Label", "Derived Label")
_NO_LABEL = ("", "NeedManualLabel")  # the latter is what CICFlowMeter puts in every row


@dataclass(frozen=True)
class FlowFile:
    flows: Array  # in the order of their clock
    labels: Array | None  # one for each flow
    order: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Each flow's place among the rows that ``open_table`` yields. Rows that are no flow have none."""
    has_addresses: bool = True  # if not, they are all zero
    has_times: bool = True  # if not, flows keep the file's order
    dialect: str = ""
    notes: tuple[str, ...] = ()  # what was repaired, estimated or left out, as sentences for the user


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
        if (heading := _HEADINGS.get(_key(name.removesuffix(".1")))) and places.setdefault(heading, place) != place:
            raise InputError(f"the column {heading!r} is there twice")
    if missing := [c.heading for c in COLUMNS if c.heading not in (*places, *dialect.lacks, "Flow ID")]:
        more = f" and {len(missing) - 5} more columns" if len(missing) > 5 else ""
        raise InputError(f"missing {', '.join(map(repr, missing[:5]))}{more}")
    return dialect, places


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


def _block(dialect: _Dialect, cells: Cells) -> Array:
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
    return flows


def is_flow_file(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def read_flow_file(path: Path) -> FlowFile:
    """Flows that start together keep the file's order."""
    with open_table(path, lambda names: _dialect_of(names) is not None, None, MAX_TABLE_BYTES) as table:
        dialect, places = _columns(table.names)
        label = next((heading for heading in _LABELS if heading in places), None)
        parts, names = [np.empty(0, FLOW)], [np.empty(0, np.str_)]
        for cells in table.blocks({heading: table.names[place] for heading, place in places.items()}):
            parts.append(_block(dialect, cells))
            names += [cells.labels(label)] if label else []
    flows, labels = np.concatenate(parts, dtype=FLOW), np.concatenate(names)
    order = np.argsort(flows["clock"], kind="stable")
    is_labelled = not np.isin(labels, _NO_LABEL).all()
    return FlowFile(flows[order], labels[order] if is_labelled else None, order, dialect=dialect.name)
