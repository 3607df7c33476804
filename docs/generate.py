"""Writes docs/reference.md from the declarations in the source: python docs/generate.py"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from flowsight.capture.schema import COLUMNS
from flowsight.models.features import COLUMNS_READ, FEATURES
from flowsight.models.kinds import CONDITIONS
from flowsight.service.cli import flowsight
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.metrics import ScoreMetrics

PAGE = Path(__file__).with_name("reference.md")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def option_rows(command: click.Command) -> Iterator[list[str]]:
    context = click.Context(command)
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            yield [f"`{record[0]}`", option.get_help_extra(context).get("default", ""), option.help or ""]


def sections() -> Iterator[str]:
    yield "# Reference\n\nGenerated from the source by `python docs/generate.py`."
    yield "## Commands\n\n[Options](commands.md#options) also come from variables and a file."
    for name, command in flowsight.commands.items():
        yield f"### flowsight {name}\n\n{command.help}"
        yield table(["Option", "Default", "Meaning"], option_rows(command))

    yield "## Kinds\n\nA frame can be given a kind only if it shows at least what the last column says."
    yield table(
        ["Kind", "One incident per", "Stage", "ATT&CK", "Severity from home, outside", "Outline"],
        (
            [
                *(f"`{kind.label}`", entry.one_per, entry.stage, entry.technique),
                *(f"{entry.from_home.label}, {entry.from_outside.label}", CONDITIONS[kind]),
            ]
            for kind, entry in CATALOGUE.items()
        ),
    )

    yield "## Flow columns\n\n[Flows](flows.md#columns) gives the units. The model reads the columns marked •."
    yield table(
        ["#", "Heading", "Field", "Meaning", ""],
        (
            [
                number,
                column.heading,
                f"`{column.field}`",
                column.meaning,
                "•" * (column.field in COLUMNS_READ),
            ]
            for number, column in enumerate(COLUMNS, 1)
        ),
    )

    yield "## Features\n\nEach is one byte: 0 or 255 for a fact, a share of 255, or a logarithm."
    yield table(
        ["#", "Name", "Meaning"],
        ([at, f"`{name}`", text] for at, (name, text) in enumerate(FEATURES.items())),
    )

    yield "## Metrics"
    suffixes = {"counter": "_total", "info": "_info"}
    yield table(
        ["Name", "Labels", "Meaning"],
        (
            [
                f"`{family.name}{suffixes.get(family.type, '')}`",
                ", ".join(sorted(family.samples[-1].labels)),
                family.documentation,
            ]
            for family in ScoreMetrics("").registry.collect()
            if family.name.startswith("flowsight_")
        ),
    )


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
