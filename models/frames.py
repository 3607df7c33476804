"""Paints frames: each row's own features, and its context among the frame's other rows."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.table import NONE
from flowsight.models.direction import Reply
from flowsight.models.features import (
    FEATURES,
    OWN_AT,
    OWN_FEATURES,
    PIXELS,
    RESOLVED_GRAINS,
    as_bytes,
    grain_of,
)
from flowsight.models.kinds import CROWD_SHARE, GROUP, WHOLE_FRAME, open_kinds
from flowsight.models.levels import ON, ROWS_STEPS, VOLUME_STEPS, log_level, share_level, time_level
from flowsight.models.notable import is_administration
from flowsight.models.services import DNS, WEB
from flowsight.models.views import View, peer_of, service_of
from flowsight.models.windows import FRAME_ROWS, SMALLEST_FRAME, Frames

# What a graph needs to know of a frame.
NODE = layout(
    clock="i8",
    first_clock="i8",  # of its oldest and newest flow
    last_clock="i8",
    peer_hi="i8",  # its most frequent peer
    peer_lo="i8",
    viewpoint="i4",  # a View
    service="i4",
)


class Painted(NamedTuple):
    """The frames that leave a wanted kind open."""

    heads: Array
    rows: Array
    pixels: Array  # [frame, row, feature] of bytes
    row_kinds: Array  # [frame, row]: one bit for each kind that the row could be part of
    kinds: Array  # [frame]: the same for any of its rows
    nodes: Array


@inline
def place_row(rows: Array, at: int, view: int, groups: Array) -> bool:
    """Finds the row's peer, port and conversation among earlier rows. True for a connection seen before."""
    row, group = rows[at], groups[at]
    group.peer = group.port = group.conversation = at
    group.previous = NONE
    seen = False
    for earlier in range(at):
        same_peer = peer_of(rows[earlier], view) == peer_of(row, view)
        same_port = service_of(rows[earlier]) == service_of(row)
        if same_peer:
            group.peer = groups[earlier].peer
        if same_port:
            group.port = groups[earlier].port
        if same_peer and same_port:
            group.conversation, group.previous = groups[earlier].conversation, earlier
            seen |= rows[earlier].src_port == row.src_port
    return seen


@inline
def count_row(row: Record, at: int, seen: bool, groups: Array, frame: Record) -> None:
    group = groups[at]
    peer, port, talk = groups[group.peer], groups[group.port], groups[group.conversation]
    group.peer_first = group.peer_last = group.first = group.last = row.start
    is_open = (
        row.own.tcp != 0
        and row.own.answered != 0
        and not (row.own.fin | row.own.fwd_reset | row.own.bwd_reset)
    )
    peer.ports_on_peer += group.conversation == at
    peer.flows_with_peer += 1
    peer.requests += row.fwd_packets * row.own.fwd_data_share // ON if row.service == WEB else 0
    peer.peer_first, peer.peer_last = min(peer.peer_first, row.start), max(peer.peer_last, row.start)
    port.peers_on_port += group.conversation == at
    port.silent_peers += group.conversation == at and row.reply != Reply.DATA
    port.open_on_port += is_open
    talk.flows += 1
    talk.connections += not seen
    talk.open_flows += is_open
    talk.answered += not seen and row.reply == Reply.DATA
    talk.bytes_sent += row.fwd_bytes
    talk.first, talk.last = min(talk.first, row.start), max(talk.last, row.start)
    frame.silent_ports += group.port == at and row.reply != Reply.DATA
    frame.dns_packets += row.fwd_packets if row.service == DNS else 0
    frame.unanswered_packets += row.fwd_packets * (row.reply == Reply.NONE)
    frame.sessions += is_administration(row)
    frame.first, frame.last = min(frame.first, row.start), max(frame.last, row.start)


@inline
def known_gap(row: Record, earlier: Record, usual: int) -> int:
    """A gap that coarse times cannot resolve is masked by the usual one, which only the count of flows sets."""
    gap, grain = abs(row.start - earlier.start), max(grain_of(row), grain_of(earlier))
    return gap if gap >= grain else min(usual, grain)


