"""The console's queries on 100,000 stored incidents, and what an open console costs scoring.

All are open, waiting and stored within one day, a third have one victim, and a tenth have a note: worse than any site.
"""

import hashlib
import io
import random
import shutil
import statistics
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from http_load import flows_in, load, one_frame
from measure import heading, row, running

from flowsight.capture.csv_lines import HEADER, csv_lines
from flowsight.capture.inputs import Inputs
from flowsight.capture.meter import Meter
from flowsight.models.runtime import load_model
from flowsight.service import demo as office
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.store import DOCUMENT, Policy, Store
from flowsight.service.pipeline import Analysis

INCIDENTS, RUNS, ROUNDS, TURNS = 100_000, 21, 8, 3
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


def detection_milliseconds(server: Any) -> list[float]:
    """The server's own time for detecting and for storing the demo's flows, each time at other addresses."""
    flows = flows_in(office.demo_capture())
    for turn in range(ROUNDS):
        moved = flows.copy()
        moved["src_lo"] ^= (turn + 2) << 8
        moved["dst_lo"] ^= (turn + 2) << 8
        server.http.post("/v1/flows", content=HEADER + csv_lines(moved).tobytes()).raise_for_status()
        time.sleep(0.4)
    time.sleep(3)  # until the last windows have been judged
    return [1000 * server.metric("stage_seconds_sum", stage=stage) / ROUNDS for stage in ("detect", "store")]


def watching(url: str, done: threading.Event) -> None:
    """As an open overview asks."""
    with httpx.Client(base_url=url, trust_env=False) as client:
        while not done.wait(2):
            for path in OVERVIEW:
                client.get(f"/v1/{path}").raise_for_status()


def scoring_cost(services: Any, state: Path, consoles: int) -> list[float]:
    """On a server of its own, so that every case meets the same windows."""
    server, done = services.flowsight("serve", "--state", state).ready(), threading.Event()
    watchers = [threading.Thread(target=watching, args=(server.url, done)) for _ in range(consoles)]
    for watcher in watchers:
        watcher.start()
    try:
        median, p99, *_ = load(server.port, "/v1/score", one_frame(0), {}, 1, 4)
        return [median, p99, *detection_milliseconds(server)]
    finally:
        done.set()
        for watcher in watchers:
            watcher.join()
        server.stop()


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
        server.stop()
        cases = {"No incidents": (False, 0), "100,000": (True, 0), "And three consoles open": (True, 3)}
        costs: dict[str, list[list[float]]] = {name: [] for name in cases}
        for name in [*cases] * TURNS:
            (is_full, consoles), state = cases[name], services.folder / "copy"
            if is_full:
                shutil.copytree(full, state)
            costs[name].append(scoring_cost(services, state, consoles))
            shutil.rmtree(state)
        heading(
            "Stored", "`/v1/score` of a frame, median ms", "p99", "Detecting 4,600 flows, ms", "Storing, ms"
        )
        for name, each in costs.items():
            row(name, *(f"{figure:.1f}" for figure in np.median(each, axis=0)))
