"""The work of ``flows`` and ``scan``. Each returns its exit status."""

import contextlib
import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click

from flowsight.capture.files import STANDARD_OUTPUT, replacing
from flowsight.capture.inputs import Inputs
from flowsight.capture.meter import Expiry, Meter
from flowsight.capture.sources import Captures
from flowsight.service.commands.terminal import (
    INCIDENTS_FOUND,
    check_outputs,
    reading,
    report_problems,
    require_some_input,
)
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.wording import counted
from flowsight.service.outputs.summary import counter_notes, printable, skipped_note


def write_flows(captures: Captures, output: Path, expiry: Expiry, max_flows: int) -> int:
    from flowsight.capture.flow_files import file_format, write_flow_file

    check_outputs(captures, output)
    format_, meter = file_format(output), Meter(expiry, max_flows)
    with replacing(output) as draft:
        with reading(captures):
            rows = write_flow_file(meter.flows(captures), draft, format_)
        require_some_input(captures)
    written = f"Wrote {counted(rows, 'flow')} from {counted(captures.packets, 'packet')} to {printable(str(output))}"
    click.echo(f"{written}; skipped {skipped_note(captures.skipped)}", err=True)
    for note in counter_notes(meter.counters | {"ignored_files": len(captures.ignored)}):
        click.echo(f"Note: {note}", err=True)
    return report_problems(captures)


def scan(
    captures: Inputs,
    model: Path | None,
    threshold: float | None,
    judges: tuple[tuple[str, str], ...],
    layout: Layout,
    max_flows: int,
    eve: Path | None,
    scores: Path | None,
    as_json: bool,
    report_file: Path | None,
    fail_on_incident: bool = False,
) -> int:
    from flowsight.models.runtime import load_model
    from flowsight.service.flow_by_flow import at_threshold
    from flowsight.service.flow_scores import ATTACKS
    from flowsight.service.outputs.eve import eve_line
    from flowsight.service.outputs.flow_summary import scan_summary
    from flowsight.service.pipeline import Analysis
    from flowsight.service.scanning import scan_captures

    check_outputs(captures, eve, scores, report_file)
    analysis = Analysis(at_threshold(load_model(model), threshold).judging(judges), layout)
    with contextlib.ExitStack() as outputs:  # opened first, so that a bad path shows before a long scan
        eve_draft = outputs.enter_context(replacing(eve)) if eve else None
        report_draft = outputs.enter_context(replacing(report_file)) if report_file else None
        if scores:
            from flowsight.capture.flow_files import file_format, write_groups
            from flowsight.service.outputs.scores_file import SCORES, ScoreTable

            format_, table, scores_draft = (
                file_format(scores),
                ScoreTable(),
                outputs.enter_context(replacing(scores)),
            )
        with reading(captures):
            report = scan_captures(captures, analysis, max_flows, table.tap if scores else iter)
        require_some_input(captures)
        if eve_draft:
            with eve_draft.open("a") as file:
                file.writelines(map(eve_line, report.incidents))
        if report_draft:
            from flowsight.service.console.dossier import dossier_of
            from flowsight.service.console.page import console_page

            names = [printable(Path(source.name).name) for source in captures.sources]
            report_draft.write_text(console_page(dossier_of(report, analysis), names).html, "utf-8")
        if scores:
            write_groups(table.groups(analysis), SCORES, scores_draft, format_)
    click.echo(
        json.dumps(asdict(report), indent=1, default=datetime.isoformat)
        if as_json
        else "\n".join(scan_summary(report, captures.notes)),
        err=STANDARD_OUTPUT in (eve, scores, report_file),
    )
    for reason, count in report.allowed.items():
        click.echo(
            f"Note: the allow-list silenced {counted(count, 'finding')}: {printable(reason)}", err=True
        )
    is_attacked = report.incidents or report.coverage.counters.get(ATTACKS)
    return report_problems(captures) or (INCIDENTS_FOUND if fail_on_incident and is_attacked else 0)
