"""``flowsight finetune``: false verdicts in; out comes a checkpoint that has not forgotten its attacks, or none."""

import functools
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from flowsight.capture.errors import FlowsightError
from flowsight.models.checkpoint import FORMAT_VERSION, MANIFEST, Checkpoint, read_checkpoint
from flowsight.models.network import MCGCN
from flowsight.models.runtime import Model, load_model
from flowsight.models.torch_runtime import load_network, save_checkpoint
from flowsight.service import succession
from flowsight.service.incidents.detectors import LEAD_FLOOR
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.wording import counted
from flowsight.service.triage.verdicts import Verdict
from flowsight.training import forgetting
from flowsight.training.evaluate import traces_of
from flowsight.training.forgetting import pixels_of, scores_of
from flowsight.training.rehearsal import Linked, simulated_examples
from flowsight.training.report import write_tables
from flowsight.training.tuning import pool, tune

MAX_ALARMS = 1000
REHEARSED_RUNS, CHECKED_RUNS = 100, 200  # of each kind
_REHEARSAL, _TUNING, _CHECK = range(3)  # they keep the random streams apart
TITLES = {
    "false_alarms": "False alarms that are still raised",
    "simulated": "Recall on simulated attacks, in percent of their frames",
    "site_attacks": "This site's other verdicts that are found",
    "known": "Labelled data: attacks found, and benign captures with an incident",
    "conflicts": "Forgotten",
    "verdicts": "Each false verdict's highest score",
}


class Sorted(NamedTuple):
    alarms: list[Verdict]
    attacks: list[Verdict]
    notes: list[str]


def sort_verdicts(verdicts: Sequence[Verdict], without: Collection[str] = ()) -> Sorted:
    """An incident that was closed, came back and was then marked false is no attack."""
    if unknown := set(without) - {each.incident for each in verdicts}:
        raise FlowsightError(f"there is no verdict on the incident {min(unknown)!r}")
    kept = [each for each in verdicts if each.incident not in without]
    last_false = {each.incident: at for at, each in enumerate(kept) if each.state == "false"}
    attacks = [
        each for at, each in enumerate(kept) if each.exhibits and at > last_false.get(each.incident, -1)
    ]
    false = [each for each in kept if each.state == "false"]
    alarms, notes = [each for each in false if each.exhibits], []
    if frameless := len(false) - len(alarms):
        notes.append(
            f"No frames come with {counted(frameless, 'false verdict')}: a statistical detector or an earlier release"
            " raised those incidents, and only the allow-list can silence them."
        )
    if not alarms:
        raise FlowsightError(" ".join(["there is no false verdict to learn from.", *notes]))
    if len(alarms) > MAX_ALARMS:
        notes.append(f"Only the latest {MAX_ALARMS:,} of {len(alarms):,} false verdicts were used.")
    return Sorted(alarms[-MAX_ALARMS:], attacks, notes)


def _save(network: MCGCN, parent: Checkpoint, alarms: int, seed: int, folder: Path) -> None:
    tuning = {"verdicts": alarms, "seed": seed} | {name: version(name) for name in ("flowsight", "torch")}
    lineage = {succession.ANCESTORS: [*succession.ancestors(parent.manifest), parent.hash], "tuning": tuning}
    manifest = replace(
        parent.manifest, provenance=parent.manifest.provenance | lineage, format_version=FORMAT_VERSION
    )
    save_checkpoint(network, manifest, folder)


def _verdict_rows(alarms: Sequence[Verdict], current: Model, tuned: Model) -> list[dict[str, Any]]:
    scores = (scores_of(each, alarms).tolist() for each in (current, tuned))
    return [
        {"incident": each.incident, "kind": each.kind.label, "before": before, "after": after}
        for each, before, after in zip(alarms, *scores, strict=True)
    ]


def headline(report: dict[str, Any]) -> str:
    if report["conflicts"]:
        return f"Refused: fine-tuning {report['before']} on these verdicts forgets known attacks."
    gone = sum(each["after"] < report["threshold"] for each in report["verdicts"])
    return (
        f"Fine-tuned {report['before']} into {report['after']}: "
        f"{gone} of {counted(len(report['verdicts']), 'false alarm')} gone."
    )


def _notes(report: dict[str, Any], has_real_attacks: bool) -> Iterator[str]:
    yield "Of {runs} runs of simulated work, {before} had a finding before and {after} do now.".format(
        **report["work"]
    )
    if stubborn := [each["incident"] for each in report["verdicts"] if each["after"] >= report["threshold"]]:
        yield f"These stay above the threshold, so keep them on the allow-list: {', '.join(stubborn)}."
    if not has_real_attacks:
        yield "Only simulated attacks were checked. --known checks on real ones too."