@inline
def paint_context(rows: Array, at: int, view: int, groups: Array, frame: Record, pixel: Record) -> None:
    row, group, above = rows[at], groups[at], rows[max(at - 1, 0)]
    pixel.present = ON
    pixel.responder_view, pixel.conversation_view = (
        ON * (view == View.RESPONDER),
        ON * (view == View.CONVERSATION),
    )
    pixel.since_last = time_level(known_gap(row, above, (frame.last - frame.first) // len(rows) * (at > 0)))
    pixel.new_peer, pixel.new_port = ON * (group.peer == at), ON * (group.port == at)
    alike = above
    if group.previous != NONE:
        alike, talk = rows[group.previous], groups[group.conversation]
        group.gap = known_gap(row, alike, (talk.last - talk.first) // talk.flows)
        gap_before = groups[group.previous].gap
        pixel.since_last_alike = time_level(group.gap)
        if min(group.gap, gap_before) >= RESOLVED_GRAINS * grain_of(row):
            pixel.regularity = share_level(min(group.gap, gap_before), max(group.gap, gap_before))
    pixel.same_size = ON * (at > 0 and row.fwd_bytes == alike.fwd_bytes)
    pixel.ports_on_peer = log_level(groups[group.peer].ports_on_peer, ROWS_STEPS)
    pixel.peers_on_port = log_level(groups[group.port].peers_on_port, ROWS_STEPS)
    pixel.connections = log_level(groups[group.conversation].connections, ROWS_STEPS)
    overlap = 0
    for earlier in range(at):
        overlap += rows[earlier].start <= row.start < rows[earlier].start + rows[earlier].duration
    pixel.overlap = log_level(overlap, ROWS_STEPS)


@inline
def describe_node(head: Record, rows: Array, groups: Array, node: Record) -> None:
    main = 0
    for at in range(len(rows)):
        if groups[at].flows_with_peer > groups[main].flows_with_peer:
            main = at
    node.peer_hi, node.peer_lo = peer_of(rows[main], head.viewpoint)
    node.clock, node.viewpoint, node.service = head.clock, head.viewpoint, head.service
    node.first_clock, node.last_clock = rows[0].clock, rows[len(rows) - 1].clock


@kernel
def paint_frames(
    frames: Frames, raw: Array, wanted: int, out: Painted, named: Array, groups: Array, whole: Array
) -> int:
    """``raw`` is the rows as bytes, and ``named`` the pixels as records.

    The last of ``groups`` and of ``whole`` stay zero.
    """
    count, frame = 0, whole[0]
    for head in frames.heads:
        if head.size < SMALLEST_FRAME[head.viewpoint]:
            continue  # only the statistical detectors read these
        first = head.end - head.size
        rows = frames.rows[first : head.end]
        whole[0] = whole[1]
        frame.first = frame.last = rows[0].start
        repeats = 0
        for at in range(head.size):
            groups[at] = groups[FRAME_ROWS]
            seen = place_row(rows, at, head.viewpoint, groups)
            count_row(rows[at], at, seen, groups, frame)
            repeats |= seen << at
        for at in range(head.size):
            frame.crowd_flows += groups[groups[at].peer].flows_with_peer <= CROWD_SHARE
        kinds = 0
        out.row_kinds[count, :] = 0
        for at in range(head.size):
            peer, port, talk = (
                groups[groups[at].peer],
                groups[groups[at].port],
                groups[groups[at].conversation],
            )
            out.row_kinds[count, at] = open_kinds(rows[at], head.viewpoint, peer, port, talk, frame) & wanted
            kinds |= int(np.int64(out.row_kinds[count, at]))
        if not kinds:
            continue
        for at in range(head.size):
            for feature in range(OWN_FEATURES):
                out.pixels[count, at, feature] = raw[first + at, OWN_AT + feature]
            paint_context(rows, at, head.viewpoint, groups, frame, named[count, at])
            named[count, at].volume = log_level(min(max(head.size, head.fresh), 2 * FRAME_ROWS), VOLUME_STEPS)
            named[count, at].same_connection = ON * (repeats >> at & 1)
        describe_node(head, rows, groups, out.nodes[count])
        out.heads[count], out.kinds[count] = head, kinds
        count += 1
    return count


def paint(frames: Frames, wanted: int) -> Painted:
    """``wanted`` has a bit for each kind that the model knows."""
    size = len(frames.heads)
    pixels = np.zeros((size, FRAME_ROWS, len(FEATURES)), np.uint8)
    row_kinds, kinds = np.empty((size, FRAME_ROWS), np.uint16), np.empty(size, np.uint16)
    out = Painted(np.empty_like(frames.heads), frames.rows, pixels, row_kinds, kinds, np.empty(size, NODE))
    scratch = np.zeros(FRAME_ROWS + 1, GROUP), np.zeros(2, WHOLE_FRAME)
    count = paint_frames(frames, as_bytes(frames.rows), wanted, out, pixels.view(PIXELS)[..., 0], *scratch)
    return Painted(out.heads[:count], frames.rows, *(array[:count] for array in out[2:]))
