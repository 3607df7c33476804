"""Flows through Redis: python benchmarks/transport.py FOLDER_OF_CAPTURES [SOAK_MINUTES]

The flows are those of the real captures, sent at a steady rate by the agent's publisher, again and again
at new addresses. Redis keeps an append-only file.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import heading, row, running
from tiles import write_tiles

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
    return f"{process.metric('process_resident_memory_bytes', '') / 1e6:.0f}"


def main(captures, minutes):
    with tempfile.NamedTemporaryFile() as file:
        write_tiles(captures, 2, Path(file.name))
        rows = join_rows([to_rows(flows) for flows in Meter("live").flows(Captures([file.name]))])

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
            server = services.flowsight("serve", "--redis", store.url).ready()
            worker = services.flowsight(
                "worker", "--redis", store.url, *["--inference", inference.url] * is_remote
            ).ready()
            load, roles = Load(rows, store.url), (worker, inference, server)
            before = np.array([*map(cpu, roles), time.process_time()])
            seconds = load.run(40)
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

    heading("Minute", "Worker MB", "serve MB", "Redis MB", "Backlog", "Lost", "Incidents")
    with running() as services:
        store = services.redis("--appendonly", "yes")
        server, worker = (
            services.flowsight(role, "--redis", store.url).ready() for role in ("serve", "worker")
        )
        load = Load(rows, store.url)
        for minute in range(1, minutes + 1):
            load.run(60)
            counts = (
                f"{server.metric(name):,.0f}"
                for name in ("backlog_flows", "stream_losses_total", "open_incidents")
            )
            row(
                minute,
                megabytes(worker),
                megabytes(server),
                f"{store.client.info()['used_memory'] / 1e6:.0f}",
                *counts,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10)
