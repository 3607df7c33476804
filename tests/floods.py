"""Scans and spoofed floods as arrays of packets, for tests and benchmarks. Nothing is ever sent."""

import itertools

import numpy as np
from support import pcap

from flowsight.capture.addresses import parse_address
from flowsight.capture.packets import ACK, IPV4_PREFIX, PACKET, RST, SYN
from flowsight.capture.recording import START
from flowsight.models.features import ROW
from flowsight.models.views import shard_bits

SCANNER, TARGET, FLOODED = "192.168.1.66", "192.168.1.10", "192.168.1.80"
NS, DAY = 10**9, 86_400
SECONDS = 600
_RECORD = np.dtype(
    [
        ("head", "<u4", 4),
        ("ip", ">u4", 3),
        ("addresses", ">u4", 2),
        ("ports", ">u2", 2),
        ("sequence", ">u4", 2),
        ("flags", ">u2", 4),
    ]
)


def syns(seconds, src_lo, dst, dst_port):
    packets = np.zeros(len(seconds), PACKET)
    packets["time_ns"] = START * NS + np.rint(seconds * NS).astype(np.int64)
    packets["src_lo"], packets["dst_lo"], packets["dst_port"] = src_lo, parse_address(dst)[1], dst_port
    packets["src_port"] = 32768 + np.arange(len(packets)) % 28000
    packets["digest"] = packets["datagram"] = np.arange(len(packets))
    packets["protocol"], packets["header"], packets["flags"] = 6, 20, SYN
    return packets


def scan(seconds):
    """A probe at each of these times, and its refusal."""
    probes = syns(seconds, parse_address(SCANNER)[1], TARGET, 1 + np.arange(len(seconds)))
    resets = probes.copy()
    for one, other in itertools.permutations(("src", "dst")):
        resets[f"{one}_lo"], resets[f"{one}_port"] = probes[f"{other}_lo"], probes[f"{other}_port"]
    resets["time_ns"], resets["flags"] = probes["time_ns"] + 200_000, RST | ACK
    return in_order(probes, resets)


def flood(hosts, flows_each=1, begin=0, end=SECONDS):
    numbers = np.arange(hosts * flows_each)
    seconds = np.sort(np.random.default_rng(0).uniform(begin, end, len(numbers)))
    return syns(seconds, IPV4_PREFIX | (11 << 24) + numbers // flows_each, FLOODED, 80)


def in_order(*parts):
    packets = np.concatenate(parts, dtype=PACKET)
    return packets.take(np.argsort(packets["time_ns"], kind="stable"))


def shards_of(hosts):
    rows = np.zeros(len(hosts), ROW)
    rows["src_lo"] = rows["dst_lo"] = hosts
    return shard_bits(rows)


def capture_of(packets):
    """Raw IPv4, with bare TCP headers."""
    records = np.zeros(len(packets), _RECORD)
    records["head"], records["ip"] = 40, (0x4500 << 16 | 40, 0, 6 << 16)
    records["head"][:, 0], records["head"][:, 1] = np.divmod(packets["time_ns"] // 1000, 10**6)
    for at, end in enumerate(("src", "dst")):
        records["addresses"][:, at], records["ports"][:, at] = packets[f"{end}_lo"], packets[f"{end}_port"]
    records["sequence"][:, 0], records["flags"][:, 0] = (
        packets["datagram"],
        packets["flags"] | np.uint16(5 << 12),
    )
    return pcap([], link_type=101) + records.tobytes()
