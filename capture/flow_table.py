"""The meter's kernel: which flow a packet joins, and when that flow leaves.

A *connection* is what is known about one key. It outlives its flows, because the next flow on the key
takes its direction from it. While a flow is open its connection waits in a timer queue; every queue has
one fixed delay, so each is in deadline order.
"""

from typing import NamedTuple

import numpy as np

from flowsight.capture.clock import CLOCK, advance
from flowsight.capture.decoder import is_tunnel
from flowsight.capture.fragments import Datagrams, join_fragment, new_datagrams
from flowsight.capture.intrinsics import prefetch
from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.packets import (
    ACK,
    FIN,
    ICMP,
    ICMPV6,
    IGMP,
    LATER_FRAGMENT,
    PACKET,
    RST,
    SCTP,
    SYN,
    TCP,
    UDP,
    WHOLE,
)
from flowsight.capture.schema import SECOND
from flowsight.capture.statistics import TOTALS, record_packet, write_measures
from flowsight.capture.table import (
    LOOK_AHEAD,
    NONE,
    Key,
    Queues,
    Table,
    dequeue,
    enqueue,
    expect,
    find,
    following,
    foresee,
    insert,
    is_full,
    key_of,
    new_queues,
    new_table,
    oldest,
    remove,
    requeue,
)

FLOW_TIMEOUT = 120 * SECOND  # CICFlowMeter's, from a flow's first packet
REORDERING = 5 * SECOND  # a timed-out flow waits this long for packets that are out of order
FIRST_CHECK = 2 * SECOND  # live: time for an answer, or for the last packets of a close
SLICE = 10 * SECOND  # live: a long flow leaves in slices of this length
MIRROR_DELAY = 5_000  # live: microseconds within which an equal packet is a mirror port's copy
NEVER = 1 << 62

NEW, CLOSING, SLICING, CONTINUING, TIMING_OUT, REMEMBERED = range(6)  # the queues
DELAYS = (FIRST_CHECK, FIRST_CHECK, SLICE - FIRST_CHECK, SLICE, FLOW_TIMEOUT + REORDERING)
OPEN, FIN_SEEN, BOTH_FINS_SEEN, CLOSED = range(4)
RECENT = 4  # packets of a connection that are compared to find copies

CONNECTION = layout(
    deadline="i8",
    last="i8",
    recent_times=("u4", RECENT),  # the low bits of the clock
    recent_digests=("i4", RECENT),
    totals="i4",  # the open flow's place in the pool; NONE while it has one packet
    syn_sequence="u4",  # of the latest SYN that opened a flow
    queue="u1",
    tcp_state="u1",
    low_originates="?",  # the key's first endpoint is the originator
    low_came_first="?",
    recent_next="u1",
    handshake_seen="?",
    is_retry="?",
)
# All that totals take from a packet. A flood's flows never get a second one, and so never need totals.
LONE_PACKET = layout(
    payload="i4", window="u2", header="u1", flags="u1", icmp_type="u1", icmp_code="u1", forward="?"
)
METER_STATE = layout(
    clock=CLOCK,
    next_deadline="i8",  # no timer is earlier
    pool_touched="i8",
    pool_spare="i8",
    live="?",
    doubled_packets="i8",
    orphan_fragments="i8",
    late_packets="i8",
    unread_tunnels="i8",
    early_exports="i8",
    forgotten_connections="i8",
)


class FlowTable(NamedTuple):
    table: Table
    queues: Queues
    connections: Array
    lone_packets: Array
    pool: Array  # totals of open flows, with one of zeros at the end
    spare_totals: Array
    datagrams: Datagrams
    packet: Array  # a copy to normalise, so that the caller's packets stay as they are
    state: Array


def new_flow_table(capacity: int, live: bool) -> FlowTable:
    state = np.zeros(1, METER_STATE)
    state["live"], state["next_deadline"] = live, NEVER
    return FlowTable(
        new_table(capacity),
        new_queues(capacity, REMEMBERED + 1),
        np.zeros(capacity, CONNECTION),
        np.empty(capacity, LONE_PACKET),
        np.zeros(capacity + 1, TOTALS),
        np.empty(capacity, np.int32),
        new_datagrams(),
        np.empty(1, PACKET),
        state,
    )


@inline
def swapped(first: int, second: int, swap: bool) -> tuple[int, int]:
    """Without a branch, since no processor can predict a packet's direction."""
    difference = (first ^ second) * swap
    return first ^ difference, second ^ difference


