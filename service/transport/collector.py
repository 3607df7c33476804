"""Brings the workers' findings to the site stage."""

import threading
import time

import numpy as np

from flowsight.models.graphs import are_moderate
from flowsight.models.views import SHARDS
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.incidents.packing import unpack_findings
from flowsight.service.live.site import Site
from flowsight.service.parcels import ParcelError
from flowsight.service.transport.layout import REDIS_ERRORS, START, Streams

READ_ENTRIES = 16
IDLE_SECONDS = 0.1
MEASURE_SECONDS = 1


def _is_sound(finding: Finding) -> bool:
    words = [*finding.window, *(finding.subject.attacker or ()), *(finding.subject.victim or ())]
    ends, embedding = (finding.subject.attacker, finding.subject.victim), finding.embedding
    has_embedding = isinstance(embedding, np.ndarray) and embedding.ndim == 1 and are_moderate(embedding)
    return (
        len(finding.window) == 5
        and all(end is None or isinstance(end, tuple) for end in ends)
        and any(ends)
        and all(type(word) is int and -(1 << 63) <= word < 1 << 63 for word in words)
        and 0 <= finding.confidence <= 1
        and 0 <= finding.threshold <= 1
        and 0 < finding.fresh <= len(finding.rows)
        and finding.model.isprintable()
        and (has_embedding or (embedding is None and finding.detector != Detector.NOVELTY))
    )


def read_findings(parcel: bytes) -> list[Finding]:
    """One that the store would stumble over is refused here, or it would stop ``serve`` at every start."""
    found = unpack_findings(parcel)
    if not all(map(_is_sound, found)):
        raise ParcelError("it holds an impossible finding")
    return found


def _collect_once(streams: Streams, site: Site) -> bool:
    """Entries are deleted once the database has them. One that is read twice is known by its findings' ids."""
    found: list[Finding] = []
    read = streams.read("findings", dict.fromkeys(range(SHARDS), START), READ_ENTRIES)
    for shard, entries in read.items():
        for entry in entries:
            try:
                found += read_findings(entry.body)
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
