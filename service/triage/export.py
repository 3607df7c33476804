"""Records as CSV and JSON, a chunk at a time."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

from pydantic_core import to_json

_FORMULA = ("=", "+", "-", "@")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, also behind blanks."""
    if isinstance(value, list):
        value = "; ".join(value)
    if isinstance(value, datetime):
        return value.isoformat()
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA) else value


def as_csv(kind: Any, chunks: Iterable[Sequence[Any]], without: Sequence[str] = ()) -> Iterator[bytes]:
    """All text is quoted, so that a spreadsheet set to semicolons finds no formula within a cell either."""
    names = [field.name for field in fields(kind) if field.name not in without]
    yield ("\ufeff" + ",".join(names) + "\r\n").encode()  # the mark tells Excel that it is UTF-8
    for chunk in chunks:
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(getattr(record, name)) for name in names] for record in chunk)
        yield text.getvalue().encode()


def as_json(chunks: Iterable[Sequence[Any]]) -> Iterator[bytes]:
    yield b"["
    for number, chunk in enumerate(filter(None, chunks)):
        yield b"," * bool(number) + to_json(chunk)[1:-1]
    yield b"]\n"
