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
    "svg{max-width:100%;height:auto}td,th{padding:.2em .8em;text-align:left}tr:nth-child(even){background:#8881}"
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
    "dialects": "Each capture as a flow file of each dialect",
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


def _recipe_headline(report: dict[str, Any]) -> str:
    scores, count = report["scores"], sum(each["samples"] for each in report["per_class"])
    split = "at random" if report["split"] == "random" else f"by {report['split']}"
    return (
        f"{report['recipe']}, {report['protocol']} protocol, on {count:,} {report['unit']} held out {split}: "
        f"accuracy {scores['accuracy']:.2%}, binary accuracy {scores['binary_accuracy']:.2%}, "
        f"macro-F1 {scores['macro_f1']:.3f}."
    )


def headline(report: dict[str, Any]) -> str:
    if "recipe" in report:
        return _recipe_headline(report)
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
    names = list(dict.fromkeys(name for each in records for name in each))
    headings = line("th", (name.replace("_ci", " ±").replace("_", " ").capitalize() for name in names))
    body = "".join(line("td", map(each.get, names)) for each in records)
    return f"<h2>{escape(title)}</h2>\n<table>{headings}{body}</table>\n"


def _paragraphs(notes: Iterable[str]) -> Iterator[str]:
    return (f"<p>{escape(note)}</p>\n" for note in notes)


def _recipe_sections(report: dict[str, Any]) -> Iterator[str]:
    yield from _paragraphs(report["notes"])
    yield plots.roc(report["roc"], report["scores"]["auc"]) if report["roc"] else ""
    yield plots.confusion(report["confusion_matrix"], report["classes"])
    tables = {"By class": report["per_class"], **report["tables"], "Training": report["training"]}
    tables[f"Flows read, of {report['data']['name']}"] = report["data"]["flows"]
    yield from (_table(title, _records(section)) for title, section in tables.items())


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


def _write(report: dict[str, Any], title: str, lead: str, body: str, folder: Path) -> None:
    page = (
        f"<!doctype html>\n<meta charset=utf-8><title>Flowsight report</title><style>{_STYLE}</style>\n"
        f"<h1>{title}</h1>\n<p>{escape(lead)}</p>\n{body}"
    )
    for name, text in (("report.json", json.dumps(report, indent=1) + "\n"), ("report.html", page)):
        with replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def write_report(report: dict[str, Any], folder: Path, kept_as: str | None = None) -> None:
    """Several recipes can fill one checkpoint, so each keeps a copy that the next does not replace."""
    if "recipe" in report:
        title, sections = f"The {report['recipe']} recipe", _recipe_sections(report)
    else:
        title = (
            f"Detector {report['model']} at {report['threshold']}"
            if "model" in report
            else "Cross-validation"
        )
        sections = _sections(report)
    body = "".join(sections)
    for place in [folder, *([folder / "reports" / kept_as] if kept_as else [])]:
        _write(report, title, headline(report), body, place)


def write_tables(report: dict[str, Any], lead: str, titles: Mapping[str, str], folder: Path) -> None:
    """A report of fine-tuning, which has notes and tables only."""
    tables = (_table(title, report[key]) for key, title in titles.items() if key in report)
    _write(report, "Fine-tuning", lead, "".join([*_paragraphs(report["notes"]), *tables]), folder)
