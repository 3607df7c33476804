"""``serve`` and ``monitor``: the site stage, fed by posted flows, by an interface, or by workers."""

import contextlib
import functools
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI

from flowsight.capture.errors import ModelError
from flowsight.models.runtime import Model
from flowsight.service.api.access import TOKEN_FILE, Tokens, local_token
from flowsight.service.api.base import base_app
from flowsight.service.api.console_routes import add_console_routes
from flowsight.service.api.flow_routes import add_flow_routes, describe_inputs
from flowsight.service.api.host_routes import add_host_routes
from flowsight.service.api.incident_routes import add_incident_routes
from flowsight.service.api.inference_routes import add_inference_routes
from flowsight.service.api.listening import Server, url_of
from flowsight.service.api.normal_routes import add_normal_routes
from flowsight.service.api.triage_routes import add_triage_routes
from flowsight.service.flow_by_flow import at_threshold
from flowsight.service.hosts.networks import site_networks
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.inference.devices import load_on
from flowsight.service.inference.versions import Versions
from flowsight.service.lifecycle import Lifecycle, log
from flowsight.service.live.batches import Batch
from flowsight.service.live.buffer import Buffer
from flowsight.service.live.player import play
from flowsight.service.live.privileges import account, become
from flowsight.service.live.sensor import CaptureSettings, Sensor
from flowsight.service.live.sensors import tidings_of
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
from flowsight.service.transport.tidings import listen_for_tidings
from flowsight.service.triage.desk import Desk


@dataclass(frozen=True)
class SiteSettings:
    model: Path | None
    threshold: float | None
    judges: tuple[tuple[str, str], ...]
    state: Path
    eve: Path | None
    syslog: str | None = None
    alertmanager: tuple[str, ...] = ()
    external_url: str | None = None
    max_upload: int = 256
    buffer_size: int = 256
    redis: str | None = None
    stream_size: int = 512
    name: str = ""

    def load_model(self) -> Model:
        return at_threshold(load_on("cpu", self.model), self.threshold).judging(self.judges)


def _api(
    site: Site,
    versions: Versions,
    buffer: Buffer,
    metrics: Metrics,
    tokens: Tokens,
    is_ready: Callable[[], bool],
    max_body: int,
) -> FastAPI:
    def model() -> Model:
        return versions.current.model

    app, desk = base_app(metrics, is_ready, tokens, max_body, has_console=True), Desk(site.store)
    desk.configure(site.store.policy.layout.allowlist.rules)
    add_console_routes(app, tokens, site)
    add_flow_routes(app, model, site, buffer, metrics)
    add_inference_routes(app, versions, is_ready, metrics)
    add_incident_routes(app, site.store, desk, model)
    add_triage_routes(app, site.store, desk)
    add_host_routes(app, site.outlook)
    add_normal_routes(app, site.store.review, model)
    describe_inputs(app)
    return app


def _can_follow(settings: SiteSettings) -> bool:
    """Once root is dropped, the folder may be out of reach."""
    try:
        return bool(settings.model and settings.load_model())
    except ModelError as error:
        log.info("a changed checkpoint will need a restart: %s", error)
        return False


def run_site(
    port: socket.socket,
    tokens: Tokens,
    settings: SiteSettings,
    policy: Policy,
    capture: CaptureSettings | None = None,
    demo: bytes | None = None,
) -> None:
    with Lifecycle() as life, contextlib.ExitStack() as running:
        metrics = Metrics("serve --redis" if settings.redis else "serve", *["monitor"] * bool(capture))
        model, buffer = settings.load_model(), Buffer(settings.buffer_size, metrics)
        versions, console = Versions(model, metrics), settings.external_url or url_of(port)
        user = account(capture.user) if capture else None
        sensor = Sensor(capture, buffer, metrics) if capture else None
        logs: list[Log] = [EveFile(settings.eve, user and (user.pw_uid, user.pw_gid))] if settings.eve else []
        logs += [Syslog(settings.syslog)] if settings.syslog else []
        store = Store(settings.state, policy, networks=site_networks(model))
        managers = [Alertmanager(url, console) for url in settings.alertmanager]
        site = Site(store, logs, managers, metrics, life, lambda: versions.current.model)
        if model.calibration is not None:
            with store.transaction():
                store.normal.habits.adopt(open_calibration(model.calibration))
        streams = Streams(settings.redis, metrics) if settings.redis else None
        if streams:
            streams.check()

        def is_ready() -> bool:
            return (
                not life.stopping.is_set() and site.database.is_up and (not streams or streams.health.is_up)
            )

        tokens = tokens if tokens.full else tokens._replace(local=local_token(settings.state))
        app = _api(site, versions, buffer, metrics, tokens, is_ready, settings.max_upload << 20)
        server, watch = Server(app, port, metrics), Watch(model)
        warm_up(model)
        warm_requests(model, policy.layout)

        def detect(batch: Batch) -> None:
            with metrics.stage("detect").time():
                watch.use(versions.current.model)
                watch.add(batch)
                found, counts = watch.take()
            metrics.add_all(counts)
            site.record(found)

        def start(work: Callable[..., None], *arguments: object) -> None:
            running.enter_context(life.thread(functools.partial(work, *arguments)))

        # Parts stop in the reverse of this order, so each flushes into one that still runs.
        if sensor:
            become(user)
            sensor.start(streams.endpoints if streams else None)
        site.start_outputs(running)
        start(
            site.sample_sensors,
            capture and functools.partial(tidings_of, settings.name, capture.interfaces, metrics),
        )
        if _can_follow(settings):
            start(versions.follow, settings.model, settings.load_model)
        if streams:
            start(collect, streams, site)
            start(listen_for_tidings, streams, site.sensors)
        start(
            buffer.feed,
            Publisher(streams, settings.stream_size, False, metrics, life).send if streams else detect,
        )
        if sensor:
            start(sensor.collect)
        if demo:
            start(play, demo, buffer, site.sensors)
        start(server.run)
        if demo and tokens.local:  # a browser never sends what follows the #
            log.info("open %s/#/?token=%s and stop with Ctrl-C", console, tokens.local)
        elif tokens.local:
            log.info("changes in the console need the token in %s", settings.state / TOKEN_FILE)
        life.wait()
