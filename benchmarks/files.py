"""``flows`` and ``scan`` of captures, as whole commands, beside their peers and a plain read."""

import contextlib
import itertools
import shutil
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import traffic
from chart import draw
from isal import igzip
from measure import EVERY_MODEL, FLOWSIGHT, Cost, Run, cost, heading, row, running

from flowsight.capture.meter import Meter
from flowsight.capture.sources import Captures
from flowsight.service.demo import demo_capture

READ, PARQUET, CSV, SCAN, SCORES = (
    "Reading the file",
    "`flows` to Parquet",
    "`flows` to CSV",
    "`scan`",
    "`scan --eve --scores`",
)
SOFTFLOWD, NFSTREAM, CICFLOWMETER = "softflowd", "NFStream", "`cicflowmeter`"
REPEATS = {READ: 3, PARQUET: 5, SOFTFLOWD: 5, SCAN: 3}  # the others run once
NFSTREAM_SHARE, CICFLOWMETER_PACKETS = 1 / 3, 2000  # the whole of each shape would take them too long
_NFSTREAM = """
import sys, nfstream
for _ in nfstream.NFStreamer(sys.argv[1], n_dissections=0, statistical_analysis=True, n_meters=1): pass
"""


class Commands:
    def __init__(self, run: Run, collector: socket.socket) -> None:
        self._output = out = run.folder / "output"
        softflowd = [
            "softflowd",
            "-d",
            "-6",
            "-c",
            "none",
            "-v",
            "9",
            "-n",
            "{}:{}".format(*collector.getsockname()),
        ]
        scan = [FLOWSIGHT, "scan", *EVERY_MODEL]
        self.lines = {
            READ: ["cat"],
            PARQUET: [FLOWSIGHT, "flows", "-o", out / "flows.parquet"],
            CSV: [FLOWSIGHT, "flows", "-o", out / "flows.csv"],
            SOFTFLOWD: [*softflowd, "-m", "2000000", "-r"],
            "softflowd, default table": [*softflowd, "-r"],
            "nfpcapd": [
                "nfpcapd",
                "-w",
                out,
                "-t",
                "100000000",
                "-r",
            ],  # one file, not one for every 5 minutes
            SCAN: scan,
            SCORES: [*scan, "--eve", out / "eve.json", "--scores", out / "scores.parquet"],
            NFSTREAM: [sys.executable, "-c", _NFSTREAM],
            CICFLOWMETER: [Path(FLOWSIGHT).with_name("cicflowmeter"), "-c", out / "flows.csv", "-f"],
        }
        self._tiny = traffic.write(run.folder / "tiny.pcap", [traffic.spoofed_flood(run.random(), 50)])
        self._start_ups: dict[str, Cost] = {}

    def whole(self, name: str, file: Path, repeats: int, before: tuple[str, ...] = ()) -> Cost:
        return cost([*before, *self.lines[name], file], repeats, self._output)

    def after_start_up(self, name: str, file: Path, repeats: int) -> Cost:
        if name not in self._start_ups:
            self._start_ups[name] = self.whole(name, self._tiny, 5)
        return self.whole(name, file, repeats).after(self._start_ups[name])

    def in_turns(self, files: dict[str, Path]) -> dict[str, Cost]:
        """So that a slow spell of the machine falls on a command and its peer alike."""
        runs: dict[str, list[Cost]] = {name: [] for name in files}
        for turn, name in itertools.product(range(max(REPEATS.values())), files):
            if turn < REPEATS.get(name, 1):
                runs[name].append(self.after_start_up(name, files[name], 1))
        return {name: Cost(*np.median(each, axis=0)) for name, each in runs.items()}


@contextlib.contextmanager
def commands_for(run: Run) -> Iterator[Commands]:
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        yield Commands(run, collector)


def _figure(number: float) -> str:
    return (
        np.format_float_positional(number, 2 + (1 <= number < 1000), fractional=False, trim="-")
        if number > 0
        else "–"
    )


