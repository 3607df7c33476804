"""A site's normal as people and programs see it."""

from dataclasses import dataclass
from typing import Literal

from flowsight.capture.addresses import parse_address
from flowsight.service.incidents.records import Documented
from flowsight.service.normal.habits import AGE, TRUSTED
from flowsight.service.normal.review import Review


@dataclass(frozen=True)
class Habit(Documented):
    """Something that a host does, and that a detector has noticed."""

    host: str
    detector: str
    kind: str
    """What it resembles."""
    peer: str
    service: str
    status: Literal["trusted", "new", "suspect"]
    """Only a trusted habit excuses. A new one is trusted after a day; a suspect one once it is accepted."""
    incident: str | None
    """The one that makes it suspect."""
    peak: float
    hours_known: int
    hours_unused: int


@dataclass(frozen=True)
class Overview(Documented):
    hours: int
    """That had traffic."""
    learning: bool
    thresholds: dict[str, float]
    """Raised for these kinds, to keep the false-alarm budget."""
    suggested_roles: dict[str, list[str]]
    total: int
    habits: list[Habit]
    """Suspect ones first, then the most recently used."""


def overview(review: Review, threshold: float, host: str | None, limit: int) -> Overview:
    assert review.normal
    normal, query = review.normal, review.normal.habits.query
    chosen = "FROM habits WHERE ?1 IS NULL OR ?1 IN (host, peer)"
    habits = query(
        "SELECT host, detector, iif(detector = 'serving', '', kind), iif(embedding IS NULL, peer, ''), service,"
        f" iif({TRUSTED}, 'trusted', iif(suspect IS NULL, 'new', 'suspect')), suspect, peak, {AGE} - born,"
        f" {AGE} - seen {chosen} ORDER BY suspect IS NULL, seen DESC, host LIMIT ?2",
        host,
        limit,
    )
    candidates = query("SELECT DISTINCT host FROM habits WHERE detector IN ('serving', 'periodicity')")
    roles = {each: sorted(map(str, review.suggested(parse_address(each)))) for (each,) in candidates}
    return Overview(
        hours=normal.habits.age,
        learning=normal.is_learning,
        thresholds=normal.thresholds(threshold),
        suggested_roles={each: names for each, names in roles.items() if names},
        total=query(f"SELECT count(*) {chosen}", host)[0][0],
        habits=[Habit(*row) for row in habits],
    )
