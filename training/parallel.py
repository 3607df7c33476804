"""Runs independent, seeded jobs on every core."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import track

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")
MAX_PROCESSES = 8  # each needs about 1 GB
_inherited: list[Callable[[Any], Any]] = []  # forked workers find the work here, so its data is never pickled


def progress(items: Iterable[_Job], title: str, total: int | None = None) -> Iterable[_Job]:
    """A forked job shows none of its own."""
    if multiprocessing.parent_process() and _inherited:
        return items
    return track(items, escape(title), total, console=Console(stderr=True))


def _work(job: Any) -> Any:
    return _inherited[-1](job)


def _end_with_parent() -> None:
    """The workers of a killed run would otherwise wait for another job, and hold their memory, for ever."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def each(title: str, work: Callable[[_Job], _Result], jobs: Sequence[_Job]) -> list[_Result]:
    """The results, in the order of the jobs. Only Linux forks safely, so elsewhere they run one by one."""
    if sys.platform != "linux":
        return [work(job) for job in progress(jobs, title)]
    _inherited.append(work)
    pool = ProcessPoolExecutor(
        min(len(os.sched_getaffinity(0)), MAX_PROCESSES),
        multiprocessing.get_context("fork"),
        _end_with_parent,
    )
    try:
        return list(progress(pool.map(_work, jobs), title, len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)
        _inherited.pop()