def finetune(
    verdicts: Sequence[Verdict],
    source: Path,
    output: Path,
    known: Sequence[Path] = (),
    without: Collection[str] = (),
    threshold: float | None = None,
    layout: Layout | None = None,
    seed: int = 0,
) -> dict[str, Any] | None:
    """The report, whose ``conflicts`` mean that no checkpoint was written. None if there is nothing left to learn."""
    torch.set_num_threads(1)  # sums add up the same on any number of cores
    (alarms, attacks, notes), parent = sort_verdicts(verdicts, without), read_checkpoint(source)
    current = load_model(source).at(threshold)
    succession.require_room(output, parent.hash)
    quiet = min(LEAD_FLOOR, current.threshold)  # above that a frame still adds to its host's risk
    if (output / MANIFEST).exists() and scores_of(current, alarms).max() < quiet:
        return None
    labelled = traces_of(current, known, layout or Layout()) if known else []
    teacher = load_network(parent)
    network = tune(
        teacher,
        current.kinds,
        [each.exhibits for each in alarms],
        quiet,
        Linked.of(simulated_examples(tuple(current.kinds), REHEARSED_RUNS, (seed, _REHEARSAL))),
        np.random.default_rng((seed, _TUNING)),
    )
    with tempfile.TemporaryDirectory() as scratch:
        _save(network, parent, len(alarms), seed, Path(scratch))
        child, tuned = read_checkpoint(Path(scratch)), load_model(scratch).at(threshold)
    shapes = tuned.runtime.encode(pixels_of(alarms))[0]
    tuned = replace(
        tuned, calibration=succession.handed_on(parent.calibration, parent.hash, child.hash, shapes)
    )

    first = succession.original(source)
    simulated, work = forgetting.on_simulations(
        simulated_examples(
            tuple(current.kinds), CHECKED_RUNS, (0, _CHECK)
        ),  # no seed can be picked to pass it
        current,
        tuned,
        load_model(first).at(threshold) if first else None,
    )
    checks = {"simulated": simulated, "site_attacks": forgetting.on_verdicts(attacks, current, tuned)}
    if known:
        after = traces_of(tuned, known, layout or Layout())
        checks["known"] = forgetting.on_labelled(labelled, after, current.threshold)
    losses = [loss for check in checks.values() for loss in check.losses]
    blamed = forgetting.blame(losses, alarms, functools.partial(pool, teacher))
    rows = _verdict_rows(alarms, current, tuned)
    raised = [
        (each["kind"], each["before"] >= current.threshold, each["after"] >= current.threshold)
        for each in rows
    ]
    report: dict[str, Any] = {
        "before": parent.hash,
        "after": child.hash,
        "threshold": current.threshold,
        "seed": seed,
    }
    report |= {
        "false_alarms": forgetting.by_kind(raised),
        **{name: check.rows for name, check in checks.items()},
    }
    report["conflicts"] = [
        {"attack": loss.what, "false_verdicts": list(dict.fromkeys(each.incident for each in nearest))}
        for loss, nearest in zip(losses, blamed, strict=True)
    ]
    report |= {"verdicts": rows, "work": work}
    report["notes"] = [*notes, *_notes(report, bool(known or attacks))]
    write_tables(report, headline(report), TITLES, report_folder(output, report))
    if not losses:
        succession.succeed(source, parent.hash, child, shapes, output)
    return report


def report_folder(output: Path, report: dict[str, Any]) -> Path:
    return output / "reports" / ("finetune-refused" if report["conflicts"] else f"finetune-{report['after']}")


def lines(report: dict[str, Any]) -> Iterator[str]:
    """The report for a terminal."""
    for key in ("false_alarms", "simulated", "site_attacks", "known"):
        if rows := report.get(key):
            yield f"{TITLES[key]}:"
            for kind, *cells in [list(rows[0]), *(row.values() for row in rows)]:
                yield f"  {kind:20}" + "".join(f"{cell:>10}" for cell in cells)
    yield from (f"Note: {note}" for note in report["notes"])
    for conflict in report["conflicts"]:
        yield f"Forgotten: {conflict['attack']}"
        if conflict["false_verdicts"]:
            yield f"  It conflicts with the false verdicts on {', '.join(conflict['false_verdicts'])}"
    yield headline(report)
