"""``POST /v1/score`` from one client on a kept-alive connection."""

import functools
import http.client
import io
import json

from measure import heading, latencies, row, running

from flowsight.capture.recording import Recording
from flowsight.service.demo import demo_capture, scan_ports
from flowsight.service.library import read_flows


def post(connection: http.client.HTTPConnection, body: bytes) -> None:
    connection.request("POST", "/v1/score", body)
    response = connection.getresponse()
    assert response.status == 200, response.read()
    response.read()


def main() -> None:
    recording, demo = Recording(), demo_capture()
    scan_ports(recording, 0)
    scan, office = (read_flows(io.BytesIO(capture)).to_pylist() for capture in (recording.pcap(), demo))
    bodies = {
        "One frame of a port scan: 50 JSON flows of 89 columns": (
            json.dumps(scan[:50], default=str).encode(),
            1000,
        ),
        f"{len(office):,} JSON flows": (json.dumps(office, default=str).encode(), 20),
        "The demo capture": (demo, 20),
    }
    with running() as services:
        connection = http.client.HTTPConnection("127.0.0.1", services.flowsight("serve").ready().port)
        heading("Body", "Median ms", "p99 ms")
        for name, (body, count) in bodies.items():
            median, p99 = latencies(functools.partial(post, connection, body), count)
            row(name, f"{median / 1000:.2f}", f"{p99 / 1000:.2f}")


if __name__ == "__main__":
    main()
