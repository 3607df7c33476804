"""``train`` and ``evaluate``: the only place where the service reaches up to training, and it does so lazily."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options
from flowsight.service.commands.options import FOLDER, option
from flowsight.service.incidents.home import Layout

_Command = TypeVar("_Command", bound=Callable[..., Any])
RECIPES = ("mc-gcn", "mig", "cso-cnn", "posture", "gan-loop")
_TRUE_OF_DETECTOR = (("protocol", "deployable"), ("split", "source"), ("device", "auto"), ("device", "cpu"))
CHOICES = {
    "protocol": ("deployable", "paper"),
    "split": ("random", "time", "source"),
    "balance": ("none", "mf-cgan", "gan-loop", "smote", "smote-enn", "borderline-smote", "svm-smote"),
    "search": ("none", "cso", "random"),
    "device": ("auto", "cpu", "cuda"),
}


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


def _choice(name: str, **settings: Any) -> Callable[[_Command], _Command]:
    return option(f"--{name}", type=click.Choice(CHOICES[name], case_sensitive=False), **settings)


def _train_detector(data: tuple[Path, ...], output: Path, settings: dict[str, Any]) -> dict[str, Any]:
    context = click.get_current_context()
    for name in sorted(settings.keys() - {"quick", "seed"}):
        is_given = context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE
        if is_given and (name, settings[name]) not in _TRUE_OF_DETECTOR:
            raise click.UsageError(f"--{name} is for the papers' recipes, not for detector")
    from flowsight.training.detector import train_detector

    return train_detector(data, output, settings["quick"], settings["seed"])


@click.command()
@click.argument("recipe", type=click.Choice(["detector", *RECIPES], case_sensitive=False))
@_data
@option(
    "-o", "--output", type=FOLDER, default="checkpoint", help="The folder for the checkpoint and its report."
)
@_training
@_choice(
    "protocol",
    default="deployable",
    help="deployable uses only what the meter supplies. paper follows the paper, leaks and all, and is not served.",
)
@_choice("split", help="By default: source for captures, time for flow files, random under --protocol paper.")
@option(
    "--folds",
    type=click.IntRange(1, 5),
    help="Test folds to run. By default 1, or 5 by source or with --compare.",
)
@_choice("balance", help="How rare classes get more rows, in place of the recipe's way.")
@_choice("search", help="Search for the learning rate, batch size and epochs. cso-cnn does by default.")
@option("--trials", type=click.IntRange(1), default=12, help="The fits that a search may spend.")
@option("--epochs", type=click.IntRange(1), help="In place of a number that suits the size of DATA.")
@option("--compare", is_flag=True, help="Also train the paper's ablations and rivals.")
@_choice("device", default="auto", help="auto takes a GPU if PyTorch sees one.")
@option(
    "--model",
    type=FOLDER,
    help="The checkpoint to build on: by default the one in --output, or the shipped one.",
)
@options.config
def train(recipe: str, data: tuple[Path, ...], output: Path, **settings: Any) -> None:
    """Train a recipe on DATA: folders of captures, each with a manifest.csv, and labelled flow files."""
    with _needing_torch("training"):
        if recipe == "detector":
            report = _train_detector(data, output, settings)
        else:
            from flowsight.training.recipes.train import train as train_recipe

            report = train_recipe(recipe, data, output, **settings)
    from flowsight.service.outputs.summary import printable
    from flowsight.training.report import headline

    click.echo(headline(report))
    for note in report.get("notes", []):
        click.echo(f"Note: {printable(note)}")
    use = f"use it with --model {output}" if report.get("serves", True) else "it cannot be served"
    click.echo(f"Wrote the checkpoint and report.html to {output}; {use}")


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


COMMANDS = (train, evaluate)
