"""The headings that CICFlowMeter's revisions, and the data sets made with them, give to each column."""

import functools
import re

from flowsight.capture.addresses import parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.schema import COLUMNS

LABELS = ("Label", "Derived Label", "Activity")  # the first that a file has is taken
_FEWEST_HEADINGS = 4  # fewer can be any table of traffic

# Revisions differ in the order of a heading's words, and in which of these spellings they use.
_SPELLINGS = {
    "": "of",
    "avg": "average",
    "bulk": "blk|(?<=s)b(?=avg)",
    "bwd": "backward",
    "byts": "bytes",
    "cnt": "count",
    "cwr": "cwe",
    "dst": "destination",
    "flag": "flags",
    "fwd": "forward",
    "len": "length",
    "pkt": "(?:packets|pkts)(?!ize)|packet",
    "seg": "segment",
    "src": "source",
    "tot": "total",
    "var": "variance",
    **{word: word for word in ("init", "max", "min", "size")},
}
_PATTERNS = {word: f"{other}|{word or other}" for word, other in _SPELLINGS.items()}
_WORD = re.compile(f"({'|'.join(_PATTERNS.values())})")
_ONLY_CORRECTED = ("fwd_rst", "bwd_rst", "bwd_data_packets", "bwd_header_min", "icmp_code", "icmp_type")
ORIGINAL_HEADINGS = [column.heading for column in COLUMNS if column.field not in _ONLY_CORRECTED]


def squashed(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())


def _words(heading: str) -> tuple[str, ...]:
    def usual(word: str) -> str:
        known = (name for name, pattern in _PATTERNS.items() if re.fullmatch(pattern, word))
        return "bulk" if word == "b" else next(known, word)

    return tuple(sorted(filter(None, map(usual, _WORD.split(squashed(heading))))))


_FIELDS = {_words(column.heading): column.field for column in COLUMNS}
_FIELDS |= {_words(label): label for label in LABELS}


@functools.lru_cache(1024)
def field_of(heading: str) -> str | None:
    """A flow's field, or one of LABELS."""
    return _FIELDS.get(_words(heading[:100]))


def fields_of(names: list[str]) -> dict[str, str]:
    """The file's name for each field that it has."""
    found: dict[str, str] = {}
    for name in names:
        field = field_of(name.removesuffix(".1"))
        is_expected_twice = field == "fwd_header_bytes"  # as the files of 2017 have it
        if field and found.setdefault(field, name) != name and not is_expected_twice:
            raise InputError(f"the column {found[field]!r} is there twice")
    return found


def count_measures(names: list[str]) -> int:
    """How many of CICFlowMeter's own columns these are. Any table may have addresses, a time and a label."""
    return len(set(map(field_of, names)) - {None, *LABELS, *(column.field for column in COLUMNS[:7])})


def is_flow_header(names: list[str]) -> bool:
    return count_measures(names) >= _FEWEST_HEADINGS


def names_for_flow(cells: list[str]) -> list[str] | None:
    """For a row of the original CICFlowMeter in a file without a header, as one of DAPT2020's is."""
    last = {1: ["Label"], 2: ["Activity", "Stage"]}.get(len(cells) - len(ORIGINAL_HEADINGS))
    if not last or not cells[len(ORIGINAL_HEADINGS)][:1].isalpha():
        return None
    try:
        parse_address(cells[1]), parse_address(cells[3])
    except ValueError:
        return None
    return [*ORIGINAL_HEADINGS, *last]
