"""Lets one stage of a pipeline run beside the others, on another core."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def overlapped(work: Callable[[_Item], _Result], items: Iterable[_Item], ahead: int) -> Iterator[_Result]:
    """``map``, with the work done in order on one other thread, and at most ``ahead`` items waiting for it.

    It pays when the work releases the GIL, as kernels, Arrow and ONNX Runtime do. The items are drawn on
    the caller's thread, where Ctrl-C can interrupt a read. The first is worked on there too, so that a
    small input starts no thread.
    """
    items = iter(items)
    yield from map(work, itertools.islice(items, 1))
    waiting: deque[Future[_Result]] = deque()
    thread = ThreadPoolExecutor(1)
    try:
        for item in items:
            waiting.append(thread.submit(work, item))
            while waiting and (len(waiting) > ahead or waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        thread.shutdown(cancel_futures=True)
