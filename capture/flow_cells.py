"""The columns of a table as arrays, however a spreadsheet has spelled their cells."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.packets import MAX_TIME_NS
from flowsight.capture.schema import SECOND, TO_THE_MINUTE, TO_THE_SECOND, Column

_LARGEST = {"src_port": 65535, "dst_port": 65535, "protocol": 255, "icmp_type": 255, "icmp_code": 255}
_MAX_LABEL = 100  # characters; every label in a NumPy array takes the room of the longest
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_NO_VALUE = r"(?i)^(|na|n/a|#n/a|null|none|-|#div/0!|#num!|∞)$"
_SAMPLE_ROWS = 1000  # in which to look for the decimal mark
_TEXT_TYPES = (pa.string(), pa.large_string())
_DASH = re.compile("[\x96\u2013\ufffd]|ï¿½")  # Windows-1252's, after each way of misreading it
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_TIME = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<second>\d{1,2}|[a-z]{3,9})[-/., ]+(?P<third>\d{1,4})"
    r"[t, ]+(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"\pZ?(?P<half>[ap]m)? ?"
    r"(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<east>[01]\d):?(?P<east_minutes>[0-5]\d)?)?)$"
)
_ISO_SECONDS = len("2017-07-06 12:39:06")
_HOW_TO_WRITE_TIME = "write it as 2017-07-06 12:39:06.818901"


def value_range(column: Column) -> tuple[int, int]:
    """The least and the most that a flow from outside may hold in a numeric column."""
    if column.field in _LARGEST:
        return -1 if column.field.startswith("icmp_") else 0, _LARGEST[column.field]
    limit = 2**30 if column.type == "i4" else 2**50
    may_be_negative = column.field == "duration" or "gap" in column.field  # after packets out of order
    return -limit if may_be_negative else 0, limit


def matches(texts: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _whole(digits: pa.Array) -> Array:
    """0 for text that is empty or not digits."""
    return pc.if_else(pc.ascii_is_decimal(digits), digits, "0").cast(pa.int64()).to_numpy()


def _month(names: pa.Array) -> Array:
    """1 to 12, or 0 for text that is not a month's English name."""
    places = pc.index_in(pc.utf8_slice_codeunits(names, 0, 3), pa.array(_MONTHS))
    return places.fill_null(-1).to_numpy() + 1


class WrittenTimes(NamedTuple):
    times: Array  # microseconds since 1970
    grains: Array  # TO_THE_SECOND or TO_THE_MINUTE where the text stops there
    is_unmistakable: bool  # AM, PM or a zone is given, so the clock is no bare 12-hour one


def _exact_iso_times(texts: pa.Array) -> WrittenTimes | None:
    """The usual spelling of exact times, which Arrow reads many times faster than a pattern does."""
    lengths = pc.binary_length(texts).to_numpy()
    if lengths.min(initial=_ISO_SECONDS) < _ISO_SECONDS or lengths.max(initial=0) == _ISO_SECONDS:
        return None
    try:
        times = texts.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return WrittenTimes(times, (lengths == _ISO_SECONDS) * np.uint8(TO_THE_SECOND), False)


def decimal_mark(table: pa.Table) -> str:
    """Empty when no cell settles it: 1,234 and 1.234 can each be read in two ways."""
    sample = [column for column in table.slice(0, _SAMPLE_ROWS).columns if column.type in _TEXT_TYPES]
    chunks = [chunk for column in sample for chunk in column.cast(pa.string()).chunks]
    cells = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).drop_null())
    votes = {}
    for mark, other in (".,", ",."):
        numbers = cells.filter(matches(cells, rf"^[-+−]?[\d\pZ'’{other}]*[{mark}]\d+([eE][-+]?\d+)?$"))
        votes[mark] = matches(
            numbers, rf"[{mark}](\d\d?|\d{{4,}})(\D|$)|(^0|\d{{4}}|[{other}]\d+)[{mark}]"
        ).sum()
    return max(votes, key=votes.__getitem__) if any(votes.values()) else ""


