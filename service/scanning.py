"""Feeds a finite input to an analysis."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from flowsight.capture.inputs import Inputs, in_batches
from flowsight.capture.jit import Array
from flowsight.capture.meter import MAX_FLOWS, Meter
from flowsight.capture.overlap import overlapped
from flowsight.capture.slices import sliced
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.service.allowlist.matching import UNMATCHED, matches
from flowsight.service.flow_by_flow import flow_network, verdicts_alone
from flowsight.service.incidents.records import Report
from flowsight.service.pipeline import Analysis

if TYPE_CHECKING:
    from flowsight.capture.flow_reader import FlowFile

Tap: TypeAlias = Callable[[Iterator[Array]], Iterator[Array]]


def _run(analysis: Analysis, batches: Iterable[Array], slices: Callable[[], bool] = lambda: True) -> None:
    """A flow that is sliced for the windows is still one flow in the scores."""
    later_slices = []

    def in_slices() -> Iterator[Array]:
        for flows in batches:
            if slices() and len((parts := sliced(flows)).flows) > len(flows):
                later_slices.append(analysis.scores.flows + 1 + np.flatnonzero(np.diff(parts.wholes) == 0))
                flows = parts.flows
            yield flows

    analysis.run(in_slices())
    if later_slices:
        analysis.scores.rejoin(np.concatenate(later_slices))


def _score_alone(analysis: Analysis, file: "FlowFile", tap: Tap) -> str:
    """In the file's own order. Returns the note that says so."""
    part = flow_network(analysis.model)
    batches = tap(file.flows.take(places) for places in in_batches(np.argsort(file.order)))
    for flows, verdicts in overlapped(
        lambda flows: (flows, verdicts_alone(part, flows)), batches, ahead=2, threads=2
    ):
        if analysis.allowlist.rules:
            verdicts["score"] *= (
                matches(analysis.allowlist, to_rows(flows), verdicts["kind"], time.time()) == UNMATCHED
            )
        analysis.scores.add_alone(verdicts, part.manifest.threshold)
    return f"it has no {file.lacks}, so it was scored flow by flow, which is less reliable and makes no incidents"


def _with_notes(report: Report, analysis: Analysis, notes: list[str]) -> Report:
    if not notes:
        return report
    coverage = report.coverage
    counters = coverage.counters | analysis.scores.counts_alone
    return replace(report, coverage=replace(coverage, counters=counters, warnings=coverage.warnings + notes))


def scan_flow_file(file: "FlowFile", analysis: Analysis) -> tuple[Report, Array]:
    """The report, and each row's place among the scores."""
    notes, places = list(file.notes), np.argsort(file.order)
    if file.lacks:
        notes.append(_score_alone(analysis, file, iter))
        places = np.arange(len(places))
    else:
        _run(analysis, in_batches(file.flows))
    return _with_notes(analysis.report(), analysis, notes), places


def scan_captures(
    captures: Captures, analysis: Analysis, max_flows: int = MAX_FLOWS, tap: Tap = iter
) -> Report:
    """``Inputs`` may hold flow files too. ``tap`` sees every flow, in the order of the scores."""
    meter = Meter("live", max_flows)
    if not isinstance(captures, Inputs):
        analysis.run(tap(meter.flows(captures)))
        return analysis.report(captures, meter)
    _run(analysis, tap(captures.flows(meter)), lambda: captures.has_flow_files)
    for source, file in captures.unplaced:
        captures.note(source, _score_alone(analysis, file, tap))
    return _with_notes(analysis.report(captures, meter), analysis, captures.notes)
