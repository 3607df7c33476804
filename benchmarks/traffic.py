"""Large captures of several shapes, from a folder of real captures and a seed. Nothing here is ever sent."""

import functools
import gzip
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.capture.packets import ACK, PSH, SYN, TCP, UDP
from flowsight.capture.schema import SECOND

START = 1_700_000_000 * SECOND
SPREAD = 600 * SECOND  # copies start at random within this time, so that their flows interleave
KEPT = 100  # bytes of each IP packet, which hold its headers
BLOCK = 1 << 14  # packets written at a time
FULL_LENGTH = "Full length"
ETHERNET, SLL, SLL2 = 1, 113, 276
TYPE_AND_PAYLOAD = {ETHERNET: (12, 14), SLL: (14, 16), SLL2: (0, 20)}
IPV4 = np.dtype([("version", "u1"), ("tos", "u1"), ("length", ">u2"), ("id", ">u2"), ("fragment", ">u2"),
                 ("ttl", "u1"), ("protocol", "u1"), ("checksum", ">u2"), ("src", ">u4"), ("dst", ">u4")])  # fmt: skip


class Packets(NamedTuple):
    time: Array  # microseconds
    length: Array  # from the IP header on
    captured: Array
    ip: Array  # [packet, byte]

    def take(self, places: Array | slice) -> "Packets":
        return Packets(*(column[places] for column in self))

    def field(self, at: int, type_: str | np.dtype) -> Array:
        """A view of the same bytes of every packet."""
        return self.ip[:, at : at + np.dtype(type_).itemsize].view(type_)[:, 0]


def _joined(parts: list[Packets]) -> Packets:
    packets = Packets(*map(np.concatenate, zip(*parts, strict=True)))
    return packets.take(np.argsort(packets.time, kind="stable"))


def _read(path: Path) -> Packets | None:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    magic, link_type = struct.unpack_from("<I16xI", data)
    if magic != 0xA1B2C3D4 or link_type not in TYPE_AND_PAYLOAD:
        return None
    type_at, ip_at = TYPE_AND_PAYLOAD[link_type]
    heads, bodies, at = [], [], 24
    while at < len(data):
        seconds, micros, captured, wire = struct.unpack_from("<4I", data, at)
        frame = data[at + 16 : at + 16 + captured]
        at += 16 + captured
        if frame[type_at : type_at + 2] in (b"\x08\x00", b"\x86\xdd"):
            ip = frame[ip_at : ip_at + KEPT]
            heads.append((seconds * SECOND + micros, max(wire - ip_at, len(ip)), len(ip)))
            bodies.append(ip.ljust(KEPT, b"\0"))
    if not heads:
        return None
    time, length, captured = np.array(heads).T
    return Packets(
        time - time.min(), length, captured, np.frombuffer(b"".join(bodies), np.uint8).reshape(-1, KEPT)
    )


@functools.cache
def _captures(folder: Path) -> list[Packets]:
    return [packets for path in sorted(folder.rglob("*.pcap*")) if (packets := _read(path))]


def real(folder: Path, random: np.random.Generator, copies: float) -> Packets:
    """The captures, each copy at other addresses. Less than one copy leaves some out."""
    captures = _captures(folder)
    parts = []
    for number in np.resize(random.permutation(len(captures)), round(copies * len(captures))):
        capture = captures[number]
        moved = capture._replace(time=capture.time + random.integers(SPREAD), ip=capture.ip.copy())
        is_ipv4, mask = moved.ip[:, 0] >> 4 == 4, np.uint16(random.integers(1 << 16))
        moved.field(13, "u2")[:] ^= mask  # within the source address of either version
        moved.field(17, "u2")[is_ipv4] ^= mask
        moved.field(29, "u2")[~is_ipv4] ^= mask
        parts.append(moved)
    return _joined(parts)


def over_ipv6(packets: Packets) -> Packets:
    """The whole IPv4 packets without options, under IPv6 headers at addresses in 2001:db8::/32."""
    packets = packets.take((packets.ip[:, 0] == 0x45) & (packets.field(0, IPV4)["fragment"] & 0x3FFF == 0))
    old, ip = packets.field(0, IPV4), np.pad(packets.ip[:, 20:], ((0, 0), (40, 0)))
    new = Packets(packets.time, packets.length + 20, packets.captured + 20, ip)
    ip[:, 0], ip[:, 6], ip[:, 7], new.field(4, ">u2")[:] = 0x60, old["protocol"], 64, packets.length - 20
    for at, end in ((8, "src"), (24, "dst")):
        new.field(at, ">u8")[:] = 0x20010DB8 << 32 | old[end].astype(np.uint64) >> 8
        new.field(at + 8, ">u8")[:] = old[end] * np.uint64(0x9E3779B97F4A7C15)
    return new


def _made(
    time: Array, src: Array, dst: Array, ports: tuple[Array | int, ...], flags: int, size: Array | int
) -> Packets:
    """TCP packets with these flags, or without any UDP ones."""
    header = 40 if flags else 28
    length = np.broadcast_to(header + size, len(time))
    packets = Packets(time, length, np.full(len(time), header), np.zeros((len(time), header), np.uint8))
    ip = packets.field(0, IPV4)
    ip["version"], ip["length"], ip["id"], ip["ttl"] = 0x45, length, np.arange(len(time)), 64
    ip["protocol"], ip["src"], ip["dst"] = TCP if flags else UDP, src, dst
    packets.field(20, ">u2")[:], packets.field(22, ">u2")[:] = ports
    if flags:
        packets.field(24, ">u4")[:], packets.field(34, ">u2")[:] = np.arange(len(time)), 64240
        packets.ip[:, 32], packets.ip[:, 33] = 5 << 4, flags
    else:
        packets.field(24, ">u2")[:] = length - 20
    return packets


