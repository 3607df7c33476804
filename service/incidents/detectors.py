"""Frames → findings: the network's, and those of the statistical detectors beside it.

Nothing here knows the site. Whether a conversation leaves the home networks, or is new, is for ``Review``.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np

from flowsight.capture.jit import Array, Record
from flowsight.capture.schema import SECOND
from flowsight.models.direction import Reply
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.models.scoring import Scored
from flowsight.models.signs import SIGNS, read_signs
from flowsight.models.views import View
from flowsight.models.windows import Frames
from flowsight.service.incidents.findings import (
    Detector,
    Finding,
    Subject,
    commonest,
    finding_of,
    subject_of,
    window_of,
)
from flowsight.service.live.batches import join_rows

HOUR = 3600 * SECOND
LEAD_FLOOR = 0.5  # hosts' risk and the site's normal count frames down to this probability
SUMMARY_PERIOD, SUMMARY_ROWS = 600 * SECOND, 16
STATISTICAL_CONFIDENCE = 0.9  # at most, so that they rank below the network's findings
NOVEL_FRAMES = 2  # of one window in an hour
TORRENT_RATE = 200  # connections a second
MAX_REMEMBERED = 1 << 12  # for each shard of a worker; what is forgotten is only told again

_KINDS = {
    Detector.PERIODICITY: Kind.COMMAND_AND_CONTROL,
    Detector.BULK_UPLOAD: Kind.EXFILTRATION,
    Detector.PACKET_RATE: Kind.FLOOD,
    Detector.FAN_OUT: Kind.HOST_SWEEP,
    Detector.FIRST_SEEN: Kind.LATERAL_MOVEMENT,
    Detector.NOVELTY: Kind.ANOMALY,
    Detector.SERVING: Kind.ANOMALY,
}


def _finding(
    detector: Detector, share: float, head: Record, rows: Array, model: Model, embedding: Array | None = None
) -> Finding:
    subject = subject_of(_KINDS[detector], commonest(rows, "src"), commonest(rows, "dst"))
    confidence, fresh = round(STATISTICAL_CONFIDENCE * float(share), 4), min(int(head["fresh"]), len(rows))
    view = View(head["viewpoint"])
    return Finding(
        subject,
        confidence,
        view,
        window_of(head),
        join_rows([rows]),
        fresh,
        model.hash,
        detector,
        0,
        embedding,
    )


def _is_a_torrent(finding: Finding) -> bool:
    """Headers cannot tell a web attack from an HTTP flood, and at this pace it is both."""
    rows = finding.rows
    if finding.subject.kind != Kind.WEB_ATTACK or len(rows) < 25 or np.ptp(rows["dst_lo"]):
        return False
    return bool(np.ptp(rows["start"]) <= len(rows) * SECOND // TORRENT_RATE)


def _summaries(frames: Frames, model: Model) -> Iterator[tuple[Record, Finding]]:
    """A host's latest flows: in its first frame, after a burst of another character, and every ten minutes.

    The frame alone decides, so a worker that has just taken a shard over sends the same ones. Only a host's
    latest summary counts, so a batch gives no other.
    """
    heads, starts = frames.heads, frames.rows["start"]
    ends, sizes, fresh = heads["end"], heads["size"], heads["fresh"]
    before = ends - np.maximum(np.minimum(fresh + 1, sizes), fresh)
    is_due = starts[before] // SUMMARY_PERIOD != starts[ends - 1] // SUMMARY_PERIOD
    is_new = (fresh >= sizes) & ~heads["steady"]
    chosen = np.flatnonzero((heads["viewpoint"] == View.ORIGINATOR) & (is_due | is_new))
    hosts = zip(heads["host_hi"][chosen].tolist(), heads["host_lo"][chosen].tolist(), strict=True)
    for host, frame in dict(zip(hosts, chosen.tolist(), strict=True)).items():
        rows = join_rows([frames.rows[ends[frame] - min(sizes[frame], SUMMARY_ROWS) : ends[frame]]])
        subject, window = Subject(Kind.ANOMALY, host, None), (*host, 0, 0, 0)
        yield (
            heads[frame],
            Finding(subject, 0, View.ORIGINATOR, window, rows, len(rows), model.hash, Detector.SUMMARY),
        )


class Detectors:
    """``for_site`` adds what only a site's normal can use: about once an hour what a window does."""

    def __init__(self, for_site: bool) -> None:
        self._for_site = for_site
        self._told: OrderedDict[Hashable, int] = OrderedDict()

    def findings(self, frames: Frames, scored: Scored, model: Model) -> list[Finding]:
        """In order of time, whichever way the frames were batched."""
        found = [
            *self._by_network(scored, model),
            *self._by_statistics(frames, model),
            *_summaries(frames, model),
        ]
        if self._for_site:
            found += [*self._shapes(scored, model), *self._servers(frames, model)]
        return [finding for _, finding in sorted(found, key=lambda each: each[0]["end"])]

    def _is_news(self, head: Record, about: Hashable, times: int = 1) -> bool:
        # As text, whose hash is seeded: a sender can choose addresses whose tuples all hash alike.
        key = repr((int(head["clock"]) // HOUR, int(head["viewpoint"]), window_of(head), about))
        self._told[key] = self._told.get(key, 0) + 1
        is_news = self._told[key] <= times
        if len(self._told) > MAX_REMEMBERED:
            self._told.popitem(last=False)
        return is_news

    def _by_network(self, scored: Scored, model: Model) -> Iterator[tuple[Record, Finding]]:
        floor = min(LEAD_FLOOR, model.threshold)
        for frame in np.flatnonzero(scored.probability >= floor).tolist():
            if finding := finding_of(scored, frame, model.hash, model.threshold):
                yield scored.heads[frame], finding
                if _is_a_torrent(finding):
                    flood = subject_of(Kind.FLOOD, finding.attacker, finding.victim)
                    yield scored.heads[frame], replace(finding, subject=flood)

    def _by_statistics(self, frames: Frames, model: Model) -> Iterator[tuple[Record, Finding]]:
        signs = read_signs(frames)
        for name in SIGNS.names or ():
            for frame in signs[name].nonzero()[0].tolist():
                head, detector = frames.heads[frame], Detector[name.upper()]
                if detector != Detector.FIRST_SEEN or (self._for_site and self._is_news(head, detector)):
                    rows = frames.rows[head["end"] - max(head["size"], head["fresh"]) : head["end"]]
                    yield head, _finding(detector, signs[name][frame], head, rows, model)

    def _shapes(self, scored: Scored, model: Model) -> Iterator[tuple[Record, Finding]]:
        """Sustained runs that the network takes for normal."""
        heads = scored.heads
        chosen = (
            heads["steady"] & (heads["viewpoint"] != View.RESPONDER) & (scored.probability < model.threshold)
        )
        for frame in np.flatnonzero(chosen).tolist():
            head, embedding = heads[frame], scored.embeddings[frame]
            if self._is_news(head, (Detector.NOVELTY, int(embedding.argmax())), NOVEL_FRAMES):
                rows = scored.rows[head["end"] - head["size"] : head["end"]]
                yield head, _finding(Detector.NOVELTY, 0.5, head, rows, model, embedding.copy())

    def _servers(self, frames: Frames, model: Model) -> Iterator[tuple[Record, Finding]]:
        last = frames.heads["end"] - 1
        chosen = (frames.heads["viewpoint"] == View.RESPONDER) & (frames.rows["reply"][last] == Reply.DATA)
        for frame in np.flatnonzero(chosen).tolist():
            head, rows = frames.heads[frame], frames.rows[last[frame] : last[frame] + 1]
            if self._is_news(head, (Detector.SERVING, int(rows["service"][0]))):
                yield head, _finding(Detector.SERVING, 0, head, rows, model)
