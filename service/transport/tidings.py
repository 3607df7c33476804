"""Sensors' word of their own health, on its way through Redis. It is lost without harm."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from flowsight.service.live.sensors import FORGOTTEN_SECONDS, Sensors, Tidings
from flowsight.service.transport.layout import REDIS_ERRORS, Streams

SENSORS_KEY = "flowsight:sensors"
PERIOD = 1
_TIDINGS = TypeAdapter(Tidings)


def announce(streams: Streams, tidings: Callable[[], Tidings], done: threading.Event) -> None:
    while True:
        is_last = done.wait(PERIOD)
        if streams.health.is_up:
            latest = replace(tidings(), has_stopped=is_last)
            with contextlib.suppress(*REDIS_ERRORS):
                streams.client.hset(SENSORS_KEY, latest.key, _TIDINGS.dump_json(latest))
        if is_last:
            return


def listen_for_tidings(streams: Streams, sensors: Sensors, done: threading.Event) -> None:
    while not done.wait(PERIOD):
        with contextlib.suppress(*REDIS_ERRORS):
            for key, text in streams.client.hgetall(SENSORS_KEY).items() if streams.health.is_up else ():
                with contextlib.suppress(ValidationError):
                    if time.time() - (tidings := _TIDINGS.validate_json(text)).at < FORGOTTEN_SECONDS:
                        sensors.hear(tidings, time.time())
                        continue
                streams.client.hdel(SENSORS_KEY, key)
