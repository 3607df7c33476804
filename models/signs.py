"""Plain statistics of a frame, for the detectors that stand beside the network."""

import numpy as np

from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply
from flowsight.models.features import RESOLVED_GRAINS, grain_of
from flowsight.models.levels import ON
from flowsight.models.notable import UPLOAD_BYTES, is_administration, is_barrage
from flowsight.models.services import DNS, HOUSEKEEPING
from flowsight.models.views import View
from flowsight.models.windows import FRAME_ROWS, Frames

FEWEST_CALLS = 20
SHORTEST_PERIOD = SECOND  # connections closer than this are one call
STEADY_SHARE = 0.75  # calls at random times reach about 0.4
UPLOAD_SHARE = 0.9
FAN_OUT_SHARE = 0.8

# Each is a share, and 0 where the frame does not show the sign.
SIGNS = layout(periodicity="f8", bulk_upload="f8", packet_rate="f8", fan_out="f8", first_seen="f8")


@inline
def sort(values: Array) -> None:
    """In place, since kernels allocate nothing."""
    for at in range(1, len(values)):
        value, place = values[at], at
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value


@inline
def share_near_median(values: Array, low: float, high: float, slack: int) -> float:
    sort(values)
    median, near = values[len(values) // 2], 0
    for value in values:
        near += median * low - slack <= value <= median * high + slack
    return near / len(values)


@inline
def is_call(row: Record) -> bool:
    return row.own.syn > 0 and row.reply == Reply.DATA and row.service not in (DNS, HOUSEKEEPING)


@inline
def periodicity(rows: Array, times: Array, sizes: Array) -> float:
    """The share of gaps between new TCP connections that are within a jitter of 50%, if their sizes are alike."""
    calls = gaps = grain = 0
    for row in rows:
        if is_call(row):
            times[calls], sizes[calls] = row.start, row.fwd_bytes
            calls, grain = calls + 1, max(grain, grain_of(row))
    if calls < FEWEST_CALLS:
        return 0.0
    sort(times[:calls])
    for at in range(1, calls):
        if times[at] - times[at - 1] >= SHORTEST_PERIOD:
            times[gaps] = times[at] - times[at - 1]
            gaps += 1
    if gaps < FEWEST_CALLS - 1:
        return 0.0
    steady, alike = (
        share_near_median(times[:gaps], 0.5, 1.6, 0),
        share_near_median(sizes[:calls], 0.7, 1.4, 64),
    )
    is_resolved = times[gaps // 2] >= RESOLVED_GRAINS * grain
    return steady if is_resolved and min(steady, alike) >= STEADY_SHARE else 0.0


@inline
def fan_out(rows: Array) -> float:
    """The share of a full frame that is failed connections to the newest row's port, on changing peers."""
    failed = 0
    for at in range(1, len(rows)):
        row, above = rows[at], rows[at - 1]
        is_failure = row.own.syn > 0 and row.own.ack_share < ON and row.reply <= Reply.REFUSED
        failed += is_failure and row.dst_port == rows[len(rows) - 1].dst_port and row.dst_lo != above.dst_lo
    share = failed / (FRAME_ROWS - 1)
    return share if share >= FAN_OUT_SHARE else 0.0


@kernel
def write_signs(frames: Frames, out: Array, times: Array, sizes: Array) -> None:
    for at in range(len(frames.heads)):
        head, signs = frames.heads[at], out[at]
        if head.viewpoint == View.ORIGINATOR:
            signs.fan_out = fan_out(frames.rows[head.end - head.size : head.end])
        if head.viewpoint != View.CONVERSATION:
            continue
        signs.periodicity = periodicity(frames.rows[head.end - head.size : head.end], times, sizes)
        sent = received = packets = barrage = 0
        for row in frames.rows[head.end - head.fresh : head.end]:
            if row.reply != Reply.NONE:
                sent, received = sent + row.fwd_bytes, received + row.bwd_bytes
            packets += row.fwd_packets
            barrage += row.fwd_packets * is_barrage(row)
            signs.first_seen = max(signs.first_seen, 0.5 * is_administration(row))
        if sent >= UPLOAD_BYTES and sent >= UPLOAD_SHARE * (sent + received):
            signs.bulk_upload = sent / (sent + received)
        signs.packet_rate = barrage / max(packets, 1)


def read_signs(frames: Frames) -> Array:
    out = np.zeros(len(frames.heads), SIGNS)
    write_signs(frames, out, np.empty(FRAME_ROWS, np.int64), np.empty(FRAME_ROWS, np.int64))
    return out
