"""The same traffic as another network might carry it.

Attack and benign captures are varied alike, so that no trace of varying can stand in for the label.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from flowsight.capture.jit import Array
from flowsight.capture.meter import Expiry, Meter
from flowsight.capture.packets import ACK, FIN, RST, SYN, TCP
from flowsight.models.services import DNS, HOUSEKEEPING, SERVICE_OF_PORT, WINDOWS_ADMIN
from flowsight.training.mixing import joined

MAX_CONNECTIONS = 2500  # in one variation, which keeps a few huge captures from filling the training set
MAX_PACKETS = 40_000
_NS = 10**9
_LONGEST_PAUSE = 600 * _NS  # some captures join runs that are days apart
_KERBEROS = 88
_OTHER_PORTS = (22, 80, 443, 443, 8080, 21, 3389, 4444, 7000, 9001, 50050)


@dataclass(frozen=True)
class Traffic:
    """Packets, with each one's connection (numbered by first appearance) and direction."""

    packets: Array
    connection: Array
    forward: Array

    @classmethod
    def of(cls, packets: Array) -> "Traffic":
        src, dst = (
            packets[f"{end}_hi"] * 0x2545F4914F6CDD1D
            + packets[f"{end}_lo"] * 0x10001F
            + packets[f"{end}_port"] * np.int64(0x1B873593CC9E2D51)
            for end in ("src", "dst")
        )
        key = np.minimum(src, dst) * 0x5851F42D4C957F2D + np.maximum(src, dst) + packets["protocol"]
        _, first, inverse = np.unique(key, return_index=True, return_inverse=True)
        return cls(packets, np.argsort(np.argsort(first))[inverse], src == src[first][inverse])

    def only(self, keep: Array) -> "Traffic":
        return Traffic(self.packets.compress(keep), self.connection[keep], self.forward[keep])


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def excerpt(traffic: Traffic, random: Generator) -> Traffic:
    """A run of consecutive connections, at times a short one, so that small attacks are learnt too."""
    total = int(traffic.connection.max()) + 1
    size = min(total, MAX_CONNECTIONS if random.random() < 0.6 else int(_log_uniform(random, 10, 500)))
    first = random.integers(total - size + 1)
    keep = (traffic.connection >= first) & (traffic.connection < first + size)
    return traffic.only(keep & (np.cumsum(keep) <= MAX_PACKETS))


def retime(traffic: Traffic, random: Generator) -> None:
    """Scales the rate of connections and, apart from that, the round trip within each. Time starts at 0."""
    time = traffic.packets["time_ns"]
    steady = np.cumsum(np.clip(np.diff(time, prepend=time[0]), 0, _LONGEST_PAUSE))
    order = np.argsort(traffic.connection, kind="stable")
    steady, forward = steady[order], traffic.forward[order]
    opens = np.diff(traffic.connection[order], prepend=-1) != 0
    gaps = np.where(opens, 0, np.diff(steady, prepend=0))
    is_answer = ~forward & np.roll(forward, 1) & ~opens
    round_trip = _log_uniform(random, 1e-4, 0.1) * _NS * (random.random() < 0.5)
    pace = _log_uniform(random, 0.4, 2.5)
    rate = pace * (_log_uniform(random, 0.5, 20) if random.random() < 0.4 else 1)
    elapsed = np.cumsum(gaps * pace + is_answer * round_trip * random.uniform(0.9, 1.3, len(gaps)))
    first = np.flatnonzero(opens)[np.cumsum(opens) - 1]
    time[order] = steady[first] * rate + elapsed - elapsed[first]


def resize(traffic: Traffic, random: Generator) -> None:
    scale = np.where(traffic.forward, _log_uniform(random, 0.7, 1.4), _log_uniform(random, 0.6, 1.7))
    payload = traffic.packets["payload"]
    payload[:] = np.where(payload >= 1200, payload, np.minimum(np.ceil(payload * scale), 1460))


def move_service(traffic: Traffic, random: Generator) -> None:
    """Moves the busiest TCP service to another port, unless its port is part of what it is."""
    packets = traffic.packets
    ports = packets["dst_port"][(packets["protocol"] == TCP) & (packets["flags"] & (SYN | ACK) == SYN)]
    old = np.bincount(ports).argmax() if len(ports) else _KERBEROS
    if old != _KERBEROS and SERVICE_OF_PORT[old] not in (DNS, WINDOWS_ADMIN, HOUSEKEEPING):
        new = random.choice(_OTHER_PORTS)
        for name in ("src_port", "dst_port"):
            packets[name][packets[name] == old] = new


def change_stack(traffic: Traffic, random: Generator) -> Traffic:
    """Systems differ in how often they acknowledge, and Windows often ends a connection with a reset."""
    packets = traffic.packets
    flags, is_tcp = packets["flags"], packets["protocol"] == TCP
    order = np.argsort(traffic.connection, kind="stable")
    carried = np.cumsum(packets["payload"][order] > 0)
    opens = np.diff(traffic.connection[order], prepend=-1) != 0
    has_talked = np.empty(len(order), bool)
    has_talked[order] = carried > carried[np.flatnonzero(opens)[np.cumsum(opens) - 1]]
    is_idle = is_tcp & has_talked & (packets["payload"] == 0)
    lost = is_idle & (flags == ACK) & (random.random(len(flags)) < random.choice([0, 0, 0.5]))
    if random.random() < 0.15:
        is_closing, resets = is_idle & (flags & FIN > 0), traffic.forward == (random.random() < 0.5)
        flags[is_closing & resets] = RST | ACK
    return traffic.only(~lost)


def vary(traffic: Traffic, random: Generator) -> Traffic:
    traffic = excerpt(traffic, random)
    retime(traffic, random)
    resize(traffic, random)
    traffic = change_stack(traffic, random)
    if random.random() < 0.25:
        move_service(traffic, random)
    if random.random() < 0.12:
        return traffic.only(traffic.forward)  # a sensor that sees one direction
    lost = random.random(len(traffic.packets)) < (0.02 if random.random() < 0.15 else 0)
    lost[0] = False
    return traffic.only(~lost)


def metered(traffic: Traffic, expiry: Expiry, random: Generator) -> Array:
    packets = traffic.packets.take(np.argsort(traffic.packets["time_ns"], kind="stable"))
    packets["time_ns"] += 10**18 + random.integers(_NS) - packets["time_ns"][0]
    return joined(Meter(expiry, max(len(packets), 16)).flows([packets]))
