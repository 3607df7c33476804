"""A scan's summary, with what there is to say of flow files."""

from collections.abc import Iterator

import click

from flowsight.models.kinds import Kind
from flowsight.service.flow_scores import ALONE, ATTACKS
from flowsight.service.incidents.records import Report
from flowsight.service.incidents.wording import counted
from flowsight.service.outputs.summary import printable, summary

NOTES_SHOWN = 12


def _flow_by_flow(counters: dict[str, int]) -> Iterator[str]:
    found = f"{counters[ATTACKS]:,} of {counted(counters[ALONE], 'flow')} look like attacks"
    yield click.style(f"Scored flow by flow: {found}", bold=True)
    kinds = [(counters.get(f"{ATTACKS}_{kind.label}", 0), kind.label.replace("_", " ")) for kind in Kind]
    yield from (f"{count:>11,}  {kind}" for count, kind in sorted(kinds, reverse=True) if count)
    yield "--scores gives each flow's score and kind.\n"


def scan_summary(report: Report, notes: list[str]) -> Iterator[str]:
    coverage = report.coverage
    if ALONE in coverage.counters:
        yield from _flow_by_flow(coverage.counters)
    if coverage.counters.get(ALONE) != coverage.flows:
        yield from summary(report)
    yield from ("Note".ljust(10) + printable(note) for note in notes[:NOTES_SHOWN])
    if len(notes) > NOTES_SHOWN:
        yield f"... and {len(notes) - NOTES_SHOWN:,} more notes; --json gives them all."
