"""The ``flowsight`` command. Work is imported where it is needed, so that start-up stays short."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Any

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options, services, training
from flowsight.service.commands.options import FILE, FOLDER, option, take_layout

_scanning = options.several(
    option("report_file", "--report", type=FILE, help="Write the console's views as one HTML file."),
    option("--eve", type=FILE, help="Write the incidents here as Suricata EVE alerts, replacing the file."),
    option("--scores", type=FILE, help="Write every flow's score to this .csv or .parquet file."),
    option("as_json", "--json", is_flag=True, help="Print the whole report, evidence included, as JSON."),
    options.model,
    options.threshold,
    options.judges,
    options.layout,
    options.max_flows,
    options.config,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="flowsight")
def flowsight() -> None:
    """Network intrusion detection from packet headers."""


@flowsight.command()
@option("--save", type=FILE, help="Also save the capture here.")
@option("--serve", is_flag=True, help="Play it into the console instead, keeping nothing.")
@options.listen("127.0.0.1:8000", "For --serve. ")
@_scanning
def demo(save: Path | None, serve: bool, **settings: Any) -> None:
    """Scan a made-up capture of an office with four attacks in it."""
    from flowsight.capture.inputs import Inputs
    from flowsight.service.commands import files as file_commands
    from flowsight.service.demo import demo_capture

    capture = demo_capture()
    if save:
        if save.exists() and save.read_bytes() != capture:
            raise FlowsightError(f"will not write {save}: it exists")
        save.write_bytes(capture)
    if serve:
        return services.serve_demo(capture, settings)
    for name in ("listen", "token", "read_token"):
        del settings[name]
    sys.exit(file_commands.scan(Inputs([io.BytesIO(capture)]), layout=take_layout(settings), **settings))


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
@option(
    "--fail-on-incident",
    is_flag=True,
    help="Exit with status 3 when there is an incident, or a flow scored alone looks like an attack.",
)
@_scanning
def scan(files: tuple[str, ...], **settings: Any) -> None:
    """Find attacks in FILES (captures, flow files, folders, or - for standard input), as one stream in time order."""
    from flowsight.capture.inputs import Inputs
    from flowsight.service.commands import files as file_commands

    sys.exit(file_commands.scan(Inputs(files), layout=take_layout(settings), **settings))


@flowsight.command()
@click.argument("benign", nargs=-1, required=True)
@option("-o", "--output", type=FOLDER, required=True, help="The folder for the calibrated checkpoint.")
@options.model
@options.threshold
@options.layout
@options.max_flows
@options.config
def calibrate(benign: tuple[str, ...], **settings: Any) -> None:
    """Learn your site's normal from BENIGN captures or flow files, and write a checkpoint that knows it."""
    from flowsight.capture.inputs import Inputs
    from flowsight.service.commands.normal import write_calibration

    sys.exit(write_calibration(Inputs(benign), layout=take_layout(settings), **settings))


@flowsight.command()
@click.argument("action", type=click.Choice(["show", "accept", "reset"]), default="show")
@click.argument("target", required=False)
@options.state
@option("--calibration", type=FOLDER, help="A calibrated checkpoint, in place of the live state.")
@option("--limit", type=click.IntRange(0, 10**9), default=50, help="The most habits to show.")
@option("as_json", "--json", is_flag=True, help="Show them as JSON.")
@options.model
@options.threshold
@options.layout
@options.learning
@options.config
def normal(learning_hours: int, false_alarms: float, **settings: Any) -> None:
    """Show or reset what was learnt as normal (TARGET: one host), or accept an incident (TARGET: its id)."""
    from flowsight.service.commands.normal import manage
    from flowsight.service.incidents.store import Policy

    manage(
        policy=Policy(take_layout(settings), learning_hours=learning_hours, false_alarms=false_alarms),
        **settings,
    )


for command in (*services.COMMANDS, *training.COMMANDS):
    flowsight.add_command(command)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we use no BLAS, and its idle threads spin
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    try:
        flowsight(prog_name="flowsight")
    except (FlowsightError, OSError) as error:
        from flowsight.service.outputs.summary import printable

        sys.exit(f"Error: {printable(str(error))}")
    finally:
        gc.freeze()  # spares the interpreter a last collection, a tenth of a second
