"""Our traffic as each CICFlowMeter revision would have written it, and as the reader would take it back."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from flowsight.capture.conversions import FLAGS, FLAGS_OF_2017, PADDED, SIDES, TCP_HEADER, Columns
from flowsight.capture.dialects import CORRECTED, CORRECTED_2022, MASTER, PYTHON, V2017, V2019, Dialect
from flowsight.capture.flow_columns import NUMERIC, converted, store
from flowsight.capture.flow_reader import settle
from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.packets import ACK, FIN, RST, SYN, TCP, UDP
from flowsight.capture.schema import FLOW, GRAINS, TO_THE_MINUTE, TO_THE_SECOND
from flowsight.training.dialect_meter import ENDS, Rows, meter_as
from flowsight.training.mixing import joined, merged

_BITS = dict(zip(("fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"), range(8), strict=True))
_KEPT = ("start", "src_hi", "src_lo", "dst_hi", "dst_lo")


class Mask(NamedTuple):
    """A dialect as one kind of file has it."""

    dialect: Dialect
    grain: int = 0  # TO_THE_SECOND or TO_THE_MINUTE
    is_padded: bool = False


MASKS = {
    "corrected": Mask(CORRECTED),
    "corrected-2022": Mask(CORRECTED_2022),
    "master": Mask(MASTER, TO_THE_SECOND),
    "v2019": Mask(V2019, TO_THE_SECOND),
    "v2018": Mask(V2017, TO_THE_SECOND),
    "v2017": Mask(V2017, TO_THE_MINUTE, is_padded=True),
    "python": Mask(PYTHON, TO_THE_SECOND, is_padded=True),
}


def _spell_as_python(c: Columns) -> None:
    """Deviations are the population's, and a single gap has no statistics."""
    counts = {f"{side}_length": c[f"{side}_packets"] for side in SIDES}
    counts |= {f"{side}_gap": c[f"{side}_packets"] - 1 for side in SIDES}
    counts["gap"] = c["fwd_packets"] + c["bwd_packets"] - 1
    for name, count in counts.items():
        c[f"{name}_std"] *= np.sqrt(np.maximum(count - 1, 0) / np.maximum(count, 1))
        for field in (field for field in c if field.startswith(name) and "gap" in name):
            c[field] *= count > 1
    c["fwd_data_packets"] = np.minimum(
        c["fwd_data_packets"], c["fwd_psh"] + c["fwd_packets"] * (c["protocol"] == UDP)
    )


def written(rows: Rows, dialect: Dialect) -> Columns:
    """The columns as the tool writes them, but with times in microseconds."""
    flows, ends = rows
    c = {field: flows[field].astype(np.float64) for field in NUMERIC}
    if dialect == PYTHON:
        _spell_as_python(c)
    elif dialect != CORRECTED:
        c["fwd_data_packets"] = np.maximum(
            c["fwd_data_packets"] - (ends["first_length"] > 0) * (dialect != V2019), 0
        )
        c["bwd_data_packets"] *= 0
    if dialect.is_original:
        is_tcp = c["protocol"] == TCP
        c["size_mean"] += ends["first_length"] / (c["fwd_packets"] + c["bwd_packets"])
        c["bwd_window"] = np.maximum(np.where(is_tcp, ends["last_window"], -1), -(dialect != MASTER)) * 1.0
        c["icmp_type"] = c["icmp_code"] = np.full(len(flows), -1.0)
    if dialect in (V2017, V2019):
        for column, flag in zip(FLAGS, FLAGS_OF_2017 if dialect == V2017 else FLAGS, strict=True):
            c[column] = (ends["first_flags"] >> _BITS[flag] & 1) * 1.0
        c["fwd_header_min"] *= dialect == V2017
    return c


def _read_back(rows: Rows, dialect: Dialect) -> Array:
    flows = np.zeros(len(rows.flows), FLOW)
    store(converted(written(rows, dialect), dialect, len(flows)), flows)
    for name in _KEPT:
        flows[name] = rows.flows[name]
    return flows


def _guessed_ends(flows: Array) -> Array:
    ends, packets = np.zeros(len(flows), ENDS), flows["fwd_packets"] + flows["bwd_packets"]
    opening = np.where(flows["ack"] < packets, SYN, SYN | ACK)
    lone = FIN * (flows["fin"] >= flows["fwd_packets"]) | RST * (flows["fwd_rst"] >= flows["fwd_packets"])
    ends["first_flags"] = np.where(
        flows["syn"] > 0, opening, lone | ACK * (flows["ack"] > flows["bwd_packets"])
    )
    ends["first_length"] = np.where(flows["syn"] > 0, 0, flows["fwd_length_mean"])
    ends["last_window"] = np.select([flows["bwd_packets"] == 0, flows["bwd_rst"] > 0], [-1, 0], 1)
    return ends


