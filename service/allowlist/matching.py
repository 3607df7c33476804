"""Finds the rule, if any, that allows a flow."""

import functools
import math
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network

import numpy as np

from flowsight.capture.addresses import parse_address
from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.packets import IPV4_PREFIX, PROTOCOL_NAMES, SCTP, TCP, UDP
from flowsight.models.kinds import KINDS
from flowsight.models.scoring import Scored
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.home import Allowlist
from flowsight.service.live.batches import join_rows

ANY = UNMATCHED = -1
PROTOCOLS = {name.lower().replace("-", "_"): number for number, name in PROTOCOL_NAMES.items()}
LEAST_LEFT = 0.25  # of a finding's flows: the score was for the whole frame, and says little about fewer

_BLOCK = layout(hi="i8", lo="i8", hi_mask="i8", lo_mask="i8", version="i8")
_RULE = layout(
    address=_BLOCK,
    peer=_BLOCK,
    as_source="?",
    as_destination="?",
    protocol="i8",
    port="i8",
    kind="i8",
    expires="f8",
)


@inline
def holds(block: Record, hi: int, lo: int) -> bool:
    version = 4 if hi == 0 and lo >> 32 == IPV4_PREFIX >> 32 else 6
    is_within = hi & block.hi_mask == block.hi and lo & block.lo_mask == block.lo
    return is_within and block.version in (ANY, version)


@inline
def allows(rule: Record, row: Record, kind: int) -> bool:
    if rule.kind not in (ANY, kind) or (rule.protocol != ANY and rule.protocol != row.protocol):
        return False
    if rule.port != ANY and (rule.port != row.dst_port or row.protocol not in (TCP, UDP, SCTP)):
        return False
    if (
        rule.as_source
        and holds(rule.address, row.src_hi, row.src_lo)
        and holds(rule.peer, row.dst_hi, row.dst_lo)
    ):
        return True
    return (
        rule.as_destination
        and holds(rule.address, row.dst_hi, row.dst_lo)
        and holds(rule.peer, row.src_hi, row.src_lo)
    )


@kernel
def match_rows(rules: Array, rows: Array, kinds: Array, now: float, out: Array) -> None:
    for at in range(len(rows)):
        out[at] = UNMATCHED
        for number in range(len(rules)):
            if rules[number].expires > now and allows(rules[number], rows[at], kinds[at]):
                out[at] = number
                break


def _block(network: IPv4Network | IPv6Network | None) -> tuple[int, ...]:
    if network is None:
        return 0, 0, 0, 0, ANY
    first, last = parse_address(str(network[0])), parse_address(str(network[-1]))
    return *first, ~(first[0] ^ last[0]), ~(first[1] ^ last[1]), network.version


@functools.lru_cache(4)
def _table(allowlist: Allowlist) -> Array:
    rules = [
        (
            *(_block(rule.address), _block(rule.peer)),
            *(rule.direction != "destination", rule.direction != "source"),
            PROTOCOLS[rule.protocol] if rule.protocol else ANY,
            ANY if rule.port is None else rule.port,
            KINDS[rule.kind] if rule.kind else ANY,
            rule.expires.timestamp() if rule.expires else math.inf,
        )
        for rule in allowlist.rules
    ]
    return np.array(rules, _RULE)


def matches(allowlist: Allowlist, rows: Array, kinds: Array | int, now: float) -> Array:
    """For each row, the place of the first rule that allows it as that kind."""
    out, each_kind = np.empty(len(rows), np.int64), np.full(len(rows), kinds, np.int64)
    match_rows(_table(allowlist), join_rows([rows]), each_kind, float(now), out)
    return out


def sift(allowlist: Allowlist, finding: Finding, now: float) -> tuple[Finding | None, str | None]:
    """What is left of a finding without its allowed flows, and the id of the rule that allowed most of those."""
    places = matches(allowlist, finding.rows, finding.subject.kind, now)
    left = places == UNMATCHED
    if left.all():
        return finding, None
    rule = allowlist.rules[int(np.bincount(places[~left]).argmax())].key
    fresh = int(np.count_nonzero(left[-finding.fresh :]))
    if not fresh or left.mean() < LEAST_LEFT:
        return None, rule
    return replace(finding, rows=finding.rows.compress(left), fresh=fresh), rule


def without_allowed(allowlist: Allowlist, scored: Scored, now: float) -> Scored:
    """Allowed flows are no members of any attack, and so score 0."""
    members = np.flatnonzero(scored.membership)
    frames = np.searchsorted(scored.heads["end"], members, "right")
    is_allowed = matches(allowlist, scored.rows.take(members), scored.kind[frames], now) != UNMATCHED
    membership = scored.membership.copy()
    membership[members[is_allowed]] = 0
    return scored._replace(membership=membership)
