"""What an analyst needs beyond an incident's record: when, with whom, why, and how to find its packets."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from flowsight.capture.addresses import to_ip
from flowsight.capture.packets import ICMP, ICMPV6, SCTP, TCP, UDP
from flowsight.capture.schema import SECOND
from flowsight.models.runtime import Model
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.exhibits import Exhibit
from flowsight.service.incidents.explaining import Driver, drivers
from flowsight.service.incidents.findings import text_of
from flowsight.service.incidents.records import Documented, utc
from flowsight.service.incidents.tally import Spread

PARTNERS = 12
NAMED_IN_FILTER = 8  # more hosts or services than this are left open
_PORTS = {TCP: "tcp.port", UDP: "udp.port", SCTP: "sctp.port"}
_PORTLESS = {ICMP: "icmp", ICMPV6: "icmpv6"}


@dataclass(frozen=True)
class Activity(Documented):
    start: datetime
    end: datetime
    flows: int
    """That started in this time."""


@dataclass(frozen=True)
class Partner(Documented):
    address: str
    flows: int


@dataclass(frozen=True)
class Frame(Documented):
    """The strongest frame, as the network saw it."""

    levels: list[list[int]]
    """For each flow, oldest first, its 50 features from 0 to 255."""
    members: list[bool]
    """The flows that make up the attack."""
    confidence: float
    time: datetime
    drivers: list[Driver]
    explained_by: str
    """The checkpoint that weighed the drivers: the one in use now."""


@dataclass(frozen=True)
class Details(Documented):
    activity: list[Activity]
    sources: list[Partner]
    """The busiest."""
    targets: list[Partner]
    frame: Frame | None
    """None when only a statistical detector found it, or a release before 0.4.0."""
    wireshark: str
    """A display filter for its hosts, services and time."""


def _frame(exhibit: Exhibit, model: Model) -> Frame:
    present = exhibit.pixels[:, 0] > 0
    levels, members = exhibit.pixels[present].tolist(), exhibit.members[present].tolist()
    return Frame(levels, members, exhibit.confidence, utc(exhibit.start), drivers(model, exhibit), model.hash)


def _partners(spread: Spread) -> list[Partner]:
    return [Partner(text_of(host), flows) for host, flows in spread.commonest.most_common(PARTNERS)]


def _host_term(host: tuple[int, int]) -> str:
    return f"{'ip' if to_ip(host).version == 4 else 'ipv6'}.addr == {text_of(host)}"


def _service_term(service: tuple[int, int]) -> str:
    protocol, port = service
    if protocol in _PORTS:
        return f"{_PORTS[protocol]} == {port}"
    return _PORTLESS.get(protocol, f"ip.proto == {protocol} || ipv6.nxt == {protocol}")


def _filter_terms(case: Case) -> Iterator[str]:
    tallies = case.witnesses
    for name, term in (("sources", _host_term), ("targets", _host_term), ("services", _service_term)):
        values = sorted({value for tally in tallies for value in getattr(tally, name).commonest})
        if len(values) <= NAMED_IN_FILTER:
            either = " || ".join(map(term, values))
            yield f"({either})" if "||" in either else either
    yield f"frame.time_epoch >= {min(tally.first for tally in tallies) // SECOND}"
    yield f"frame.time_epoch <= {max(tally.last for tally in tallies) // SECOND + 1}"


def details_of(case: Case, model: Model) -> Details:
    tally = case.fullest
    return Details(
        [Activity(utc(first), utc(last), flows) for first, last, flows in sorted(tally.spells)],
        _partners(tally.sources),
        _partners(tally.targets),
        _frame(case.exhibits[0], model) if case.exhibits else None,
        " && ".join(_filter_terms(case)),
    )