def rows_as(mask: Mask, packets: Array) -> Rows:
    """Packets must be in time order."""
    if mask.dialect in (CORRECTED, CORRECTED_2022):
        flows = joined(Meter("cicflowmeter", max(len(packets), 16)).flows([packets]))
        return Rows(flows, _guessed_ends(flows))
    return meter_as(mask.dialect, packets, mask.is_padded)


def _timed(flows: Array, mask: Mask) -> Array:
    flows["start"] -= flows["start"] % max(GRAINS[mask.grain], 1)
    flows["marks"] = mask.grain
    settle(flows, mask.dialect)
    return merged([flows])


def packets_through(mask: Mask, packets: Array) -> Array:
    """The flows that ``read_flow_file`` would give for that tool's file of these packets. There may be none."""
    return _timed(_read_back(rows_as(mask, packets), mask.dialect), mask)


def _cut_at_first_fin(flows: Array) -> None:
    """The other side's FIN and the last ACK go to a row of their own."""
    closes = (flows["fin"] >= 2) & (flows["fwd_packets"] > 2) & (flows["bwd_packets"] > 1)
    for side in SIDES:
        packets, size = flows[f"{side}_packets"], flows[f"{side}_bytes"].astype(np.float64)
        squares = (packets - 1) * flows[f"{side}_length_std"] ** 2 + size**2 / np.maximum(packets, 1)
        left = np.maximum(packets - closes, 1)
        flows[f"{side}_length_std"] = np.sqrt(
            np.maximum(squares - size**2 / left, 0) / np.maximum(left - 1, 1)
        )
        flows[f"{side}_header_bytes"] = flows[f"{side}_header_bytes"] * left // np.maximum(packets, 1)
        packets -= closes


def _pad(flows: Array) -> None:
    for side in SIDES:
        packets, padding = flows[f"{side}_packets"], PADDED - TCP_HEADER
        is_plain = (flows["protocol"] == TCP) & (flows[f"{side}_header_bytes"] <= TCP_HEADER * (packets + 1))
        has_options = flows[f"{side}_header_bytes"] > TCP_HEADER * packets
        bare = np.maximum(packets - flows[f"{side}_data_packets"] - has_options, 0) * is_plain
        flows[f"{side}_bytes"] += padding * bare
        flows[f"{side}_data_packets"] += bare
        flows[f"{side}_length_max"] = np.maximum(flows[f"{side}_length_max"], padding * (bare > 0))
        flows[f"{side}_length_min"][(bare > 0) & ~has_options] = padding


def _flows_as(mask: Mask, flows: Array) -> Array:
    """Without the packets, rows keep their bounds and their first packet is guessed. The 2019 build's
    and the port's own faults are nearly all undone by the reader, so they count as 2017's and master's.
    """
    dialect = {V2019: V2017, PYTHON: MASTER}.get(mask.dialect, mask.dialect)
    flows = flows.copy()
    if dialect.is_original:
        for name in ("protocol", "fwd_bytes", "bwd_bytes"):
            flows[name] *= np.isin(flows["protocol"], (TCP, UDP))
    if dialect == V2017:
        _cut_at_first_fin(flows)
        if mask.is_padded:
            _pad(flows)
    return _read_back(Rows(flows, _guessed_ends(flows)), dialect)


def flows_through(mask: Mask, flows: Array) -> Array:
    """Like ``packets_through``, but rougher. The flows are in the schema's meanings."""
    return _timed(_flows_as(mask, flows), mask)


def as_addressless_rows(flows: Array, random: Generator) -> Array:
    """Each flow as a file without addresses, in a dialect drawn for it, would give it. The order is kept."""
    masks = [MASKS[name] for name in ("corrected-2022", "master", "v2018", "v2017")]
    out, drawn = np.empty(len(flows), FLOW), random.integers(len(masks), size=len(flows))
    for number, mask in enumerate(masks):
        out[drawn == number] = _flows_as(mask, flows[drawn == number])
    for name in (*_KEPT[1:], "src_port"):
        out[name] = 0
    return out
