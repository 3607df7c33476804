"""The commands that run until they are stopped. Their work is imported late, so that start-up stays short."""

import sys
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.service.commands import options
from flowsight.service.commands.options import option, take_layout
from flowsight.service.commands.values import Words

_Settings = TypeVar("_Settings")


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


def serve_demo(capture: bytes, settings: dict[str, Any]) -> None:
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


@click.command()
@options.site
def serve(**settings: Any) -> None:
    """Serve the console and the HTTP API, and keep the incidents of posted flows or, with --redis, of the workers."""
    _run_site(settings, captures=False)


@click.command()
@options.capturing
@options.site
def monitor(**settings: Any) -> None:
    """Watch an interface: capture, detect and serve in one command."""
    if not settings["interfaces"]:
        raise click.UsageError("name an interface with -i")
    _run_site(settings, captures=True)


@click.command()
@options.capturing
@option(
    "-r",
    "--read",
    type=Words(),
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


@click.command()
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


@click.command()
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


COMMANDS = (serve, monitor, agent, worker, inference)
