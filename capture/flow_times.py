"""Makes the times of a flow file usable: bare 12-hour clocks, a clock that was not set, and coarse times."""

from typing import NamedTuple

import numpy as np

from flowsight.capture.dialects import Dialect
from flowsight.capture.flow_cells import WrittenTimes
from flowsight.capture.jit import Array
from flowsight.capture.schema import COARSE, SECOND, TO_THE_MINUTE, TO_THE_SECOND, grains_of
from flowsight.capture.stamps import WILD_AT_AN_END_NS

_MINUTE, _HOUR, _DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_FIRST_HOUR = 8  # of the working day in which the published sets were recorded
_YEAR = 365 * _DAY
_WILD = WILD_AT_AN_END_NS // 1000
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


class Times(NamedTuple):
    starts: Array
    grains: Array  # marks
    notes: list[str]


def _dawn(times: Array) -> int:
    """The place on a 12-hour dial, from 1:00, before which times are afternoon.

    That is 8:00, unless traffic runs across it; then it is the end of the longest silence.
    """
    minutes = np.flatnonzero(np.bincount(times % _DAY // _MINUTE))
    eight = _FIRST_HOUR * 60
    if not (np.isin(eight - np.arange(1, 6), minutes).any() and np.isin(eight + np.arange(5), minutes).any()):
        return _FIRST_HOUR * _HOUR
    silences = np.diff(minutes, prepend=minutes[-1] - 12 * 60)
    return min(int(minutes[silences.argmax()]), eight) * _MINUTE


def _restore_afternoons(times: Array, notes: list[str]) -> Array:
    of_day = times % _DAY
    if of_day.min() < _HOUR or of_day.max() >= 13 * _HOUR:
        return times  # saved again with a 24-hour clock
    dawn = _dawn(times)
    if (is_afternoon := of_day < dawn).any():
        before = f"{dawn // _HOUR}:{dawn % _HOUR // _MINUTE:02}"
        notes.append(f"its times have no AM or PM, so those from 1:00 until {before} were taken as afternoon")
    return times + 12 * _HOUR * is_afternoon


def _replace_unset(times: Array, notes: list[str]) -> Array:
    """A few rows of 1970 among recent ones take the time of the row above."""
    is_unset = times < _YEAR
    if not 0 < is_unset.mean() < 0.5:
        return times
    notes.append(f"{is_unset.sum():,} rows dated 1970 were given the time of a neighbouring row")
    return times[np.maximum.accumulate(np.where(is_unset, (~is_unset).argmax(), np.arange(len(times))))]


def without_wild(times: Array, notes: list[str]) -> Array:
    """A lone first or last row, a decade from the rest, takes the time of the row beside it."""
    if len(times) < 3 or np.ptp(times) <= _WILD:
        return times
    for at in (times.argmin(), times.argmax()):
        others = np.delete(times, at)
        if np.abs(others - times[at]).min() > max(_WILD, np.ptp(others)):
            notes.append(
                "one flow, dated over ten years from all others, was given the time of its neighbour"
            )
            return np.insert(others, at, others[max(int(at) - 1, 0)])
    return times


def _grains(written: WrittenTimes, dialect: Dialect) -> Array:
    """Saving a file again can add zeros to its times, and the corrected tool leaves out a fraction of 0."""
    times, grains = written.times, written.grains
    if (times % SECOND).any() or (not dialect.estimated and (grains == 0).any()):
        return np.where(grains == TO_THE_MINUTE, grains, np.uint8(0))
    grains = np.maximum(grains, np.uint8(TO_THE_SECOND))
    if dialect.has_bare_hours and len(times) > 2:  # CIC-IDS2017 has seconds on one day of five
        days = times // _DAY
        grains[np.bincount(days - days.min(), times % _MINUTE)[days - days.min()] == 0] = TO_THE_MINUTE
    return grains


def repaired(written: WrittenTimes, dialect: Dialect) -> Times:
    notes: list[str] = []
    if not len(times := written.times):
        return Times(times, written.grains, notes)
    grains = _grains(written, dialect)
    if dialect.is_original:
        times = _replace_unset(times, notes)
    times = without_wild(times, notes)
    if dialect.has_bare_hours and grains.all() and not written.is_unmistakable:
        times = _restore_afternoons(times, notes)
    if grains.any():
        unit = "minute" if grains.max() == TO_THE_MINUTE else "second"
        notes.append(f"its times are to the {unit}, so shorter gaps between flows are masked")
    return Times(times, grains, notes)


def mixed(*fields: Array) -> Array:
    """A hash of each row's values, from 0 to 2**63."""
    state = np.zeros(len(fields[0]), np.uint64)
    for field in fields:
        state = (state ^ field.astype(np.uint64)) * _MIXERS[0]
        state = (state ^ state >> np.uint64(31)) * _MIXERS[1]
    return ((state ^ state >> np.uint64(29)) >> np.uint64(1)).astype(np.int64)


def scatter(flows: Array) -> None:
    """Moves each coarse start to an arbitrary but repeatable moment of its second or minute.

    As written, a minute's flows would be a flood, and each minute's batch a beacon. Even spacing would be
    a beacon too, and the file's order may be by host or label.
    """
    if (flows["marks"] & COARSE).any():
        fields = ("start", "src_lo", "dst_lo", "src_port", "dst_port", "duration")
        flows["start"] += mixed(*(flows[field] for field in fields)) % grains_of(flows)
    flows["clock"] = flows["start"]
