"""A training run's report, as JSON and as one page."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

_STYLE = (
    "body{font:15px system-ui;margin:2em auto;max-width:70em}"
    "td,th{padding:.2em .8em;text-align:left}tr:nth-child(even){background:#8881}"
)


def headline(report: dict[str, Any]) -> str:
    held_out = report["held_out"]
    untested = (
        f" {len(report['untested'])} captures could not be tested: the other folds were too few."
        if report["untested"]
        else ""
    )
    return (
        "Held out by source: {found} of {attack_captures} attack captures found, {right_kind} with the right kind; "
        "{false_alarms} of {benign_captures} benign captures raised an incident.".format(**held_out)
        + untested
    )


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<h2>{title}</h2>\n<table>{line('th', headings)}{body}</table>\n" if body else ""


def write_report(report: dict[str, Any], folder: Path) -> None:
    (folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    captures = report["captures"]
    by_kind: dict[str, list[bool]] = {}
    for capture in captures:
        if capture["expected"]:
            by_kind.setdefault(capture["expected"][0], []).append(capture["found"])

    def listed(title: str, chosen: Iterable[dict[str, Any]]) -> str:
        rows = (
            [
                each["file"],
                ", ".join(each["expected"]),
                each["kind"] or "",
                each["confidence"],
                each["threshold"],
            ]
            for each in chosen
        )
        return _table(title, ["Capture", "Label", "Strongest verdict", "Confidence", "Threshold"], rows)

    sections = [
        _table(
            "By the share of benign validation captures allowed an incident",
            ["Share", "The checkpoint's --threshold", "Attacks found", "False alarms"],
            (
                [each["budget"], each["threshold"], each["found"], each["false_alarms"]]
                for each in report["by_budget"]
            ),
        ),
        _table(
            "By kind",
            ["Kind", "Found", "Captures"],
            ([kind, sum(found), len(found)] for kind, found in sorted(by_kind.items())),
        ),
        listed("Missed", (each for each in captures if each["expected"] and not each["found"])),
        listed("False alarms", (each for each in captures if not each["expected"] and each["incidents"])),
        listed("Found", (each for each in captures if each["found"])),
        _table(
            "Too small to learn from", ["Capture"], ([name] for name in report["too_small_to_learn_from"])
        ),
    ]
    (folder / "report.html").write_text(
        f"<!doctype html>\n<meta charset=utf-8><title>Flowsight training report</title><style>{_STYLE}</style>\n"
        f"<h1>Detector {report['model']}</h1>\n<p>{escape(headline(report))}</p>\n"
        f"<p>The checkpoint's threshold is {report['threshold']}.</p>\n{''.join(sections)}",
        encoding="utf-8",
    )
