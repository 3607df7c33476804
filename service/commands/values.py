"""How options' values are read and checked."""

import re
import tomllib
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import click

from flowsight.capture.errors import InputError
from flowsight.service.incidents.home import Allowlist, Role


class OutputPath(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return super().convert("/dev/stdout" if value == "-" else value, param, ctx)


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


def token(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    return (value or "").strip() or None


def url(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value and not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", value, re.IGNORECASE):
        raise click.BadParameter("it must be like https://HOST or http://HOST:PORT/PATH")
    return value and value.rstrip("/")
