"""Reads ``manifest.csv``, which labels a folder of captures."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from flowsight.capture.addresses import Address, parse_address
from flowsight.capture.errors import InputError
from flowsight.capture.inputs import holds_flows
from flowsight.capture.sources import is_flow_file
from flowsight.models.kinds import KINDS, Kind

FOLDS = 5
_NEEDED = ("file", "group")
_SEPARATORS = ",;\t|"
EVERY_FOLD = -1  # of what only trains, and overlaps nothing that is tested
_UNASSIGNED = -2


@dataclass(frozen=True)
class Labelled:
    path: Path
    name: str
    source: str
    fold: int
    kinds: tuple[Kind, ...]  # any of them is right; empty for a benign capture
    attackers: tuple[Address, ...]  # empty means many
    victims: tuple[Address, ...]
    credit: str = ""
    licence: str = ""
    is_tested: bool = True
    labels_rows: bool = False  # a file of flows with a label each, rather than one label for the whole


def _name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def _records(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Line numbers and rows. The header is the first line that has the needed names under some separator."""
    lines = io.StringIO(text, newline="").readlines()
    for start, line in enumerate(lines):
        for separator in _SEPARATORS:
            header = [
                _name(cell)
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ]
            if not all(name in header for name in _NEEDED):
                continue
            if repeated := {name for name in header if name and header.count(name) > 1}:
                raise ValueError(f"has the column {min(repeated)!r} twice")
            reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
            for row in reader:
                cells, number = [cell.strip() for cell in row], start + 1 + reader.line_num
                if any(cells[len(header) :]):
                    raise ValueError(
                        f"line {number} has more cells than the header; quote cells that hold {separator!r}"
                    )
                if any(cells) and [_name(cell) for cell in cells] != header:
                    yield number, dict(zip(header, cells, strict=False))
            return
    raise ValueError(f"has no header row with the columns {' and '.join(map(repr, _NEEDED))}")


def _addresses(cell: str) -> tuple[Address, ...]:
    return () if cell == "*" else tuple(parse_address(part) for part in re.findall(r"[^;,\s]+", cell))


def _labelled(folder: Path, row: dict[str, str]) -> Labelled:
    name, group = row.get("file", "").replace("\\", "/"), _name(row.get("group", ""))
    if group not in ("attack", "benign"):
        raise ValueError(f"group is {row.get('group', '')!r}, not 'attack' or 'benign'")
    if not (folder / name).is_file():
        raise ValueError(f"there is no file {name!r} in {folder}")
    kinds: tuple[Kind, ...] = ()
    attackers: tuple[Address, ...] = ()
    victims: tuple[Address, ...] = ()
    if group == "attack":
        labels = [_name(label) for label in re.split("[;,]", row.get("kind", ""))]
        if unknown := [label for label in labels if label not in KINDS]:
            raise ValueError(f"kind is {unknown[0]!r}, not one of {', '.join(KINDS)}")
        kinds = tuple(KINDS[label] for label in labels)
        attackers, victims = _addresses(row.get("attacker_ips", "")), _addresses(row.get("victim_ips", ""))
        if not attackers and not (row.get("attacker_ips") == "*" and victims):
            raise ValueError("an attack needs attacker_ips, or '*' there and victim_ips")
    fold = re.fullmatch(r"(\d*)(?:[.,]0*)?", row.get("fold", ""))
    if not fold:
        raise ValueError(f"fold is {row['fold']!r}, not a whole number")
    source, credit, licence = (row.get(key, "") for key in ("source", "source_repo", "licence_if_stated"))
    if (use := _name(row.get("use", ""))) not in ("", "train", "test"):
        raise ValueError(f"use is {row['use']!r}, not 'train', 'test' or empty")
    number = int(fold[1]) if fold[1] else EVERY_FOLD if use == "train" else _UNASSIGNED
    return Labelled(
        folder / name,
        name,
        " ".join(unicodedata.normalize("NFKC", source).lower().split())
        or name,  # or it could be in two folds
        number,
        kinds,
        attackers,
        victims,
        credit,
        licence,
        use != "train",
    )


def _read_one(path: Path) -> Iterator[Labelled]:
    try:
        for number, row in _records(path.read_text(encoding="utf-8-sig")):
            try:
                yield _labelled(path.parent, row)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from error
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} {error}") from error


def read_manifests(paths: list[Path]) -> list[Labelled]:
    """Each path is a manifest or its folder. Sources without a fold are dealt out, those with attacks first."""
    captures = [
        entry for path in paths for entry in _read_one(path / "manifest.csv" if path.is_dir() else path)
    ]
    folds: dict[str, int] = {}
    files: set[Path] = set()
    for capture in captures:
        if capture.path.resolve() in files:
            raise InputError(f"{capture.name} is listed twice")
        files.add(capture.path.resolve())
        if capture.fold != _UNASSIGNED and folds.setdefault(capture.source, capture.fold) != capture.fold:
            raise InputError(
                f"the source {capture.source!r} is in two folds, so it would be tested on itself"
            )
    if paths and not captures:
        raise InputError("the manifest lists no captures")
    for capture in sorted(captures, key=lambda capture: (not capture.kinds, capture.kinds, capture.source)):
        folds.setdefault(capture.source, sum(fold != EVERY_FOLD for fold in folds.values()) % FOLDS)
    return [replace(capture, fold=folds[capture.source]) for capture in captures]


def is_manifest(path: Path) -> bool:
    """Anything but a flow file, which is told by its name and, for text, by its columns."""
    if not path.is_file() or not is_flow_file(path):
        return True
    with path.open("rb") as file:
        return path.suffix.lower() in (".csv", ".tsv") and not holds_flows(file)
