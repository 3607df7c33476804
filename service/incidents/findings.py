"""A finding is one frame's verdict: who did what to whom, and with which flows."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.models.scoring import Scored
from flowsight.models.views import View
from flowsight.service.incidents.catalogue import CATALOGUE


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

    @property
    def id(self) -> bytes:
        """From its content, so that a finding delivered twice is known for what it is."""
        flows = (self.rows[name].tobytes() for name in ("start", "src_lo", "dst_lo", "src_port", "dst_port"))
        return hashlib.sha256(
            f"{self.subject.id} {self.view} {self.window} {self.fresh}".encode() + b"".join(flows)
        ).digest()[:16]


def addresses(rows: Array, end: str) -> list[Address]:
    return list(zip(rows[f"{end}_hi"].tolist(), rows[f"{end}_lo"].tolist(), strict=True))


def finding_of(scored: Scored, frame: int, model: str) -> Finding | None:
    """None when the attack lies wholly in flows that earlier frames have spoken for."""
    head, kind = scored.heads[frame], Kind(scored.kind[frame])
    end, fresh = int(head["end"]), int(head["fresh"])
    first = end - max(fresh, int(head["size"]))
    members = first + np.flatnonzero(scored.membership[first:end] == 1)
    rows, host, view = (
        scored.rows.take(members),
        (int(head["host_hi"]), int(head["host_lo"])),
        View(head["viewpoint"]),
    )
    one_per = CATALOGUE[kind].one_per
    subject = Subject(kind, host, None)
    if one_per != "attacker":
        [(victim, _)] = Counter(addresses(rows, "dst")).most_common(1)
        to_victim = (rows["dst_hi"] == victim[0]) & (rows["dst_lo"] == victim[1])
        rows, members = rows.compress(to_victim), members[to_victim]
        subject = Subject(kind, host if one_per == "pair" else None, victim)
    if members[-1] < end - fresh:
        return None
    window = (*host, int(head["peer_hi"]), int(head["peer_lo"]), int(head["service"]))
    confidence, fresh_members = float(scored.probability[frame]), int((members >= end - fresh).sum())
    return Finding(subject, confidence, view, window, rows, fresh_members, model)


def findings(scored: Scored, model: Model) -> Iterator[Finding]:
    for frame in np.flatnonzero(scored.probability >= model.threshold).tolist():
        if finding := finding_of(scored, frame, model.hash):
            yield finding