def shapes(run: Run) -> None:
    rates, peaks, sizes = {}, {}, {}  # rates are millions of packets a CPU second and a wall second
    with commands_for(run) as commands:
        for shape, make in traffic.shapes(run.data / "captures", run.random()).items():
            packets = make(run.scale)
            inputs = {
                NFSTREAM: make(run.scale * NFSTREAM_SHARE),
                CICFLOWMETER: packets.take(slice(CICFLOWMETER_PACKETS)),
            }
            large = traffic.write(run.folder / "large.pcap", [packets], shape == traffic.FULL_LENGTH)
            flows = sum(map(len, Meter("cicflowmeter").flows(Captures([large]))))
            sizes[shape] = len(packets.time) / 1e6, len(packets.time) / flows, large.stat().st_size / 1e6
            files = dict.fromkeys(commands.lines, large)
            for at, (name, part) in enumerate(inputs.items()):
                # NFStream skips IPv6 packets that are cut short.
                is_full = shape in (traffic.FULL_LENGTH, "IPv6")
                files[name] = traffic.write(run.folder / f"part{at}.pcap", [part], is_full)
            for name, spent in commands.in_turns(files).items():
                part = inputs.get(name, packets)
                can_read = (name, shape) != (CICFLOWMETER, "IPv6")
                rates[name, shape] = can_read * len(part.time) / 1e6 / np.array([spent.cpu, spent.wall])
                peaks[name, shape] = spent.megabytes

    heading("Input", *sizes)
    for at, name in enumerate(("M packets", "Packets a flow", "MB")):
        row(name, *(_figure(size[at]) for size in sizes.values()))
    for at, title in enumerate(("M packets a CPU second", "M packets a wall second")):
        heading(title, *sizes)
        for name in commands.lines:
            row(name, *(_figure(rates[name, shape][at]) for shape in sizes))
        for ours, theirs in ((PARQUET, SOFTFLOWD), (SCAN, NFSTREAM)):
            row(
                f"**{ours} ÷ {theirs}**",
                *(f"**{rates[ours, shape][at] / rates[theirs, shape][at]:.1f}**" for shape in sizes),
            )
    heading("Peak MB", *sizes)
    for name in (PARQUET, SCAN, SOFTFLOWD, "nfpcapd"):
        row(name, *(f"{peaks[name, shape]:,.0f}" for shape in sizes))
    if not run.is_trial:
        draw(
            {
                name: {shape: rates[name, shape] for shape in sizes}
                for name in (READ, PARQUET, SOFTFLOWD, "nfpcapd", SCAN, NFSTREAM, CICFLOWMETER)
            }
        )


def formats(run: Run) -> None:
    packets = traffic.real(run.data / "captures", run.random(), 2 * run.scale)
    files = {suffix: traffic.write(run.folder / f"real.{suffix}", [packets]) for suffix in ("pcap", "pcapng")}
    files["gzip"] = run.folder / "real.pcap.gz"
    with files["pcap"].open("rb") as plain, igzip.open(files["gzip"], "wb") as packed:
        shutil.copyfileobj(plain, packed)
    heading(
        f"{len(packets.time) / 1e6:.1f} M real packets",
        *(f"{name}, {unit} s" for name in (PARQUET, SCAN) for unit in ("CPU", "wall")),
    )
    with commands_for(run) as commands:
        for format_, file in files.items():
            costs = (commands.after_start_up(name, file, 3) for name in (PARQUET, SCAN))
            row(format_, *(f"{each.cpu:.2f} | {each.wall:.2f}" for each in costs))


def _in_turn(make, count: int) -> Iterator[traffic.Packets]:
    """Each part begins when the last has ended, at other addresses."""
    end = 0
    for number in range(count):
        packets = make(number)
        yield (packets := packets._replace(time=packets.time + end))
        end = packets.time[-1]


def scaling(run: Run) -> None:
    random, count = run.random(), round(1e6 * run.scale)
    makers = {
        "Real": lambda _: traffic.real(run.data / "captures", random, run.scale),
        "A million hosts": lambda number: traffic.spoofed_flood(random, count, number * count),
    }
    heading(
        "Input",
        "Command",
        "CPU s",
        "Of ten times as much",
        "Ratio",
        "Wall ratio",
        "Peak MB",
        "Of ten times as much",
    )
    with commands_for(run) as commands:
        for shape, make in makers.items():
            files = [traffic.write(run.folder / f"{times}.pcap", _in_turn(make, times)) for times in (1, 10)]
            for name in (PARQUET, SCAN):
                one, ten = (
                    commands.after_start_up(name, files[0], 7),
                    commands.after_start_up(name, files[1], 3),
                )
                times = (
                    f"{one.cpu:.2f}",
                    f"{ten.cpu:.2f}",
                    f"{ten.cpu / one.cpu:.1f}",
                    f"{ten.wall / one.wall:.1f}",
                )
                row(shape, name, *times, f"{one.megabytes:.0f}", f"{ten.megabytes:.0f}")


def _seconds_until_ready(cache: Path) -> float:
    with running() as services:
        began = time.perf_counter()
        services.flowsight("serve", *EVERY_MODEL, NUMBA_CACHE_DIR=str(cache)).ready()
        return time.perf_counter() - began


def start_up(run: Run) -> None:
    (demo := run.folder / "demo.pcap").write_bytes(demo_capture())
    heading("The demo capture, 18,262 packets", "Cold, wall s", "Warm, wall s", "Warm, CPU s")
    with commands_for(run) as commands:
        for name in (PARQUET, CSV, SCAN, SOFTFLOWD, "nfpcapd", NFSTREAM):
            cache = "env", f"NUMBA_CACHE_DIR={run.folder / name}"
            cold, warm = (commands.whole(name, demo, repeats, cache) for repeats in (1, 3))
            row(
                name,
                f"{cold.wall:.1f}" * (name in (PARQUET, CSV, SCAN)),
                f"{warm.wall:.2f}",
                f"{warm.cpu:.2f}",
            )
    cold, warm = (_seconds_until_ready(run.folder / "serve") for _ in range(2))
    row("`serve`, until it is ready", f"{cold:.1f}", f"{warm:.2f}", "")
