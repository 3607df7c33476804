"""Roles that make a host look hostile, and the little that each excuses."""

import numpy as np

from flowsight.models.direction import Reply
from flowsight.models.kinds import Kind
from flowsight.models.services import DNS, WEB
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import Role

RELAYS = {Role.RESOLVER: "a resolver", Role.PROXY: "a proxy", Role.NAT: "a NAT gateway"}
PROXY_PORTS = (1080, 3128, 8118)


def is_expected(role: Role, finding: Finding, is_inside: bool) -> bool:
    """Whether a host in this role does what the finding shows. ``is_inside``: the victim is at home."""
    kind, rows = finding.subject.kind, finding.rows
    is_answered = np.mean(rows["reply"] != Reply.NONE) >= 0.5
    is_busy = kind == Kind.HOST_SWEEP or (kind == Kind.FLOOD and bool(is_answered))
    match role:
        case Role.RESOLVER:
            return is_busy and bool(np.mean(rows["service"] == DNS) >= 0.9)
        case Role.PROXY | Role.NAT:  # many clients' failures add up, but one of them may be attacking
            return (
                is_busy
                and not finding.is_certain
                and bool(np.isin(rows["service"], (WEB, DNS)).mean() >= 0.9)
            )
        case Role.SCANNER:
            return kind in (Kind.PORT_SCAN, Kind.HOST_SWEEP, Kind.WEB_ATTACK)
        case Role.MONITOR:
            return is_inside and (
                kind == Kind.COMMAND_AND_CONTROL or (kind == Kind.HOST_SWEEP and bool(is_answered))
            )
