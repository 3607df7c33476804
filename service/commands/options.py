"""Options that also come from ``FLOWSIGHT_*`` variables and a TOML file, in that order of precedence."""

import functools
import os
import platform
import re
import tomllib
from collections.abc import Callable
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any, TypeVar

import click

from flowsight.capture.errors import InputError
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Allowlist, Layout, Role

_Command = TypeVar("_Command", bound=Callable[..., Any])


class OutputPath(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert("/dev/stdout" if value == "-" else value, param, ctx)


FILE = OutputPath(dir_okay=False, readable=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def option(*names: str, **settings: Any) -> Callable[[_Command], _Command]:
    variable = "FLOWSIGHT_" + names[-1].removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", True)
    return click.option(*names, envvar=variable, show_envvar=True, **settings)


class NetworkList(click.ParamType):  # type: ignore[type-arg]
    name = "CIDR,..."

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[IPv4Network | IPv6Network, ...]:
        text = value if isinstance(value, str) else ",".join(map(str, value))
        try:
            return tuple(ip_network(part, strict=False) for part in re.findall(r"[^,;\s]+", text))
        except ValueError as error:
            self.fail(str(error), param, ctx)


class HostRole(click.ParamType):  # type: ignore[type-arg]
    name = "ROLE=CIDR"
    envvar_list_splitter = ","

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[Role, IPv4Network | IPv6Network]:
        role, _, hosts = (part.strip() for part in value.partition("="))
        if role.lower() not in list(Role):
            self.fail(f"{value!r} is not ROLE=CIDR with one of {', '.join(Role)}", param, ctx)
        try:
            return Role(role.lower()), ip_network(hosts, strict=False)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Rules(click.ParamType):  # type: ignore[type-arg]
    name = "TOML"

    def convert(self, value: Any, param: Any, ctx: Any) -> Allowlist:
        from flowsight.service.allowlist.rules import read_rules

        try:
            given = tomllib.loads(f"allow = {value}")["allow"] if isinstance(value, str) else value
            return Allowlist(read_rules(given if isinstance(given, list) else [given]))
        except (tomllib.TOMLDecodeError, InputError) as error:
            self.fail(str(error), param, ctx)


class Judge(click.Choice[str]):
    envvar_list_splitter = ","

    def __init__(self) -> None:
        super().__init__(
            [f"{part}={by}" for part in ("hosts", "stage", "posture") for by in ("rule", "network")], False
        )

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return tuple(super().convert(value.replace(" ", ""), param, ctx).split("="))


class Words(click.types.StringParamType):
    """For an option that may be repeated: in a variable, commas separate the values."""

    envvar_list_splitter = ","


def _keys(command: click.Command) -> dict[str, str]:
    """From an option's key in the file to its parameter's name."""
    options = (each for each in command.params if isinstance(each, click.Option) and each.expose_value)
    return {each.opts[-1].removeprefix("--").replace("-", "_"): str(each.name) for each in options}


def _settings(table: dict[str, Any], known: set[str], where: str) -> dict[str, Any]:
    """Values become text, so that they are checked just as the command line's are."""
    settings = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if unknown := sorted(settings.keys() - known):
        raise click.BadParameter(
            f"{where} has the unknown key {unknown[0]!r}; its keys are {', '.join(sorted(known))}"
        )
    return {
        key: value if key == "allow" else ",".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in settings.items()
    }


def _load_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    """Top-level keys apply to every command that has the option, and a command's own table overrides them."""
    if path is None:
        return
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise click.BadParameter(f"cannot read {path}: {error}") from error
    root = context.find_root().command
    assert isinstance(root, click.Group)
    keys = {name: _keys(command) for name, command in root.commands.items()}
    commands = [name for name, table in document.items() if name.lower() in keys and isinstance(table, dict)]
    tables = {name.lower(): document.pop(name) for name in commands}
    own = {name: _settings(table, set(keys[name]), f"[{name}] in {path}") for name, table in tables.items()}
    shared = _settings(document, {key for each in keys.values() for key in each}, str(path))
    name = str(context.command.name)
    values = {
        keys[name][key]: value for key, value in (shared | own.get(name, {})).items() if key in keys[name]
    }
    repeatable = {each.name for each in context.command.params if each.multiple}
    context.default_map = {
        key: value.split(",") if key in repeatable else value for key, value in values.items()
    }


config = option(
    "--config",
    type=click.Path(dir_okay=False, path_type=Path),
    is_eager=True,
    expose_value=False,
    callback=_load_config,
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


def _token(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    return (value or "").strip() or None


def _url(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", value, re.IGNORECASE):
        raise click.BadParameter("it must be like https://HOST or http://HOST:PORT/PATH")
    return value and value.rstrip("/")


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
            callback=_token,
            help="Guards all but the health checks. Prefer the variable: other users can see a command line.",
        ),
        option(
            "--read-token",
            callback=_token,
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
        callback=_url,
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