@inline
def flow_key(packet: Record) -> tuple[Key, bool]:
    """The key, lower endpoint first, and whether that endpoint sent the packet."""
    src_port, dst_port = int(np.int64(packet.src_port)), int(np.int64(packet.dst_port))
    protocol = int(np.int64(packet.protocol)) << 32
    from_low = (packet.src_hi < packet.dst_hi) | (packet.src_hi == packet.dst_hi) & (
        (packet.src_lo < packet.dst_lo) | (packet.src_lo == packet.dst_lo) & (src_port <= dst_port)
    )
    low_hi, high_hi = swapped(packet.dst_hi, packet.src_hi, from_low)
    low_lo, high_lo = swapped(packet.dst_lo, packet.src_lo, from_low)
    low_port, high_port = swapped(dst_port, src_port, from_low)
    return (low_hi, low_lo, high_hi, high_lo, protocol | low_port << 16 | high_port), from_low


@inline
def schedule(flows: FlowTable, slot: int, queue: int, now: int) -> None:
    connection, state = flows.connections[slot], flows.state[0]
    connection.queue, connection.deadline = queue, now + DELAYS[queue]
    state.next_deadline = min(state.next_deadline, connection.deadline)
    requeue(flows.queues, queue, slot)


@inline
def next_timer(flows: FlowTable) -> tuple[int, int]:
    """The open flow with the earliest deadline, and that deadline."""
    earliest, deadline = NONE, NEVER
    for queue in range(REMEMBERED):
        slot = oldest(flows.queues, queue)
        if slot != NONE and flows.connections[slot].deadline < deadline:
            earliest, deadline = slot, flows.connections[slot].deadline
    return earliest, deadline


@inline
def totals_of(flows: FlowTable, slot: int) -> Record:
    """Of an open flow. They are made from its first packet when first asked for."""
    connection, state = flows.connections[slot], flows.state[0]
    if connection.totals == NONE:
        if state.pool_spare:
            state.pool_spare -= 1
            connection.totals = flows.spare_totals[state.pool_spare]
        else:
            connection.totals = state.pool_touched
            state.pool_touched += 1
        flows.pool[connection.totals] = flows.pool[len(flows.pool) - 1]
        lone = flows.lone_packets[slot]
        record_packet(flows.pool[connection.totals], lone, connection.last, lone.forward)
    return flows.pool[connection.totals]


@inline
def expect_totals(flows: FlowTable, slot: int) -> None:
    prefetch(flows.pool, max(flows.connections[slot].totals, 0))


@inline
def export(flows: FlowTable, slot: int, clock: int, flow: Record) -> None:
    connection, state, totals = flows.connections[slot], flows.state[0], totals_of(flows, slot)
    low_hi, low_lo, high_hi, high_lo, rest = key_of(flows.table, slot)
    low, high = (low_hi, low_lo, rest >> 16 & 0xFFFF), (high_hi, high_lo, rest & 0xFFFF)
    flow.src_hi, flow.src_lo, flow.src_port = low if connection.low_originates else high
    flow.dst_hi, flow.dst_lo, flow.dst_port = high if connection.low_originates else low
    flow.protocol, flow.id_reversed = rest >> 32, connection.low_originates != connection.low_came_first
    flow.clock, flow.start = clock, totals.start
    flow.handshake_seen, flow.is_retry = connection.handshake_seen, connection.is_retry
    flow.marks = 0
    state.unread_tunnels += is_tunnel(flow.protocol, flow.dst_port)
    write_measures(totals, flow)
    flows.spare_totals[state.pool_spare] = connection.totals
    state.pool_spare += 1
    connection.queue = REMEMBERED
    requeue(flows.queues, REMEMBERED, slot)


@inline
def is_under_way(flows: FlowTable, slot: int) -> bool:
    """At its first check: answered, and either TCP or still talking."""
    connection, totals = flows.connections[slot], totals_of(flows, slot)
    answered = totals.fwd.lengths.count > 0 and totals.bwd.lengths.count > 0
    is_tcp = flows.table.keys[slot, 4] >> 32 == TCP
    return answered and connection.tcp_state != CLOSED and (is_tcp or totals.last - totals.start > SECOND)


