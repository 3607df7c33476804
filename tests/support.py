"""Helpers that several test files share."""

import io
import struct
import subprocess
import sys

import numpy as np

from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET
from flowsight.capture.schema import FLOW
from flowsight.capture.sources import Captures

FLOWSIGHT = [sys.executable, "-c", "from flowsight.service.cli import main; main()"]


def pcap(frames, link_type=1, snap=65535):
    """Frames are (seconds, bytes or Scapy packet)."""
    records = [struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, snap, link_type)]
    for time, frame in frames:
        data = bytes(frame)
        records += (
            struct.pack("<4I", *divmod(round(time * 1e6), 10**6), len(data[:snap]), len(data)),
            data[:snap],
        )
    return b"".join(records)


def split_pcap(capture):
    """The file's header and its records."""
    records, at = [], 24
    while at < len(capture):
        size = 16 + struct.unpack_from("<I", capture, at + 8)[0]
        records.append(capture[at : at + size])
        at += size
    return capture[:24], records


def block(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def pcapng(frames, link_types=(1,), options=b""):
    """Frames are (interface, ticks, bytes or Scapy packet)."""
    blocks = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    blocks += [block(1, struct.pack("<HHI", link_type, 0, 0) + options) for link_type in link_types]
    for interface, ticks, frame in frames:
        data = bytes(frame)
        blocks.append(
            block(
                6, struct.pack("<5I", interface, ticks >> 32, ticks & 0xFFFFFFFF, len(data), len(data)) + data
            )
        )
    return b"".join(blocks)


def captures_of(capture, **options):
    return Captures([io.BytesIO(capture)], **options)


def joined(batches, dtype):
    return np.concatenate([np.empty(0, dtype), *batches], dtype=dtype)


def packets_of(capture):
    return joined(captures_of(capture), PACKET)


def flows_of(capture, expiry="live", **options):
    return joined(Meter(expiry, **options).flows(captures_of(capture)), FLOW)


def run(*arguments, **options):
    return subprocess.run(
        [*FLOWSIGHT, *map(str, arguments)],
        capture_output=True,
        text="input" not in options,
        timeout=600,
        **options,
    )
