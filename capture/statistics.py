"""What the meter adds up for each flow, and the columns that come of it."""

import math

from flowsight.capture.jit import Record, helper, inline, layout
from flowsight.capture.packets import ACK, CWR, ECE, FIN, ICMP, ICMPV6, PSH, RST, SYN, URG
from flowsight.capture.schema import SECOND

IDLE_GAP = 5 * SECOND  # CICFlowMeter's activity threshold
BURST_GAP = SECOND  # a longer gap ends a subflow and a bulk
BULK_PACKETS = 4

SERIES = layout(count="i8", total="i8", smallest="i8", largest="i8", squares="f8")  # squares: about the mean
SIDE = layout(
    lengths=SERIES,
    gaps=SERIES,
    last="i8",
    header_bytes="i8",
    last_data="i8",
    run_start="i8",  # a run is payload packets in one direction; a long one is a bulk
    run_bytes="i8",
    bulk_bytes="i8",
    bulk_time="i8",
    run_packets="i4",
    bulks="i4",
    bulk_packets="i4",
    data_packets="i4",
    psh="i4",
    urg="i4",
    rst="i4",
    fin="i4",
    window="u2",  # the first that is not 0
    header_min="u1",
)
TOTALS = layout(
    start="i8",
    last="i8",
    active_since="i8",
    syn="i4",
    ack="i4",
    cwr="i4",
    ece="i4",
    long_gaps="i4",
    first_window="u2",
    first_is_forward="?",
    icmp_type="u1",
    icmp_code="u1",
    gaps=SERIES,
    fwd=SIDE,
    bwd=SIDE,
    active=SERIES,
    idle=SERIES,
)


@inline
def ratio(amount: float, divisor: float) -> float:
    return amount / divisor if divisor else 0.0


@inline
def record(series: Record, value: int) -> None:
    """Welford's update, with the distance from the old mean kept whole so that nothing cancels."""
    count = series.count
    if count:
        distance = float(value * count - series.total)
        series.squares += distance * distance / (float(count) * (count + 1))
        series.smallest, series.largest = min(series.smallest, value), max(series.largest, value)
    else:
        series.smallest = series.largest = value
    series.count += 1
    series.total += value


@inline
def record_gap(totals: Record, time: int) -> None:
    gap = time - totals.last
    record(totals.gaps, gap)
    totals.long_gaps += gap > BURST_GAP
    if gap > IDLE_GAP:
        if totals.last > totals.active_since:
            record(totals.active, totals.last - totals.active_since)
        record(totals.idle, gap)
        totals.active_since = time


@inline
def record_data(side: Record, other: Record, time: int, payload: int) -> None:
    interrupted = other.data_packets > 0 and other.last_data > side.run_start
    if not side.run_packets or interrupted or time - side.last_data > BURST_GAP:
        side.run_start, side.run_packets, side.run_bytes = time, 0, 0
    side.run_packets += 1
    side.run_bytes += payload
    if side.run_packets == BULK_PACKETS:
        side.bulks += 1
        side.bulk_packets += BULK_PACKETS
        side.bulk_bytes += side.run_bytes
        side.bulk_time += time - side.run_start
    elif side.run_packets > BULK_PACKETS:
        side.bulk_packets += 1
        side.bulk_bytes += payload
        side.bulk_time += time - side.last_data
    side.last_data = time
    side.data_packets += 1


@inline
def record_packet(totals: Record, packet: Record, time: int, forward: bool) -> None:
    """Adds a packet to totals that began as zeros."""
    if totals.fwd.lengths.count + totals.bwd.lengths.count:
        record_gap(totals, time)
    else:
        totals.start = totals.active_since = time
        totals.first_window, totals.first_is_forward = packet.window, forward
        totals.icmp_type, totals.icmp_code = packet.icmp_type, packet.icmp_code
    side, other = (totals.fwd, totals.bwd) if forward else (totals.bwd, totals.fwd)
    if side.lengths.count:
        record(side.gaps, time - side.last)
    if packet.header and (packet.header < side.header_min or not side.header_min):
        side.header_min = packet.header
    totals.last = side.last = time
    record(side.lengths, packet.payload)
    side.header_bytes += packet.header
    if not side.window:
        side.window = packet.window
    if packet.payload:
        record_data(side, other, time, packet.payload)
    flags = packet.flags
    side.psh += flags & PSH != 0
    side.urg += flags & URG != 0
    side.rst += flags & RST != 0
    side.fin += flags & FIN != 0
    totals.syn += flags & SYN != 0
    totals.ack += flags & ACK != 0
    totals.cwr += flags & CWR != 0
    totals.ece += flags & ECE != 0


@inline
def summary(series: Record) -> tuple[float, float, int, int]:
    """Mean, standard deviation, largest and smallest."""
    if series.count < 2:
        return float(series.total), 0.0, series.largest, series.smallest
    return (
        series.total / series.count,
        math.sqrt(series.squares / (series.count - 1)),
        series.largest,
        series.smallest,
    )


@inline
def bulk_summary(side: Record) -> tuple[float, float, float]:
    if not side.bulks:
        return 0.0, 0.0, 0.0
    return (
        side.bulk_bytes / side.bulks,
        side.bulk_packets / side.bulks,
        ratio(side.bulk_bytes, side.bulk_time / SECOND),
    )


