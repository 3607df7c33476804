"""The console's queries on 100,000 stored incidents, and what an open console costs scoring.

All are open, waiting and stored within one day, a third have one victim, and a tenth have a note: worse than any site.
"""

import hashlib
import io
import json
import random
import statistics
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from measure import heading, row, running

from flowsight.capture.inputs import Inputs
from flowsight.capture.meter import Meter
from flowsight.models.runtime import load_model
from flowsight.service import demo as office
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.store import DOCUMENT, Policy, Store
from flowsight.service.library import read_flows
from flowsight.service.pipeline import Analysis

INCIDENTS, RUNS, ROUNDS = 100_000, 21, 8
WAITING = "incidents?triage=new&triage=acknowledged&limit=50"
OVERVIEW = ["posture?hours=24", "status", "incidents?triage=new&triage=acknowledged&sort=severity&limit=6"]


def fill(state: Path, count: int) -> str:
    """Copies of real rows, at other addresses. Returns an id."""
    store, draw = Store(state, Policy(Layout())), random.Random(1)
    store.apply(
        list(
            Analysis(load_model()).findings(
                Inputs([io.BytesIO(office.demo_capture())]).live_flows(Meter("live"))
            )
        )
    )
    originals = store.query("SELECT id, document, words FROM incidents")
    with store.transaction():
        for number in range(count - len(originals)):
            source, document, words = draw.choice(originals)
            incident, id_ = DOCUMENT.validate_json(document), hashlib.sha256(b"%d" % number).hexdigest()[:16]
            attacker = f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"
            victim = draw.choice(
                [office.SERVER, *[f"172.16.{draw.randrange(256)}.{draw.randrange(256)}"] * 2]
            )
            copy = replace(incident, id=id_, attacker=attacker, victim=victim)
            words = (
                words.replace(source, id_)
                .replace(incident.attacker, attacker)
                .replace(incident.victim, victim)
            )
            note = f"Ticket {number}: asked the owner of {attacker}" * (number % 10 == 0)
            at = store.now() - draw.uniform(0, 86_400)
            store.query(
                "INSERT INTO incidents SELECT ?, kind, ?, ?, ?, ?, ?, ends_at + 86400, ?, state, 'new', NULL, 0, ?, ?"
                " FROM incidents WHERE id = ?",
                *(
                    id_,
                    draw.randint(1, 4),
                    attacker,
                    victim,
                    at,
                    at,
                    DOCUMENT.dump_json(copy).decode(),
                    words,
                    note,
                    source,
                ),
            )
            store.query("INSERT INTO events VALUES (NULL, ?, 2, ?, 0, NULL, '')", id_, at)
            if note:
                store.audit.write("analyst", "note", id_, note=note)
    store.query("PRAGMA wal_checkpoint(TRUNCATE)")
    return str(originals[0][0])


def milliseconds(client: httpx.Client, path: str) -> list[float]:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        client.get(f"/v1/{path}").raise_for_status()
        times.append(1000 * (time.perf_counter() - began))
    return times


def detection_seconds(server: Any, flows: list[bytes]) -> float:
    """The server's own time for detecting and storing."""

    def spent() -> float:
        return sum(server.metric("stage_seconds_sum", stage=stage) for stage in ("detect", "store"))

    before = spent()
    for body in flows:
        server.http.post("/v1/flows", content=body).raise_for_status()
        time.sleep(0.4)
    return spent() - before


def watching(url: str, done: threading.Event) -> None:
    """As an open overview asks."""
    with httpx.Client(base_url=url, trust_env=False) as client:
        while not done.wait(2):
            for path in OVERVIEW:
                client.get(f"/v1/{path}").raise_for_status()


def scoring_cost(server: Any, consoles: int, first_round: int) -> float:
    flows = json.dumps(read_flows(io.BytesIO(office.demo_capture()), expiry="live").to_pylist(), default=str)
    bodies = [
        flows.replace("192.168.1.", f"192.168.{first_round + each}.").encode() for each in range(ROUNDS)
    ]
    done = threading.Event()
    for _ in range(consoles):
        threading.Thread(target=watching, args=(server.url, done)).start()
    try:
        return 1000 * detection_seconds(server, bodies) / ROUNDS
    finally:
        done.set()


def main() -> None:
    with running() as services:
        incident = fill(full := services.folder / "full", INCIDENTS)
        server = services.flowsight("serve", "--state", full).ready()
        pages = {
            **dict(
                zip(("Overview: posture", "Overview: status", "Overview: waiting"), OVERVIEW, strict=True)
            ),
            "Incidents": WAITING,
            "Their last page, by severity": f"{WAITING}&sort=severity&offset={INCIDENTS - 50}",
            "Filtered by kind, severity and state": f"{WAITING}&kind=flood&severity=high&status=open",
            "Search for an address": f"{WAITING}&q=10.1.2.3",
            "Search for two words": f"{WAITING}&q=scan+refused",
            "Search for a note": f"{WAITING}&q=ticket+4710",
            "One incident": f"incidents/{incident}",
            "Its details": f"incidents/{incident}/details",
            "Hosts": "hosts?limit=50",
            "The host with 33,000 incidents": f"hosts/{office.SERVER}",
            "Its incidents": f"incidents?host={office.SERVER}&limit=50",
            "Allow-list": "allowlist?limit=50",
            "Audit trail": "audit?limit=50",
        }
        heading("Call", "Median ms", "Slowest ms")
        for name, path in pages.items():
            times = milliseconds(server.http, path)
            row(name, f"{statistics.median(times):.0f}", f"{max(times):.0f}")
        cases = {
            "No incidents": (services.flowsight("serve").ready(), 0),
            "100,000 incidents": (server, 0),
            "And three consoles open": (server, 3),
        }
        costs: dict[str, list[float]] = {name: [] for name in cases}
        for turn, name in enumerate([*cases] * 3):
            costs[name].append(scoring_cost(*cases[name], 2 + turn * ROUNDS))
        heading("Stored", "Detecting and storing the demo's flows, ms")
        for name, each in costs.items():
            row(name, f"{statistics.median(each):.0f}")


if __name__ == "__main__":
    main()
