"""What is remembered of a host: its strongest finding of each kind, and its latest flows."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.features import ROW
from flowsight.models.kinds import Kind
from flowsight.models.views import View
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.live.batches import join_rows
from flowsight.service.normal.review import Outcome

HOLD = 3600  # seconds before a score starts to fade, so that a replay gives what a scan does
HALF_LIFE = 12 * 3600  # what happened overnight still stands out in the morning
FAINTEST = 0.01
IDLE = 24 * 3600  # after which a host with nothing against it is forgotten
MARK_ROWS = 8  # the inference layer gives an older flow less than a ten-thousandth of the weight
NO_ROWS = np.empty(0, ROW)
_HOME_ADVANTAGE = 7 * 24 * 3600  # longer than any score takes to fade away


def fade(age: float) -> float:
    return math.pow(0.5, max(age - HOLD, 0) / HALF_LIFE)


class Mark(NamedTuple):
    score: float
    at: float  # seconds, by the site's clock
    detector: Detector
    rows: Array
    frames: int  # of this kind that reached the threshold
    stands: bool  # they made an incident

    def score_at(self, now: float) -> float:
        return self.score * fade(now - self.at)

    @property
    def gone_at(self) -> float:
        return self.at + HOLD + HALF_LIFE * math.log2(max(self.score / FAINTEST, 1))


def profiled_host(finding: Finding, outcome: Outcome) -> Address | None:
    """A crowd's addresses may be forged, so its findings count against nobody.

    That leaves a host with the findings of its own shard, which come in one order in every mode.
    """
    if outcome == Outcome.IGNORED or finding.view == View.RESPONDER:
        return None
    return finding.attacker


@dataclass
class Profile:
    is_home: bool = False
    marks: dict[Kind, Mark] = field(default_factory=dict)
    latest: Array = field(default_factory=lambda: NO_ROWS)
    seen_at: float = 0
    excused_at: float | None = None

    def add(self, finding: Finding, outcome: Outcome, stands: bool, now: float) -> None:
        self.seen_at = now
        if outcome == Outcome.SUMMARY:
            self.latest = finding.rows
        elif outcome in (Outcome.ALLOWED, Outcome.EXCUSED):
            self.excused_at = now
        else:
            self._mark(finding, outcome == Outcome.ADMITTED, stands, now)

    def _mark(self, finding: Finding, is_admitted: bool, stands: bool, now: float) -> None:
        kind = finding.subject.kind
        mark = self.marks.get(kind)
        is_recent = mark is not None and now - mark.at < HOLD + HALF_LIFE
        frames, stood = (mark.frames, mark.stands) if mark and is_recent else (0, False)
        if mark is None or finding.confidence >= mark.score_at(now):
            mark = Mark(
                finding.confidence, now, finding.detector, join_rows([finding.rows[-MARK_ROWS:]]), 0, False
            )
        self.marks[kind] = Mark(*mark[:4], frames + is_admitted, stood or stands)

    def clear(self, kind: Kind, now: float) -> None:
        """For what turned out to be no attack of this host's."""
        self.marks.pop(kind, None)
        self.excused_at = now

    def score_at(self, now: float) -> float:
        """The plain rule."""
        return max((mark.score_at(now) for mark in self.marks.values()), default=0)

    def marks_at(self, now: float) -> list[tuple[Kind, Mark]]:
        """Those that have not faded away, strongest last."""
        left = [(kind, mark) for kind, mark in self.marks.items() if mark.gone_at > now]
        return sorted(left, key=lambda each: (each[1].stands, each[1].score_at(now), each[0]))

    def usual_at(self, now: float) -> Array:
        """Its latest flows, unless they may be the very ones that were excused."""
        return NO_ROWS if self.excused_at is not None and now - self.excused_at < IDLE else self.latest

    @property
    def gone_at(self) -> float:
        return max([self.seen_at + IDLE, *(mark.gone_at for mark in self.marks.values())])

    @property
    def claim(self) -> float:
        """To a place under a cap. Any lead outlasts idle hosts, and the internet's scanners evict no home host's."""
        return self.gone_at + _HOME_ADVANTAGE * (self.is_home and bool(self.marks))
