"""One source's share of a data set: the labelled flows of a capture or of a file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from flowsight.capture import table_file
from flowsight.capture.dialects import DIALECTS
from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_cells import Cells
from flowsight.capture.flow_columns import NUMERIC
from flowsight.capture.flow_reader import FlowFile, read_flow_file
from flowsight.capture.flow_times import scatter
from flowsight.capture.headings import field_of
from flowsight.capture.jit import Array
from flowsight.capture.schema import NO_ADDRESSES, NO_TIME, SECOND, TO_THE_SECOND
from flowsight.models.features import to_rows
from flowsight.training.datasets.classes import UNLABELLED, Codes, row_classes, stage_number
from flowsight.training.datasets.conversion import Converter, is_ip, looked_up
from flowsight.training.datasets.dataset import BENIGN
from flowsight.training.datasets.formats import CICFLOWMETER, Format, format_of, headings_for, key
from flowsight.training.evaluation import in_attack
from flowsight.training.manifest import Labelled
from flowsight.training.material import flows_in
from flowsight.training.mixing import joined

MAX_FLOWS = 20_000_000  # 12 GB of them; CSE-CIC-IDS2018 has 16 million
_FLOWS_AT_ONCE = 1 << 14
METER_FIELDS = {column.heading: column.field for column in NUMERIC.values()}


@dataclass
class Part:
    form: Format
    headings: list[str]
    flows: Array
    classes: Array  # [flow]: codes
    stages: Array | None = None  # [flow]: places in STAGES, if the file names them
    rows: Array | None = None  # [flow]: its row's number in the file; None for a capture
    has_addresses: bool = True
    has_times: bool = True
    meter: str = "Flowsight"
    notes: Sequence[str] = ()  # clauses
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by what they are


def check_size(flows: int) -> None:
    if flows > MAX_FLOWS:
        raise LimitError(f"a data set is limited to {MAX_FLOWS:,} flows; give fewer files, or a sample")


def capture_part(capture: Labelled, codes: Codes) -> Part:
    flows = flows_in(capture.path)
    part = Part(CICFLOWMETER, list(METER_FIELDS), flows, np.full(len(flows), codes[BENIGN], np.int32))
    marks = np.bitwise_or.reduce(flows["marks"])  # a manifest may list flow files too
    part.has_addresses, part.has_times = not marks & NO_ADDRESSES, not marks & NO_TIME
    if capture.kinds:
        rows = to_rows(flows)
        is_attack = in_attack(rows, capture)
        if is_attack.any():
            part.classes[is_attack] = codes[capture.kinds[0].label]
        else:
            part.notes = ["it has no flow from its attackers to its victims"]
    return part


def open_flows(path: Path) -> AbstractContextManager[table_file.Table]:
    return table_file.open_table(path, lambda names: format_of(names) is not None, headings_for)


def spelled(wanted: Iterable[str], headings: Sequence[str]) -> list[str]:
    """Those that the file has, in its spelling."""
    own = {key(heading): heading for heading in headings if heading}
    return [own[key(name)] for name in wanted if key(name) in own]


def _roles(form: Format, headings: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {
        role: own for role, name in form.columns.items() for own in spelled([name], headings)
    }
    if missing := {name: 0 for role, name in form.columns.items() if role not in (*found, *form.optional)}:
        raise InputError(f"it looks like {form.name}, but lacks {', '.join(map(repr, missing))}")
    return found


def _stages(cells: Cells, heading: str, is_labelled: Array) -> Array:
    stages = looked_up(cells, heading, stage_number)
    cells.require(heading, (stages >= 0) | ~is_labelled, "not a known stage, such as 'Lateral Movement'")
    return stages


def _converted_file(blocks: list[Array], rows: Array, form: Format, roles: dict[str, str]) -> FlowFile:
    """Empties ``blocks``, so that the flows are never held three times."""
    flows, notes = joined(blocks), [f"read as {form.name}", *filter(None, [form.caveat])]
    blocks.clear()
    has_addresses, has_times = "src_ip" in roles, "start" in roles or "written_start" in roles
    flows["marks"] = NO_ADDRESSES * (not has_addresses) | NO_TIME * (not has_times)
    if has_times:
        if not (flows["start"] % SECOND).any():
            flows["marks"] |= TO_THE_SECOND
            notes.append("its times are to the second, so shorter gaps between flows are masked")
        scatter(flows)
        order = np.argsort(flows["clock"], kind="stable")
        flows, rows = flows.take(order), rows[order]
    return FlowFile(flows, None, rows, has_addresses, has_times, notes=tuple(notes))


def _compacted(flows: Array, kept: Array) -> Array:
    """In place, as a copy would double the memory."""
    places = np.flatnonzero(kept)
    for start in range(0, len(places) if len(places) < len(flows) else 0, _FLOWS_AT_ONCE):
        some = places[start : start + _FLOWS_AT_ONCE]
        flows[start : start + len(some)] = flows.take(some)
    return flows[: len(places)]


def file_part(path: Path, codes: Codes) -> Part:
    numbers, classes, stages, blocks, converted = [], [], [], [], []
    with open_flows(path) as table:
        form = format_of(table.names)
        assert form
        roles, labels = _roles(form, table.names), spelled(form.classes, table.names)
        detail, stage = spelled([form.detail], table.names), spelled([form.stage], table.names)
        if not labels:
            raise InputError(f"it has no column of labels, such as {form.classes[0]!r}")
        # With one of its columns, a row without a label is no blank row, just as it is none to the flow reader.
        measures = roles.values() if roles else [name for name in table.names if field_of(name) == "duration"]
        count = 0
        for cells in table.blocks([*labels, *detail, *stage, *measures]):
            numbers.append(cells.rows)
            classes.append(row_classes(cells, form, labels, detail, codes))
            is_labelled = classes[-1] != codes[UNLABELLED]
            stages += [_stages(cells, heading, is_labelled) for heading in stage]
            check_size(count := count + int(is_labelled.sum()))
            converted.append(is_labelled & is_ip(cells, roles))
            if roles and converted[-1].any():
                blocks.append(Converter(cells.only(converted[-1]), form, roles).flows())
        if not any(each.any() for each in converted):
            raise InputError("none of its rows is a flow with a label" if classes else "it has no rows")

    by_row, is_kept = np.concatenate(classes), np.concatenate(converted)
    file = (
        _converted_file(blocks, np.flatnonzero(is_kept), form, roles)
        if roles
        else read_flow_file(path, max_flows=MAX_FLOWS)
    )
    if not roles and len(file.order) != len(by_row):
        raise InputError(f"{path}: some rows hold a label or a few cells but no flow; remove them")
    kept = is_kept[file.order]
    rows, is_unlabelled = file.order[kept], by_row == codes[UNLABELLED]
    return Part(
        form,
        table.names,
        _compacted(file.flows, kept),
        by_row[rows],
        np.concatenate(stages)[rows] if stage else None,
        np.concatenate(numbers)[rows],
        file.has_addresses,
        file.has_times,
        form.name if roles else DIALECTS[file.dialect].title,
        file.notes,
        Counter(
            {
                "without a label": int(is_unlabelled.sum()),
                "that are not IP": int((~is_kept & ~is_unlabelled).sum()),
            }
        ),
    )
