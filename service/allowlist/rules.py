"""A rule of the allow-list, as the API and the config file both take it."""

import hashlib
import re
from datetime import UTC, datetime
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from flowsight.capture.errors import InputError
from flowsight.service.incidents.names import KindName

MAX_RULES = 10_000
WITH_PORTS = ("tcp", "udp", "sctp")


def _network(value: object) -> IPv4Network | IPv6Network:
    """Strictly, since 10.0.0.5/8 may be a slip that would silence sixteen million hosts."""
    network = ip_network(re.sub(r"%[^/]*", "", str(value).strip()))  # packets carry no zone
    if isinstance(network, IPv6Network) and network.prefixlen >= 96 and network[0].ipv4_mapped:
        return IPv4Network((network[0].ipv4_mapped, network.prefixlen - 96))
    return network


def _text(network: IPv4Network | IPv6Network) -> str:
    return str(network.network_address if network.num_addresses == 1 else network)


def _word(value: object) -> object:
    return "_".join(value.lower().replace("-", " ").split()) if isinstance(value, str) else value


def _no_truth(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it is not a number")
    return value


def _in_utc(moment: datetime) -> datetime:
    if not 2000 <= moment.year < 9000:  # such as 30, meant as days
        raise ValueError("it is not a date such as 2030-12-31")
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


Network = Annotated[
    IPv4Network | IPv6Network,
    PlainValidator(_network),
    PlainSerializer(_text),
    WithJsonSchema({"type": "string", "examples": ["192.168.1.66", "10.1.0.0/16"]}),
]
_IN_ANY_CASE = BeforeValidator(_word)
Reason = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]


class Scope(BaseModel):
    """Which flows. What is left out matches anything."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    address: Network
    """An address or a CIDR block."""
    direction: Annotated[Literal["source", "destination", "either"], _IN_ANY_CASE] = "source"
    """The end of a flow that has the address. The source opened it."""
    peer: Network | None = None
    """The other end."""
    protocol: Annotated[Literal["tcp", "udp", "sctp", "icmp", "ipv6_icmp", "igmp"], _IN_ANY_CASE] | None = (
        None
    )
    port: Annotated[int, Field(ge=0, le=65535), BeforeValidator(_no_truth)] | None = None
    """The destination's."""
    kind: Annotated[KindName, _IN_ANY_CASE] | None = None

    @property
    def key(self) -> str:
        """An entry's id: from its scope alone, so that a new reason or expiry keeps the entry and its hits."""
        scope = " ".join(str(getattr(self, name)) for name in Scope.model_fields)
        return hashlib.sha256(scope.encode()).hexdigest()[:16]

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.port is not None and self.protocol not in (None, *WITH_PORTS):
            raise ValueError(f"{self.protocol} has no ports")
        if self.peer and self.peer.version != self.address.version:
            raise ValueError("the address and the peer are not of one IP version")
        has_a_host = self.address.prefixlen or (self.peer and self.peer.prefixlen)
        if not (has_a_host or self.kind or self.port is not None):
            raise ValueError("it would allow everything; give a narrower address, a port or a kind")
        return self


class Proposal(Scope):
    expires: datetime


class Rule(Scope):
    reason: Reason
    expires: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    """UTC unless it says; a date means the start of that day."""


def read_rule(fields: dict[str, Any]) -> Rule:
    try:
        return Rule.model_validate({name.lower(): value for name, value in fields.items()})
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(": ".join([*map(str, first["loc"][:1]), cause])) from error


def read_rules(tables: list[object]) -> tuple[Rule, ...]:
    """Of a config file."""
    rules: dict[str, Rule] = {}
    if len(tables) > MAX_RULES:
        raise InputError(f"the allow-list is limited to {MAX_RULES:,} entries")
    for number, table in enumerate(tables, 1):
        try:
            if not isinstance(table, dict):
                raise InputError("it is not a table with an address and a reason")
            if (rule := read_rule(table)).key in rules:
                raise InputError("an earlier entry has the same scope")
        except InputError as error:
            raise InputError(f"entry {number}: {error}") from error
        rules[rule.key] = rule
    return tuple(rules.values())
