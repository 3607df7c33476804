"""Plays a capture into a live site, faster than life and as if it had just happened."""

import io
import threading
import time

import numpy as np

from flowsight.capture.meter import Meter
from flowsight.capture.schema import SECOND
from flowsight.capture.sources import Captures
from flowsight.models.features import to_rows
from flowsight.service.live.batches import join_rows
from flowsight.service.live.buffer import PERIOD, Buffer
from flowsight.service.live.sensors import Sensors, Tidings

SPEED = 20


def play(capture: bytes, buffer: Buffer, sensors: Sensors, done: threading.Event) -> None:
    rows = join_rows([to_rows(flows) for flows in Meter("live").flows(Captures([io.BytesIO(capture)]))])
    shift = int(time.time()) * SECOND - int(rows["start"].max()) // SECOND * SECOND
    rows["start"] += shift
    packets = np.cumsum(np.append(0, rows["fwd_packets"] + rows["bwd_packets"]))
    clock, sent = int(rows["clock"][0]), 0
    while not done.wait(PERIOD):  # after the end too, since only a running clock has the last frames scored
        is_over = sent == len(rows)
        clock += round(PERIOD * SECOND * (1 if is_over else SPEED))
        first, sent = sent, int(np.searchsorted(rows["clock"], clock, "right"))
        buffer.put(rows[first:sent], clock)
        if not is_over:
            counts = {"packets": float(packets[sent]), "flows": float(sent)}
            sensors.hear(Tidings("demo", "replay", time.time(), counts, {}, sent == len(rows)), time.time())
