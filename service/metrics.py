"""Every Prometheus metric, declared once. No label holds an address, and every known series starts at 0."""

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from flowsight.capture.packets import Outcome
from flowsight.models.kinds import Kind
from flowsight.service.incidents.catalogue import Severity


class Declared(NamedTuple):
    """A name that ends in ``_total`` is a counter, and any other a gauge."""

    meaning: str
    labels: Mapping[str, Sequence[str]] = {}


_BY_INCIDENT = {"kind": [kind.label for kind in Kind], "severity": [severity.label for severity in Severity]}
_BY_REASON = {"reason": [why.reason for why in list(Outcome)[1:]] + ["own_redis"]}
_BY_OUTCOME = {"outcome": ("scored", "invalid", "too_large", "busy", "failed")}
_BY_OUTPUT = {"output": ()}

# By the part of the product that exports them.
PARTS = {
    "capture": {
        "packets_total": Declared("Packets captured"),
        "dropped_packets_total": Declared("Packets that the kernel dropped because the ring was full"),
        "skipped_packets_total": Declared("Captured packets that are in no flow", _BY_REASON),
        "doubled_packets_total": Declared(
            "Packets seen a second time, as mirror ports cause; they count once"
        ),
        "flows_total": Declared("Flows metered"),
        "established_flows_total": Declared("TCP flows with data and at least three ACKs"),
        "one_way_flows_total": Declared("Of those, flows seen in one direction only"),
        "early_exports_total": Declared("Flows cut short because the flow table was full"),
        "orphan_fragments_total": Declared("Fragments that came without their first, and so without ports"),
        "late_packets_total": Declared("Packets over 10 s out of order"),
        "retimed_packets_total": Declared("Packets with a wild timestamp, given a neighbour's time"),
        "clock_steps_back_total": Declared("Times that packet time stepped back"),
        "unread_tunnels_total": Declared("Flows that are tunnels whose content could not be read"),
        "forgotten_connections_total": Declared(
            "Finished connections forgotten because the flow table was full"
        ),
        "interface_up": Declared("1 while the interface is up and running", {"interface": ()}),
    },
    "buffer": {
        "buffered_flows": Declared("Flows in memory, waiting for Redis or for scoring"),
        "overflowed_flows_total": Declared("Flows lost because that buffer was full"),
    },
    "redis": {
        "redis_up": Declared("1 while Redis answers"),
        "redis_full": Declared("1 while Redis refuses flows because it is at its maxmemory"),
    },
    "streams": {
        "backlog_flows": Declared("Flows in Redis that no worker has finished; a flow can be in two shards"),
        "backlog_oldest_timestamp_seconds": Declared("When the oldest of them arrived; 0 when there is none"),
        "unowned_shards": Declared("Shards that no worker holds"),
        "stream_losses_total": Declared(
            "What Redis's streams have lost, over all shards: unread flows or findings trimmed, "
            "batches that never arrived, or entries set aside as unreadable",
            {"what": ("flows", "findings", "batches", "unreadable")},
        ),
    },
    "detection": {
        "windowed_flows_total": Declared("Flows given to windows"),
        "late_flows_total": Declared("Flows over 2 s behind their shard's clock; they are still scored"),
        "scored_frames_total": Declared("Frames that the network scored"),
        "ruled_out_frames_total": Declared("Frames that fit the outline of no kind"),
        "skipped_rows_total": Declared("Flows that a window passed over as unchanged in character"),
        "evicted_windows_total": Declared("Idle windows dropped to bound memory"),
        "evicted_graphs_total": Declared("Idle hosts' graphs dropped to bound memory"),
        "retimed_flows_total": Declared("Flows far ahead of their own sensor's clock, and set back to it"),
        "findings_total": Declared("Frames that the network scored at or above the threshold"),
    },
    "worker": {
        "owned_shards": Declared("Shards that this worker holds"),
        "inference_up": Declared("1 while this worker can have frames scored"),
    },
    "site": {
        "incidents_total": Declared(
            "Incidents opened, reopened or escalated, since the database was made", _BY_INCIDENT
        ),
        "open_incidents": Declared("Incidents that have not ended", _BY_INCIDENT),
        "held_notifications": Declared("Notifications that the budget held back in the last 24 hours"),
        "learning": Declared("1 while kinds that resemble daily work do not notify"),
        "excused_findings_total": Declared("Findings that a role or the site's normal excused"),
        "allowed_findings_total": Declared("Findings that the allow-list silenced, in whole or in part"),
        "allowlist_entries": Declared("Entries of the allow-list that have not expired"),
        "untriaged_incidents": Declared("Stored incidents that nobody has acknowledged or judged"),
        "silent_sensors": Declared(
            "Agents that have not been heard for 30 s, and did not say that they stopped"
        ),
        "drift": Declared(
            "From 0 to 1, how unlike the training traffic the last day's is; 0 until that is known"
        ),
        "posture": Declared("From 0 to 1; its fifths are safe, low, medium, high and emergency"),
        "ranked_hosts": Declared("Hosts that /v1/hosts lists, at most 2,048"),
        "dropped_hosts_total": Declared(
            "Profiles of the least suspicious hosts, deleted to bound the database"
        ),
        "posted_flows_total": Declared("Flows accepted by /v1/flows"),
        "output_up": Declared(
            "1 while the database, EVE file, syslog or every Alertmanager takes writes", _BY_OUTPUT
        ),
    },
    "score": {
        "score_requests_total": Declared("Requests to /v1/score", _BY_OUTCOME),
        "score_flows_total": Declared("Flows that it scored"),
        "score_incidents_total": Declared("Incidents that it returned", {"kind": _BY_INCIDENT["kind"]}),
    },
    "inference": {
        "inference_requests_total": Declared("Inference requests", _BY_OUTCOME),
        "inference_frames_total": Declared("Frames or graphs run through the network"),
        "inference_batches_total": Declared("Batches that they were run in"),
        "inference_waiting_frames": Declared("Frames or graphs admitted and not yet answered"),
    },
    "http": {
        "dropped_connections_total": Declared(
            "HTTP connections closed at a limit", {"reason": ("too_many", "too_slow", "head_too_large")}
        )
    },
    "model": {
        "model_info": Declared("The checkpoint in use", {"hash": ()}),
        "model_refused": Declared("1 while the checkpoint on disk cannot be loaded and an older one serves"),
    },
}
ROLES = {
    "serve": ("buffer", "detection", "site", "score", "inference", "model", "http"),
    "serve --redis": ("buffer", "redis", "streams", "site", "score", "inference", "model", "http"),
    "monitor": ("capture", "buffer", "detection", "site", "score", "inference", "model", "http"),
    "agent": ("capture", "buffer", "redis", "http"),
    "worker": ("redis", "streams", "detection", "worker", "model", "http"),
    "inference": ("inference", "model", "http"),
}
STAGES = "Time for one batch in a stage: meter, publish, detect, snapshot, store, inference or score"
_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, *roles: str) -> None:
        self._declared = {
            name: declared for role in roles for part in ROLES[role] for name, declared in PARTS[part].items()
        }
        self._values: dict[str, dict[tuple[str, ...], float]] = {
            name: dict.fromkeys(itertools.product(*declared.labels.values()), 0)
            for name, declared in self._declared.items()
        }
        self._lock = threading.Lock()
        self.before_scrape: list[Callable[[], None]] = []
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._stages = Histogram(
            "flowsight_stage_seconds", STAGES, ["stage"], buckets=_SECONDS, registry=self._registry
        )

    def add(self, name: str, amount: float = 1, *labels: str) -> None:
        with self._lock:
            self._values[name][labels] = self._values[name].get(labels, 0) + amount

    def add_all(self, counts: Mapping[str, int]) -> None:
        """A stage's own counters, named ``name`` or ``name:label``. Those that are no metric are left out."""
        for key, amount in counts.items():
            name, *labels = key.split(":")
            if f"{name}_total" in self._values:
                self.add(f"{name}_total", amount, *labels)

    def set(self, name: str, value: float, *labels: str) -> None:
        with self._lock:
            self._values[name][labels] = value

    def get(self, name: str, *labels: str) -> float:
        return self._values.get(name, {}).get(labels, 0)

    def series(self, name: str) -> dict[tuple[str, ...], float]:
        with self._lock:
            return dict(self._values.get(name, {}))

    def set_model(self, hash_: str) -> None:
        self._values["model_info"] = {(hash_,): 1}

    def stage(self, name: str) -> Histogram:
        return self._stages.labels(name)

    def collect(self) -> Iterator[Metric]:
        for name, declared in self._declared.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"flowsight_{name}", declared.meaning, labels=list(declared.labels))
            with self._lock:
                for labels, value in self._values[name].items():
                    family.add_metric(labels, value)
            yield family

    def text(self) -> bytes:
        for refresh in self.before_scrape:
            refresh()
        return generate_latest(self._registry)
