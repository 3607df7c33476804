"""A block of a flow file's cells as flows, in the schema's meanings."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from flowsight.capture.conversions import COOKED_IP, Columns
from flowsight.capture.dialects import TIME_FIELDS, Dialect
from flowsight.capture.flow_cells import Cells, value_range
from flowsight.capture.jit import Array
from flowsight.capture.packets import TCP, UDP
from flowsight.capture.schema import COLUMNS, FLOW

NUMERIC = {column.field: column for column in COLUMNS if column.type not in ("text", "time")}
_RANGES = {field: value_range(column) for field, column in NUMERIC.items()}
_RANGES |= dict.fromkeys(("byte_rate", "packet_rate"), (-1, 2**60))
_RANGES |= {"length_variance": (0, 2**100), "fwd_window": (-1, 65535), "bwd_window": (-1, 65535)}
_LONGEST = 2**40  # microseconds; some builds put a date in the idle columns


def _tidied(field: str, values: Array, c: Columns) -> Array:
    """What the tools are known to write in place of a proper value. ``c`` has the columns before this one."""
    if field.endswith("_rate"):  # without a duration
        unknown = -1 if field in ("byte_rate", "packet_rate") else 0
        return np.where(np.isfinite(values) & (values >= 0), values, unknown)
    if field.startswith("gap_"):  # of a single packet
        return np.where(np.isnan(values) & (c["fwd_packets"] + c["bwd_packets"] < 2), 0, values)
    if field.endswith("_header_bytes"):  # added up in 16 bits, or garbage
        return np.clip(np.where(values < 0, values + 2**16, values), 0, _RANGES[field][1])
    if field.endswith("_header_min"):
        return np.clip(values, 0, 255)
    return np.where(values > _LONGEST, 0, values) if field.startswith(("active", "idle")) else values


def _check(cells: Cells, name: str, field: str, values: Array, is_whole: bool) -> None:
    least, most = _RANGES[field]
    if not (values.min() >= least and values.max() <= most):
        cells.require(name, ~np.isnan(values), "not a number")
        cells.refuse(name, (values < least) | (values > most), f"not from {least:,} to {most:,}")
    if is_whole:
        cells.require(name, values == np.floor(values), "not a whole number")


def read_columns(cells: Cells, names: dict[str, str], dialect: Dialect) -> Columns:
    """``names`` has the heading of each field to be read. Times become microseconds."""
    c: Columns = {}
    for field in filter(names.__contains__, NUMERIC):
        values, is_time = _tidied(field, cells.numbers(names[field]), c), field in TIME_FIELDS
        is_whole = NUMERIC[field].type != "f8" and not (is_time and dialect.estimated)
        if is_time and dialect.time_unit > 1:
            values = values * dialect.time_unit
        is_cooked = field == "protocol" and "python" in dialect.name
        _check(cells, names[field], field, values * (values != COOKED_IP) if is_cooked else values, is_whole)
        c[field] = values
    return c


def converted(written: Columns, dialect: Dialect, rows: int) -> Columns:
    """Only the columns that are not all 0."""
    nothing, unread = np.zeros(rows), dialect.unread
    c = dict.fromkeys(NUMERIC, nothing) | dict.fromkeys(("icmp_type", "icmp_code"), nothing - 1)
    c |= {field: values for field, values in written.items() if field not in unread}
    if "protocol" not in written:  # only TCP has a window, and only TCP and UDP have ports
        c["protocol"] = np.select([c["fwd_window"] >= 0, c["dst_port"] > 0], [TCP, UDP], 0)
    if dialect.convert:
        dialect.convert(c)
    c |= dict.fromkeys(dialect.masked, nothing)
    return {field: values for field, values in c.items() if values is not nothing}


def store(c: Columns, flows: Array) -> None:
    for field, values in c.items():
        is_whole = FLOW[field].kind == "i"
        flows[field] = np.rint(np.minimum(values, _RANGES[field][1])) if is_whole else values


def id_is_reversed(cells: Cells, names: dict[str, str], flows: Array) -> Array:
    numbers = [
        pa.array(flows[field]).cast(pa.large_string()) for field in ("dst_port", "src_port", "protocol")
    ]
    ends = [cells.texts(names["dst_ip"]), cells.texts(names["src_ip"]), *numbers]
    backwards = pc.binary_join_element_wise(*ends, pa.scalar("-", pa.large_string()))
    is_symmetric = pc.and_(pc.equal(ends[0], ends[1]), pc.equal(ends[2], ends[3]))
    is_reversed = pc.and_not(pc.equal(cells.texts(names["flow_id"]), backwards), is_symmetric)
    return is_reversed.to_numpy(zero_copy_only=False)
