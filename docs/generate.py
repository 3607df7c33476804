"""Writes docs/reference.md from the declarations in the source: python docs/generate.py"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from flowsight.capture.schema import COLUMNS
from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.features import COLUMNS_READ, FEATURES
from flowsight.models.kinds import CONDITIONS
from flowsight.service.cli import flowsight
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.evidence import NEEDS, NETWORK_NEEDS
from flowsight.service.metrics import PARTS, ROLES, STAGES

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
            yield [
                f"`{record[0]}`",
                option.get_help_extra(context).get("default", "").strip("()"),
                option.help or "",
            ]


def sections() -> Iterator[str]:
    yield "# Reference\n\nGenerated from the source by `python docs/generate.py`."
    yield "## Commands\n\n[Options](commands.md#options) also come from variables and a file."
    for name, command in flowsight.commands.items():
        yield f"### flowsight {name}\n\n{command.help}"
        yield table(["Option", "Default", "Meaning"], option_rows(command))

    yield "## Kinds\n\nA frame can be given a kind only if it fits its outline. An incident also needs the evidence."
    yield table(
        [
            "Kind",
            "One incident per",
            "Stage",
            "ATT&CK",
            "Severity from home, outside",
            "Quiet minutes",
            "Outline",
            "Evidence",
        ],
        (
            [
                *(f"`{kind.label}`", entry.one_per, entry.stage, entry.technique),
                *(
                    f"{entry.from_home.label}, {entry.from_outside.label}",
                    entry.quiet_minutes,
                    CONDITIONS[kind],
                    NETWORK_NEEDS.get(kind, ""),
                ),
            ]
            for kind, entry in CATALOGUE.items()
        ),
    )

    yield "## Detectors"
    yield table(
        ["Name", "Raises an incident on"], ([f"`{each.label}`", text] for each, text in NEEDS.items())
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

    yield "## Metrics\n\nEach name starts with `flowsight_`."
    rows = [
        [
            f"`{name}`",
            ", ".join(declared.labels),
            ", ".join(role for role in ROLES if part in ROLES[role]),
            declared.meaning,
        ]
        for part, metrics in PARTS.items()
        for name, declared in metrics.items()
    ]
    yield table(
        ["Name", "Labels", "Exported by", "Meaning"], [*rows, ["`stage_seconds`", "stage", "all", STAGES]]
    )

    yield "## Training data of the shipped checkpoint\n\nPublic captures, from these repositories on GitHub."
    sources = read_checkpoint(SHIPPED).manifest.provenance["sources"]
    yield table(
        ["Source", "Repository", "Licence", "Captures"], (list(source.values()) for source in sources)
    )


def page() -> str:
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
