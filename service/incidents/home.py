"""What users say of their own network. It sets direction and severity, and is never a feature."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from flowsight.service.allowlist.rules import Rule

Networks: TypeAlias = Sequence[IPv4Network | IPv6Network]

_PRIVATE = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 127.0.0.0/8 fc00::/7 fe80::/10 ::1"
PRIVATE_NETWORKS = tuple(map(ip_network, _PRIVATE.split()))


class Role(StrEnum):
    RESOLVER = "resolver"
    PROXY = "proxy"
    NAT = "nat"
    SCANNER = "scanner"
    MONITOR = "monitor"


Roles: TypeAlias = Sequence[tuple[Role, IPv4Network | IPv6Network]]


@dataclass(frozen=True, eq=False)  # known by its identity, so that its compiled form is found at once
class Allowlist:
    rules: tuple["Rule", ...] = ()


class Layout(NamedTuple):
    home: Networks = PRIVATE_NETWORKS
    roles: Roles = ()
    allowlist: Allowlist = Allowlist()
