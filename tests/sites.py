"""Stored sites and served ones, with incidents in them, for the tests of triage and the console."""

import io
import json
import time

from scenes import recorded
from services import until

from flowsight.service import demo as office
from flowsight.service.library import read_flows

TOKEN, READ_TOKEN = "correct horse", "only looking"
FULL, READ = ({"Authorization": f"Bearer {token}"} for token in (TOKEN, READ_TOKEN))


class Clock:
    def __init__(self):
        self.time = time.time() // 1  # whole, since an expiry is rounded to microseconds

    def __call__(self):
        return self.time


def scan_by(scanner=office.SCANNER, target=office.SERVER, at=0):
    return lambda recording: office.scan_ports(recording, at, scanner, target)


def as_json(capture):
    return json.dumps(read_flows(io.BytesIO(capture), expiry="live").to_pylist(), default=str)


def guarded(services, *arguments):
    server = services.flowsight("serve", *arguments, FLOWSIGHT_TOKEN=TOKEN, FLOWSIGHT_READ_TOKEN=READ_TOKEN)
    server.http.headers.update(FULL)
    return server.ready()


def post(server, *steps, **query):
    server.http.post("/v1/flows", content=as_json(recorded(*steps)), params=query).raise_for_status()


def scanned_by(server, scanner):
    """Posts a port scan, and gives its incident once that is whole."""
    post(server, scan_by(scanner))
    return until(lambda: [each for each in server.incidents(host=scanner) if each["flows"] > 950])[0]
