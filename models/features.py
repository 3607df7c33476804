"""A flow as one row of a frame: its own features, and the facts that evidence needs.

No feature is an address, a port number, a TTL or a window size: those name a network, not an attack.
"""

import numpy as np

from flowsight.capture.clock import MAX_CLOCK
from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.packets import ICMP, ICMPV6, MAX_TIME_NS, TCP, UDP
from flowsight.capture.schema import COARSE, GRAINS
from flowsight.models.direction import Reply, is_attempt, is_backwards, reply_of, serves
from flowsight.models.levels import ON, bytes_level, count_level, share_level, time_level
from flowsight.models.services import DNS, HOUSEKEEPING, SERVICE_OF_PORT

_SIDE_FEATURES = {
    "packets": "Packets from the {}",
    "bytes": "Payload bytes from the {}",
    "length_max": "The {}'s largest payload",
    "length_mean": "The {}'s mean payload",
    "length_std": "Deviation of the {}'s payloads",
    "gap_mean": "Mean gap between the {}'s packets",
    "data_share": "Share of the {}'s packets that carry payload",
    "reset": "The {} sent RST",
}
FLOW_FEATURES = {
    "present": "The row holds a flow; this is the frame's mask",
    "tcp": "TCP",
    "udp": "UDP",
    "icmp_request": "ICMP or ICMPv6 echo or timestamp request",
    "dns": "To a DNS port",
    "web": "To a web port",
    "remote_shell": "To a port for SSH, Telnet, RDP or VNC",
    "windows_admin": "To a port for RPC, SMB or WinRM",
    "login": "To a port for FTP, mail, a directory or a database",
    "housekeeping": "To a port for DHCP, NTP, SNMP or discovery",
    "from_service": "From a service's port to one that is not",
    "duration": "Duration",
    "gap_mean": "Mean gap between packets",
    "gap_std": "Deviation of the gaps",
    "gap_max": "Longest gap",
    "syn": "Packets with SYN, up to 4",
    "fin": "Packets with FIN, up to 2",
    "ack_share": "Share of packets with ACK",
    "answered": "The responder sent something",
    "upload_share": "The originator's share of the payload",
    **{
        f"{side}_{name}": meaning.format(who)
        for side, who in (("fwd", "originator"), ("bwd", "responder"))
        for name, meaning in _SIDE_FEATURES.items()
    },
}
CONTEXT_FEATURES = {
    "responder_view": "The frame holds flows to one host",
    "conversation_view": "The frame holds one conversation",
    "since_last": "Time since the row above started",
    "since_last_alike": "Time since the last flow of this conversation started",
    "regularity": "How close that time is to the one before it",
    "new_peer": "First row with this peer",
    "new_port": "First row with this port",
    "same_connection": "A slice or retry of an earlier row's connection",
    "same_size": "As many bytes sent as in the conversation's last flow, or else the row above",
    "ports_on_peer": "Ports of this peer in the frame",
    "peers_on_port": "Peers on this port in the frame",
    "connections": "Connections of this conversation in the frame",
    "overlap": "Earlier rows still open when this one started",
    "volume": "Flows that the frame speaks for, up to 100: it tells a burst from a sustained run",
}
FEATURES = FLOW_FEATURES | CONTEXT_FEATURES
FEATURE_VERSION = 1  # raised whenever a feature's meaning changes, since checkpoints depend on it
PIXELS = layout(**dict.fromkeys(FEATURES, "u1"))  # one row of a frame

# The flow columns that rows are made of.
COLUMNS_READ = (
    *("duration", "gap_mean", "gap_std", "gap_max", "syn", "fin", "ack", "icmp_type", "icmp_code"),
    *(
        f"{side}_{name}"
        for side in ("fwd", "bwd")
        for name in (
            "packets",
            "bytes",
            "length_max",
            "length_mean",
            "length_std",
            "gap_mean",
            "data_packets",
            "rst",
        )
    ),
)


_FIRST_SERVICE, _FWD, _BWD = (list(FEATURES).index(name) for name in ("dns", "fwd_packets", "bwd_packets"))
OWN_FEATURES = len(FLOW_FEATURES)
RESOLVED_GRAINS = 2  # a shorter gap between coarse times says nothing of regularity
_MAX_DURATION = 2**32 - 1
LAST_CLOCK = 2 * MAX_CLOCK  # a meter's timers run a little past the end of its clock

ROW = layout(
    clock="i8",
    start="i8",
    serial="i8",  # the flow's place in the input
    src_hi="i8",
    src_lo="i8",
    dst_hi="i8",
    dst_lo="i8",
    fwd_bytes="i8",
    bwd_bytes="i8",
    duration="u4",
    fwd_packets="i4",
    bwd_packets="i4",
    src_port="u2",  # for ICMP, the type
    dst_port="u2",  # for ICMP, the code
    protocol="u1",
    service="u1",
    reply="u1",
    character="u1",  # set by the window that holds the row
    own=layout(**dict.fromkeys(FLOW_FEATURES, "u1")),
)
OWN_AT = ROW.itemsize - OWN_FEATURES


