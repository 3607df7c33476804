"""The ``flowsight`` command. Work is imported where it is needed, so that start-up stays short."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.capture.errors import FlowsightError
from flowsight.service.commands import options, training
from flowsight.service.commands.options import FILE, FOLDER, option, take_layout

_Settings = TypeVar("_Settings")
_eve = option("--eve", type=FILE, help="Write the incidents here as Suricata EVE alerts, replacing the file.")
_scores = option("--scores", type=FILE, help="Write every flow's score to this .csv or .parquet file.")
_json = option("as_json", "--json", is_flag=True, help="Print the whole report, evidence included, as JSON.")


_report = option("report_file", "--report", type=FILE, help="Write the console's views as one HTML file.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="flowsight")
def flowsight() -> None:
    """Network intrusion detection from packet headers."""


@flowsight.command()
@option("--save", type=FILE, help="Also save the capture here.")
@option("--serve", is_flag=True, help="Play it into the console instead, keeping nothing.")
@options.listen("127.0.0.1:8000", "For --serve. ")
@_report
@_eve
@_scores
@_json
@options.model
@options.threshold
@options.judges
@options.layout
@options.max_flows
@options.config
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
        return _serve_demo(capture, settings)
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
@_report
@_eve
@_scores
@_json
@option(
    "--fail-on-incident",
    is_flag=True,
    help="Exit with status 3 when there is an incident, or a flow scored alone looks like an attack.",
)
@options.model
@options.threshold
@options.judges
@options.layout
@options.max_flows
@options.config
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


def _take(kind: type[_Settings], settings: dict[str, Any]) -> _Settings:
    return kind(**{name: settings.pop(name) for name in kind.__annotations__ if name in settings})


def _port(settings: dict[str, Any]) -> Any:
    """Opened before the slow imports, so that a bad address shows at once."""
    from flowsight.service.api.access import Tokens
    from flowsight.service.api.listening import listen

    address, tokens = settings.pop("listen"), Tokens(settings.pop("token"), settings.pop("read_token"))
    if tokens.read and tokens.full in (None, tokens.read):
        raise click.UsageError("a read-only token needs FLOWSIGHT_TOKEN as well, set to something else")
    settings["tokens"] = tokens
    return None if address is None else listen(address, tokens.full)


def _serve_demo(capture: bytes, settings: dict[str, Any]) -> None:
    if settings["scores"] or settings["report_file"] or settings["as_json"]:
        raise click.UsageError("--scores, --report and --json are for a scan, not for --serve")
    port = _port(settings)
    import tempfile

    from flowsight.service.commands.site import SiteSettings, run_site
    from flowsight.service.incidents.store import Policy

    with tempfile.TemporaryDirectory(prefix="flowsight-demo-") as state:
        site = _take(SiteSettings, settings | {"state": Path(state)})
        run_site(port, settings["tokens"], site, Policy(take_layout(settings)), demo=capture)


def _run_site(settings: dict[str, Any], captures: bool) -> None:
    port = _port(settings)
    from flowsight.service.commands.site import SiteSettings, run_site
    from flowsight.service.incidents.catalogue import Severity
    from flowsight.service.incidents.store import Policy
    from flowsight.service.live.sensor import CaptureSettings

    severity = Severity[settings["notify_severity"].upper()]
    policy = Policy(
        take_layout(settings),
        severity,
        settings["notify_budget"],
        settings["retention_days"],
        settings["learning_hours"],
        settings["false_alarms"],
    )
    capture = _take(CaptureSettings, settings) if captures else None
    run_site(port, settings["tokens"], _take(SiteSettings, settings), policy, capture)


@flowsight.command()
@options.site
def serve(**settings: Any) -> None:
    """Serve the console and the HTTP API, and keep the incidents of posted flows or, with --redis, of the workers."""
    _run_site(settings, captures=False)


@flowsight.command()
@options.capturing
@options.site
def monitor(**settings: Any) -> None:
    """Watch an interface: capture, detect and serve in one command."""
    if not settings["interfaces"]:
        raise click.UsageError("name an interface with -i")
    _run_site(settings, captures=True)


@flowsight.command()
@options.capturing
@option(
    "-r",
    "--read",
    type=options.Words(),
    multiple=True,
    metavar="CAPTURE",
    help="Replay a capture instead; may be repeated.",
)
@options.redis(required=True)
@options.sending
@options.listen(None, "For metrics and health checks. ")
@options.config
def agent(read: tuple[str, ...], **settings: Any) -> None:
    """Turn an interface's packets, or a capture's, into flows and send them to Redis."""
    named = (
        click.get_current_context().get_parameter_source("interfaces")
        == click.core.ParameterSource.COMMANDLINE
    )
    if (read and named) or not (read or settings["interfaces"]):
        raise click.UsageError("give either -i INTERFACE or -r CAPTURE")
    port = _port(settings)
    from flowsight.capture.sources import Captures
    from flowsight.service.commands.roles import replay, run_agent
    from flowsight.service.live.sensor import CaptureSettings

    capture = _take(CaptureSettings, settings)
    if read:
        sys.exit(
            replay(
                port,
                settings["tokens"],
                Captures(read),
                capture.max_flows,
                settings["redis"],
                settings["stream_size"],
                settings["name"],
            )
        )
    run_agent(port, capture=capture, **settings)


@flowsight.command()
@options.redis(required=True)
@option(
    "--inference",
    metavar="URL",
    help="Score there, with that server's checkpoint, rather than in this process.",
)
@options.listen(None, "For metrics and health checks. ")
@options.model
@options.threshold
@options.config
def worker(**settings: Any) -> None:
    """Build windows from the flows in Redis, score them, and publish findings."""
    port = _port(settings)
    from flowsight.service.commands.roles import run_worker

    run_worker(port, **settings)


@flowsight.command()
@options.listen("127.0.0.1:8001")
@option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    help="auto takes a GPU if PyTorch sees one.",
)
@options.model
@options.config
def inference(**settings: Any) -> None:
    """Run the network for workers and other clients. A changed --model folder is loaded while serving."""
    port = _port(settings)
    from flowsight.service.commands.roles import run_inference

    run_inference(port, **settings)


for command in training.COMMANDS:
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
