"""Lets one stage of a pipeline run beside the others, on another core."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def overlapped(
    work: Callable[[_Item], _Result], items: Iterable[_Item], ahead: int, threads: int = 1
) -> Iterator[_Result]:
    """``map`` on other threads, with at most ``ahead`` items waiting. Results keep their order.

    It pays when the work releases the GIL, as kernels, Arrow and ONNX Runtime do. The items are drawn on
    the caller's thread, where Ctrl-C can interrupt a read. The first is worked on there too, so that a
    small input starts no thread.
    """
    items = iter(items)
    yield from map(work, itertools.islice(items, 1))
    waiting: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            try:
                waiting.append(pool.submit(work, next(items)))
            except Exception as end:
                yield from (each.result() for each in waiting)
                if isinstance(end, StopIteration):
                    return
                raise
            while waiting and (len(waiting) > ahead or waiting[0].done()):
                yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
