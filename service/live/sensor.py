"""Capture processes, and the thread that collects their flows. Nothing downstream can make them wait."""

import multiprocessing.popen_fork  # now, rather than after root is dropped
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import numpy as np

from flowsight.capture.errors import FlowsightError
from flowsight.capture.jit import Array
from flowsight.capture.live import LiveMeter, OwnTraffic, Tap, link_counters, open_taps
from flowsight.capture.meter import Meter
from flowsight.capture.schema import FLOW
from flowsight.models.features import ROW, to_rows
from flowsight.service.lifecycle import log
from flowsight.service.live.batches import join_rows
from flowsight.service.live.buffer import Buffer
from flowsight.service.metrics import Metrics

REPORT_SECONDS = 0.05
LINK_CHECK_SECONDS = 60
OWN_TRAFFIC_SECONDS = 10
NOTABLE_SHARE = 0.05
_LAST_PACKETS_SECONDS = 0.1  # at a stop, time for the kernel to hand over its last block


@dataclass(frozen=True)
class CaptureSettings:
    interfaces: Sequence[str]
    expression: str | None
    processes: int
    ring_size: int
    max_flows: int
    user: str | None


class _Message(NamedTuple):
    rows: bytes
    watermark: int
    counts: Counter[str]
    busy_seconds: float
    links: dict[str, bool]
    is_last: bool


class _Capture:
    """What runs in a capture process."""

    def __init__(self, taps: Sequence[Tap], max_flows: int, pipe: Connection) -> None:
        self._live, self._pipe = LiveMeter(taps, max_flows), pipe
        self._rows: list[Array] = []
        self._counts: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()

    def _keep(self, batches: Iterable[Array]) -> None:
        for flows in batches:
            self._rows.append(to_rows(flows))
            self._counts.update(link_counters(flows))

    def _meter_for(self, seconds: float) -> float:
        began, end = time.process_time(), time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._keep(self._live.poll(left))
        self._keep(self._live.meter.drain())
        return time.process_time() - began

    def _report(self, busy: float, is_last: bool = False) -> None:
        totals, rows = self._live.counters() + self._counts, join_rows(self._rows)
        links = {tap.interface: tap.is_up() for tap in self._live.taps}
        watermark = max(self._live.meter.now, int(rows["clock"].max(initial=0)))
        self._pipe.send(_Message(rows.tobytes(), watermark, totals - self._reported, busy, links, is_last))
        self._rows, self._reported = [], totals

    def run(self) -> None:
        """The parent sends the traffic to leave out, and None to stop."""
        while (excluded := self._pipe.recv() if self._pipe.poll() else self._live.excluded) is not None:
            self._live.excluded = excluded
            self._report(self._meter_for(REPORT_SECONDS))
        busy = self._meter_for(_LAST_PACKETS_SECONDS)
        self._keep(self._live.poll(0, last=True))
        self._keep(self._live.meter.finish())
        self._report(busy, is_last=True)


def _run_capture(
    taps: Sequence[Tap], max_flows: int, pipe: Connection, inherited: Sequence[Connection]
) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent says when to stop, so that no flow is lost
        signal.signal(number, signal.SIG_IGN)
    for end in inherited:
        end.close()
    try:
        _Capture(taps, max_flows, pipe).run()
    except (EOFError, ConnectionError):
        sys.exit(1)  # the parent is gone


