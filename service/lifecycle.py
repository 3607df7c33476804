"""How long-running commands start, wait out trouble, and stop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from flowsight.capture.errors import FlowsightError

log = logging.getLogger("flowsight")

GRACE_SECONDS = 10  # for flushing to an outside system that is down


class Lifecycle:
    """SIGTERM or Ctrl-C asks for a stop, and a second one does not wait. A thread that fails stops everything."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._asked_at = float("inf")
        self._failure: BaseException | None = None

    def __enter__(self) -> "Lifecycle":
        formatter = logging.Formatter("%(asctime)sZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
        formatter.converter = time.gmtime
        handler = logging.StreamHandler()
        handler.setFormatter(formatter)
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._failure and not kind:
            raise self._failure

    def _on_signal(self, number: int, _: Any) -> None:
        signal.signal(number, signal.SIG_DFL)
        self.stop()

    def stop(self) -> None:
        self._asked_at = min(self._asked_at, time.monotonic())
        self.stopping.set()

    def wait(self) -> None:
        while not self.stopping.wait(0.2):  # a signal that another thread received is handled only on waking
            pass

    def pause(self, seconds: float, what: str) -> None:
        """Waits before another try, unless the time for stopping has run out."""
        if time.monotonic() - self._asked_at > GRACE_SECONDS:
            raise FlowsightError(f"stopped before it could {what}")
        time.sleep(seconds)

    @contextlib.contextmanager
    def thread(self, work: Callable[[threading.Event], None]) -> Iterator[None]:
        """Runs ``work`` during the block. At its end the event is set, and the work finishes up."""

        def run() -> None:
            try:
                work(done)
            except Exception as error:  # noqa: BLE001 - raised again by the main thread
                self._failure = self._failure or error
                self.stop()

        done, thread = threading.Event(), threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.stop()
            done.set()
            thread.join()


class Health:
    """Logs an outside system's failure once, and its return, and keeps a gauge of it."""

    def __init__(self, name: str, gauge: Callable[[float], None]) -> None:
        self._name, self._gauge = name, gauge
        self._problem: str | None = None
        self.is_up = False

    @property
    def trouble(self) -> str | None:
        return self._problem and f"{self._name} is failing: {self._problem}"

    def up(self) -> None:
        if self._problem:
            log.info("%s works again", self._name)
        self._problem, self.is_up = None, True
        self._gauge(1)

    def down(self, error: object) -> None:
        if not self._problem:
            log.warning("%s failed, and will be tried again: %s", self._name, error)
        self._problem, self.is_up = str(error) or "failed", False
        self._gauge(0)
