"""The embedded pipeline: flows → rows → windows → scores → findings → incidents."""

from collections.abc import Callable, Iterable, Iterator

from flowsight.capture.jit import Array
from flowsight.capture.meter import MAX_FLOWS, Meter
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.models.graphs import HOSTS_PER_SHARD
from flowsight.models.runtime import Model
from flowsight.models.scoring import Scorer
from flowsight.models.views import View
from flowsight.models.windows import BATCH_FRAMES, ROWS_PER_SHARD, WINDOWS_PER_SHARD, Frames, Windows
from flowsight.service.flow_scores import FlowScores
from flowsight.service.incidents.cases import Casebook
from flowsight.service.incidents.findings import findings
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Networks
from flowsight.service.incidents.leads import Leads
from flowsight.service.incidents.records import Coverage, Report, utc


class Analysis:
    """One pass over a finite stream of flows."""

    def __init__(
        self,
        model: Model,
        home: Networks = PRIVATE_NETWORKS,
        most_flows: int = 1 << 62,
        batch: int = BATCH_FRAMES,
    ) -> None:
        """``most_flows``, when known, spares a small input the cost of large tables; it changes no result."""
        self.model, self._home = model, home
        self.scores = FlowScores()
        entries = len(View) * most_flows + 1
        self._windows = Windows(
            min(entries, WINDOWS_PER_SHARD), min(entries, ROWS_PER_SHARD), min(entries + 2, batch)
        )
        self._scorer = Scorer(model, min(entries, HOSTS_PER_SHARD))
        self._cases, self._leads = Casebook(home), Leads(model)
        self._span: list[int] = []

    def run(self, batches: Iterable[Array]) -> None:
        for flows in batches:
            rows = to_rows(flows, self.scores.flows)
            self.scores.extend(len(rows))
            self._widen_span(rows)
            self._judge(self._windows.add(rows))
        self._judge(self._windows.finish())

    def _judge(self, batches: Iterable[Frames]) -> None:
        for frames in batches:
            scored = self._scorer.score(frames)
            for finding in findings(scored, self.model):
                self._cases.add(finding)
            self._leads.add(scored)
            self.scores.add(scored)

    def _widen_span(self, rows: Array) -> None:
        if len(rows):
            times = [*self._span, int(rows["start"].min()), int((rows["start"] + rows["duration"]).max())]
            self._span = [min(times), max(times)]

    def report(self, captures: Captures | None = None, meter: Meter | None = None) -> Report:
        captures = captures or Captures([])
        counters = self._windows.counters | self._scorer.counters | {"dropped_incidents": self._cases.dropped}
        coverage = Coverage(
            inputs=len(captures.sources),
            packets=captures.packets,
            skipped_packets=dict(captures.skipped),
            flows=self.scores.flows,
            scored_flows=self.scores.scored_flows,
            first_seen=utc(self._span[0]) if self._span else None,
            last_seen=utc(self._span[1]) if self._span else None,
            counters=(meter.counters if meter else {}) | counters | {"ignored_files": len(captures.ignored)},
            warnings=captures.warnings,
            errors=captures.errors,
        )
        incidents, model = self._cases.incidents(), self.model
        leads = self._leads.strongest(incidents, self._home)
        return Report(
            incidents, leads, coverage, model.hash, model.threshold, [kind.label for kind in model.kinds]
        )


def scan_captures(
    captures: Captures,
    analysis: Analysis,
    max_flows: int = MAX_FLOWS,
    tap: Callable[[Iterator[Array]], Iterator[Array]] = iter,
) -> Report:
    """``tap`` sees the flows on their way from the meter."""
    meter = Meter("live", max_flows)
    analysis.run(tap(meter.flows(captures)))
    return analysis.report(captures, meter)
