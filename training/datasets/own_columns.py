"""The files' own columns, as the papers use them.

They are read in a pass of their own, once each row's place is known, so that the table is never copied.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.flow_cells import Cells, matches
from flowsight.capture.headings import field_of
from flowsight.capture.jit import Array
from flowsight.training.datasets.classes import Codes
from flowsight.training.datasets.conversion import looked_up, port_numbers
from flowsight.training.datasets.dataset import Table
from flowsight.training.datasets.formats import Format, key
from flowsight.training.datasets.parts import METER_FIELDS, Part, open_flows, spelled

# Row numbers and labels under the names that people and their tools give them.
_NO_FEATURE = (
    r"|id|index|level0|rowid|unnamed\d*|indexlevel\d|.*label.*|.*attack.*|.*category.*|class|target|type"
)
_IDENTITY = ("flow_id", "start", "written_start", "src_ip", "dst_ip")
_FLOAT32_MAX = np.finfo(np.float32).max


def _features(part: Part) -> list[str]:
    form = part.form
    identity = [name for role, name in form.columns.items() if role in _IDENTITY]
    identity += [name for name in part.headings if field_of(name) in _IDENTITY]
    barred = set(map(key, [*form.classes, form.stage, *form.no_features, *identity]))
    return [
        name for name in part.headings if key(name) not in barred and not re.fullmatch(_NO_FEATURE, key(name))
    ]


def _words_only(path: Path, names: list[str]) -> list[str]:
    """Columns that should hold numbers, but start with none. They may be someone's notes on the labels."""
    with open_flows(path) as table:
        cells = next(table.blocks(names))
        texts = {name: cells.texts(name) for name in names}
        return [
            name
            for name, text in texts.items()
            if matches(text, r"\pL").any()
            and not matches(text, r"(?i)^[-+−]?(\d|\.\d|inf(inity)?$|nan$)").any()
        ]


def shared_columns(paths: Sequence[Path], parts: Sequence[Part]) -> tuple[list[str], list[str]]:
    """The features that all parts have, as the first spells them, and notes on the others."""
    features = list(map(_features, parts))
    shared = features[0]
    for path, part, own in zip(paths, parts, features, strict=True):
        keys = set(map(key, own))
        shared = [name for name in shared if key(name) in keys]
        is_another_meter = not part.form.columns and len(shared) < len(own) / 2
        if part.form.name != parts[0].form.name or is_another_meter:
            raise InputError(
                f"{paths[0]} and {path} are of different data sets, whose own columns cannot make one table"
            )
    notes = []
    if others := {name for own in features for name in own if key(name) not in set(map(key, shared))}:
        notes.append(f"Columns left out because not every file has them: {', '.join(sorted(others))}.")
    nominal = spelled(parts[0].form.nominal, shared)
    if parts[0].rows is not None and (
        words := _words_only(paths[0], [n for n in shared if n not in nominal])
    ):
        notes.append(f"Columns left out because they hold text: {', '.join(words)}.")
        shared = [name for name in shared if name not in words]
    return shared, notes


def _column(cells: Cells, heading: str, form: Format, codes: Codes | None) -> Array:
    if codes is not None:
        return looked_up(cells, heading, codes.__getitem__)
    is_port = key(heading) in (key(name) for role, name in form.columns.items() if role.endswith("_port"))
    values = port_numbers(cells, heading) if is_port else cells.numbers(heading)
    return np.where(np.isfinite(values), values.clip(-_FLOAT32_MAX, _FLOAT32_MAX), values)


def _fill(values: Array, path: Path, part: Part, names: list[str], codes: list[Codes | None]) -> None:
    assert part.rows is not None
    by_row, headings = np.argsort(part.rows), spelled(names, part.headings)
    rows = part.rows[by_row]
    numeric = [heading for heading, each in zip(headings, codes, strict=True) if each is None]
    with open_flows(path) as table:
        for cells in table.blocks(headings, numeric):
            at = np.searchsorted(rows, cells.rows).clip(max=len(rows) - 1)
            some = cells.only(is_kept := rows[at] == cells.rows)
            if len(some.rows):
                columns = [
                    _column(some, heading, part.form, each)
                    for heading, each in zip(headings, codes, strict=True)
                ]
                values[by_row[at[is_kept]]] = np.array(columns, np.float32).T


def _ranks(words: list[str]) -> Array:
    """Words that differ only in letter case are one value."""
    spelling = {word.casefold(): word for word in sorted(words, reverse=True)}
    return np.unique([spelling[word.casefold()] for word in words], return_inverse=True)[1]


def read_table(paths: Sequence[Path], parts: Sequence[Part], names: list[str], flows: Array) -> Table:
    """``flows`` are those of all parts. Codes follow the sorted values, which the order of rows cannot sway."""
    nominal = spelled(parts[0].form.nominal, names)
    codes = [Codes() if name in nominal else None for name in names]
    values, start = np.zeros((len(flows), len(names)), np.float32), 0
    for path, part in zip(paths, parts, strict=True):
        own = slice(start, start := start + len(part.classes))
        if part.rows is not None:
            _fill(values[own], path, part, names, codes)
            continue
        for at, heading in enumerate(spelled(names, part.headings)):
            values[own, at] = flows[own][METER_FIELDS[heading]]
    for at, each in enumerate(codes):
        if each:
            values[:, at] = _ranks(list(each))[values[:, at].astype(np.int64)]
    return Table(names, values, np.array([each is not None for each in codes]))
