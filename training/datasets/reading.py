"""Reads labelled captures and flow files into one Dataset."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.schema import FLOW
from flowsight.capture.table_file import NoHeaderError, open_table
from flowsight.training.datasets.classes import ATTEMPTED, STAGES, Codes, merged_classes, stage_by_rule
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.datasets.formats import CICFLOWMETER, FORMATS, key
from flowsight.training.datasets.own_columns import read_table, shared_columns
from flowsight.training.datasets.parts import Part, capture_part, check_size, file_part, open_flows
from flowsight.training.labelled_flows import kinds_of_label
from flowsight.training.manifest import FOLDS, Labelled, read_manifests

_FLOW_FILE = r"(?i)[^.].*\.(csv|tsv|txt|parquet|binetflow|labeled|log)(\.(gz|zst|xz|bz2|lz4))?"
_KNOWN = (
    f"a manifest, or flows from {', '.join(dict.fromkeys(form.name for form in (CICFLOWMETER, *FORMATS)))}"
)


def _is_manifest(path: Path) -> bool:
    if path.is_dir():
        return (path / "manifest.csv").is_file()
    try:
        with open_table(path, lambda names: {"file", "group"} <= set(map(key, names))):
            return True
    except NoHeaderError:
        return False


def _flow_files(path: Path, notes: list[str]) -> Iterator[Path]:
    """Published sets come in nested folders, with descriptions of their columns among the files."""
    found = sorted(each for each in path.rglob("*") if re.fullmatch(_FLOW_FILE, each.name) and each.is_file())
    others = []
    for file in found if path.is_dir() else [path]:
        try:
            with open_flows(file):
                pass
        except NoHeaderError as error:
            if file == path:
                raise InputError(f"{error}. Give {_KNOWN}") from error
            others.append(str(file.relative_to(path)))
        else:
            yield file
    if path.is_dir() and len(others) == len(found):
        raise InputError(f"{path} holds nothing to train on. Give {_KNOWN}")
    if others:
        notes.append(f"Files left out because they are of no known format: {', '.join(others)}.")


def _file_sources(files: list[Path]) -> Iterator[Labelled]:
    """Named by as much of the path as tells them apart: every scenario of IoT-23 is a conn.log.labeled."""
    whole = [file.resolve() for file in files]
    for at, (file, path) in enumerate(zip(files, whole, strict=True)):
        if path in whole[:at]:
            raise InputError(f"{file} is given twice, so it would be tested on itself")
        name = path.relative_to(os.path.commonpath([each.parent for each in whole])).as_posix()
        yield Labelled(file, name, name, at % FOLDS, (), (), (), labels_rows=True)


def _take_flows(parts: list[Part]) -> Array:
    """Each part gives its flows up as they are copied, so that they are not all in memory twice."""
    if len(parts) == 1:
        return parts[0].flows
    flows, start = np.zeros(sum(len(part.flows) for part in parts), FLOW), 0
    for part in parts:
        flows[start : start + len(part.flows)] = part.flows
        start, part.flows = start + len(part.flows), np.empty(0, FLOW)
    return flows


def _notes(sources: list[Labelled], parts: list[Part], attempted: int) -> Iterator[str]:
    for note in dict.fromkeys(note for part in parts for note in part.notes):
        first, *others = (
            source.name for source, part in zip(sources, parts, strict=True) if note in part.notes
        )
        yield f"{first}{f' (and {len(others):,} more)' if others else ''}: {note}."
    for what, count in sum((part.left_out for part in parts), Counter[str]()).items():
        yield f"Rows {what} were left out: {count:,}."
    if attempted:
        yield f"Attacks that were only attempted count as benign, as their labels' authors advise: {attempted:,}."
    if len(meters := {part.meter for part in parts}) > 1:
        yield f"A model may learn to tell these sets or meters apart: {'; '.join(sorted(meters))}."
    for what, given in (
        ("addresses", [p.has_addresses for p in parts]),
        ("times", [p.has_times for p in parts]),
    ):
        if not all(given):
            yield f"{'Some' if any(given) else 'The'} files have no {what}."


def read_dataset(paths: Sequence[Path], with_table: bool) -> Dataset:
    """Each path is a manifest, a file of labelled flows, or a folder with either. Captures come first."""
    if not paths:
        raise InputError(f"there is nothing to train on. Give {_KNOWN}")
    notes: list[str] = []
    manifests = list(filter(_is_manifest, paths))
    captures = read_manifests(manifests)
    files = [file for path in paths if path not in manifests for file in _flow_files(path, notes)]
    sources, codes = [*captures, *_file_sources(files)], Codes()
    parts: list[Part] = []
    for at, source in enumerate(sources):
        parts.append(capture_part(source, codes) if at < len(captures) else file_part(source.path, codes))
        check_size(sum(len(part.flows) for part in parts))

    found, coded = np.unique(np.concatenate([part.classes for part in parts]), return_inverse=True)
    names = [list(codes)[code] for code in found]
    classes, places = merged_classes(names)
    source_of_row = np.repeat(np.arange(len(parts)), [len(part.flows) for part in parts])
    notes += _notes(sources, parts, int(np.array([name == ATTEMPTED for name in names])[coded].sum()))

    stages = np.array(list(map(stage_by_rule, classes)))[places[coded]]
    for at, part in enumerate(parts):
        if part.stages is not None:
            stages[source_of_row == at] = part.stages
    occurring = np.union1d(stages, [0])

    flows, table = _take_flows(parts), None
    if with_table:
        columns, dropped = shared_columns([source.path for source in sources], parts)
        table = read_table([source.path for source in sources], parts, columns, flows)
        notes += dropped
    return Dataset(
        name=", ".join(dict.fromkeys(map(_title, paths))),
        sources=sources,
        source=source_of_row,
        flows=flows,
        classes=classes,
        kinds=list(map(kinds_of_label, classes)),
        labels=places[coded],
        stages=[STAGES[at] for at in occurring],
        stage_labels=np.searchsorted(occurring, stages),
        stages_by_rule=any(part.stages is None for part in parts),
        has_addresses=all(part.has_addresses for part in parts),
        has_times=all(part.has_times for part in parts),
        table=table,
        notes=notes,
    )


def _title(path: Path) -> str:
    whole = path.resolve()
    return whole.parent.name if whole.name == "manifest.csv" else whole.name if whole.is_dir() else whole.stem