@inline
def write_all_lengths(fwd: Record, bwd: Record, flow: Record) -> None:
    """Pools the two directions' lengths."""
    count = fwd.count + bwd.count
    between = (ratio(fwd.total, fwd.count) - ratio(bwd.total, bwd.count)) ** 2 * fwd.count * bwd.count / count
    flow.length_variance = ratio(fwd.squares + bwd.squares + between, count - 1)
    flow.length_std = math.sqrt(flow.length_variance)
    flow.length_mean = flow.size_mean = (fwd.total + bwd.total) / count
    flow.length_max = max(fwd.largest, bwd.largest)
    both = fwd.count > 0 and bwd.count > 0
    flow.length_min = min(fwd.smallest, bwd.smallest) if both else max(fwd.smallest, bwd.smallest)


@helper
def write_measures(totals: Record, flow: Record) -> None:
    """Fills the columns from Flow Duration on. The flow's protocol must be set."""
    fwd, bwd = totals.fwd, totals.bwd
    flow.duration = totals.last - totals.start
    seconds = flow.duration / SECOND
    flow.fwd_packets, flow.bwd_packets = fwd.lengths.count, bwd.lengths.count
    flow.fwd_bytes, flow.bwd_bytes = fwd.lengths.total, bwd.lengths.total
    flow.fwd_length_mean, flow.fwd_length_std, flow.fwd_length_max, flow.fwd_length_min = summary(fwd.lengths)
    flow.bwd_length_mean, flow.bwd_length_std, flow.bwd_length_max, flow.bwd_length_min = summary(bwd.lengths)
    flow.fwd_segment_mean, flow.bwd_segment_mean = flow.fwd_length_mean, flow.bwd_length_mean
    write_all_lengths(fwd.lengths, bwd.lengths, flow)

    flow.byte_rate = (flow.fwd_bytes + flow.bwd_bytes) / seconds if seconds else -1.0
    flow.packet_rate = (flow.fwd_packets + flow.bwd_packets) / seconds if seconds else -1.0
    flow.fwd_packet_rate = ratio(flow.fwd_packets, max(seconds, 0.0))
    flow.bwd_packet_rate = ratio(flow.bwd_packets, max(seconds, 0.0))
    flow.down_up_ratio = ratio(flow.bwd_packets, flow.fwd_packets)

    flow.gap_mean, flow.gap_std, flow.gap_max, flow.gap_min = summary(totals.gaps)
    flow.fwd_gap_mean, flow.fwd_gap_std, flow.fwd_gap_max, flow.fwd_gap_min = summary(fwd.gaps)
    flow.bwd_gap_mean, flow.bwd_gap_std, flow.bwd_gap_max, flow.bwd_gap_min = summary(bwd.gaps)
    flow.fwd_gap_total, flow.bwd_gap_total = fwd.gaps.total, bwd.gaps.total
    flow.active_mean, flow.active_std, flow.active_max, flow.active_min = summary(totals.active)
    flow.idle_mean, flow.idle_std, flow.idle_max, flow.idle_min = summary(totals.idle)

    flow.fwd_psh, flow.bwd_psh, flow.psh = fwd.psh, bwd.psh, fwd.psh + bwd.psh
    flow.fwd_urg, flow.bwd_urg, flow.urg = fwd.urg, bwd.urg, fwd.urg + bwd.urg
    flow.fwd_rst, flow.bwd_rst, flow.rst = fwd.rst, bwd.rst, fwd.rst + bwd.rst
    flow.fin, flow.syn, flow.ack, flow.cwr, flow.ece = (
        fwd.fin + bwd.fin,
        totals.syn,
        totals.ack,
        totals.cwr,
        totals.ece,
    )

    flow.fwd_bulk_bytes, flow.fwd_bulk_packets, flow.fwd_bulk_rate = bulk_summary(fwd)
    flow.bwd_bulk_bytes, flow.bwd_bulk_packets, flow.bwd_bulk_rate = bulk_summary(bwd)
    flow.fwd_subflow_packets = ratio(flow.fwd_packets, totals.long_gaps)
    flow.fwd_subflow_bytes = ratio(flow.fwd_bytes, totals.long_gaps)
    flow.bwd_subflow_packets = ratio(flow.bwd_packets, totals.long_gaps)
    flow.bwd_subflow_bytes = ratio(flow.bwd_bytes, totals.long_gaps)

    flow.fwd_header_bytes, flow.bwd_header_bytes = fwd.header_bytes, bwd.header_bytes
    flow.fwd_data_packets, flow.bwd_data_packets = fwd.data_packets, bwd.data_packets
    flow.fwd_window, flow.bwd_window = totals.first_window if totals.first_is_forward else 0, bwd.window
    flow.fwd_header_min = fwd.header_min if totals.first_is_forward else 0
    flow.bwd_header_min = 0 if totals.first_is_forward else bwd.header_min
    is_icmp = flow.protocol in (ICMP, ICMPV6)
    flow.icmp_type = totals.icmp_type if is_icmp else -1
    flow.icmp_code = totals.icmp_code if is_icmp else -1
