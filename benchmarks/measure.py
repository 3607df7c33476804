"""What the benchmarks share."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FLOWSIGHT = str(Path(sys.executable).with_name("flowsight"))
# Measures from a small parent, because a child inherits the peak memory of the process that forked it.
_MEASURE = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Cost(NamedTuple):
    cpu: float  # seconds, user and system, of the command and its children
    wall: float
    megabytes: float


def cost(command: Sequence[str | os.PathLike[str]], repeats: int = 3) -> Cost:
    """The run with the median CPU time."""
    runs = []
    for _ in range(repeats):
        began = time.perf_counter()
        status, cpu, kilobytes = map(
            float, subprocess.check_output([sys.executable, "-S", "-c", _MEASURE, *command]).split()
        )
        if status:
            raise SystemExit(f"failed: {command}")
        runs.append(Cost(cpu, time.perf_counter() - began, kilobytes * 1024 / 1e6))
    return sorted(runs)[repeats // 2]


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
