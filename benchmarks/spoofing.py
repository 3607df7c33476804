"""What a flood of spoofed hosts costs, and how much of a slow scan it hides. Nothing is sent.

python benchmarks/spoofing.py
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import FLOWSIGHT, cost

from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.packets import IPV4_PREFIX
from flowsight.models.features import to_rows
from flowsight.models.views import SHARDS, View
from flowsight.models.windows import Windows

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from floods import capture_of, flood, shards_of

SHARD, SCANNERS, MOST_PROBES = 3, 25, 600


def in_shard(first: int, count: int) -> Array:
    hosts = IPV4_PREFIX | first + np.arange((SHARDS + 2) * count + 999)
    return hosts[shards_of(hosts) == 1 << SHARD][:count]


def lost_probes(hosts_between: int, flows_each: int) -> float:
    """The median over the scanners of the probes before the first that reaches a frame of eight.

    Shards are independent, so one is run, with its sixteenth of the flood.
    """
    scanners, spoofed = in_shard(10 << 24, SCANNERS), in_shard(11 << 24, hosts_between // SHARDS)
    senders, windows = np.append(np.repeat(spoofed, flows_each), scanners), Windows(shard=SHARD)
    rows = np.repeat(to_rows(next(Meter("live").flows([flood(1)]))), len(senders))
    rows["src_lo"], lost = senders, dict[int, int]()
    for probe in range(MOST_PROBES):
        rows["clock"] = rows["start"] = probe * 10**8 + np.arange(len(rows))
        rows["dst_port"][-SCANNERS:] = probe
        for heads, _ in (*windows.add(rows, probe * 10**8 + 10**7), *windows.drain()):
            found = heads[(heads["viewpoint"] == View.ORIGINATOR) & (heads["size"] >= 8)]
            for host, size in found[["host_lo", "size"]].tolist():
                lost.setdefault(host, probe + 1 - size)
        if len(lost) > 0.75 * SCANNERS:
            break
        rows["src_lo"][:-SCANNERS] = np.repeat(
            in_shard((12 << 24) + probe * 2 * hosts_between, len(spoofed)), flows_each
        )
    return float(np.median([lost.get(host, np.inf) for host in scanners.tolist()]))


def main() -> None:
    print("| Spoofed hosts | CPU s | Peak MB |\n|---|---|---|")
    for hosts in (10**6, 10**7):
        with tempfile.NamedTemporaryFile() as file:
            file.write(capture_of(flood(hosts)))
            file.flush()
            spent = cost([FLOWSIGHT, "scan", file.name], repeats=3 if hosts == 10**6 else 1)
        print(f"| {hosts:,} | {spent.cpu:.1f} | {spent.megabytes:.0f} |", flush=True)
    print("\n| Spoofed hosts between two probes | Of one flow each | Of three |\n|---|---|---|")
    for hosts in (50_000, 200_000, 500_000):
        print(f"| {hosts:,} | {lost_probes(hosts, 1):g} | {lost_probes(hosts, 3):g} |", flush=True)


if __name__ == "__main__":
    main()
