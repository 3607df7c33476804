"""Incidents as Suricata EVE ``alert`` events."""

import json
from datetime import datetime

from flowsight.models.kinds import KINDS
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.records import Incident

FIRST_SIGNATURE_ID = 1_900_001  # in the range that Suricata leaves to local rules; one id for each kind
_FLOW_ID_BITS = 51  # as in Suricata, so that JSON readers keep every digit


def _time(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%f%z")  # EVE's schema refuses "Z" and "+00:00"


def eve_line(incident: Incident) -> str:
    """The event's addresses and ports are those of one flow of the evidence."""
    kind = KINDS[incident.kind]
    flow = max(
        incident.evidence,
        key=lambda flow: (flow.src_ip == incident.attacker) + (flow.dest_ip == incident.victim),
    )
    metadata = {
        "kind": incident.kind,
        "incident_id": incident.id,
        "confidence": incident.confidence,
        "stage": incident.stage,
        "mitre_technique_id": incident.technique,
        "direction": incident.direction,
        "flows": incident.flows,
        "attackers": incident.attackers,
        "victims": incident.victims,
        "last_seen": _time(incident.last_seen),
        "model": incident.model,
    }
    event = {
        "timestamp": _time(incident.first_seen),
        "flow_id": int(incident.id, 16) % (1 << _FLOW_ID_BITS),
        "event_type": "alert",
        "src_ip": flow.src_ip,
        "src_port": flow.src_port,
        "dest_ip": flow.dest_ip,
        "dest_port": flow.dest_port,
        "proto": flow.protocol,
        "community_id": flow.community_id,
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": FIRST_SIGNATURE_ID + kind,
            "rev": 1,
            "signature": f"Flowsight: {CATALOGUE[kind].title}",
            "category": CATALOGUE[kind].title,
            "severity": int(Severity[incident.severity.upper()]),
            "metadata": {name: [str(value)] for name, value in metadata.items() if value != ""}
            | {
                "reasons": incident.reasons,
                "detectors": incident.detectors,
                "community_ids": [each.community_id for each in incident.evidence],
            },
        },
    }
    return (
        json.dumps({name: value for name, value in event.items() if value is not None}, separators=(",", ":"))
        + "\n"
    )