@inline
def write_side(levels: Array, at: int, counts: tuple[int, ...], statistics: tuple[float, ...]) -> None:
    packets, size, data_packets, resets = counts
    length_max, length_mean, length_std, gap_mean = statistics
    levels[at], levels[at + 1] = count_level(packets), bytes_level(size)
    levels[at + 2], levels[at + 3] = count_level(length_max), count_level(length_mean)
    levels[at + 4], levels[at + 5] = count_level(length_std), time_level(gap_mean)
    levels[at + 6], levels[at + 7] = share_level(data_packets, packets), ON * (resets > 0)


@inline
def write_row(flow: Record, row: Record, levels: Array) -> None:
    """``levels`` is the row's own features as plain bytes."""
    f, own = flow, row.own
    src, dst = (f.src_hi, f.src_lo, f.src_port), (f.dst_hi, f.dst_lo, f.dst_port)
    fwd = (
        (f.fwd_packets, f.fwd_bytes, f.fwd_data_packets, f.fwd_rst),
        (f.fwd_length_max, f.fwd_length_mean, f.fwd_length_std, f.fwd_gap_mean),
    )
    bwd = (
        (f.bwd_packets, f.bwd_bytes, f.bwd_data_packets, f.bwd_rst),
        (f.bwd_length_max, f.bwd_length_mean, f.bwd_length_std, f.bwd_gap_mean),
    )
    if is_backwards(flow):
        src, dst, fwd, bwd = dst, src, bwd, fwd
    row.src_hi, row.src_lo, row.src_port = src
    row.dst_hi, row.dst_lo, row.dst_port = dst
    row.fwd_packets, row.fwd_bytes = fwd[0][:2]
    row.bwd_packets, row.bwd_bytes = bwd[0][:2]
    write_side(levels, _FWD, fwd[0], fwd[1])
    write_side(levels, _BWD, bwd[0], bwd[1])
    row.clock, row.start, row.protocol = f.clock, f.start, f.protocol
    row.duration = min(max(f.duration, 0), _MAX_DURATION)
    row.service, row.character = SERVICE_OF_PORT[row.dst_port], 0
    for service in range(DNS, HOUSEKEEPING + 1):
        levels[_FIRST_SERVICE + service - DNS] = ON * (row.service == service)
    own.from_service = ON * serves(row.src_port, row.dst_port)
    if f.protocol in (ICMP, ICMPV6):
        row.src_port, row.dst_port = max(f.icmp_type, 0), max(f.icmp_code, 0)

    own.tcp, own.udp = ON * (f.protocol == TCP), ON * (f.protocol == UDP)
    own.icmp_request = ON * (
        f.icmp_type in (8, 13) if f.protocol == ICMP else f.protocol == ICMPV6 and f.icmp_type == 128
    )
    own.duration, own.gap_mean = time_level(f.duration), time_level(f.gap_mean)
    own.gap_std, own.gap_max = time_level(f.gap_std), time_level(f.gap_max)
    own.syn, own.fin = share_level(f.syn, 4), share_level(f.fin, 2)
    own.ack_share = share_level(f.ack, f.fwd_packets + f.bwd_packets)
    own.answered = ON * (row.bwd_packets > 0)
    own.upload_share = share_level(row.fwd_bytes, row.fwd_bytes + row.bwd_bytes)
    row.reply = reply_of(row)
    own.present = (ON - (f.marks & COARSE)) * is_attempt(flow, row)


@inline
def grain_of(row: Record) -> int:
    """The microseconds within which a row's start is only an estimate. A row keeps that in ``present``."""
    return GRAINS[min(ON - row.own.present, len(GRAINS) - 1)]


@kernel
def write_rows(flows: Array, first_serial: int, rows: Array, raw: Array) -> None:
    for at in range(len(flows)):
        write_row(flows[at], rows[at], raw[at, OWN_AT:])
        rows[at].serial = first_serial + at


def is_within(values: Array, end: int) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) < end)


def are_possible(rows: Array) -> bool:
    """For rows that were stored or sent: later stages index with these values, add them up or make dates."""
    ends = {"clock": LAST_CLOCK, "start": MAX_TIME_NS // 1000 + 10**9, "reply": len(Reply)}
    ends |= {"fwd_packets": 1 << 31, "bwd_packets": 1 << 31, "fwd_bytes": 1 << 53, "bwd_bytes": 1 << 53}
    return all(is_within(rows[name], end) for name, end in ends.items())


def as_bytes(rows: Array) -> Array:
    """The rows as a matrix that shares their memory. Their own features start at column OWN_AT."""
    return rows.view(np.uint8).reshape(len(rows), ROW.itemsize)


def to_rows(flows: Array, first_serial: int = 0) -> Array:
    rows = np.empty(len(flows), ROW)
    write_rows(flows, first_serial, rows, as_bytes(rows))
    return rows
