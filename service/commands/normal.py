"""The work of ``calibrate`` and ``normal``."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, astuple, fields
from ipaddress import ip_address
from pathlib import Path

import click

from flowsight.capture.errors import FlowsightError, InputError
from flowsight.capture.inputs import Inputs
from flowsight.capture.meter import Meter
from flowsight.models.checkpoint import CALIBRATION, MANIFEST, SHIPPED, read_checkpoint
from flowsight.models.runtime import load_model
from flowsight.service.commands.terminal import reading, report_problems, require_some_input
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.records import Incident
from flowsight.service.incidents.store import FILE_NAME, Policy, Store
from flowsight.service.incidents.wording import counted
from flowsight.service.normal.calibrated import normal_of, open_calibration
from flowsight.service.normal.calibration import calibrate
from flowsight.service.normal.habits import Habits
from flowsight.service.normal.inspection import Habit, Overview, overview
from flowsight.service.normal.normal import Normal
from flowsight.service.normal.review import Review
from flowsight.service.outputs.summary import headline, printable
from flowsight.service.succession import whole, write_files


def _listed(title: str, incidents: list[Incident]) -> Iterator[str]:
    if incidents:
        yield f"\n{title}"
    for incident in incidents:
        yield f"  {incident.id}  {headline(incident)}: {incident.reasons[0]}"


def _conclusions(found: Overview) -> Iterator[str]:
    for host, roles in found.suggested_roles.items():
        yield from (f"Suggested role: {role}={host}" for role in roles)
    yield from (f"Threshold for {kind}: {threshold}" for kind, threshold in found.thresholds.items())


def write_calibration(
    captures: Inputs,
    output: Path,
    model: Path | None,
    threshold: float | None,
    layout: Layout,
    max_flows: int,
) -> int:
    source = model or SHIPPED
    network, manifest = load_model(source).at(threshold), (source / MANIFEST).read_bytes()
    if (output / MANIFEST).exists() and (output / MANIFEST).read_bytes() != manifest:
        raise FlowsightError(f"will not write {output}: it holds another checkpoint")
    with reading(captures):
        result = calibrate(network, captures.live_flows(Meter("live", max_flows)), layout)
    require_some_input(captures)
    if status := report_problems(captures):
        click.echo("Nothing was written, since a normal with gaps would raise false alarms.", err=True)
        return status
    if not result.flows:
        raise InputError("the inputs hold no flows to learn from")
    assert result.model.calibration
    write_files(output, whole(source) | {CALIBRATION: result.model.calibration})
    found = overview(Review(layout, normal_of(result.model.calibration)), network.threshold, None, 0)
    place = printable(str(output))
    lines = [
        f"Learnt {counted(found.total, 'habit')} from {counted(captures.whole_flows, 'flow')}. "
        f"Use them with --model {place}",
        *(f"Note: {printable(note)}" for note in captures.notes),
        *_conclusions(found),
        *_listed("These would have been incidents, and are now normal. Check them:", result.accepted),
        *_listed("These look like attacks, and were not learnt:", result.refused),
    ]
    if result.refused:
        lines.append(
            f"If one is yours, give its host a --role, or run: flowsight normal accept ID --calibration {place}"
        )
    click.echo("\n".join(lines))
    return 0


@contextlib.contextmanager
def _opened(
    state: Path, calibration: Path | None, policy: Policy, changes: bool
) -> Iterator[tuple[Normal, Store | None]]:
    if calibration:
        if not (calibration / CALIBRATION).is_file():
            raise FlowsightError(f"{calibration} holds no calibration; make one with flowsight calibrate")
        database = open_calibration((calibration / CALIBRATION).read_bytes())
        yield Normal(Habits(database), 0, policy.false_alarms), None
        if changes:
            write_files(calibration, {CALIBRATION: database.content()})
        return
    if not (state / FILE_NAME).is_file():
        raise FlowsightError(f"nothing has been learnt in {state}; name the --state of serve or monitor")
    store = Store(state, policy)
    with store.transaction() if changes else contextlib.nullcontext():
        yield store.normal, store


def _table(found: Overview) -> Iterator[str]:
    state = ", still learning" * found.learning
    yield f"{counted(found.total, 'habit')} from {counted(found.hours, 'hour')} of traffic{state}"
    yield from _conclusions(found)
    rows = [[field.name for field in fields(Habit)]]
    rows += [
        ["" if cell is None else printable(str(cell)) for cell in astuple(habit)] for habit in found.habits
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if found.habits:
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    if found.total > len(found.habits):
        yield "... and more; name a host, or raise --limit"


def _host(target: str | None) -> str | None:
    try:
        return None if target is None else str(ip_address(target))
    except ValueError as error:
        raise FlowsightError(str(error)) from error


def manage(
    action: str,
    target: str | None,
    state: Path,
    calibration: Path | None,
    policy: Policy,
    model: Path | None,
    threshold: float | None,
    limit: int,
    as_json: bool,
) -> None:
    with _opened(state, calibration, policy, changes=action != "show") as (normal, store):
        if action == "show":
            bar = threshold or read_checkpoint(calibration or model or SHIPPED).manifest.threshold
            found = overview(Review(policy.layout, normal), bar, _host(target), limit)
            answer = json.dumps(asdict(found), indent=1) if as_json else "\n".join(_table(found))
        elif action == "reset":
            answer = f"Forgot {counted(normal.habits.reset(_host(target)), 'habit')}"
        elif accepted := normal.habits.accept(target or ""):
            if store:
                store.clear_attacker(target or "")
            answer = f"Accepted {counted(accepted, 'habit')} as normal"
        else:
            raise FlowsightError(
                "give the id of an incident that makes a habit suspect; flowsight normal lists them"
            )
    click.echo(answer)
