"""The report of a training run or an evaluation, as JSON and as one page."""

import json
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

from flowsight.capture.files import replacing
from flowsight.training import plots

_STYLE = (
    "body{font:15px system-ui;margin:2em auto;max-width:70em}"
    "td,th{padding:.2em .8em;text-align:left}tr:nth-child(even){background:#8881}"
)
# In the order of the page. A report has only some of them.
_TITLES = {
    "side_by_side": "Side by side, with thresholds from inner folds",
    "at_equal_alarms": "With thresholds picked on the test captures, for 1%, 3% and 6% of false alarms",
    "by_kind": "By kind",
    "false_incidents": "False incidents",
    "by_detector": "By detector",
    "by_budget": "By the share of benign validation captures allowed an incident",
    "mixed": "Each attack on a host that also works",
    "one_way": "With only the originators' packets",
    "calibrated": "Calibrated on the first half of each long benign capture",
    "calibrated_loosely": "The same, at the loosest budget's threshold",
    "left_out": "Each kind when it is left out of training",
    "simulated_week": "A simulated week of an office",
    "too_small_to_learn_from": "Too small to learn from",
}
_OF_A_CAPTURE = (
    "file",
    "expected",
    "kind",
    "confidence",
    "threshold",
    "detectors",
    "seconds_to_detect",
    "reason",
)


def headline(report: dict[str, Any]) -> str:
    lead, totals = (
        ("Held out by source: ", report["held_out"]) if "held_out" in report else ("", report["totals"])
    )
    sentence = lead + (
        "{found} of {attack_captures} attack captures found, {right_kind} with the right kind; "
        "{false_alarms} of {benign_captures} benign captures raised an incident.".format(**totals)
    )
    if seen := report.get("trained_on"):
        sentence += (
            f" The model trained on {len(seen)} of these sources, so this flatters it: use --cross-validate."
        )
    return sentence


def _text(cell: Any) -> str:
    if isinstance(cell, Mapping):
        return " ".join(f"{value} {name.replace('_', ' ')}" for name, value in cell.items())
    if isinstance(cell, list | tuple):
        return ", ".join(map(_text, cell))
    return "" if cell is None else str(cell)


def _records(section: Any) -> list[Mapping[str, Any]]:
    """A list, records by name, or one record."""
    if isinstance(section, list):
        return [each if isinstance(each, Mapping) else {"": each} for each in section]
    if all(isinstance(each, Mapping) for each in section.values()):
        return [{"": name, **each} for name, each in section.items()]
    return [{"": name.replace("_", " "), "value": value} for name, value in section.items()]


def _table(title: str, records: list[Mapping[str, Any]]) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    if not records:
        return ""
    headings = line("th", (name.replace("_", " ").capitalize() for name in records[0]))
    return f"<h2>{title}</h2>\n<table>{headings}{''.join(line('td', each.values()) for each in records)}</table>\n"


def _sections(report: dict[str, Any]) -> Iterator[str]:
    yield plots.precision_recall(report.get("curves") or {"This model": report["precision_recall"]})
    yield plots.calibration(report["calibration"])
    yield from (_table(title, _records(report[key])) for key, title in _TITLES.items() if key in report)
    captures = report["captures"]
    for title, chosen in (
        ("Missed", (each for each in captures if each["expected"] and not each["found"])),
        ("False alarms", (each for each in captures if not each["expected"] and each["incidents"])),
        ("Found", (each for each in captures if each["found"])),
    ):
        yield _table(title, [{name: each[name] for name in _OF_A_CAPTURE} for each in chosen])


def write_report(report: dict[str, Any], folder: Path) -> None:
    title = (
        f"Detector {report['model']} at {report['threshold']}" if "model" in report else "Cross-validation"
    )
    page = (
        f"<!doctype html>\n<meta charset=utf-8><title>Flowsight report</title><style>{_STYLE}</style>\n"
        f"<h1>{title}</h1>\n<p>{escape(headline(report))}</p>\n{''.join(_sections(report))}"
    )
    for name, text in (("report.json", json.dumps(report, indent=1) + "\n"), ("report.html", page)):
        with replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
