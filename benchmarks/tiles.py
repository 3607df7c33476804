"""Builds one large capture from a folder of real ones, each copied to other addresses."""

import gzip
import struct
from pathlib import Path

import numpy as np

START = 1_700_000_000
SPREAD_SECONDS = 600  # copies start at random within this time, so that their flows interleave
ETHERNET, SLL, SLL2 = 1, 113, 276
TYPE_AND_PAYLOAD = {ETHERNET: (12, 14), SLL: (14, 16), SLL2: (0, 20)}
ADDRESS_OFFSETS = {b"\x08\x00": (12, 16), b"\x86\xdd": (12, 28)}


def ip_packets(path: Path) -> list[tuple[int, int, bytes, bytes]]:
    """Microseconds from the file's start, IP length, EtherType and the captured IP bytes."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    magic, link_type = struct.unpack_from("<I16xI", data)
    if magic != 0xA1B2C3D4 or link_type not in TYPE_AND_PAYLOAD:
        return []
    type_at, ip_at = TYPE_AND_PAYLOAD[link_type]
    packets, at = [], 24
    while at < len(data):
        seconds, micros, captured, wire = struct.unpack_from("<4I", data, at)
        frame = data[at + 16 : at + 16 + captured]
        at += 16 + captured
        offsets = ADDRESS_OFFSETS.get(frame[type_at : type_at + 2])
        if offsets and len(frame) >= ip_at + offsets[1] + 4:
            packets.append(
                (seconds * 10**6 + micros, wire - ip_at, frame[type_at : type_at + 2], frame[ip_at:])
            )
    first = min((packet[0] for packet in packets), default=0)
    return [(time - first, *rest) for time, *rest in packets]


def write_tiles(folder: Path, copies: int, target: Path, payload: bool = False) -> int:
    """With ``payload``, packets are padded with zeros to their length on the wire."""
    random = np.random.default_rng(0)
    captures = [ip_packets(path) for path in sorted(folder.rglob("*.pcap*"))]
    times, records = [], []
    for number, packets in enumerate(captures * copies, 1):
        shift = START * 10**6 + int(random.integers(SPREAD_SECONDS * 10**6))
        for time, length, ether_type, captured in packets:
            ip = bytearray(captured)
            for at in ADDRESS_OFFSETS[ether_type]:
                ip[at + 1] ^= number & 0xFF
                ip[at + 2] ^= number >> 8
            frame = bytes(12) + ether_type + ip.ljust(length if payload else 0, b"\0")
            times.append(time + shift)
            records.append(
                struct.pack("<4I", *divmod(time + shift, 10**6), len(frame), max(length + 14, len(frame)))
                + frame
            )
    with target.open("wb") as file:
        file.write(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, ETHERNET))
        file.writelines(records[at] for at in np.argsort(times, kind="stable"))
    return len(records)