@inline
def fire_timers(flows: FlowTable, now: int, out: Array, count: int) -> int:
    """Exports flows whose deadline is before ``now``, as far as there is room."""
    while True:
        slot, deadline = next_timer(flows)
        flows.state[0].next_deadline = deadline
        if deadline >= now or count == len(out):
            return count
        upcoming = following(flows.queues, slot)
        if upcoming != NONE:
            expect_totals(flows, upcoming)
        if flows.connections[slot].queue == NEW and is_under_way(flows, slot):
            schedule(flows, slot, SLICING, deadline)
        else:
            export(flows, slot, deadline, out[count])
            count += 1


@inline
def is_copy(connection: Record, packet: Record, from_low: bool, clock: int) -> bool:
    """Each packet excuses one copy only, so a flood of equal packets still counts."""
    digest = np.int32(packet.digest << 2 | from_low << 1 | 1)
    for at in range(RECENT):
        age = (clock - connection.recent_times[at]) & 0xFFFFFFFF
        if connection.recent_digests[at] == digest and age <= MIRROR_DELAY:
            connection.recent_digests[at] = 0
            return True
    at = connection.recent_next % RECENT
    connection.recent_digests[at], connection.recent_times[at] = digest, clock
    connection.recent_next += 1
    return False


@inline
def ends_flow(connection: Record, totals: Record, packet: Record, time: int, live: bool) -> bool:
    if (
        packet.protocol in (ICMP, ICMPV6)
        and packet.icmp_type != totals.icmp_type
        and packet.icmp_code != totals.icmp_code
    ):
        return True
    reopened = connection.tcp_state == CLOSED and packet.flags & SYN != 0
    return reopened or (not live and time - totals.start > FLOW_TIMEOUT)


@inline
def starts_afresh(connection: Record, packet: Record, time: int, live: bool) -> bool:
    """Whether the next flow on a key takes its direction from this packet rather than from the last flow."""
    if packet.protocol == TCP:
        return packet.flags & SYN != 0 and (live or connection.tcp_state == CLOSED)
    keeps_direction = packet.protocol == UDP or (live and packet.protocol not in (ICMP, ICMPV6))
    return not keeps_direction or time - connection.last > FLOW_TIMEOUT


@inline
def note_opening(connection: Record, packet: Record, time: int) -> None:
    is_syn = packet.flags & (SYN | ACK) == SYN
    is_recent = connection.handshake_seen and time - connection.last <= FLOW_TIMEOUT
    connection.is_retry = is_syn and is_recent and packet.datagram == connection.syn_sequence
    connection.handshake_seen |= packet.flags & SYN != 0
    if is_syn:
        connection.syn_sequence = packet.datagram


@inline
def open_flow(flows: FlowTable, slot: int, fresh: bool, packet: Record, from_low: bool) -> None:
    connection, state = flows.connections[slot], flows.state[0]
    if fresh:
        connection.low_originates = from_low != (packet.flags & (SYN | ACK) == SYN | ACK)
    connection.tcp_state, connection.totals = OPEN, NONE
    schedule(flows, slot, (NEW if fresh else CONTINUING) if state.live else TIMING_OUT, state.clock.now)


@inline
def update_tcp_state(connection: Record, totals: Record, flags: int) -> None:
    if flags & FIN:
        if connection.tcp_state == OPEN:
            connection.tcp_state = FIN_SEEN
        elif connection.tcp_state == FIN_SEEN and totals.fwd.fin and totals.bwd.fin:
            connection.tcp_state = BOTH_FINS_SEEN
    elif flags & RST or (flags & ACK and connection.tcp_state == BOTH_FINS_SEEN):
        connection.tcp_state = CLOSED


@inline
def join_flow(flows: FlowTable, slot: int, packet: Record, time: int, from_low: bool) -> None:
    """A flow that has a packet has its totals by now. For a new one, NONE indexes the zeros at the pool's end."""
    connection, state = flows.connections[slot], flows.state[0]
    totals, is_first = flows.pool[connection.totals], connection.totals == NONE
    forward = from_low == connection.low_originates
    if state.live:
        time = max(time, totals.last)
    elif packet.src_lo == packet.dst_lo and packet.src_hi == packet.dst_hi:
        forward = True  # CICFlowMeter compares addresses alone
    if is_first:
        lone = flows.lone_packets[slot]
        lone.payload, lone.header = packet.payload, packet.header
        lone.window, lone.flags = packet.window, packet.flags
        lone.icmp_type, lone.icmp_code, lone.forward = packet.icmp_type, packet.icmp_code, forward
    else:
        record_packet(totals, packet, time, forward)
    connection.last = time
    if state.live or not is_first:
        update_tcp_state(connection, totals, packet.flags)
    is_closing = connection.tcp_state >= BOTH_FINS_SEEN and connection.queue in (SLICING, CONTINUING)
    if is_closing and connection.deadline > state.clock.now + FIRST_CHECK:
        schedule(flows, slot, CLOSING, state.clock.now)


