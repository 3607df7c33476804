"""Feeds a finite input to an analysis."""

from collections.abc import Callable, Iterator

from flowsight.capture.jit import Array
from flowsight.capture.meter import MAX_FLOWS, Meter
from flowsight.capture.sources import Captures
from flowsight.service.incidents.records import Report
from flowsight.service.pipeline import Analysis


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
