"""Options that also come from ``FLOWSIGHT_*`` variables and a TOML file, in that order of precedence."""

import functools
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.service.commands.config_file import load_config
from flowsight.service.commands.values import (
    HostRole,
    Judge,
    NetworkList,
    OutputPath,
    Rules,
    Words,
    token,
    url,
)
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Allowlist, Layout, Role

_Command = TypeVar("_Command", bound=Callable[..., Any])


FILE = OutputPath(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def option(*names: str, **settings: Any) -> Callable[[_Command], _Command]:
    variable = "FLOWSIGHT_" + names[-1].removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", True)
    return click.option(*names, envvar=variable, show_envvar=True, **settings)


config = option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=load_config,
    help="A TOML file of options.",
)
model = option("--model", type=FOLDER, help="A checkpoint to use in place of the shipped one.")
judges = option(
    "judges",
    "--judge",
    type=Judge(),
    multiple=True,
    metavar="PART=rule|network",
    help="What gives hosts, stage or posture, in place of whichever did better in training; may be repeated.",
)
threshold = option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    help="The attack probability that makes a finding, in place of the checkpoint's. Lower finds more, and errs more.",
)
home_networks = option(
    "--home-networks",
    type=NetworkList(),
    default=",".join(map(str, PRIVATE_NETWORKS)),
    show_default="private, link-local and loopback",
    help="Your own addresses. They set direction and severity, never a score.",
)
roles = option(
    "roles",
    "--role",
    type=HostRole(),
    multiple=True,
    help=f"Excuse what these hosts must do as a {', '.join(Role)}; may be repeated.",
)
max_flows = option(
    "--max-flows",
    type=click.IntRange(16, 1 << 26),
    default=1 << 19,
    help="Size of the flow table. When it is full, flows leave early.",
)


def several(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    return lambda command: functools.reduce(
        lambda inner, decorate: decorate(inner), reversed(decorators), command
    )


allow = option(
    "--allow",
    type=Rules(),
    help="Entries of the allow-list, as [{address='10.0.0.5', reason='Our scanner'}]; in a file, [[allow]] tables.",
)
layout = several(home_networks, roles, allow)


def take_layout(settings: dict[str, Any]) -> Layout:
    return Layout(settings.pop("home_networks"), settings.pop("roles"), settings.pop("allow") or Allowlist())


state = option(
    "--state",
    type=FOLDER,
    default=lambda: Path(
        os.environ.get("XDG_STATE_HOME") or Path("~/.local/state").expanduser(), "flowsight"
    ),
    show_default="~/.local/state/flowsight",
    help="The folder of the incident database.",
)
learning = several(
    option(
        "--learning-hours",
        type=click.IntRange(0),
        default=24,
        help="Hours of traffic before kinds that resemble daily work notify.",
    ),
    option(
        "--false-alarms",
        type=click.FloatRange(0, 1000),
        default=1.0,
        help="False alarms a day that the site's own thresholds aim for.",
    ),
)


def listen(default: str | None, purpose: str = "") -> Callable[[_Command], _Command]:
    return several(
        option(
            "--listen",
            default=default,
            metavar="HOST:PORT",
            help=f"{purpose}Any address but loopback needs a token.",
        ),
        option(
            "--token",
            callback=token,
            help="Guards all but the health checks. Prefer the variable: other users can see a command line.",
        ),
        option(
            "--read-token",
            callback=token,
            help="A second token, for viewers and scrapers, that changes nothing.",
        ),
    )


def redis(required: bool) -> Callable[[_Command], _Command]:
    return option(
        "--redis",
        required=required,
        metavar="URL",
        help="redis://[:PASSWORD@]HOST:PORT, or rediss:// for TLS. Any node of a cluster will do.",
    )


def _mebibytes(name: str, default: int, least: int, help_: str) -> Callable[[Any], Any]:
    return option(name, type=click.IntRange(least, 1 << 16), default=default, metavar="MIB", help=help_)


sending = several(
    _mebibytes(
        "--buffer-size", 256, 1, "Memory for flows that wait, at 8,192 a MiB. Beyond it the oldest are lost."
    ),
    _mebibytes(
        "--stream-size", 512, 1, "The cap on flows in Redis, over all shards. Give every sender the same."
    ),
)
capturing = several(
    option(
        "interfaces",
        "-i",
        "--interface",
        type=Words(),
        multiple=True,
        help="An interface to capture on; may be repeated.",
    ),
    option(
        "--name",
        default=platform.node,
        show_default="the host's name",
        help="The sensor's name in the console.",
    ),
    option(
        "expression", "--filter", metavar="BPF", help="Capture only what this tcpdump expression matches."
    ),
    option(
        "--processes", type=click.IntRange(1, 64), default=1, help="Capture processes, which share the flows."
    ),
    _mebibytes("--ring-size", 64, 1, "The kernel's buffer for each interface and process."),
    option(
        "--user",
        help="Whom root becomes once the sockets are open. By default whoever ran sudo, else nobody.",
    ),
    max_flows,
)
site = several(
    listen("127.0.0.1:8000"),
    state,
    option(
        "--retention-days", type=click.IntRange(1), default=90, help="How long an ended incident is kept."
    ),
    option(
        "--eve", type=FILE, help="Append a Suricata EVE alert when an incident opens, reopens or escalates."
    ),
    option(
        "--syslog",
        metavar="ADDRESS",
        help="Send those alerts to udp://HOST:PORT, tcp://HOST:PORT or /dev/log.",
    ),
    option(
        "--alertmanager",
        type=Words(),
        multiple=True,
        metavar="URL",
        help="Notify this Alertmanager; repeat it for a cluster.",
    ),
    option(
        "--external-url",
        callback=url,
        metavar="URL",
        help="Where analysts reach the console, for the links in alerts. By default, the address listened on.",
    ),
    option(
        "--notify-severity",
        type=click.Choice(["critical", "high", "medium", "low"], case_sensitive=False),
        default="high",
        help="The least severity that notifies.",
    ),
    option(
        "--notify-budget",
        type=click.IntRange(0),
        default=20,
        help="Notifications in any 24 hours. Critical ones always go.",
    ),
    _mebibytes("--max-upload", 256, 1, "The largest request body."),
    redis(required=False),
    sending,
    model,
    threshold,
    judges,
    layout,
    learning,
    config,
)
