"""Gives later fragments the ports of their datagram's first, so that they join its flow."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array, Record, helper, layout
from flowsight.capture.packets import FIRST_FRAGMENT
from flowsight.capture.schema import SECOND
from flowsight.capture.table import (
    NONE,
    Queues,
    Table,
    dequeue,
    enqueue,
    find,
    insert,
    is_full,
    new_queues,
    new_table,
    oldest,
    remove,
    requeue,
)

MAX_DATAGRAMS = 16_384
REASSEMBLY_TIME = 30 * SECOND  # Linux's; after it the identification may be another datagram's

_DATAGRAM = layout(clock="i8", src_port="u2", dst_port="u2", protocol="u1", icmp_type="u1", icmp_code="u1")


class Datagrams(NamedTuple):
    table: Table
    by_age: Queues
    firsts: Array


def new_datagrams() -> Datagrams:
    return Datagrams(
        new_table(MAX_DATAGRAMS), new_queues(MAX_DATAGRAMS, 1), np.empty(MAX_DATAGRAMS, _DATAGRAM)
    )


@helper
def join_fragment(datagrams: Datagrams, packet: Record, clock: int) -> bool:
    """Completes a later fragment in place. False when its first has not been seen."""
    table, by_age = datagrams.table, datagrams.by_age
    key = (packet.src_hi, packet.src_lo, packet.dst_hi, packet.dst_lo, int(np.int64(packet.datagram)))
    slot = find(table, key)
    if packet.fragment != FIRST_FRAGMENT:
        if slot == NONE or clock - datagrams.firsts[slot].clock > REASSEMBLY_TIME:
            return False
        first = datagrams.firsts[slot]
        packet.src_port, packet.dst_port, packet.protocol = first.src_port, first.dst_port, first.protocol
        packet.icmp_type, packet.icmp_code = first.icmp_type, first.icmp_code
        return True
    if slot != NONE:
        requeue(by_age, 0, slot)
    else:
        if is_full(table):
            evicted = oldest(by_age, 0)
            dequeue(by_age, evicted)
            remove(table, evicted)
        slot = insert(table, key)
        enqueue(by_age, 0, slot)
    first = datagrams.firsts[slot]
    first.src_port, first.dst_port, first.protocol = packet.src_port, packet.dst_port, packet.protocol
    first.icmp_type, first.icmp_code, first.clock = packet.icmp_type, packet.icmp_code, clock
    return True
