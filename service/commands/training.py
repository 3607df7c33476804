"""``train`` and ``evaluate``: the only place where the service reaches up to training, and it does so lazily."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options
from flowsight.service.commands.options import FOLDER, option
from flowsight.service.incidents.home import Layout


@contextlib.contextmanager
def _needing_torch(work: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise FlowsightError(
            f"{work} needs {error.name}; install Flowsight with its 'torch' extra"
        ) from error


_data = click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
_training = options.several(
    option("--quick", is_flag=True, help="Train briefly, to try the data out."),
    option("--seed", type=click.IntRange(0), default=0, help="Of the variations and the weights."),
)


@click.command()
@click.argument("recipe", type=click.Choice(["detector"]))
@_data
@option(
    "-o", "--output", type=FOLDER, default="checkpoint", help="The folder for the checkpoint and its report."
)
@_training
@options.config
def train(recipe: str, data: tuple[Path, ...], output: Path, quick: bool, seed: int) -> None:
    """Train a checkpoint on DATA: folders of captures, each with a manifest.csv, and labelled flow files."""
    with _needing_torch("training"):
        from flowsight.training.detector import train_detector
    from flowsight.training.report import headline

    click.echo(headline(train_detector(data, output, quick=quick, seed=seed)))
    click.echo(f"Wrote the checkpoint and report.html to {output}; use it with --model {output}")


@click.command()
@_data
@option(
    "-o", "--output", type=FOLDER, default="evaluation", help="The folder for report.json and report.html."
)
@option(
    "--cross-validate",
    is_flag=True,
    help="Judge the recipe rather than a checkpoint: train on folds of DATA, beside simpler models.",
)
@_training
@options.model
@options.threshold
@options.layout
@options.config
def evaluate(
    data: tuple[Path, ...], output: Path, cross_validate: bool, quick: bool, seed: int, **settings: Any
) -> None:
    """Measure detection on DATA: folders of captures, each with a manifest.csv, and labelled flow files."""
    from flowsight.models.checkpoint import MANIFEST
    from flowsight.training.evaluate import evaluate_checkpoint
    from flowsight.training.report import headline, write_report

    if (output / MANIFEST).exists():
        raise FlowsightError(f"will not write {output}: it holds a checkpoint, which has a report of its own")
    output.mkdir(parents=True, exist_ok=True)
    if cross_validate:
        with _needing_torch("--cross-validate"):
            from flowsight.training.comparison import compare
        report = compare(data, quick, seed)
    else:
        report = evaluate_checkpoint(
            data,
            settings["model"],
            settings["threshold"],
            Layout(settings["home_networks"], settings["roles"]),
        )
    write_report(report, output)
    click.echo(f"{headline(report)}\nWrote report.html and report.json to {output}")
