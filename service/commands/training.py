"""Commands that train and test: the only place where the service reaches up to training, and it does so lazily."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options
from flowsight.service.commands.options import FOLDER, option
from flowsight.service.commands.values import Words

_Command = TypeVar("_Command", bound=Callable[..., Any])
DEFAULT_OUTPUT = "checkpoint"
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
    "-o",
    "--output",
    type=FOLDER,
    default=DEFAULT_OUTPUT,
    help="The folder for the checkpoint and its report.",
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
            options.take_layout(settings),
        )
    write_report(report, output)
    click.echo(f"{headline(report)}\nWrote report.html and report.json to {output}")


@click.command()
@options.state
@option(
    "--model",
    type=FOLDER,
    help="The checkpoint to teach: by default the one in --output, or the shipped one.",
)
@option(
    "-o",
    "--output",
    type=FOLDER,
    show_default="--model's, or checkpoint",
    help="The folder for the result. It also keeps the checkpoint that was taught, for rollback.",
)
@option(
    "--known",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="DATA",
    help="Labelled data, as for evaluate, none of whose attacks may be forgotten; may be repeated.",
)
@option(
    "--without",
    type=Words(),
    multiple=True,
    metavar="INCIDENT",
    help="Leave out the verdicts on this incident; may be repeated.",
)
@option("--seed", type=click.IntRange(0), default=0, help="Of the variations and the rehearsal.")
@options.threshold
@options.layout
@options.config
def finetune(state: Path, model: Path | None, output: Path | None, **settings: Any) -> None:
    """Teach a checkpoint the incidents that were marked false, unless it would forget known attacks."""
    from flowsight.models.checkpoint import MANIFEST, SHIPPED
    from flowsight.service.outputs.summary import printable
    from flowsight.service.triage.verdicts import read_verdicts

    output = output or model or Path(DEFAULT_OUTPUT)
    source, verdicts = model or (output if (output / MANIFEST).exists() else SHIPPED), read_verdicts(state)
    with _needing_torch("fine-tuning"):
        from flowsight.training import finetune as work
    layout, place = options.take_layout(settings), printable(str(output))
    if not (report := work.finetune(verdicts, source, output, layout=layout, **settings)):
        click.echo(f"Nothing to learn: {place} already takes every false verdict for normal")
        return
    click.echo("\n".join(map(printable, work.lines(report))))
    click.echo(f"The report is {printable(str(work.report_folder(output, report) / 'report.html'))}")
    if report["conflicts"]:
        raise FlowsightError(
            "no checkpoint was written. Correct the verdicts above, or leave them out with --without"
        )
    click.echo(f"Use it with --model {place}, and undo it with: flowsight rollback --model {place}")


@click.command()
@option("--model", type=FOLDER, default=DEFAULT_OUTPUT, help="The folder that finetune wrote.")
@options.config
def rollback(model: Path) -> None:
    """Put back the checkpoint that finetune replaced. A server that runs on the folder follows."""
    from flowsight.service.succession import roll_back

    click.echo("Rolled back from {} to {}".format(*roll_back(model)))


COMMANDS = (train, evaluate, finetune, rollback)