@inline
def normalise(flows: FlowTable, packet: Record) -> None:
    """Applies the policy's view of fragments and of protocols without ports."""
    state = flows.state[0]
    if not state.live:
        if packet.fragment == LATER_FRAGMENT or packet.protocol not in (TCP, UDP, ICMP, ICMPV6, IGMP, SCTP):
            packet.protocol = packet.payload = packet.flags = packet.window = 0
    elif packet.fragment != WHOLE and not join_fragment(flows.datagrams, packet, state.clock.now):
        packet.protocol = packet.flags = packet.window = 0
        state.orphan_fragments += 1


@inline
def expect_after(flows: FlowTable, slot: int) -> None:
    """A full table loses the next in this slot's queue soon."""
    upcoming = following(flows.queues, slot)
    if upcoming != NONE:
        expect(flows.table, key_of(flows.table, upcoming))


@inline
def meter_packet(flows: FlowTable, packet: Record, time: int, flow: Record) -> bool:
    """True when a flow had to leave, which is then in ``flow``."""
    state = flows.state[0]
    normalise(flows, packet)
    key, from_low = flow_key(packet)
    slot = find(flows.table, key)
    is_new = slot == NONE
    leaving = NONE
    if is_new and is_full(flows.table):
        if oldest(flows.queues, REMEMBERED) == NONE:
            leaving = next_timer(flows)[0]
            state.early_exports += 1
            expect_after(flows, leaving)
    elif not is_new:
        connection = flows.connections[slot]
        if state.live and is_copy(connection, packet, from_low, state.clock.now):
            state.doubled_packets += 1
            return False
        if connection.queue != REMEMBERED and ends_flow(
            connection, totals_of(flows, slot), packet, time, state.live
        ):
            leaving = slot
    if leaving != NONE:
        export(flows, leaving, state.clock.now, flow)
    if is_new:
        slot = add_connection(flows, key, packet, from_low)
    connection = flows.connections[slot]
    if connection.queue == REMEMBERED:
        note_opening(connection, packet, time)
        open_flow(
            flows, slot, is_new or starts_afresh(connection, packet, time, state.live), packet, from_low
        )
    if is_new:
        connection.low_came_first = connection.low_originates
    join_flow(flows, slot, packet, time, from_low)
    return leaving != NONE


@inline
def add_connection(flows: FlowTable, key: Key, packet: Record, from_low: bool) -> int:
    state = flows.state[0]
    if is_full(flows.table):
        forgotten = oldest(flows.queues, REMEMBERED)
        expect_after(flows, forgotten)
        dequeue(flows.queues, forgotten)
        remove(flows.table, forgotten)
        state.forgotten_connections += 1
    slot = insert(flows.table, key)
    connection = flows.connections[slot]
    connection.queue, connection.handshake_seen = REMEMBERED, False
    enqueue(flows.queues, REMEMBERED, slot)
    for at in range(RECENT):
        connection.recent_digests[at] = 0
    if state.live:
        is_copy(connection, packet, from_low, state.clock.now)
    return slot


@kernel
def meter_packets(
    flows: FlowTable, packets: Array, at: int, until: int, out: Array, count: int
) -> tuple[int, int]:
    """Meters ``packets[at:]``, then fires timers up to the clock time ``until``.

    Stops early when ``out`` is full. Returns the next packet's index and the number of flows in ``out``.
    """
    state = flows.state[0]
    while count < len(out):
        time = 0
        if at < len(packets):
            soon, sooner = foresee(flows.table, flow_key(packets[min(at + LOOK_AHEAD, len(packets) - 1)])[0])
            prefetch(flows.connections, soon)
            expect_totals(flows, sooner)
            time = packets[at].time_ns // 1000
            advance(state.clock, time)
        now = state.clock.now if at < len(packets) else until
        if now > state.next_deadline:
            count = fire_timers(flows, now, out, count)
        if at == len(packets) or count == len(out):
            break
        state.late_packets += state.clock.is_late
        flows.packet[0] = packets[at]
        count += meter_packet(flows, flows.packet[0], time, out[count])
        at += 1
    return at, count
