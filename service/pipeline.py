"""The embedded pipeline: flows → rows → windows → scores → findings → incidents and hosts."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.overlap import overlapped
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.models.runtime import Model
from flowsight.models.scoring import Scorer
from flowsight.models.windows import BATCH_FRAMES, Frames, windows_for
from flowsight.service.allowlist.matching import without_allowed
from flowsight.service.flow_scores import FlowScores
from flowsight.service.hosts.describing import riskiest
from flowsight.service.hosts.networks import site_networks
from flowsight.service.hosts.profiles import Profile
from flowsight.service.hosts.risk import rank
from flowsight.service.incidents.casebook import Casebook
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.detectors import Detectors
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.leads import Leads
from flowsight.service.incidents.records import Coverage, Incident, Report, utc
from flowsight.service.normal.calibrated import normal_of
from flowsight.service.normal.review import Review

_AHEAD = 4  # batches that wait for the windows, and for the network; each of those has a thread


class Analysis:
    """One pass over a finite stream of flows. It consults a calibrated model's normal, and adds nothing to it."""

    def __init__(
        self,
        model: Model,
        layout: Layout | None = None,
        most_flows: int = 1 << 62,
        batch: int = BATCH_FRAMES,
        for_site: bool = False,
    ) -> None:
        """``most_flows``, when known, spares a small input the cost of large tables; it changes no result.

        ``for_site`` has ``findings`` give all that a site learns from.
        """
        self.model, self._review = model, Review(layout or Layout(), normal_of(model.calibration))
        self.scores, self.allowlist = FlowScores(), self._review.layout.allowlist
        self._windows = windows_for(most_flows, batch)
        self._scorer = Scorer(model, 2 * most_flows + 1)
        self._detectors = Detectors(for_site or model.calibration is not None)
        self._networks = site_networks(model)
        self._cases, self._leads = (
            Casebook(self._review, stages=self._networks.stage),
            Leads(model, self._review.unallowed),
        )
        self._span: list[int] = []

    def run(self, batches: Iterable[Array]) -> None:
        for finding in self.findings(batches):
            if not self._cases.add(finding):
                self._leads.add_unripe(finding)

    def findings(self, batches: Iterable[Array]) -> Iterator[Finding]:
        for frames, scored in overlapped(
            lambda frames: (frames, self._scorer.score(frames)), self._frames(batches), _AHEAD
        ):
            yield from self._detectors.findings(frames, scored, self.model)
            self._leads.add(scored)
            self.scores.add(
                without_allowed(self.allowlist, scored, time.time()) if self.allowlist.rules else scored
            )

    def _frames(self, batches: Iterable[Array]) -> Iterator[Frames]:
        for frames in overlapped(
            lambda rows: list(self._windows.add(rows)), map(self._rows, batches), _AHEAD
        ):
            yield from frames
        yield from self._windows.finish()

    def _rows(self, flows: Array) -> Array:
        rows = to_rows(flows, self.scores.flows)
        self.scores.extend(len(rows))
        self._widen_span(rows)
        return rows

    def _widen_span(self, rows: Array) -> None:
        if len(rows):
            times = [*self._span, int(rows["start"].min()), int((rows["start"] + rows["duration"]).max())]
            self._span = [min(times), max(times)]

    def conclude(self) -> tuple[list[Incident], dict[Address, Profile]]:
        return self._cases.incidents(), self._cases.hosts.profiles()

    def cases(self) -> dict[str, Case]:
        return self._cases.cases()

    def report(self, captures: Captures | None = None, meter: Meter | None = None) -> Report:
        captures = captures or Captures([])
        (incidents, profiles), model = self.conclude(), self.model
        hosts = riskiest(rank(profiles, self._networks.hosts), incidents)
        counters = (
            self._windows.counters
            | self._scorer.counters
            | {"dropped_incidents": self._cases.dropped, "excused_findings": self._review.excused}
            | {"dropped_hosts": self._cases.hosts.dropped}
        )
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
        leads = self._leads.strongest(incidents, self._review.layout.home)
        kinds = [kind.label for kind in model.kinds]
        allowed = Counter[str]()
        for rule in self.allowlist.rules if self._review.hits else ():
            allowed[rule.reason] += self._review.hits[rule.key]
        return Report(
            incidents,
            leads,
            coverage,
            model.hash,
            model.threshold,
            kinds,
            hosts=hosts,
            allowed=dict(+allowed),
        )