def _frames(packets: Packets) -> Array:
    types = np.where(packets.ip[:, :1] >> 4 == 4, np.uint8([0x08, 0x00]), np.uint8([0x86, 0xDD]))
    return np.hstack([np.zeros((len(types), 12), np.uint8), types, packets.ip])


def in_vxlan(packets: Packets) -> Packets:
    """As switches do it, the outer source port is a hash of the inner addresses and ports."""
    inner = packets.field(12, ">u4") * 31 + packets.field(16, ">u4") * 17 + packets.field(20, ">u4")
    ends = 0xC0000200 + packets.ip[:, 15].astype(int) % 8, 0xC0000200 + packets.ip[:, 19].astype(int) % 8
    outer = _made(packets.time, *ends, (49152 + inner % 16381, 4789), 0, packets.length + 22)
    vxlan = np.broadcast_to(np.uint8([8, 0, 0, 0, 0, 0, 1, 0]), (len(inner), 8))
    return outer._replace(captured=packets.captured + 50, ip=np.hstack([outer.ip, vxlan, _frames(packets)]))


def _times(random: np.random.Generator, count: int, span: int) -> Array:
    return np.sort(random.integers(span, size=count))


def long_flows(random: np.random.Generator, count: int) -> Packets:
    """Downloads of 2,000 packets in 100 s, all at once."""
    flow, is_data = random.integers(count // 2000, size=count), random.random(count) < 2 / 3
    client, server, port = 0x0A000000 + flow % 251, 0xC6336400 + flow % 97, 32768 + flow
    src, dst = np.where(is_data, [server, client], [client, server])
    ports = np.where(is_data, 443, port), np.where(is_data, port, 443)
    return _made(_times(random, count, 100 * SECOND), src, dst, ports, PSH | ACK, is_data * 1448)


def one_packet_flows(random: np.random.Generator, count: int) -> Packets:
    """250 hosts send a datagram from a new port each time to 16 collectors, for ten minutes."""
    host, port = random.integers(250, size=count), random.integers(1024, 65536, count)
    time, size = _times(random, count, SPREAD), random.integers(40, 400, count)
    return _made(time, 0x0A000001 + host, 0x0A000101 + random.integers(16, size=count), (port, 514), 0, size)


def spoofed_flood(random: np.random.Generator, count: int, first: int = 0) -> Packets:
    """A million SYN packets a second, each from the next address."""
    sources, port = 0x0A000000 + first + np.arange(count), random.integers(1024, 65536, count)
    return _made(_times(random, count, count), sources, np.full(count, 0xC0000201), (port, 80), SYN, 0)


def _records(packets: Packets, is_full: bool, is_pcapng: bool) -> Iterator[bytes]:
    for first in range(0, len(packets.time), BLOCK):
        block = packets.take(slice(first, first + BLOCK))
        time, wire = START + block.time, block.length + 14
        captured = np.minimum(wire, 1514) if is_full else block.captured + 14
        size = 32 + captured + -captured % 4 if is_pcapng else 16 + captured
        words = (
            [np.full_like(size, 6), size, size * 0, *np.divmod(time, 1 << 32)]
            if is_pcapng
            else np.divmod(time, SECOND)
        )
        records = np.hstack(
            [np.column_stack([*words, captured, wire]).astype("<u4").view(np.uint8), _frames(block)]
        )
        records = np.pad(records, ((0, 0), (0, max(size.max() - records.shape[1], 0))))
        if is_pcapng:
            records[np.arange(len(size))[:, None], size[:, None] + np.arange(-4, 0)] = records[:, 4:8]
        yield records[np.arange(records.shape[1]) < size[:, None]].tobytes()


def write(path: Path, parts: Iterable[Packets], is_full: bool = False) -> Path:
    """As pcapng if the name says so. ``is_full`` pads packets with zeros to their length on the wire."""
    is_pcapng = path.suffix == ".pcapng"
    with path.open("wb") as file:
        file.write(
            struct.pack("<3I2HqI2I2H2I", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28, 1, 20, ETHERNET, 0, 0, 20)
            if is_pcapng
            else struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 262_144, ETHERNET)
        )
        for packets in parts:
            file.writelines(_records(packets, is_full, is_pcapng))
    return path


def shapes(folder: Path, random: np.random.Generator) -> dict[str, Callable[[float], Packets]]:
    """Each takes a share of its full size."""
    return {
        "Real": lambda share: real(folder, random, 3 * share),
        FULL_LENGTH: lambda share: real(folder, random, 3 * share),
        "IPv6": lambda share: over_ipv6(real(folder, random, 3 * share)),
        "VXLAN": lambda share: in_vxlan(real(folder, random, 3 * share)),
        "Long flows": lambda share: long_flows(random, round(6e6 * share)),
        "One-packet flows": lambda share: one_packet_flows(random, round(1e6 * share)),
        "A million hosts": lambda share: spoofed_flood(random, round(1e6 * share)),
    }
