"""A finding is one frame's verdict: who did what to whom, and with which flows."""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address, to_ip
from flowsight.capture.jit import Array, Record
from flowsight.models.kinds import Kind
from flowsight.models.scoring import Scored
from flowsight.models.views import View
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.counting import FLOWS, counted
from flowsight.service.incidents.exhibits import Exhibit, exhibit_of

CERTAIN_ODDS = 10  # times the threshold's: from there, only a declared role or a person excuses a finding


class Detector(IntEnum):
    NETWORK = 0
    PERIODICITY = 1
    BULK_UPLOAD = 2
    PACKET_RATE = 3
    FAN_OUT = 4
    FIRST_SEEN = 5
    NOVELTY = 6
    SERVING = 7  # accuses nobody: it tells the site which hosts answer what, and that an hour had traffic
    SUMMARY = 8  # accuses nobody: a host's latest flows, for its profile

    @property
    def label(self) -> str:
        return self.name.lower()


def scale_odds(probability: float, factor: float) -> float:
    return factor * probability / (factor * probability + 1 - probability)


class Subject(NamedTuple):
    """What findings must share to be one incident."""

    kind: Kind
    attacker: Address | None
    victim: Address | None

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.kind.label} {self.attacker} {self.victim}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Finding:
    subject: Subject
    confidence: float
    view: View
    window: tuple[int, ...]  # tells the windows of one view apart
    rows: Array  # the attack's flows, oldest first
    fresh: int  # the last of them, which no earlier frame of this window held
    model: str
    detector: Detector = Detector.NETWORK
    threshold: float = 0.0  # that the network's finding was scored against
    embedding: Array | None = None  # for novelty
    exhibit: Exhibit | None = None  # of the network's findings that reach the threshold

    @property
    def is_lead(self) -> bool:
        return self.confidence < self.threshold

    @property
    def is_certain(self) -> bool:
        return self.detector == Detector.NETWORK and self.confidence >= scale_odds(
            self.threshold, CERTAIN_ODDS
        )

    @cached_property
    def attacker(self) -> Address:
        return self.subject.attacker or commonest(self.rows, "src")

    @cached_property
    def victim(self) -> Address:
        return self.subject.victim or commonest(self.rows, "dst")

    @property
    def id(self) -> bytes:
        """From its content, so that a finding delivered twice is known for what it is."""
        flows = (self.rows[name].tobytes() for name in ("start", "src_lo", "dst_lo", "src_port", "dst_port"))
        by = f" {self.detector.label}" if self.detector else ""
        return hashlib.sha256(
            f"{self.subject.id} {self.view} {self.window} {self.fresh}{by}".encode() + b"".join(flows)
        ).digest()[:16]


def addresses(rows: Array, end: str) -> list[Address]:
    return list(zip(rows[f"{end}_hi"].tolist(), rows[f"{end}_lo"].tolist(), strict=True))


@lru_cache(1 << 12)
def text_of(address: Address) -> str:
    return str(to_ip(address))


def commonest(rows: Array, end: str) -> Address:
    counts = counted(rows[f"{end}_hi"], rows[f"{end}_lo"])
    high, low, *_ = counts[counts[:, FLOWS].argmax()].tolist()
    return high, low


def subject_of(kind: Kind, attacker: Address, victim: Address) -> Subject:
    one_per = CATALOGUE[kind].one_per
    return Subject(kind, None if one_per == "victim" else attacker, None if one_per == "attacker" else victim)


def window_of(head: Record) -> tuple[int, ...]:
    return tuple(int(head[name]) for name in ("host_hi", "host_lo", "peer_hi", "peer_lo", "service"))


def finding_of(scored: Scored, frame: int, model: str, threshold: float) -> Finding | None:
    """None when the attack lies wholly in flows that earlier frames have spoken for."""
    head, kind = scored.heads[frame], Kind(scored.kind[frame])
    end, fresh, window = int(head["end"]), int(head["fresh"]), window_of(head)
    first = end - max(fresh, int(head["size"]))
    members = first + np.flatnonzero(scored.membership[first:end] == 1)
    rows, victim = scored.rows.take(members), (0, 0)
    if CATALOGUE[kind].one_per != "attacker":
        victim = commonest(rows, "dst")
        to_victim = (rows["dst_hi"] == victim[0]) & (rows["dst_lo"] == victim[1])
        rows, members = rows.compress(to_victim), members[to_victim]
    if members[-1] < end - fresh:
        return None
    subject, view = subject_of(kind, (window[0], window[1]), victim), View(head["viewpoint"])
    confidence, fresh_members = float(scored.probability[frame]), int((members >= end - fresh).sum())
    exhibit = exhibit_of(scored, frame) if confidence >= threshold else None
    return Finding(
        subject, confidence, view, window, rows, fresh_members, model, threshold=threshold, exhibit=exhibit
    )
