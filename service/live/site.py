"""The site stage: findings from every shard become incidents, host risk and posture, and go to the outputs."""

import contextlib
import functools
import itertools
import sqlite3
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flowsight.models.kinds import KINDS
from flowsight.models.runtime import Model
from flowsight.service.drift import Drift, DriftReading
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.notices import DAY, HELD
from flowsight.service.incidents.records import Documented
from flowsight.service.incidents.store import Store
from flowsight.service.lifecycle import Health, Lifecycle, log
from flowsight.service.live.sensors import SAMPLE_SECONDS, SensorHealth, Sensors, Tidings, Traffic
from flowsight.service.metrics import Metrics
from flowsight.service.outputs.alertmanager import Alertmanager
from flowsight.service.outputs.logs import Log, deliver

OUTPUT_SECONDS = 0.2
OUTLOOK_SECONDS = 1
PRUNE_SECONDS = 3600


@dataclass(frozen=True)
class SiteStatus(Documented):
    troubles: list[str]
    """What is not working, apart from sensors."""
    sensors: list[SensorHealth]
    traffic: list[Traffic]
    """Over all sensors, for the last half hour."""
    drift: DriftReading
    model: str
    learning: bool
    """Kinds that resemble daily work do not notify yet."""
    untriaged: int


class Site:
    def __init__(
        self,
        store: Store,
        logs: Sequence[Log],
        alertmanagers: Sequence[Alertmanager],
        metrics: Metrics,
        life: Lifecycle,
        model: Callable[[], Model],
    ) -> None:
        self.store, self._metrics, self._life = store, metrics, life
        self.sensors, self._model, self._drift, self._drift_of = Sensors(), model, Drift(model()), model()
        self._healths: dict[str, list[Health]] = {}
        self.database = self._health("database", f"The database {store.path}")
        self.outlook, self._is_learning = Outlook(store), store.normal.is_learning
        self._jobs: list[tuple[Callable[[], object], Health, float]] = [
            (self._prune, self.database, PRUNE_SECONDS),
            (
                self._keep_up,
                self._health("database", "The history of risk and posture"),
                OUTLOOK_SECONDS,
            ),
        ]
        for each in logs:
            self._jobs.append(
                (
                    functools.partial(deliver, store, each),
                    self._health(each.name, f"The {each.name} output"),
                    OUTPUT_SECONDS,
                )
            )
        for manager in alertmanagers:
            self._jobs.append(
                (
                    functools.partial(manager.update, store),
                    self._health("alertmanager", manager.name),
                    OUTPUT_SECONDS,
                )
            )
        metrics.before_scrape.append(self._refresh_metrics)

    def _health(self, output: str, name: str) -> Health:
        group = self._healths.setdefault(output, [])
        group.append(
            Health(name, lambda _: self._metrics.set("output_up", all(each.is_up for each in group), output))
        )
        group[-1].up()
        return group[-1]

    def record(self, findings: Sequence[Finding]) -> None:
        """Waits out a locked or full database, so that what is upstream backs up instead of being lost."""
        self._drift.add(findings, self.store.now())
        while findings:
            try:
                with self._metrics.stage("store").time():
                    news = self.store.apply(findings)
            except sqlite3.OperationalError as error:
                self.database.down(error)
                self._life.pause(1, "store its last findings")
                continue
            self.database.up()
            for incident in news:
                log.warning(
                    "%s %s by %s: %s (%s)",
                    incident.severity,
                    incident.kind,
                    incident.attacker,
                    incident.reasons[0],
                    incident.id,
                )
            return

    def start_outputs(self, stack: contextlib.ExitStack) -> None:
        """Each has its own thread, so that one that hangs delays no other."""
        for job in self._jobs:
            stack.enter_context(self._life.thread(functools.partial(self._repeat, *job)))

    def sample_sensors(self, own: Callable[[], Tidings] | None, done: threading.Event) -> None:
        """``own`` tells of this process's interfaces."""
        while True:
            if own:
                self.sensors.hear(own(), self.store.now())
            self.sensors.sample(self.store.now())
            if done.wait(SAMPLE_SECONDS):
                return

    def _drift_reading(self) -> DriftReading:
        if self._drift_of is not (model := self._model()):
            self._drift.use(model)
            self._drift_of = model
        return self._drift.reading()

    def _untriaged(self) -> int:
        return self.store.read("SELECT count(*) FROM incidents WHERE triage = 'new'")[0][0]

    def status(self) -> SiteStatus:
        metrics = self._metrics
        troubles = [each.trouble for group in self._healths.values() for each in group if each.trouble]
        signs = {
            "Redis does not answer": metrics.series("redis_up") == {(): 0},
            "Redis is full, and refuses flows": metrics.get("redis_full"),
            "Some shards have no worker, so their flows are waiting": metrics.get("unowned_shards"),
            "The checkpoint on disk cannot be loaded, so an older one serves": metrics.get("model_refused"),
        }
        return SiteStatus(
            troubles + [words for words, applies in signs.items() if applies],
            self.sensors.health(self.store.now()),
            self.sensors.traffic(),
            self._drift_reading(),
            self._model().hash,
            self._is_learning,
            self._untriaged(),
        )

    @staticmethod
    def _repeat(work: Callable[[], object], health: Health, period: float, done: threading.Event) -> None:
        while True:
            is_last = done.is_set()
            try:
                work()
                health.up()
            except (OSError, sqlite3.OperationalError) as error:
                health.down(error)
            if is_last:
                return
            done.wait(period if health.is_up else 2)

    def _keep_up(self) -> None:
        self.outlook.keep_up()
        self._is_learning = self.store.normal.is_learning  # kept, since asking would wait for a stuck writer

    def _prune(self) -> None:
        if removed := self.store.prune():
            log.info("removed %d incidents that were past retention or the cap", removed)

    def _refresh_metrics(self) -> None:
        store, now = self.store, self.store.now()
        self._metrics.set("posture", self.outlook.posture.value)
        self._metrics.set("ranked_hosts", len(self.outlook.ranking))
        self._metrics.set("dropped_hosts_total", store.hosts.dropped)
        self._metrics.set("drift", self._drift_reading().value or 0)
        self._metrics.set("silent_sensors", sum(each.state == "silent" for each in self.sensors.health(now)))
        self._metrics.set("allowed_findings_total", store.review.allowed)
        with contextlib.suppress(
            sqlite3.OperationalError
        ):  # the other metrics must still tell of the trouble
            for name, rows in (
                ("incidents_total", store.read("SELECT kind, severity, events FROM totals")),
                (
                    "open_incidents",
                    store.read(
                        "SELECT kind, severity, count(*) FROM incidents WHERE ends_at > ? GROUP BY 1, 2", now
                    ),
                ),
            ):
                counts = {(kind, severity): count for kind, severity, count in rows}
                for kind, severity in itertools.product(KINDS, Severity):
                    self._metrics.set(name, counts.get((kind, severity), 0), kind, severity.label)
            [(held,)] = store.read(
                "SELECT count(*) FROM events WHERE notice = ? AND happened_at > ?", HELD, now - DAY
            )
            self._metrics.set("held_notifications", held)
            [(entries,)] = store.read("SELECT count(*) FROM allowlist WHERE coalesce(expires_at > ?, 1)", now)
            self._metrics.set("allowlist_entries", entries)
            self._metrics.set("untriaged_incidents", self._untriaged())
            self._metrics.set("learning", self._is_learning)
            self._metrics.set("excused_findings_total", store.review.excused)
