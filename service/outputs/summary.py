"""A report as text for a terminal."""

from collections.abc import Iterator

import click

from flowsight.models.kinds import KINDS, Kind
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.records import Coverage, Host, Incident, Report
from flowsight.service.incidents.wording import counted, timespan

SHOWN, HOSTS_SHOWN = 50, 10
_COLOURS = {"critical": "bright_red", "high": "red", "medium": "yellow", "low": "cyan"}
_INDENT = " " * 10
_COUNTER_NOTES = {
    "doubled_packets": "{} packets were copies, as a mirror port makes, and counted once",
    "orphan_fragments": "{} fragments came without their first, so their ports are unknown",
    "early_exports": "{} flows were cut short because the flow table was full; raise --max-flows",
    "forgotten_connections": "{} finished connections were forgotten because the flow table was full, "
    "so a later flow of theirs can have the wrong direction",
    "unread_tunnels": "{} flows are tunnels whose content could not be read",
    "late_packets": "{} packets were over 10 s out of order",
    "clock_steps_back": "time stepped backwards {} times",
    "evicted_windows": "{} idle windows were dropped to bound memory, which can hide a short, slow attack",
    "evicted_graphs": "{} idle hosts' graphs were dropped to bound memory, so their next frames had no context",
    "dropped_incidents": "{} of the least urgent incidents were dropped to bound memory",
    "dropped_hosts": "{} of the least suspicious hosts were left out of the ranking to bound memory",
    "excused_findings": "{} findings were excused by a role or by the calibration",
    "ignored_files": "{} files in folders were not read, as they are neither captures nor flows of their own",
}


def printable(text: str) -> str:
    """File names can hold escape sequences and line breaks."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _party(address: str, count: int) -> str:
    return address if count == 1 else f"{address} and {counted(count - 1, 'other')}"


def headline(incident: Incident) -> str:
    parties = (
        f"{_party(incident.attacker, incident.attackers)} -> {_party(incident.victim, incident.victims)}"
    )
    return f"{CATALOGUE[KINDS[incident.kind]].title}: {parties}"


def _incident(incident: Incident) -> Iterator[str]:
    severity = click.style(
        incident.severity.upper().ljust(len(_INDENT)), _COLOURS[incident.severity], bold=True
    )
    yield severity + click.style(headline(incident), bold=True)
    yield from (_INDENT + reason for reason in incident.reasons)
    facts = [
        f"{incident.first_seen:%Y-%m-%d %H:%M:%S} UTC",
        f"confidence {incident.confidence:.3f}",
        incident.technique,
        incident.id,
    ]
    yield _INDENT + click.style(", ".join(filter(None, facts)), dim=True)
    yield ""


def _ranking(hosts: list[Host]) -> Iterator[str]:
    judge = "the host network" if any(host.judge == "network" for host in hosts) else "highest frame score"
    yield f"Riskiest hosts, by {judge}:"
    for host in hosts[:HOSTS_SHOWN]:
        if host.incidents:
            story = f"{counted(len(host.incidents), 'incident')}: {' -> '.join(step.stage for step in host.stages)}"
        else:
            story = "no incident" + f"; resembles {', '.join(host.kinds)}" * bool(host.kinds)
        place = "home" if host.home else "outside"
        yield f"  {host.risk:.3f}   {host.address:15}  {place:7}  {story.replace('_', ' ')}"
    yield ""


def skipped_note(skipped: dict[str, int]) -> str:
    reasons = ", ".join(
        f"{count:,} {reason.replace('_', ' ').replace(' ip', ' IP')}" for reason, count in skipped.items()
    )
    return f"{counted(sum(skipped.values()), 'packet')}{f' ({reasons})' if skipped else ''}"


def counter_notes(counters: dict[str, int]) -> list[str]:
    return [note.format(f"{counters[name]:,}") for name, note in _COUNTER_NOTES.items() if counters.get(name)]


def _coverage(coverage: Coverage) -> Iterator[tuple[str, str]]:
    has_packets = coverage.packets or not coverage.flows  # a flow file has none
    read = f"{counted(coverage.packets, 'packet')} in " * bool(has_packets) + counted(coverage.flows, "flow")
    yield "Covered", f"{read}, from {counted(coverage.inputs, 'input')}"
    if coverage.first_seen and coverage.last_seen:
        span = timespan((coverage.last_seen - coverage.first_seen).total_seconds())
        yield "", f"{span} from {coverage.first_seen:%Y-%m-%d %H:%M:%S} UTC"
    unscored = coverage.flows - coverage.scored_flows
    yield (
        "Scored",
        f"{counted(coverage.scored_flows, 'flow')}; {unscored:,} fit the outline of no kind of attack",
    )
    if has_packets:
        yield "Skipped", skipped_note(coverage.skipped_packets)
    if coverage.errors:
        yield "", f"{counted(len(coverage.errors), 'input')} could not be read in full"
    yield from (("Note", note) for note in counter_notes(coverage.counters))


def summary(report: Report) -> Iterator[str]:
    incidents = report.incidents
    if incidents:
        yield click.style(counted(len(incidents), "incident"), bold=True)
    else:
        yield (
            click.style("No incidents.", bold=True)
            + " That does not prove the traffic clean: see what was covered."
        )
    yield ""
    for incident in incidents[:SHOWN]:
        yield from _incident(incident)
    if len(incidents) > SHOWN:
        yield f"... and {len(incidents) - SHOWN:,} more; --eve and --json give them all.\n"
    if report.hosts:
        yield from _ranking(report.hosts)
    yield f"Strongest leads (the threshold is {report.threshold:g}):{'' if report.leads else ' none'}"
    for lead in report.leads:
        yield f"  {lead.confidence:.3f}   {headline(lead)}"
        yield _INDENT + lead.reasons[0]
    yield ""
    yield from (label.ljust(len(_INDENT)) + text for label, text in _coverage(report.coverage))
    unknown = [
        kind.label.replace("_", " ")
        for kind in Kind
        if kind.label not in report.kinds and kind not in (Kind.EXFILTRATION, Kind.ANOMALY)
    ]
    yield "Blind to".ljust(len(_INDENT)) + ", ".join(
        ["packet contents", *unknown, f"kinds new to model {report.model}"]
    )
