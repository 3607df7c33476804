"""Dynamic batching: whatever queued while the last batch ran becomes the next, so a lone request never waits."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from flowsight.capture.errors import BusyError
from flowsight.capture.jit import Array
from flowsight.service.inference.protocol import MAX_BATCH
from flowsight.service.metrics import Metrics

MAX_WAITING = 4 * MAX_BATCH  # frames; about half a second of one CPU core


class _Job(NamedTuple):
    function: Callable[..., Sequence[Array]]
    inputs: Sequence[Array]
    answer: asyncio.Future[list[Array]]


class Batcher:
    def __init__(self, metrics: Metrics, max_waiting: int = MAX_WAITING) -> None:
        self._metrics, self._max_waiting = metrics, max_waiting
        self._thread = ThreadPoolExecutor(1)
        self._queue: deque[_Job] = deque()
        self._waiting = 0
        self._task: asyncio.Task[None] | None = None

    async def run(self, function: Callable[..., Sequence[Array]], inputs: Sequence[Array]) -> list[Array]:
        if self._waiting + len(inputs[0]) > self._max_waiting:
            raise BusyError(f"{self._waiting} frames are waiting; try again shortly")
        self._queue.append(job := _Job(function, inputs, asyncio.get_running_loop().create_future()))
        self._count(len(inputs[0]))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())
        return await asyncio.shield(job.answer)

    def _count(self, frames: int) -> None:
        self._waiting += frames
        self._metrics.set("inference_waiting_frames", self._waiting)

    def _next_batch(self) -> list[_Job]:
        jobs, others, frames = [], deque[_Job](), 0
        for job in self._queue:
            if job.function is self._queue[0].function and frames + len(job.inputs[0]) <= MAX_BATCH:
                jobs.append(job)
                frames += len(job.inputs[0])
            else:
                others.append(job)
        self._queue = others
        return jobs

    async def _work(self) -> None:
        while self._queue:
            jobs = self._next_batch()
            ends = np.cumsum([len(job.inputs[0]) for job in jobs]).tolist()
            inputs = [np.concatenate(parts) for parts in zip(*(job.inputs for job in jobs), strict=True)]
            try:
                with self._metrics.stage("inference").time():
                    outputs = await asyncio.get_running_loop().run_in_executor(
                        self._thread, jobs[0].function, *inputs
                    )
            except Exception as error:  # noqa: BLE001 - each request raises it
                for job in jobs:
                    job.answer.set_exception(error)
            else:
                for job, start, end in zip(jobs, [0, *ends], ends, strict=False):
                    job.answer.set_result([output[start:end] for output in outputs])
            self._count(-ends[-1])
            self._metrics.add_all({"inference_frames": ends[-1], "inference_batches": 1})
