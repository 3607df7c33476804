"""Brings the workers' findings to the site stage."""

import threading
import time

from flowsight.models.views import SHARDS
from flowsight.service.incidents.findings import Finding
from flowsight.service.incidents.packing import unpack_findings
from flowsight.service.live.site import Site
from flowsight.service.parcels import ParcelError
from flowsight.service.transport.layout import REDIS_ERRORS, START, Streams

READ_ENTRIES = 16
IDLE_SECONDS = 0.1
MEASURE_SECONDS = 1


def _collect_once(streams: Streams, site: Site) -> bool:
    """Entries are deleted once the database has them. One that is read twice is known by its findings' ids."""
    found: list[Finding] = []
    read = streams.read("findings", dict.fromkeys(range(SHARDS), START), READ_ENTRIES)
    for shard, entries in read.items():
        for entry in entries:
            try:
                found += unpack_findings(entry.body)
            except ParcelError as error:
                streams.set_aside(shard, f"findings entry {entry.id}", entry.body, error)
    site.record(found)
    for shard, entries in read.items():
        if entries:
            streams.run(
                shard,
                "stored",
                entries[-1].id,
                max(each.total for each in entries),
                max(each.written for each in entries),
            )
    return any(len(entries) == READ_ENTRIES for entries in read.values())


def collect(streams: Streams, site: Site, done: threading.Event) -> None:
    measured = 0.0
    while True:
        is_last, has_more = done.is_set(), False
        try:
            has_more = _collect_once(streams, site)
            if time.monotonic() - measured > MEASURE_SECONDS:
                streams.measure()
                measured = time.monotonic()
            streams.health.up()
        except REDIS_ERRORS as error:
            streams.health.down(error)
        if is_last:
            return
        done.wait(0 if has_more else IDLE_SECONDS if streams.health.is_up else MEASURE_SECONDS)
