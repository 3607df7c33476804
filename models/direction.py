"""Who began a flow, what they got, and which flows are no attempt of anybody's."""

from enum import IntEnum

from flowsight.capture.jit import Record, inline
from flowsight.capture.packets import ICMP, ICMPV6, IPV4_PREFIX, TCP, UDP
from flowsight.capture.schema import ARTEFACT
from flowsight.models.levels import ON
from flowsight.models.services import OTHER, SERVICE_OF_PORT

_FIRST_UNPRIVILEGED_PORT = 1024
_FIRST_EPHEMERAL_PORT = 32768
_MOST_RETRIES = 8  # packets of one flow; more are a flood that keeps its sequence number


class Reply(IntEnum):
    """What the originator got."""

    NONE = 0
    REFUSED = 1
    NO_DATA = 2
    DATA = 3


@inline
def serves(port: int, other: int) -> bool:
    """Whether ``port`` is plainly the server's of the two."""
    if other == 0 or SERVICE_OF_PORT[other] != OTHER:
        return False
    return SERVICE_OF_PORT[port] != OTHER or 0 < port < _FIRST_UNPRIVILEGED_PORT <= other


@inline
def is_backwards(flow: Record) -> bool:
    """Whether the meter's source is not the side that began the exchange."""
    if flow.syn:  # a SYN-ACK that nothing asked for or followed is its sender's doing
        return flow.fwd_packets == 0 and flow.bwd_packets == flow.syn
    if flow.protocol != TCP:
        return flow.bwd_bytes > 0 and serves(flow.src_port, flow.dst_port)
    is_established = flow.fwd_bytes + flow.bwd_bytes > 0 or (flow.bwd_packets > 0 and not flow.bwd_rst)
    if flow.handshake_seen or not is_established:
        return False
    return serves(flow.src_port, flow.dst_port) or flow.src_port < _FIRST_EPHEMERAL_PORT <= flow.dst_port


@inline
def reply_of(row: Record) -> int:
    """A TCP sender that goes on to send data was answered, whether or not the sensor saw that."""
    if row.bwd_bytes > 0:
        return Reply.DATA.value
    if row.own.bwd_reset:
        return Reply.REFUSED.value
    if row.bwd_packets:
        return Reply.NO_DATA.value
    went_on = row.protocol == TCP and row.fwd_bytes > 0 and row.own.ack_share > 0 and row.fwd_packets > 2
    return Reply.DATA.value if went_on else Reply.NONE.value


@inline
def is_to_a_group(row: Record) -> bool:
    """Multicast or broadcast. Masks are unknown, so the latter is unanswered UDP to a nearby x.x.x.255."""
    if row.dst_hi != 0 or row.dst_lo >> 32 != IPV4_PREFIX >> 32:
        return row.dst_hi >> 56 == -1  # ff00::/8
    is_local_broadcast = row.dst_lo & 0xFF == 0xFF and row.dst_lo >> 16 == row.src_lo >> 16
    return row.dst_lo >> 28 & 0xF >= 0xE or (
        is_local_broadcast and row.protocol == UDP and not row.bwd_packets
    )


@inline
def is_attempt(flow: Record, row: Record) -> bool:
    """False for a flow that no window should hold."""
    fails_again = flow.is_retry and row.reply <= Reply.REFUSED and row.fwd_packets <= _MOST_RETRIES
    return not fails_again and not is_to_a_group(row) and not flow.marks & ARTEFACT


@inline
def is_stray_reply(row: Record) -> bool:
    """An answer whose question the sensor did not see: backscatter, reflection, or one-way capture."""
    own = row.own
    if row.protocol in (ICMP, ICMPV6):
        return not own.icmp_request
    if row.protocol == UDP:
        return own.from_service != 0 and row.fwd_bytes > 0
    if own.from_service and (own.ack_share or own.fwd_reset):
        return True
    is_bare = row.fwd_bytes == 0 and row.bwd_packets == 0
    return is_bare and (own.ack_share == ON if own.syn else own.fwd_reset != 0)