class Sensor:
    """Make it while privileged, ``start`` it afterwards and before any thread, then ``collect`` in a thread."""

    def __init__(self, settings: CaptureSettings, buffer: Buffer, metrics: Metrics) -> None:
        self._settings, self._buffer, self._metrics = settings, buffer, metrics
        interfaces = list(dict.fromkeys(settings.interfaces))
        self._taps = open_taps(interfaces, settings.expression, settings.processes, settings.ring_size << 20)
        self._pipes: list[Connection] = []
        self._context = multiprocessing.get_context("fork")  # a new interpreter could not inherit the rings
        self._totals: Counter[str] = Counter()
        self._news: deque[OwnTraffic] = deque(maxlen=1)
        self._links: dict[str, bool] = {}
        self._own_traffic: Callable[[], OwnTraffic] = tuple
        list(Meter("live", 16).advance(0))  # compiles, once for all processes
        to_rows(np.empty(0, FLOW))
        if sys.platform == "linux":
            from flowsight.capture.interfaces import merging_offloads

            for interface in interfaces:
                if offloads := merging_offloads(interface):
                    switches = " ".join(f"{name} off" for name in offloads)
                    log.warning(
                        "%s merges packets, which changes their sizes; run: ethtool -K %s %s",
                        interface,
                        interface,
                        switches,
                    )

    def start(self, own_traffic: Callable[[], OwnTraffic] | None) -> None:
        """``own_traffic`` names what to leave out. It is asked again now and then, since Redis can move."""
        self._own_traffic = own_traffic or tuple
        for taps in self._taps:
            for tap in taps:
                tap.start()
            ours, theirs = self._context.Pipe()
            ours.send(self._own_traffic())
            self._pipes.append(ours)
            self._context.Process(
                target=_run_capture, args=(taps, self._settings.max_flows, theirs, self._pipes)
            ).start()
            theirs.close()
        log.info("capturing on %s", ", ".join(self._settings.interfaces))

    def collect(self, done: threading.Event) -> None:
        watermarks: dict[object, int] = {}
        running, told_to_stop = list(self._pipes), False
        threading.Thread(target=self._follow_own_traffic, args=(done,), daemon=True).start()
        next_check, checked = time.monotonic() + LINK_CHECK_SECONDS, Counter[str]()
        try:
            while running:
                if not told_to_stop and (done.is_set() or self._news):
                    told_to_stop = done.is_set()
                    order = None if told_to_stop else self._news.pop()
                    for pipe in running:
                        pipe.send(order)
                ready = wait(running, 1)
                for pipe in [pipe for pipe in running if pipe in ready]:
                    message: _Message = pipe.recv()
                    watermarks[pipe] = message.watermark
                    self._buffer.put(np.frombuffer(message.rows, ROW), min(watermarks.values()))
                    self._count(message)
                    if message.is_last:
                        running.remove(pipe)
                if time.monotonic() > next_check:
                    self._describe_link(self._totals - checked, only_trouble=bool(checked))
                    next_check, checked = time.monotonic() + 60 * LINK_CHECK_SECONDS, self._totals.copy()
        except (EOFError, ConnectionError) as error:
            raise FlowsightError("a capture process died") from error
        finally:
            for pipe in self._pipes:
                pipe.close()
        self._describe_link(self._totals, only_trouble=False)

    def _follow_own_traffic(self, done: threading.Event) -> None:
        """In a thread of its own, because looking up a name can hang."""
        while not done.wait(OWN_TRAFFIC_SECONDS):
            self._news.append(self._own_traffic())

    def _count(self, message: _Message) -> None:
        self._totals += message.counts
        self._metrics.add_all(message.counts)
        self._metrics.stage("meter").observe(message.busy_seconds)
        for interface, is_up in message.links.items():
            if self._links.get(interface, True) != is_up:
                log.warning(
                    "%s is %s", interface, "up again" if is_up else f"down; see: ip link set {interface} up"
                )
            self._links[interface] = is_up
            self._metrics.set("interface_up", is_up, interface)

    @staticmethod
    def _describe_link(counts: Counter[str], only_trouble: bool) -> None:
        doubled = counts["doubled_packets"] / max(counts["packets"], 1)
        one_way = counts["one_way_flows"] / max(counts["established_flows"], 1)
        text = (
            f"{counts['packets']:,} packets, {counts['dropped_packets']:,} dropped by the kernel; "
            f"{doubled:.1%} were doubled, and {one_way:.1%} of established flows were seen one way only"
        )
        if max(doubled, one_way) >= NOTABLE_SHARE:
            log.warning("%s. Check that the mirror port sends each direction once", text)
        elif not only_trouble or counts["dropped_packets"]:
            log.info("%s", text)
