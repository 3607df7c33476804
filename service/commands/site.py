"""``serve`` and ``monitor``: the site stage, fed by posted flows, by an interface, or by workers."""

import contextlib
import functools
import socket
from dataclasses import dataclass
from pathlib import Path

from flowsight.models.runtime import load_model
from flowsight.service.api.base import base_app
from flowsight.service.api.flow_routes import add_flow_routes, describe_inputs
from flowsight.service.api.host_routes import add_host_routes
from flowsight.service.api.incident_routes import add_incident_routes
from flowsight.service.api.inference_routes import add_inference_routes
from flowsight.service.api.listening import Server
from flowsight.service.api.normal_routes import add_normal_routes
from flowsight.service.flow_by_flow import at_threshold
from flowsight.service.hosts.networks import site_networks
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.inference.versions import Versions
from flowsight.service.lifecycle import Lifecycle
from flowsight.service.live.batches import Batch
from flowsight.service.live.buffer import Buffer
from flowsight.service.live.privileges import account, become
from flowsight.service.live.sensor import CaptureSettings, Sensor
from flowsight.service.live.site import Site
from flowsight.service.live.warm_requests import warm_requests
from flowsight.service.live.warm_up import warm_up
from flowsight.service.live.watch import Watch
from flowsight.service.metrics import Metrics
from flowsight.service.normal.calibrated import open_calibration
from flowsight.service.outputs.alertmanager import Alertmanager
from flowsight.service.outputs.logs import EveFile, Log, Syslog
from flowsight.service.transport.collector import collect
from flowsight.service.transport.layout import Streams
from flowsight.service.transport.publisher import Publisher


@dataclass(frozen=True)
class SiteSettings:
    model: Path | None
    threshold: float | None
    judges: tuple[tuple[str, str], ...]
    state: Path
    eve: Path | None
    syslog: str | None
    alertmanager: tuple[str, ...]
    max_upload: int
    buffer_size: int
    redis: str | None
    stream_size: int


def run_site(
    port: socket.socket,
    token: str | None,
    settings: SiteSettings,
    policy: Policy,
    capture: CaptureSettings | None = None,
) -> None:
    with Lifecycle() as life, contextlib.ExitStack() as running:
        metrics = Metrics("serve --redis" if settings.redis else "serve", *["monitor"] * bool(capture))
        model, buffer = (
            at_threshold(load_model(settings.model), settings.threshold).judging(settings.judges),
            Buffer(settings.buffer_size, metrics),
        )
        user = account(capture.user) if capture else None
        sensor = Sensor(capture, buffer, metrics) if capture else None
        logs: list[Log] = [EveFile(settings.eve, user and (user.pw_uid, user.pw_gid))] if settings.eve else []
        logs += [Syslog(settings.syslog)] if settings.syslog else []
        store = Store(settings.state, policy, networks=site_networks(model))
        site = Site(store, logs, [*map(Alertmanager, settings.alertmanager)], metrics, life)
        if model.calibration is not None:
            with site.store.transaction():
                site.store.normal.habits.adopt(open_calibration(model.calibration))
        streams = Streams(settings.redis, metrics) if settings.redis else None
        if streams:
            streams.check()

        def is_ready() -> bool:
            return (
                not life.stopping.is_set() and site.database.is_up and (not streams or streams.health.is_up)
            )

        app = base_app(metrics, is_ready, token, settings.max_upload << 20)
        add_flow_routes(app, model, policy.layout, buffer, metrics)
        add_inference_routes(app, Versions(model, metrics), is_ready, metrics)
        add_incident_routes(app, site.store)
        add_host_routes(app, site.outlook)
        add_normal_routes(app, site.store.review, model.threshold)
        describe_inputs(app)
        server, watch = Server(app, port), Watch(model)
        warm_up(model)
        warm_requests(model, policy.layout)

        def detect(batch: Batch) -> None:
            with metrics.stage("detect").time():
                watch.add(batch)
                found, counts = watch.take()
            metrics.add_all(counts)
            site.record(found)

        # Parts stop in the reverse of this order, so each flushes into one that still runs.
        if sensor:
            become(user)
            sensor.start(streams.endpoints if streams else None)
        site.start_outputs(running)
        if streams:
            running.enter_context(life.thread(functools.partial(collect, streams, site)))
        send = Publisher(streams, settings.stream_size, False, metrics, life).send if streams else detect
        running.enter_context(life.thread(functools.partial(buffer.feed, send)))
        if sensor:
            running.enter_context(life.thread(sensor.collect))
        running.enter_context(life.thread(server.run))
        life.wait()
