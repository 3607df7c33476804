"""Hosts' profiles in the site's database."""

from collections.abc import Iterable, Mapping

from flowsight.capture.addresses import Address, parse_address
from flowsight.models.features import ROW
from flowsight.models.kinds import KINDS, Kind
from flowsight.service.database import Database
from flowsight.service.hosts.profiles import Mark, Profile
from flowsight.service.incidents.findings import Detector, text_of
from flowsight.service.live.batches import join_rows
from flowsight.service.parcels import Format

MAX_STORED = 50_000
PROFILE = Format(b"HOST", 1, {"rows": ROW})


def pack_profile(profile: Profile) -> bytes:
    marks = [
        [kind.label, mark.score, mark.at, mark.detector, len(mark.rows), mark.frames, mark.stands]
        for kind, mark in profile.marks.items()
    ]
    rows = join_rows([*(mark.rows for mark in profile.marks.values()), profile.latest])
    return PROFILE.pack([profile.is_home, marks, profile.seen_at, profile.excused_at], {"rows": rows})


def unpack_profile(parcel: bytes) -> Profile:
    with PROFILE.unpack(parcel) as ((is_home, saved, seen_at, excused_at), arrays):
        rows, marks = arrays["rows"], {}
        for kind, score, at, detector, count, frames, stands in saved:
            marks[KINDS[kind]] = Mark(score, at, Detector(detector), rows[:count], frames, stands)
            rows = rows[count:]
        return Profile(is_home, marks, rows, seen_at, excused_at)


class StoredHosts:
    def __init__(self, database: Database) -> None:
        self._query, self._read = database.query, database.read
        self.dropped = 0

    def load(self, host: Address) -> Profile | None:
        saved = self._query("SELECT profile FROM hosts WHERE address = ?", text_of(host))
        return unpack_profile(saved[0][0]) if saved else None

    def save(self, profiles: Mapping[Address, Profile]) -> None:
        for host, profile in profiles.items():
            self._query(
                "REPLACE INTO hosts VALUES (?, ?, ?, ?)",
                text_of(host),
                profile.gone_at,
                profile.claim,
                pack_profile(profile),
            )

    def clear(self, host: Address, kind: Kind, now: float) -> None:
        if profile := self.load(host):
            profile.clear(kind, now)
            self.save({host: profile})

    def foremost(self, count: int, now: float) -> dict[Address, Profile]:
        """The most suspicious, and then those that were active last."""
        saved: Iterable[tuple[str, bytes]] = self._read(
            "SELECT address, profile FROM hosts WHERE +gone_at > ? ORDER BY claim DESC LIMIT ?", now, count
        )
        return {parse_address(address): unpack_profile(parcel) for address, parcel in saved}

    def prune(self, now: float) -> None:
        self._query("DELETE FROM hosts WHERE gone_at <= ?", now)
        beyond_cap = "SELECT rowid FROM hosts ORDER BY claim DESC LIMIT -1 OFFSET ?"
        self.dropped += len(
            self._query(f"DELETE FROM hosts WHERE rowid IN ({beyond_cap}) RETURNING 1", MAX_STORED)
        )
