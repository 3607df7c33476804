"""How much a detector must have gathered before its findings are an incident."""

import numpy as np

from flowsight.capture.packets import UDP
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply
from flowsight.models.kinds import Kind
from flowsight.models.services import DNS, HOUSEKEEPING, OTHER, SERVICE_OF_PORT, WEB
from flowsight.models.signs import FEWEST_CALLS
from flowsight.service.incidents.findings import Detector
from flowsight.service.incidents.tally import Tally

NEEDS = {
    Detector.NETWORK: "A frame at the threshold, and the evidence that its kind needs",
    Detector.PERIODICITY: "Outbound TCP connections of like size at a steady pace: 20 or more, for 40 minutes",
    Detector.BULK_UPLOAD: "50 MB sent outbound in one conversation, and at most a ninth of that received",
    Detector.PACKET_RATE: "10,000 packets to one host at 2,000 a second in each flow, with no data in return",
    Detector.FAN_OUT: "150 hosts tried on one TCP port, in frames where that is nearly all and nearly all fail",
    Detector.FIRST_SEEN: "A remote shell or Windows administration session between home hosts that is new to the site",
    Detector.NOVELTY: "A steady run of 80 connections whose embedding is unlike any that the site has had",
}
NETWORK_NEEDS = {
    Kind.PORT_SCAN: "8 ports",
    Kind.HOST_SWEEP: "6 hosts; 30 on ports for the web or chores; 64 if they answer, and not round after round; "
    "128 on UDP or unlisted ports above 1023",
    Kind.FLOOD: "200 flows or 2,000 packets; if they are served, 1,500 flows or 2,000 packets beyond 20 a flow",
    Kind.SLOW_DOS: "40 flows",
    Kind.PASSWORD_GUESSING: "On a web port, 40 flows or 1,000 packets",
    Kind.WEB_ATTACK: "120 flows or 1,200 packets",
    Kind.COMMAND_AND_CONTROL: "30 flows",
    Kind.DNS_ABUSE: "80 packets, or 40 with 8 kB",
    Kind.LATERAL_MOVEMENT: "3 hosts, or 50 kB sent in 2 flows or more",
}


def suffices(detector: Detector, kind: Kind, tally: Tally) -> bool:
    match detector:
        case Detector.PERIODICITY:  # by its pace, so that pauses between runs do not count
            calls = tally.connections
            return calls >= FEWEST_CALLS and bool(calls * np.median(np.diff(tally.starts)) >= 2400 * SECOND)
        case Detector.BULK_UPLOAD:
            return tally.bytes_sent >= 50_000_000
        case Detector.PACKET_RATE:
            return tally.packets_sent >= 10_000
        case Detector.FAN_OUT:
            return tally.targets.count >= 150
        case Detector.NOVELTY:
            return tally.connections >= 80
        case Detector.NETWORK:
            return _network_suffices(kind, tally)
        case _:
            return True


def _is_answered(tally: Tally) -> bool:
    return bool(4 * (tally.replies[Reply.NO_DATA] + tally.replies[Reply.DATA]) >= 3 * tally.flows)


def _hosts_of_a_sweep(tally: Tally) -> int:
    protocol, port = tally.services.top
    if port >= 1024 and (protocol == UDP or SERVICE_OF_PORT[port] == OTHER):
        return 128  # games and file sharing look for peers
    if _is_answered(tally):
        return 64  # as do monitors
    return 30 if SERVICE_OF_PORT[port] in (WEB, DNS, HOUSEKEEPING) else 6  # as does any host that is offline


def _network_suffices(kind: Kind, tally: Tally) -> bool:
    match kind:
        case Kind.FLOOD if (
            2 * tally.replies[Reply.DATA] > tally.flows
        ):  # a server that copes; crawlers do as much
            return tally.flows >= 1500 or tally.packets_sent >= 2000 + 20 * tally.flows
        case Kind.FLOOD:  # clients retry in bursts
            return tally.flows >= 200 or tally.packets_sent >= 2000
        case Kind.PORT_SCAN:
            return tally.services.count >= 8
        case Kind.HOST_SWEEP:
            return tally.targets.count >= _hosts_of_a_sweep(tally)
        case Kind.SLOW_DOS:
            return tally.flows >= 40
        case Kind.PASSWORD_GUESSING if SERVICE_OF_PORT[tally.services.top[1]] == WEB:
            return tally.flows >= 40 or tally.packets_sent >= 1000  # one page can take dozens of connections
        case Kind.WEB_ATTACK:
            return (
                tally.flows >= 120 or tally.packets_sent >= 1200
            )  # by headers, a few requests are any client's
        case Kind.DNS_ABUSE:
            return tally.packets_sent >= (40 if tally.bytes_sent + tally.bytes_received >= 8000 else 80)
        case Kind.COMMAND_AND_CONTROL:
            return tally.flows >= 30
        case Kind.LATERAL_MOVEMENT:  # less is left to the first-seen detector, which knows the site
            return tally.targets.count >= 3 or (tally.flows >= 2 and tally.bytes_sent >= 50_000)
        case _:
            return True


def is_a_round(tally: Tally) -> bool:
    """The same hosts again and again, and they answer: monitoring, whose first round looked like a sweep."""
    return _is_answered(tally) and tally.flows >= 4 * tally.targets.count * tally.services.count
