"""Quantities and reasons in plain words."""

import numpy as np

from flowsight.capture.packets import PROTOCOL_NAMES, SCTP, TCP, UDP
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply
from flowsight.models.kinds import Kind
from flowsight.service.incidents.counting import FLOWS
from flowsight.service.incidents.findings import Detector, text_of
from flowsight.service.incidents.tally import Spread, Tally

_AGAINST_THE_SITE = {
    Detector.FIRST_SEEN: "this host was not known to administer that one",
    Detector.NOVELTY: "unlike any traffic that this site has had, and no known kind of attack",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def timespan(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}" if seconds >= 10 * size else f"{seconds / size:.1f} {unit}"
    return (
        f"{seconds * 1000:.0f} ms"
        if seconds < 1
        else f"{seconds:.1f} s"
        if seconds < 10
        else f"{seconds:.0f} s"
    )


def volume(size: float) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return counted(round(size), "byte")


def protocol_name(protocol: int) -> str:
    return PROTOCOL_NAMES.get(protocol, str(protocol))


def service_name(protocol: int, port: int) -> str:
    return (
        f"{protocol_name(protocol)} port {port}" if protocol in (TCP, UDP, SCTP) else protocol_name(protocol)
    )


def _distinct(spread: Spread, noun: str) -> str:
    return counted(spread.count, noun) if spread.is_exact else f"about {round(spread.count, -2):,} {noun}s"


def _hosts(spread: Spread, noun: str = "host") -> str:
    return text_of(spread.top) if spread.count == 1 else _distinct(spread, noun)


def _services(tally: Tally) -> str:
    protocol, port = tally.services.top
    name = service_name(protocol, port)
    if tally.services.count == 1:
        return name
    return (
        f"mostly {name}"
        if 2 * tally.services.counts[:, FLOWS].max() > tally.flows
        else _distinct(tally.services, "port")
    )


def _replies(tally: Tally) -> list[str]:
    words = {Reply.REFUSED: "refused", Reply.NONE: "unanswered"}
    shares = {word: 100 * int(tally.replies[reply]) // tally.flows for reply, word in words.items()}
    return [f"{share}% {word}" for word, share in shares.items() if share >= 10]


def _rhythm(tally: Tally) -> list[str]:
    gaps = np.diff(tally.starts) / SECOND
    if len(gaps) < 4 or (typical := float(np.median(gaps))) < 0.1:
        return []
    steady = np.mean(abs(gaps - typical) <= typical / 5)
    return [f"a flow about every {timespan(typical)}; {steady:.0%} of recent gaps are within a fifth of that"]


def reasons(kind: Kind, tally: Tally, detectors: list[Detector]) -> list[str]:
    """The first reason can stand alone."""
    return _by_kind(kind, tally) + [
        _AGAINST_THE_SITE[each] for each in detectors if each in _AGAINST_THE_SITE
    ]


def _by_kind(kind: Kind, tally: Tally) -> list[str]:
    seconds = (tally.last - tally.first) / SECOND
    during, target, service = f"in {timespan(seconds)}", _hosts(tally.targets), _services(tally)
    traffic = f"{volume(tally.bytes_sent)} sent and {volume(tally.bytes_received)} received"
    attempts = counted(tally.connections, "connection") if tally.connections else counted(tally.flows, "flow")
    match kind:
        case Kind.PORT_SCAN:
            return [
                ", ".join([f"{_distinct(tally.services, 'port')} on {target} {during}", *_replies(tally)])
            ]
        case Kind.HOST_SWEEP:
            return [
                ", ".join(
                    [f"{_distinct(tally.targets, 'host')} tried on {service} {during}", *_replies(tally)]
                )
            ]
        case Kind.FLOOD:
            main = (
                f"{counted(tally.flows, 'flow')} from {_hosts(tally.sources, 'source')} to {service} {during}"
            )
            return [
                ", ".join([main, *_replies(tally)]),
                f"{tally.packets_sent / max(seconds, 0.001):,.0f} packets a second",
            ]
        case Kind.SLOW_DOS:
            return [f"{attempts} to {service} held open over {timespan(seconds)}", traffic]
        case Kind.DNS_ABUSE:
            mean = volume(tally.bytes_sent / max(tally.packets_sent, 1))
            return [
                f"{counted(tally.packets_sent, 'DNS packet')} to {target} {during}, averaging {mean}",
                traffic,
            ]
        case Kind.COMMAND_AND_CONTROL:
            return [
                f"{counted(tally.flows, 'flow')} to {target} on {service} {during}",
                *_rhythm(tally),
                traffic,
            ]
        case Kind.EXFILTRATION:
            return [f"{traffic}, with {target} on {service} {during}"]
        case _:
            return [f"{attempts} to {target} on {service} {during}", traffic]
