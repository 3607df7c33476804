"""Prometheus metrics. No label holds an address, and every known series starts at 0."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

from flowsight.capture.packets import Outcome
from flowsight.models.kinds import Kind
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.records import Report

OUTCOMES = ("scored", "invalid", "too_large", "busy", "failed")
_SECONDS = (0.001, 0.0025, 0.01, 0.05, 0.25, 1, 5, 30)


class ScoreMetrics:
    """Of ``/v1/score``, whose traffic is somebody's sample and not the state of the network."""

    def __init__(self, model: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("flowsight_model", "The checkpoint in use", registry=registry).info({"hash": model})

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"flowsight_score_{name}", meaning, labels, registry=registry)

        self.requests = counter("requests", "Requests to /v1/score", "outcome")
        self.seconds = Histogram(
            "flowsight_score_seconds", "Time to score a request's body", buckets=_SECONDS, registry=registry
        )
        self._packets = counter("packets", "Packets in captures sent for scoring")
        self._skipped = counter("skipped_packets", "Of those, packets that are in no flow", "reason")
        self._flows = counter("flows", "Flows sent for scoring, or metered from captures")
        self._incidents = counter("incidents", "Incidents returned", "kind", "severity")
        for outcome in OUTCOMES:
            self.requests.labels(outcome)
        for why in list(Outcome)[1:]:
            self._skipped.labels(why.reason)
        for kind in Kind:
            for severity in (CATALOGUE[kind].from_home, CATALOGUE[kind].from_outside):
                self._incidents.labels(kind.label, severity.label)

    def count(self, report: Report) -> None:
        self.requests.labels("scored").inc()
        self._packets.inc(report.coverage.packets)
        self._flows.inc(report.coverage.flows)
        for reason, count in report.coverage.skipped_packets.items():
            self._skipped.labels(reason).inc(count)
        for incident in report.incidents:
            self._incidents.labels(incident.kind, incident.severity).inc()
