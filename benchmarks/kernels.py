"""What compiling ahead saves, and what a portable target costs: python benchmarks/kernels.py FOLDER_OF_CAPTURES"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import traffic
from measure import FLOWSIGHT, cost, heading, row, running

TARGETS = {"This processor": [], "`generic`": ["NUMBA_CPU_NAME=generic"]}
ROUNDS = 7


def cpu_until_ready(role: str, cache: Path) -> float:
    with running() as services:
        arguments = {"agent": ["-i", "lo", "--filter", "port 9"]}.get(role, [])
        variables = {"NUMBA_CACHE_DIR": str(cache), "NUMBA_CPU_NAME": "generic"}
        started = services.flowsight(role, *arguments, FLOWSIGHT_REDIS=services.redis().url, **variables)
        return started.ready().metric("process_cpu_seconds_total", prefix="")


def main(captures: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["NUMBA_CACHE_DIR"] = str(folder / "ahead")
        for variables in TARGETS.values():
            cost(["env", *variables, sys.executable, "-m", "flowsight.service.precompile"], 1)
        heading("CPU s until ready", "Nothing compiled", "Compiled ahead")
        for role in ("agent", "worker", "inference", "serve"):
            ahead = statistics.median(cpu_until_ready(role, folder / "ahead") for _ in range(3))
            row(role, f"{cpu_until_ready(role, folder / role):.1f}", f"{ahead:.1f}")

        large = traffic.write(folder / "large", [traffic.real(captures, np.random.default_rng(1), 3)])
        heading("CPU s, whole command", *TARGETS)
        for command in (["flows", large, "-o", folder / "flows.parquet"], ["scan", large]):
            # In turns, so that a busy spell slows both.
            rounds = [
                [cost(["env", *variables, FLOWSIGHT, *command], 1).cpu for variables in TARGETS.values()]
                for _ in range(ROUNDS)
            ]
            row(command[0], *(f"{statistics.median(each):.2f}" for each in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
