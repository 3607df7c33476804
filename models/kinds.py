"""The kinds of attack, and the least that traffic must show before it can be called one.

These conditions are definitions, not detectors: much normal traffic meets them. The network chooses
between "normal" and the kinds that they leave open, and a frame that leaves none open is not scored.
"""

from enum import IntEnum

from flowsight.capture.jit import Record, inline, layout
from flowsight.capture.packets import TCP
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply, is_stray_reply
from flowsight.models.services import DNS, HOUSEKEEPING, OTHER, REMOTE_SHELL, WEB, WINDOWS_ADMIN
from flowsight.models.views import View


class Kind(IntEnum):
    PORT_SCAN = 0
    HOST_SWEEP = 1
    FLOOD = 2
    SLOW_DOS = 3
    PASSWORD_GUESSING = 4
    WEB_ATTACK = 5
    COMMAND_AND_CONTROL = 6
    DNS_ABUSE = 7
    LATERAL_MOVEMENT = 8
    EXFILTRATION = 9
    ANOMALY = 10

    @property
    def label(self) -> str:
        return self.name.lower()


KINDS = {kind.label: kind for kind in Kind}

CONDITIONS = {
    Kind.PORT_SCAN: "8 ports of one peer, or 15 ports that gave no data",
    Kind.HOST_SWEEP: "6 peers on one port that gave no data, or 15 on a port that is not for the web or chores",
    Kind.FLOOD: "To one host: 25 flows at 10 a second, 2,000 web requests at 200, or a crowd's "
    "5,000 unanswered packets",
    Kind.SLOW_DOS: "20 TCP connections to one service, and 20 of its flows left open",
    Kind.PASSWORD_GUESSING: "5 connections to one service, not DNS or housekeeping, answered with data",
    Kind.WEB_ATTACK: "5 TCP connections to a web or unlisted port that were answered with data",
    Kind.COMMAND_AND_CONTROL: "8 flows of one conversation over 30 s, other than DNS and housekeeping",
    Kind.DNS_ABUSE: "40 packets to DNS ports",
    Kind.LATERAL_MOVEMENT: "2 kB sent in one flow to a Windows administration or remote shell port, and data back",
    Kind.EXFILTRATION: "1 MB sent in one conversation",
    Kind.ANOMALY: "Any frame",
}

# What a frame holds of one peer, one port or one conversation, kept at the first row that has it.
GROUP = layout(
    peer="i8",  # the first row with this row's peer
    port="i8",
    conversation="i8",
    previous="i8",  # the conversation's row before this one
    gap="i8",  # the time since that row
    ports_on_peer="i8",
    flows_with_peer="i8",
    requests="i8",  # packets with payload to the peer's web ports
    peer_first="i8",
    peer_last="i8",
    peers_on_port="i8",
    silent_peers="i8",
    open_on_port="i8",
    flows="i8",
    connections="i8",
    open_flows="i8",
    answered="i8",
    bytes_sent="i8",
    first="i8",
    last="i8",
)
CROWD_SHARE = 12  # a peer with at most this many of a frame's flows is one of a crowd
WHOLE_FRAME = layout(
    crowd_flows="i8",
    silent_ports="i8",
    dns_packets="i8",
    unanswered_packets="i8",
    sessions="i8",
    first="i8",
    last="i8",
)


@inline
def is_flood(flows: int, span: int) -> bool:
    return flows >= 25 and span <= flows * SECOND // 10


@inline
def open_kinds(row: Record, view: int, peer: Record, port: Record, talk: Record, frame: Record) -> int:
    """One bit for each kind that this row could be part of. ``talk`` is its conversation."""
    is_tcp, service = row.protocol == TCP, row.service
    if view == View.RESPONDER:
        if peer.flows_with_peer > CROWD_SHARE or frame.crowd_flows < 25:
            return 0  # a source that stands out is judged by its own frames
        flood = is_flood(frame.crowd_flows, frame.last - frame.first) or frame.unanswered_packets >= 5000
        slow = is_tcp and port.open_on_port >= 20
        return flood << Kind.FLOOD | slow << Kind.SLOW_DOS
    if is_stray_reply(row):
        return 1 << Kind.ANOMALY
    is_chore, has_data = service in (DNS, HOUSEKEEPING), row.reply == Reply.DATA
    repeated, span = has_data and talk.answered >= 5, peer.peer_last - peer.peer_first
    is_wide = port.silent_peers >= 6 or (port.peers_on_port >= 15 and not is_chore and service != WEB)
    is_hammered = peer.requests >= 2000 and span + row.duration <= peer.requests * SECOND // 200
    return (
        (peer.ports_on_peer >= 8 or (not has_data and frame.silent_ports >= 15)) << Kind.PORT_SCAN
        | is_wide << Kind.HOST_SWEEP
        | (is_flood(peer.flows_with_peer, span) or is_hammered) << Kind.FLOOD
        | (is_tcp and talk.connections >= 20 and talk.open_flows >= 20) << Kind.SLOW_DOS
        | (repeated and not is_chore) << Kind.PASSWORD_GUESSING
        | (repeated and is_tcp and service in (WEB, OTHER)) << Kind.WEB_ATTACK
        | (not is_chore and talk.flows >= 8 and talk.last - talk.first >= 30 * SECOND)
        << Kind.COMMAND_AND_CONTROL
        | (service == DNS and frame.dns_packets >= 40) << Kind.DNS_ABUSE
        | (frame.sessions > 0 and has_data and service in (WINDOWS_ADMIN, REMOTE_SHELL))
        << Kind.LATERAL_MOVEMENT
        | (talk.bytes_sent >= 1_000_000) << Kind.EXFILTRATION
        | 1 << Kind.ANOMALY
    )
