"""``agent``, ``worker`` and ``inference``: the parts of the distributed pipeline."""

import contextlib
import functools
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from flowsight.capture.meter import Meter
from flowsight.capture.sources import Captures
from flowsight.models.features import ROW, to_rows
from flowsight.models.views import shard_bits
from flowsight.service.api.access import Tokens
from flowsight.service.api.base import base_app
from flowsight.service.api.inference_routes import MAX_BODY, add_inference_routes
from flowsight.service.api.listening import Server
from flowsight.service.commands.terminal import reading, report_problems
from flowsight.service.inference.client import InferenceClient
from flowsight.service.inference.devices import choose_device, load_on
from flowsight.service.inference.versions import Versions
from flowsight.service.lifecycle import Lifecycle, log
from flowsight.service.live.batches import Batch
from flowsight.service.live.buffer import BATCH_ROWS, Buffer
from flowsight.service.live.privileges import account, become
from flowsight.service.live.sensor import CaptureSettings, Sensor
from flowsight.service.live.sensors import tidings_of
from flowsight.service.live.warm_up import warm_up
from flowsight.service.metrics import Metrics
from flowsight.service.transport.layout import Streams
from flowsight.service.transport.publisher import Publisher
from flowsight.service.transport.tidings import announce
from flowsight.service.transport.worker import Worker


def _probes(
    port: socket.socket | None,
    tokens: Tokens,
    metrics: Metrics,
    is_ready: Callable[[], bool],
    life: Lifecycle,
) -> contextlib.AbstractContextManager[None]:
    """Serves metrics and health checks during a block, if there is a port."""
    return (
        life.thread(Server(base_app(metrics, is_ready, tokens), port, metrics).run)
        if port
        else contextlib.nullcontext()
    )


def _announcing(
    name: str, interfaces: Sequence[str], streams: Streams, metrics: Metrics, life: Lifecycle
) -> contextlib.AbstractContextManager[None]:
    return life.thread(functools.partial(announce, streams, lambda: tidings_of(name, interfaces, metrics)))


def run_agent(
    port: socket.socket | None,
    tokens: Tokens,
    capture: CaptureSettings,
    redis: str,
    stream_size: int,
    buffer_size: int,
    name: str,
) -> None:
    with Lifecycle() as life:
        metrics, user = Metrics("agent"), account(capture.user)
        streams, buffer = Streams(redis, metrics), Buffer(buffer_size, metrics)
        sensor, publisher = (
            Sensor(capture, buffer, metrics),
            Publisher(streams, stream_size, False, metrics, life),
        )
        probes = _probes(port, tokens, metrics, lambda: streams.health.is_up, life)
        streams.check()
        shard_bits(np.empty(0, ROW))
        become(user)
        sensor.start(streams.endpoints)
        with (
            probes,
            life.thread(streams.keep_checking),
            _announcing(name, capture.interfaces, streams, metrics, life),
            life.thread(functools.partial(buffer.feed, publisher.send)),
            life.thread(sensor.collect),
        ):
            life.wait()


def replay(
    port: socket.socket | None,
    tokens: Tokens,
    captures: Captures,
    max_flows: int,
    redis: str,
    stream_size: int,
    name: str,
) -> int:
    """``agent -r``. It waits for Redis and for workers rather than lose a flow. Returns the exit status."""
    with Lifecycle() as life:
        metrics, meter = Metrics("agent"), Meter("live", max_flows, BATCH_ROWS // 4)
        streams = Streams(redis, metrics)
        publisher, watermark = Publisher(streams, stream_size, True, metrics, life), 0
        streams.check()
        with (
            _probes(port, tokens, metrics, lambda: streams.health.is_up, life),
            _announcing(name, (), streams, metrics, life),
            reading(captures, life.stop),
        ):
            for flows in meter.flows(captures):
                publisher.send(Batch(to_rows(flows), watermark := int(flows["clock"][-1])))
                metrics.add("flows_total", len(flows))
                metrics.set("packets_total", captures.packets)
            publisher.send(Batch(np.empty(0, ROW), watermark, ended=True))
        log.info("sent %d flows from %d packets", metrics.get("flows_total"), captures.packets)
        return report_problems(captures)


def run_worker(
    port: socket.socket | None,
    tokens: Tokens,
    redis: str,
    inference: str | None,
    model: Path | None,
    threshold: float | None,
) -> None:
    with Lifecycle() as life, contextlib.ExitStack() as running:
        metrics, load = Metrics("worker"), functools.partial(load_on, "cpu", model)
        streams, local = Streams(redis, metrics), Versions(load(), metrics)
        current = (
            InferenceClient(inference, tokens.full).current_model
            if inference
            else lambda: local.current.model
        )
        worker = Worker(streams, lambda: current().at(threshold), metrics, life)
        streams.check()
        warm_up(local.current.model)  # or compiling would outlast the first leases
        if model and not inference:
            running.enter_context(life.thread(functools.partial(local.follow, model, load)))
        running.enter_context(_probes(port, tokens, metrics, lambda: worker.is_ready, life))
        worker.run()


def run_inference(port: socket.socket, tokens: Tokens, device: str, model: Path | None) -> None:
    with Lifecycle() as life, contextlib.ExitStack() as running:
        metrics, device = Metrics("inference"), choose_device(device)
        load = functools.partial(load_on, device, model)
        versions = Versions(load(), metrics)

        def is_ready() -> bool:
            return not life.stopping.is_set()

        app = base_app(metrics, is_ready, tokens, MAX_BODY)
        add_inference_routes(app, versions, is_ready, metrics)
        log.info("serving %s on the %s", versions.current.model.hash, "GPU" if device == "cuda" else "CPU")
        if model:
            running.enter_context(life.thread(functools.partial(versions.follow, model, load)))
        running.enter_context(life.thread(Server(app, port, metrics).run))
        life.wait()