class Cells:
    """Some rows of a table. ``rows`` numbers them as the file does, for messages.

    ``mark`` is the file's decimal mark, where that is known.
    """

    def __init__(self, table: pa.Table, rows: Array, mark: str = "") -> None:
        self.table, self.rows, self._mark = table, rows, mark

    @classmethod
    def joined(cls, blocks: Sequence["Cells"]) -> "Cells":
        """For columns that are read as a whole, such as times. Each must have one type in all blocks."""
        table = pa.concat_tables(block.table for block in blocks)
        return cls(table, np.concatenate([block.rows for block in blocks]), blocks[-1]._mark)

    def only(self, kept: Array) -> "Cells":
        return self if kept.all() else Cells(self.table.filter(kept), self.rows[kept], self._mark)

    def column(self, heading: str) -> "Cells":
        return Cells(self.table.select([heading]), self.rows, self._mark)

    def refuse(self, heading: str, bad: Array, why: str) -> NoReturn:
        at = int(bad.argmax())
        cell = self.texts(heading)[at].as_py()
        raise InputError(f"row {self.rows[at]}: {heading!r} is {repr(cell[:50]) if cell else 'empty'}, {why}")

    def require(self, heading: str, good: Array, why: str) -> None:
        if not good.all():
            self.refuse(heading, ~good, why)

    def texts(self, heading: str) -> pa.Array:
        cells = self.table[heading].cast(pa.large_string()).combine_chunks()
        return pc.utf8_trim_whitespace(cells.fill_null(""))

    def numbers(self, heading: str) -> Array:
        """As floats, which hold every value in range exactly. A cell without a value is NaN."""
        cells = self.table[heading]
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            return cells.cast(pa.float64(), safe=False).to_numpy()
        texts, mark = self.texts(heading), self._mark
        if mark != ",":
            try:
                return texts.cast(pa.float64()).to_numpy()
            except pa.ArrowInvalid:
                pass  # the slow way reads the cell or names it
        group = r"[\pZ'’" + {".": ",]", ",": ".]", "": "]"}[mark]
        grouped = matches(texts, rf"^[-+]?\d{{1,3}}({group}\d{{3}})+([{mark or '.'}]\d*)?$")
        texts = pc.if_else(grouped, pc.replace_substring_regex(texts, group, ""), texts)
        if mark == ",":
            self.require(heading, ~matches(texts, r"\d\.\d"), "but other numbers have a decimal comma")
            texts = pc.replace_substring(texts, ",", ".")
        unclear = "which may have a decimal comma or a thousands separator; save numbers without the latter"
        self.require(heading, ~matches(texts, r"^[-+]?\d{1,3},\d{3}$"), unclear)
        texts = pc.if_else(matches(texts, _NO_VALUE), "nan", pc.replace_substring(texts, "−", "-"))
        self.require(heading, matches(texts, _NUMBER), "not a number")
        return texts.cast(pa.float64()).to_numpy()

    def addresses(self, heading: str) -> Array:
        """The high words and the low words. Each distinct address is parsed once."""
        coded = self.texts(heading).dictionary_encode()
        codes, words = coded.indices.to_numpy(), np.zeros((len(coded.dictionary), 2), np.int64)
        for code, text in enumerate(coded.dictionary.to_pylist()):
            try:
                words[code] = parse_address(text)
            except ValueError:
                self.refuse(heading, codes == code, "not an IP address")
        return words[codes].T

    def labels(self, heading: str) -> Array:
        names, codes = self.coded_labels(heading)
        return np.array(names, np.str_)[codes]

    def coded_labels(self, heading: str) -> tuple[list[str], Array]:
        """The labels that occur, and each row's place among them."""
        texts = self.texts(heading)
        self.require(heading, pc.utf8_length(texts).to_numpy() <= _MAX_LABEL, "too long for a label")
        coded = texts.dictionary_encode()
        names = [unicodedata.normalize("NFKC", _DASH.sub("-", name)) for name in coded.dictionary.to_pylist()]
        return names, coded.indices.to_numpy()

    def times(self, heading: str) -> Array:
        """Microseconds since 1970. A time without a zone is UTC."""
        return self.written_times(heading).times

    def written_times(self, heading: str, day_first: bool = False) -> WrittenTimes:
        """``day_first`` settles dates such as 03/07/2017 where no other row does."""
        cells, unsaid = self.table[heading], np.zeros(len(self.rows), np.uint8)
        if pa.types.is_timestamp(cells.type):
            times = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).fill_null(-1).to_numpy()
            found = WrittenTimes(times, unsaid, cells.type.tz is not None)
        else:
            texts = self.texts(heading)
            found = _exact_iso_times(texts) or self._any_times(heading, texts, day_first)
        is_in_range = (found.times >= 0) & (found.times < MAX_TIME_NS // 1000)
        self.require(heading, is_in_range, "not between 1970 and 2255")
        return found

    def _any_times(self, heading: str, texts: pa.Array, day_first: bool) -> WrittenTimes:
        """Each distinct text is read once."""
        coded = texts.dictionary_encode()
        codes = coded.indices.to_numpy()
        first_rows = self.rows[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]
        found = Cells(pa.table({heading: coded.dictionary}), first_rows)._parsed_times(heading, day_first)
        return found._replace(times=found.times[codes], grains=found.grains[codes])

    def _parsed_times(self, heading: str, day_first: bool) -> WrittenTimes:
        found = pc.extract_regex(pc.utf8_lower(self.texts(heading)).cast(pa.string()), _TIME)
        readable = found.is_valid().to_numpy(zero_copy_only=False)
        self.require(heading, readable, f"not a date with a time; {_HOW_TO_WRITE_TIME}")
        hour, minute, seconds, east, east_minutes = (
            _whole(found.field(name)) for name in ("hour", "minute", "seconds", "east", "east_minutes")
        )
        has_half, has_seconds, has_fraction, has_zone = (
            pc.binary_length(found.field(name)).to_numpy() > 0
            for name in ("half", "seconds", "fraction", "zone")
        )
        self.require(heading, hour <= np.where(has_half, 12, 23), "not a time of day")
        hour = np.where(has_half, hour % 12 + 12 * matches(found.field("half"), "p"), hour)
        zone = (east * 60 + east_minutes) * np.where(matches(found.field("sign"), "-"), -1, 1)
        minutes = (self._days(heading, found, day_first) * 24 + hour) * 60 + minute - zone
        return WrittenTimes(
            (minutes * 60 + seconds) * SECOND + _whole(pc.utf8_rpad(found.field("fraction"), 6, "0")),
            np.select([has_fraction, has_seconds], [0, TO_THE_SECOND], TO_THE_MINUTE).astype(np.uint8),
            bool((has_half | has_zone).any()),
        )

    def _days(self, heading: str, found: pa.StructArray, day_first: bool) -> Array:
        """Days since 1970. Whether the day or the month comes first is settled once for the file."""
        first, second, third = (_whole(found.field(name)) for name in ("first", "second", "third"))
        named_first, named_second = _month(found.field("first")), _month(found.field("second"))
        year_first = first > 31
        self.require(
            heading, np.maximum(first, third) > 999, f"whose year is cut short; {_HOW_TO_WRITE_TIME}"
        )
        either = ~year_first & (named_first + named_second == 0) & ~matches(found.field("mark"), r"\.")
        days_lead, months_lead = (either & (first > 12)).any(), (either & (second > 12)).any()
        if days_lead == months_lead and (days_lead or not day_first):
            unclear = f"which may have the day or the month first; {_HOW_TO_WRITE_TIME}"
            self.require(heading, ~either | (first == second), unclear)
        month_first = (named_first > 0) | (either & months_lead)
        month = np.where(month_first, first + named_first, second + named_second)
        day = np.select([year_first, month_first], [third, second], first)
        months = ((np.where(year_first, first, third) - 1970) * 12 + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
        self.require(heading, (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months), "not a date")
        return days.astype(np.int64)
