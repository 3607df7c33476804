"""A ranked host as users see it: its peers, its incidents and its way through the APT stages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from flowsight.capture.addresses import Address
from flowsight.service.hosts.profiles import Profile
from flowsight.service.hosts.risk import Ranked
from flowsight.service.incidents.findings import addresses, text_of
from flowsight.service.incidents.records import Host, Incident, Peer, Step, utc

MAX_PEERS = 16
MAX_INCIDENTS = 100  # listed for one host
MAX_REPORTED = 100


def _peers(profile: Profile, now: float) -> list[Peer]:
    seen: dict[Address, int] = {}
    kinds: dict[Address, str] = {}
    for label, rows in [
        ("", profile.latest),
        *((kind.label, mark.rows) for kind, mark in profile.marks_at(now)),
    ]:
        for peer, start in zip(addresses(rows, "dst"), rows["start"].tolist(), strict=True):
            seen[peer], kinds[peer] = max(start, seen.get(peer, 0)), label
    chosen = sorted(seen, key=lambda peer: (not kinds[peer], -seen[peer], peer))[:MAX_PEERS]
    return [Peer(text_of(peer), kinds[peer] or None, utc(seen[peer])) for peer in chosen]


def _progress(own: Iterable[Incident]) -> list[Step]:
    by_stage = defaultdict[str, list[Incident]](list)
    for incident in own:
        by_stage[incident.stage].append(incident)
    return [
        Step(stage, each[0].first_seen, max(one.last_seen for one in each), [one.id for one in each])
        for stage, each in by_stage.items()
    ]


def describe(ranked: Ranked, incidents: Iterable[Incident], now: float = 0) -> Host:
    """``incidents`` are those that name it."""
    address = text_of(ranked.host)
    in_order = sorted(incidents, key=lambda each: (each.first_seen, each.id))[-MAX_INCIDENTS:]
    own = [each for each in in_order if each.attacker == address]
    return Host(
        address=address,
        home=ranked.profile.is_home,
        risk=ranked.risk,
        judge=ranked.judge,
        kinds=[kind.label for kind, _ in reversed(ranked.profile.marks_at(now))],
        peers=_peers(ranked.profile, now),
        incidents=[each.id for each in own],
        suffered=[each.id for each in in_order if each.attacker != address],
        stages=_progress(own),
    )


def riskiest(ranking: Sequence[Ranked], incidents: Iterable[Incident]) -> list[Host]:
    """For the report of a finite input."""
    naming = defaultdict[str, list[Incident]](list)
    for incident in incidents:
        for address in {incident.attacker, incident.victim}:
            naming[address].append(incident)
    shown = [each for each in ranking if each.profile.marks][:MAX_REPORTED]
    return [describe(each, naming[text_of(each.host)]) for each in shown]
