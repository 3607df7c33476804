"""Writes made-up IPv4 traffic as a capture, for the demo, tests and training. Nothing is ever sent."""

import math
import random
import socket
import struct
from collections.abc import Iterable
from typing import TypeAlias

from flowsight.capture.packets import ACK, FIN, ICMP, PSH, SYN, TCP, UDP

End: TypeAlias = tuple[str, int]
Turn: TypeAlias = tuple[int, int, float]  # bytes asked, bytes answered, and the seconds that the answer takes

START = 1_767_258_000  # 2026-01-01 09:00 UTC
_SEGMENT = 1448
_ETHERNET = bytes(12) + b"\x08\x00"


class Recording:
    """Packets as a sensor that keeps only headers would save them. Times are seconds from START."""

    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)
        self._frames: list[tuple[float, int, bytes]] = []

    def __len__(self) -> int:
        return len(self._frames)

    def between(self, low: float, high: float) -> float:
        """A random number, as likely in one order of magnitude as in another."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def count(self, low: int, high: int) -> int:
        return round(self.between(low, high))

    def client(self, host: str) -> End:
        return host, self.random.randrange(32768, 61000)

    def _add(self, time: float, src: str, dst: str, protocol: int, header: bytes, size: int) -> None:
        ip = struct.pack(">2B3H2BH", 0x45, 0, 20 + len(header) + size, len(self) & 0xFFFF, 0, 64, protocol, 0)
        self._frames.append(
            (time, size, _ETHERNET + ip + socket.inet_aton(src) + socket.inet_aton(dst) + header)
        )

    def send(self, time: float, src: End, dst: End, size: int = 0, flags: int | None = None) -> None:
        """A TCP packet, or without flags a UDP one."""
        if flags is None:
            self._add(time, src[0], dst[0], UDP, struct.pack(">4H", src[1], dst[1], 8 + size, 0), size)
        else:
            sequence = src[1] if flags == SYN else len(self)  # a SYN that is sent again keeps its number
            header = struct.pack(">2H2I2B3H", src[1], dst[1], sequence, 0, 5 << 4, flags, 64240, 0, 0)
            self._add(time, src[0], dst[0], TCP, header, size)

    def icmp(self, time: float, src: str, dst: str, type_: int, code: int = 0) -> None:
        self._add(time, src, dst, ICMP, struct.pack(">2B6x", type_, code), 32)

    def exchange(self, time: float, client: End, server: End, asked: int, answered: int, wait: float) -> None:
        """A UDP request, and its answer unless that is of 0 bytes."""
        self.send(time, client, server, asked)
        if answered:
            self.send(time + wait, server, client, answered)

    def handshake(self, time: float, client: End, server: End, round_trip: float) -> float:
        self.send(time, client, server, flags=SYN)
        self.send(time + round_trip, server, client, flags=SYN | ACK)
        self.send(time := time + round_trip + 1e-4, client, server, flags=ACK)
        return time

    def transfer(self, time: float, src: End, dst: End, size: int) -> float:
        for sent in range(0, size, _SEGMENT):
            self.send(time := time + 2e-4, src, dst, min(size - sent, _SEGMENT), PSH | ACK)
        return time

    def connection(
        self, time: float, host: str, server: End, round_trip: float, turns: Iterable[Turn]
    ) -> float:
        """A whole TCP connection. Returns when it ends."""
        client = self.client(host)
        time = self.handshake(time, client, server, round_trip)
        for asked, answered, wait in turns:
            time = self.transfer(time + 5e-4, client, server, asked) + round_trip
            if wait > 0.04:  # the server acknowledges before it has an answer
                self.send(time, server, client, flags=ACK)
            time = self.transfer(time + wait, server, client, answered)
            self.send(time := time + 1e-4, client, server, flags=ACK)
        self.send(time := time + 1e-3, client, server, flags=FIN | ACK)
        self.send(time := time + round_trip, server, client, flags=FIN | ACK)
        self.send(time + 1e-4, client, server, flags=ACK)
        return time

    def pcap(self) -> bytes:
        records = [struct.pack("<I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 96, 1)]
        for time, size, frame in sorted(self._frames, key=lambda each: each[0]):
            seconds, micros = divmod(round(time * 1e6), 10**6)
            records += struct.pack("<4I", START + seconds, micros, len(frame), len(frame) + size), frame
        return b"".join(records)
