"""What the benchmarks share."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FLOWSIGHT = str(Path(sys.executable).with_name("flowsight"))
PAGE = Path(__file__).parents[1] / "docs/performance.md"
EVERY_MODEL = [f"--judge={part}=network" for part in ("hosts", "stage", "posture")]
# Measures from a small parent, because a child inherits the peak memory of the process that forked it.
_MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


class Run(NamedTuple):
    data: Path
    folder: Path  # for one part's files
    is_trial: bool

    def random(self) -> np.random.Generator:
        """Tuning never sees the inputs that are recorded."""
        return np.random.default_rng(0 if self.is_trial else 1)

    @property
    def scale(self) -> float:
        return 1 / 3 if self.is_trial else 1


class Cost(NamedTuple):
    cpu: float  # seconds, user and system, of the command and its children
    wall: float
    megabytes: float

    def after(self, start_up: "Cost") -> "Cost":
        return Cost(self.cpu - start_up.cpu, self.wall - start_up.wall, self.megabytes)


def cost(command: Sequence[str | os.PathLike[str]], repeats: int = 3, output: Path | None = None) -> Cost:
    """The median of each figure. The folder ``output`` is emptied before each run."""
    runs = []
    for _ in range(repeats):
        if output:
            shutil.rmtree(output, ignore_errors=True)
            output.mkdir()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _MEASURE, *command], capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"{command} failed: {done.stderr[-2000:]}")
        runs.append([float(figure) for figure in done.stdout.split()])
    return Cost(*np.median(runs, axis=0))


def latencies(call: Callable[[], object], count: int) -> tuple[float, float]:
    """The median and the 99th percentile, in microseconds, after a warm-up."""
    times = []
    for _ in range(count + count // 10):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    median, p99 = np.percentile(times[-count:], [50, 99]) * 1e6
    return median, p99


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


@contextlib.contextmanager
def running() -> Iterator[Any]:
    """The tests' way of starting roles and servers, in a scratch folder."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from services import Services

    with tempfile.TemporaryDirectory() as folder, Services(Path(folder)) as services:
        yield services
