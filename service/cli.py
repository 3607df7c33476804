"""The ``flowsight`` command. Work is imported where it is needed, so that start-up stays short."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Any

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options
from flowsight.service.commands.options import FILE, FOLDER, option

_eve = option("--eve", type=FILE, help="Write the incidents here as Suricata EVE alerts, replacing the file.")
_scores = option("--scores", type=FILE, help="Write every flow's score to this .csv or .parquet file.")
_json = option("as_json", "--json", is_flag=True, help="Print the whole report, evidence included, as JSON.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="flowsight")
def flowsight() -> None:
    """Network intrusion detection from packet headers."""


@flowsight.command()
@option("--save", type=FILE, help="Also save the capture here.")
@_eve
@_scores
@_json
@options.model
@options.home_networks
@options.max_flows
@options.config
def demo(save: Path | None, **settings: Any) -> None:
    """Scan a made-up capture of an office with four attacks in it."""
    from flowsight.capture.sources import Captures
    from flowsight.service.commands import files as file_commands
    from flowsight.service.demo import demo_capture

    capture = demo_capture()
    if save:
        if save.exists() and save.read_bytes() != capture:
            raise FlowsightError(f"will not write {save}: it exists")
        save.write_bytes(capture)
    sys.exit(file_commands.scan(Captures([io.BytesIO(capture)]), **settings))


@flowsight.command()
@click.argument("captures", nargs=-1, required=True)
@option("-o", "--output", type=FILE, required=True, help="The .csv or .parquet file to write.")
@option(
    "--expiry",
    type=click.Choice(["cicflowmeter", "live"], case_sensitive=False),
    default="cicflowmeter",
    help="Where flows end: as in the corrected CICFlowMeter, or as the detector cuts them.",
)
@options.max_flows
@options.config
def flows(captures: tuple[str, ...], **settings: Any) -> None:
    """Turn CAPTURES (files, folders, or - for standard input) into CICFlowMeter flows."""
    from flowsight.capture.sources import Captures
    from flowsight.service.commands import files as file_commands

    sys.exit(file_commands.write_flows(Captures(captures), **settings))


@flowsight.command()
@click.argument("files", nargs=-1, required=True)
@_eve
@_scores
@_json
@option("--fail-on-incident", is_flag=True, help="Exit with status 3 when there is an incident.")
@options.model
@options.home_networks
@options.max_flows
@options.config
def scan(files: tuple[str, ...], **settings: Any) -> None:
    """Find attacks in FILES (captures, folders, or - for standard input), read as one stream in time order."""
    from flowsight.capture.sources import Captures
    from flowsight.service.commands import files as file_commands

    sys.exit(file_commands.scan(Captures(files), **settings))


@flowsight.command()
@option(
    "--listen", default="127.0.0.1:8000", metavar="HOST:PORT", help="Any address but loopback needs a token."
)
@option(
    "--token",
    help="Guards all but the health checks. Prefer the variable: other users can see a command line.",
)
@option("--max-upload", type=click.IntRange(1), default=256, metavar="MIB", help="The largest request body.")
@options.model
@options.home_networks
@options.config
def serve(listen: str, token: str | None, max_upload: int, model: Path | None, home_networks: Any) -> None:
    """Score flows and captures over HTTP."""
    from flowsight.service.api import listening

    token = (token or "").strip() or None
    server = listening.listen(listen, token)

    from flowsight.models.runtime import load_model
    from flowsight.service.api.app import create_app

    listening.serve(create_app(load_model(model), home_networks, token, max_upload << 20), server)


@flowsight.command()
@click.argument("recipe", type=click.Choice(["detector"]))
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@option(
    "-o", "--output", type=FOLDER, default="checkpoint", help="The folder for the checkpoint and its report."
)
@option("--quick", is_flag=True, help="Train briefly, to try the data out.")
@option("--seed", type=click.IntRange(0), default=0, help="Of the variations and the weights.")
@options.config
def train(recipe: str, data: tuple[Path, ...], output: Path, quick: bool, seed: int) -> None:
    """Train a checkpoint on DATA: folders of captures, each with a manifest.csv."""
    try:
        from flowsight.training.detector import train_detector
    except ModuleNotFoundError as error:
        raise FlowsightError(
            f"training needs {error.name}; install Flowsight with its 'torch' extra"
        ) from error
    from flowsight.training.report import headline

    click.echo(headline(train_detector(data, output, quick=quick, seed=seed)))
    click.echo(f"Wrote the checkpoint and report.html to {output}; use it with --model {output}")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we use no BLAS, and its idle threads spin
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        flowsight(prog_name="flowsight")
    except (FlowsightError, OSError) as error:
        from flowsight.service.outputs.summary import printable

        sys.exit(f"Error: {printable(str(error))}")
