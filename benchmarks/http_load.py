"""``/v1/score``, ``/v1/flows`` and ``/v2``, from one client and from 64, on kept-alive connections."""

import contextlib
import http.client
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import EVERY_MODEL, Run, heading, row, running

from flowsight.capture.csv_lines import HEADER, csv_lines
from flowsight.capture.meter import Meter
from flowsight.capture.recording import Recording
from flowsight.capture.schema import FLOW
from flowsight.capture.sources import Captures
from flowsight.capture.tables import to_table
from flowsight.service.demo import demo_capture, scan_ports
from flowsight.service.inference.protocol import write_message
from flowsight.service.library import read_frames

CLIENTS, TURNS = 64, 9
BUSY = 503


def load(port: int, path: str, body: bytes, headers: dict[str, str], clients: int, seconds: float):
    """Milliseconds at the median and the 99th percentile, requests answered a second, and the share refused."""

    def client(connection: http.client.HTTPConnection) -> list[tuple[float, int]]:
        answers = []
        with contextlib.closing(connection):
            while (sent := time.perf_counter()) < began + seconds or not answers:
                connection.request("POST", path, body, headers)
                response = connection.getresponse()
                content = response.read()
                assert response.status in (200, 202, BUSY), content
                answers.append((time.perf_counter() - sent, response.status))
        return answers

    connections = [http.client.HTTPConnection("127.0.0.1", port) for _ in range(clients)]
    for connection in connections:  # so that no timing includes the wait to be accepted
        connection.request("GET", "/healthz")
        connection.getresponse().read()
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as threads:
        times, statuses = np.concatenate(list(threads.map(client, connections))).T
    times = times[statuses != BUSY]
    return (
        *np.percentile(times * 1000, [50, 99]),
        len(times) / (time.perf_counter() - began),
        np.mean(statuses == BUSY),
    )


def flows_in(capture: bytes):
    return np.concatenate(list(Meter("live").flows(Captures([io.BytesIO(capture)]))), dtype=FLOW)


def as_json(flows) -> bytes:
    return json.dumps(to_table(flows).to_pylist(), default=str).encode()


def one_frame(seed: int) -> bytes:
    scan_ports(recording := Recording(seed), 0)
    return as_json(flows_in(recording.pcap())[:50])


def requests(run: Run) -> dict[str, tuple[str, bytes, dict[str, str]]]:
    demo = demo_capture()
    office, found = flows_in(demo), read_frames(io.BytesIO(demo))
    bodies = {
        "one frame of a port scan, 50 JSON flows": one_frame(int(run.random().integers(1000))),
        f"{len(office):,} JSON flows": as_json(office),
        "the same as CSV": HEADER + csv_lines(office).tobytes(),
    }
    named = {
        f"`/v1/score`: {name}": ("/v1/score", body, {})
        for name, body in (bodies | {"their capture": demo}).items()
    }
    named |= {f"`/v1/flows`: {name}": ("/v1/flows", body, {}) for name, body in bodies.items()}
    for count in (1, 256):
        chosen = np.resize(np.flatnonzero(found.frames[:, -1, 0]), count)  # full ones
        tensors = {"frames": found.frames[chosen], "open_kinds": found.open_kinds[chosen]}
        message = write_message({"parameters": {"binary_data_output": True}}, "inputs", tensors, tensors)
        named[f"`/v2`: {count} frame{'s' * (count > 1)}"] = "/v2/models/mc-gcn/infer", *message
    return named


def main(run: Run) -> None:
    seconds = 0.5 if run.is_trial else 1.5
    heading(
        "Request",
        "KB",
        "One client: median ms",
        "p99",
        "A second",
        f"{CLIENTS} clients: median ms",
        "p99",
        "A second",
        "Refused as busy",
    )
    with running() as services:
        servers = {
            "/v1": services.flowsight("serve", *EVERY_MODEL).ready(),
            "/v2": services.flowsight("inference", "--device", "cpu").ready(),
        }
        cases = [(name, servers[each[0][:3]], *each) for name, each in requests(run).items()]
        cases.insert(
            1, ("The same with the default judges", services.flowsight("serve").ready(), *cases[0][2:])
        )

        def timed(server, path, body, headers, clients, seconds):
            figures = load(server.port, path, body, headers, clients, seconds)
            while servers["/v1"].metric("buffered_flows"):
                time.sleep(0.1)
            return figures

        # In turns, so that no request has a slow spell of the machine to itself. The first turn is a warm-up.
        turns = [[timed(*case, 1, seconds / 3) for _, *case in cases] for _ in range(1 + TURNS)]
        for (name, *case), one in zip(cases, np.median(turns[1:], axis=0), strict=True):
            many = timed(*case, CLIENTS, seconds)
            figures = (f"{figure:,.{2 if figure < 10 else 0}f}" for figure in (*one[:3], *many[:3]))
            row(name, f"{len(case[2]) / 1000:,.0f}", *figures, f"{many[3]:.0%}")
