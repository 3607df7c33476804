"""Meters packets as the original CICFlowMeter and its Python port do: where rows end, and what they count."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.conversions import ETHERNET_AND_IP, PADDED
from flowsight.capture.dialects import MASTER, PYTHON, V2017, V2019, Dialect
from flowsight.capture.flow_links import connection_keys
from flowsight.capture.flow_table import FLOW_TIMEOUT
from flowsight.capture.jit import Array, Record, helper, kernel, layout
from flowsight.capture.packets import FIN, IPV4_PREFIX, LATER_FRAGMENT, RST, TCP, UDP
from flowsight.capture.schema import FLOW, SECOND
from flowsight.capture.statistics import TOTALS, record_packet, write_measures

_MASTER, _V2019, _V2017, _PYTHON = range(4)
_RULES = {MASTER: _MASTER, V2019: _V2019, V2017: _V2017, PYTHON: _PYTHON}
_PYTHON_IDLE = 240 * SECOND

# What those tools write in place of flag counts and the first backward window.
ENDS = layout(first_flags="u1", first_length="i4", last_window="i4")


class Rows(NamedTuple):
    flows: Array
    ends: Array


@helper
def _write(totals: Record, source: Record, flow: Record) -> None:
    flow.src_hi, flow.src_lo, flow.src_port = source.src_hi, source.src_lo, source.src_port
    flow.dst_hi, flow.dst_lo, flow.dst_port = source.dst_hi, source.dst_lo, source.dst_port
    flow.protocol, flow.start, flow.clock = source.protocol, totals.start, totals.last
    write_measures(totals, flow)


@helper
def _fill_row(
    packets: Array, first: int, end: int, source: Record, rule: int, totals: Record, ends: Record
) -> tuple[int, bool]:
    """Returns the packet that opens the next row, and whether that row keeps this one's direction."""
    has_forward_fin, ends.last_window = False, -1
    ends.first_flags, ends.first_length = packets[first].flags, packets[first].payload
    for at in range(first, end):
        packet, time = packets[at], packets[at].time_ns // 1000
        forward = packet.src_lo == source.src_lo and (rule != _PYTHON or packet.src_port == source.src_port)
        if at == first:
            forward = rule != _V2019
            if rule == _PYTHON:
                record_packet(totals, packet, time, forward)
        elif time - totals.last > _PYTHON_IDLE if rule == _PYTHON else time - totals.start > FLOW_TIMEOUT:
            return at, True
        has_fin, has_rst = at > first and packet.flags & FIN != 0, at > first and packet.flags & RST != 0
        if rule == _MASTER and has_fin and forward:
            if not has_forward_fin:
                record_packet(totals, packet, time, forward)
            has_forward_fin = True
            continue
        record_packet(totals, packet, time, forward)
        if not forward:
            ends.last_window = packet.window
        is_last = has_fin or (rule == _MASTER and has_rst)
        if time - totals.start > FLOW_TIMEOUT if rule == _PYTHON else is_last:
            return at + 1, False
    return end, False


@kernel
def write_dialect_rows(packets: Array, bounds: Array, rule: int, totals: Array, out: Rows) -> int:
    """``packets[bounds[n] : bounds[n + 1]]`` are one key's. The last of ``totals`` stays zero."""
    count = 0
    for key in range(len(bounds) - 1):
        at = source = bounds[key]
        while at < bounds[key + 1]:
            totals[0] = totals[1]
            row = totals[0]
            at, keeps = _fill_row(packets, at, bounds[key + 1], packets[source], rule, row, out.ends[count])
            if row.fwd.lengths.count + row.bwd.lengths.count > 1:
                _write(row, packets[source], out.flows[count])
                count += 1
            source = source if keeps else at
    return count


def meter_as(dialect: Dialect, packets: Array, is_padded: bool) -> Rows:
    """In the order in which the rows end. ``is_padded`` says that short frames were captured with padding."""
    has_ports = np.isin(packets["protocol"], (TCP, UDP)) & (packets["fragment"] != LATER_FRAGMENT)
    is_read = (packets["src_hi"] == 0) & (packets["src_lo"] >> 32 == IPV4_PREFIX >> 32)
    packets = packets.copy()
    if dialect in (V2017, PYTHON):
        packets["payload"] = np.maximum(
            packets["payload"], (PADDED - packets["header"].astype(int)) * is_padded
        )
    if dialect == PYTHON:
        is_read &= has_ports
        packets["payload"] += packets["header"].astype(np.int32) + ETHERNET_AND_IP
    for name in ("protocol", "src_port", "dst_port", "payload", "header"):
        packets[name] *= has_ports
    packets = packets[is_read]
    keys = connection_keys(packets)
    order = np.argsort(keys, kind="stable")
    bounds = np.append(np.flatnonzero(np.diff(keys[order], prepend=-1)), len(keys))
    out = Rows(np.zeros(len(packets) + 1, FLOW), np.zeros(len(packets) + 1, ENDS))
    count = write_dialect_rows(packets.take(order), bounds, _RULES[dialect], np.zeros(2, TOTALS), out)
    by_end = np.argsort(out.flows["clock"][:count], kind="stable")
    return Rows(out.flows.take(by_end), out.ends.take(by_end))
