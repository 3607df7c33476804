"""Flows through Redis, which keeps an append-only file.

The flows are those of the real captures, sent at a steady rate by the agent's publisher, again and again
at new addresses.
"""

import time

import numpy as np
import traffic
from measure import EVERY_MODEL, Run, heading, row, running

from flowsight.capture.meter import Meter
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.service.lifecycle import Lifecycle
from flowsight.service.live.batches import Batch, join_rows
from flowsight.service.live.buffer import PERIOD
from flowsight.service.metrics import Metrics
from flowsight.service.transport.layout import Streams
from flowsight.service.transport.publisher import Publisher

RATE = 100_000


class Load:
    def __init__(self, rows, url):
        metrics = Metrics("agent")
        self.rows, self.sent = rows, 0
        self.publisher = Publisher(Streams(url, metrics), 512, False, metrics, Lifecycle())

    def run(self, seconds):
        began, size = time.monotonic(), round(RATE * PERIOD)
        for step in range(round(seconds / PERIOD)):
            time.sleep(max(began + step * PERIOD - time.monotonic(), 0))
            laps, places = np.divmod(self.sent + np.arange(size), len(self.rows))
            rows = self.rows.take(places)
            rows["src_hi"] ^= laps
            rows["dst_hi"] ^= laps
            rows["clock"] = now = time.time_ns() // 1000
            self.publisher.send(Batch(rows, now))
            self.sent += size
        return time.monotonic() - began


def cpu(process):
    return process.metric("process_cpu_seconds_total", "")


def megabytes(process):
    return process.metric("process_resident_memory_bytes", "") / 1e6


def real_rows(run: Run):
    capture = traffic.write(run.folder / "real.pcap", [traffic.real(run.data / "captures", run.random(), 2)])
    return join_rows([to_rows(flows) for flows in Meter("live").flows(Captures([capture]))])


def throughput(run: Run) -> None:
    rows = real_rows(run)
    heading(
        "Scoring",
        "Flows a second sent",
        "Flows per worker CPU s",
        "Cores: worker",
        "inference",
        "serve",
        "publisher",
        "Backlog at the end",
    )
    for is_remote in (False, True):
        with running() as services:
            store, inference = (
                services.redis("--appendonly", "yes"),
                services.flowsight("inference", "--device", "cpu").ready(),
            )
            server = services.flowsight("serve", "--redis", store.url, *EVERY_MODEL).ready()
            worker = services.flowsight(
                "worker", "--redis", store.url, *["--inference", inference.url] * is_remote
            ).ready()
            load, roles = Load(rows, store.url), (worker, inference, server)
            before = np.array([*map(cpu, roles), time.process_time()])
            seconds = load.run(5 if run.is_trial else 35)  # long enough for a round of snapshots
            backlog = server.metric("backlog_flows")
            while server.metric("backlog_flows"):
                time.sleep(0.5)
            spent = np.array([*map(cpu, roles), time.process_time()]) - before
            name = "In the inference server" if is_remote else "In the worker"
            row(
                name,
                f"{load.sent / seconds:,.0f}",
                f"{load.sent / spent[0]:,.0f}",
                *(f"{each:.2f}" for each in spent / seconds),
                f"{backlog:,.0f}",
            )


def soak(run: Run) -> None:
    """Long enough for the worker's slowest tables to fill, and then as long again."""
    rows, figures = real_rows(run), {}
    with running() as services:
        store = services.redis("--appendonly", "yes")
        server = services.flowsight("serve", "--redis", store.url, *EVERY_MODEL).ready()
        worker, load = services.flowsight("worker", "--redis", store.url).ready(), Load(rows, store.url)
        for minute in range(2, 17, 2):
            load.run(5 if run.is_trial else 120)
            figures[str(minute)] = {
                "Worker, MB": megabytes(worker),
                "`serve`, MB": megabytes(server),
                "Redis, MB": store.client.info()["used_memory"] / 1e6,
                "Graphs evicted": worker.metric("evicted_graphs_total"),
                "Flows waiting": server.metric("backlog_flows"),
                "Batches lost": server.metric("stream_losses_total"),
                "Open incidents": server.metric("open_incidents"),
            }
    heading("After minute", *figures)
    for name in figures["2"]:
        row(name, *(f"{each[name]:,.0f}" for each in figures.values()))
