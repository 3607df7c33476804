"""Small made-up traffic for the tests of detectors, roles and the site's normal."""

from support import captures_of, flows_of

from flowsight.capture.packets import ACK, PSH
from flowsight.capture.recording import Recording
from flowsight.models.features import to_rows
from flowsight.service.incidents.home import Layout
from flowsight.service.live.batches import Batch
from flowsight.service.live.watch import Watch
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures

HOST, SERVER, OUTSIDE = "192.168.1.5", "192.168.1.10", "203.0.113.9"
HOUR = 3600


def recorded(*steps):
    recording = Recording()
    for step in steps:
        step(recording)
    return recording.pcap()


def scanned(model, *steps, layout=None):
    return scan_captures(captures_of(recorded(*steps)), Analysis(model, layout or Layout())).incidents


def watched(model, *steps):
    rows, watch = to_rows(flows_of(recorded(*steps))), Watch(model)
    watch.add(Batch(rows, int(rows["clock"][-1]), ended=True))
    return watch.take()[0]


def calls(host=HOST, peer=OUTSIDE, start=0, count=60, period=120, jitter=0.3):
    """Over TLS and with sizeable answers, which the network alone takes for an application."""

    def step(recording):
        time = start
        for _ in range(count):
            turns = [(517, 4200, 0.01), (126, 51, 0), (900, 2600, 0.05)]
            recording.connection(time, host, (peer, 443), 0.03, turns)
            time += period * (
                recording.random.uniform(1 - jitter, 1 + jitter)
                if jitter
                else recording.random.expovariate(1)
            )

    return step


def login(host=HOST, peer=SERVER, start=0):
    turns = [(41, 41, 0.01), (1500, 1100, 0.01), (1100, 600, 0.02), (300, 4000, 0.5)]
    return lambda recording: recording.connection(start, host, (peer, 22), 0.001, turns)


def upload(megabytes, peer=OUTSIDE, start=0):
    """In segments as large as offloading makes them, which keeps the capture small."""

    def step(recording):
        client = recording.client(HOST)
        recording.handshake(start, client, (peer, 443), 0.02)
        for number in range(20 * megabytes):
            recording.send(start + 0.1 + number / 50, client, (peer, 443), 50_000, PSH | ACK)
            recording.send(start + 0.11 + number / 50, (peer, 443), client, flags=ACK)

    return step


def hours_of_work(first, last):
    """Enough look-ups in each hour for the site to count it."""

    def step(recording):
        for hour in range(first, last):
            for number in range(60):
                client = recording.client(f"192.168.2.{number}")
                recording.exchange(
                    hour * HOUR + 20 * number, client, ("192.168.1.1", 53), 30 + number, 90, 0.01
                )

    return step
