"""Flows that matter one by one, so that they do not wait for a frame to fill."""

from flowsight.capture.jit import Record, inline
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply
from flowsight.models.services import REMOTE_SHELL, WINDOWS_ADMIN

LOGIN_BYTES = 2000  # less than an SSH or SMB client sends to get as far as a command
UPLOAD_BYTES = 1_000_000
BARRAGE_PACKETS, BARRAGE_RATE = 2000, 2000  # in a flow, and a second: a video stream of 20 Mb/s has fewer


@inline
def is_administration(row: Record) -> bool:
    return (
        row.service in (REMOTE_SHELL, WINDOWS_ADMIN)
        and row.reply == Reply.DATA
        and row.fwd_bytes >= LOGIN_BYTES
    )


@inline
def is_barrage(row: Record) -> bool:
    """Many packets, fast, that get no data back and are no part of a TCP stream."""
    is_fast = row.fwd_packets >= BARRAGE_PACKETS and row.duration <= row.fwd_packets * SECOND // BARRAGE_RATE
    is_stream = row.own.tcp != 0 and row.own.ack_share > 0 and (row.fwd_bytes > 0 or not row.own.syn)
    return is_fast and row.reply != Reply.DATA and not is_stream


@inline
def is_heavy(row: Record) -> bool:
    return row.fwd_bytes >= UPLOAD_BYTES or is_barrage(row)
