"""Flows that arrive as JSON objects, under any CICFlowMeter's headings or Flowsight's field names."""

import codecs
import functools
import io
import itertools
import re
from datetime import datetime, timedelta
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, AliasChoices, FailFast, Field, TypeAdapter, ValidationError
from pydantic_core import from_json
from typing_extensions import TypedDict

from flowsight.capture.addresses import parse_address
from flowsight.capture.dialects import CORRECTED
from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_cells import Cells, value_range
from flowsight.capture.flow_reader import FlowFile, read_cells
from flowsight.capture.flow_times import without_wild
from flowsight.capture.headings import fields_of, is_flow_header
from flowsight.capture.packets import MAX_TIME_NS
from flowsight.capture.schema import COLUMNS, FLOW, IDENTITY, Column
from flowsight.models.features import COLUMNS_READ
from flowsight.service.incidents.records import utc
from flowsight.service.json_limits import require_few_parts

MAX_JSON_BYTES = 64 << 20
_NUMBERS = ["src_port", "dst_port", "protocol", *COLUMNS_READ]
_OWN_SIGNS = re.compile(rb'"(Bwd Act Data Pkts|bwd_data_packets)"'), re.compile(rb'"(Src IP|src_ip)"')
_FIRST_FLOW_BYTES, _MOST_KEYS = 1 << 14, 256
_MICROSECOND, _EPOCH = timedelta(microseconds=1), utc(0)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)


def _microseconds(moment: datetime) -> int:
    count = (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND
    if not 0 <= count < MAX_TIME_NS // 1000:
        raise ValueError("the time must be between 1970 and 2255")
    return count


_TEXT_TYPES: dict[str, Any] = {
    "text": Annotated[str, Field(max_length=64), AfterValidator(functools.lru_cache(4096)(parse_address))],
    "time": Annotated[datetime, AfterValidator(_microseconds)],
}


def _is_whole(column: Column) -> bool:
    return column in IDENTITY or column.field.startswith("icmp_")


def _annotation(column: Column) -> Any:
    named: dict[str, Any] = {
        "validation_alias": AliasChoices(column.heading, column.field),
        "description": column.meaning,
    }
    if column.type in _TEXT_TYPES:
        return Annotated[_TEXT_TYPES[column.type], Field(**named)]
    least, most = value_range(column)
    if column.field.startswith("icmp_"):
        return Annotated[int, Field(**named, default=-1, ge=least, le=most)]
    if _is_whole(column):
        return Annotated[int, Field(**named, ge=least, le=most)]
    return Annotated[float, Field(**named, ge=least, le=most, allow_inf_nan=False)]


_FIELDS = {
    column.field: _annotation(column)
    for column in COLUMNS
    if column.field in ("src_ip", "dst_ip", "start", *_NUMBERS)
}
Flow = TypedDict("Flow", _FIELDS)  # type: ignore[misc]
Flow.__doc__ = (
    "The columns that the model reads; others are ignored. Any CICFlowMeter's own columns will do too."
)
_Flows = Annotated[list[Flow], FailFast()]


class FlowBatch(TypedDict):
    flows: _Flows


BATCH, _BARE_LIST = TypeAdapter(FlowBatch), TypeAdapter(_Flows)
_TEXTS: dict[str, TypeAdapter[Any]] = {
    column.field: TypeAdapter(Annotated[list[_TEXT_TYPES[column.type]], FailFast()])  # type: ignore
    for column in IDENTITY[1:]
    if column.type in _TEXT_TYPES
}


def _plain_decoder(names: dict[str, str]) -> msgspec.json.Decoder[Any]:
    """For flows that have every column under these names, and numbers as numbers."""

    def type_of(column: Column) -> Any:
        if column.field in _TEXTS:
            return str
        least, most = value_range(column)
        return Annotated[int if _is_whole(column) else float, msgspec.Meta(ge=least, le=most)]

    fields = [(column.field, type_of(column)) for column in COLUMNS if column.field in _FIELDS]
    flows = list[msgspec.defstruct("Flow", fields, rename=names, gc=False)]  # type: ignore
    return msgspec.json.Decoder(flows | msgspec.defstruct("Batch", [("flows", flows)]))


_BY_HEADING, _BY_FIELD = (
    _plain_decoder({column.field: column.heading for column in COLUMNS}),
    _plain_decoder({}),
)


def _explain(error: ValidationError) -> str:
    problems = error.errors(include_url=False, include_input=False)
    place = next((f"flow {part}: " for part in problems[0]["loc"] if isinstance(part, int)), "")
    if missing := [repr(problem["loc"][-1]) for problem in problems if problem["type"] == "missing"]:
        return f"{place}missing {', '.join(missing)}"
    names = [repr(part) for part in problems[0]["loc"][-1:] if isinstance(part, str)]
    return place + ": ".join([*names, problems[0]["msg"]])


def _plain_columns(body: bytes) -> dict[str, Any] | None:
    """msgspec skips the columns that are not read, which makes it four times as fast. None for what it refuses."""
    try:
        parsed = (_BY_HEADING if b'"Src IP"' in body[:_FIRST_FLOW_BYTES] else _BY_FIELD).decode(body)
        rows = map(msgspec.structs.astuple, parsed if isinstance(parsed, list) else parsed.flows)
        columns = dict(zip(_FIELDS, zip(*rows, strict=True), strict=True))
        return columns | {name: adapter.validate_python(columns[name]) for name, adapter in _TEXTS.items()}
    except (ValueError, RecursionError):
        return None


def _any_columns(body: bytes) -> dict[str, Any]:
    """Pydantic reads every spelling, and says what is wrong with the rest."""
    try:
        parsed: Any = (
            _BARE_LIST.validate_json(body)
            if body.lstrip().startswith(b"[")
            else BATCH.validate_json(body)["flows"]
        )
    except ValidationError as error:
        raise InputError(_explain(error)) from error
    return {name: [flow[name] for flow in parsed] for name in _FIELDS}


def _read_own(body: bytes) -> FlowFile:
    """Flowsight's own flows, which need no conversion."""
    columns = _plain_columns(body) or _any_columns(body)
    flows = np.zeros(len(columns["start"]), FLOW)
    for name in ("start", *_NUMBERS):
        flows[name] = np.fromiter(columns[name], np.int64 if name == "start" else float, len(flows))
    for end in ("src", "dst"):
        words = np.fromiter(itertools.chain.from_iterable(columns[f"{end}_ip"]), np.int64)
        flows[f"{end}_hi"], flows[f"{end}_lo"] = words[::2], words[1::2]
    notes: list[str] = []
    flows["clock"] = flows["start"] = without_wild(flows["start"], notes)
    order = np.argsort(flows["start"], kind="stable")
    return FlowFile(flows.take(order), None, order, dialect=CORRECTED.name, notes=tuple(notes))


def _column(cells: list[Any]) -> pa.Array:
    if all(isinstance(cell, float) or (type(cell) is int and abs(cell) < 2**53) for cell in cells):
        return pa.array(cells, pa.float64())
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _read_other(body: bytes) -> FlowFile | None:
    """As the rows of a flow file. None unless the first flow has some CICFlowMeter's columns."""
    try:
        parsed = from_json(body)
    except ValueError:
        return None
    rows = parsed.get("flows") if isinstance(parsed, dict) else parsed
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return None
    if not is_flow_header(names := list(rows[0])[:_MOST_KEYS]):
        return None
    table = pa.table({name: _column([row.get(name) for row in rows]) for name in fields_of(names).values()})
    try:
        return read_cells(names, iter([Cells(table, np.arange(len(rows)), ".")]), every_column=False)
    except InputError as error:
        raise type(error)(re.sub("^row ", "flow ", str(error))) from error


def read_json_flows(stream: BinaryIO) -> FlowFile:
    """Takes ``{"flows": [...]}``, the bare list, or one bare flow, as ``cicflowmeter -u`` posts."""
    if stream.seek(0, io.SEEK_END) > MAX_JSON_BYTES:
        raise LimitError(f"JSON flows are limited to {MAX_JSON_BYTES >> 20} MiB a request")
    stream.seek(0)
    body = stream.read().removeprefix(codecs.BOM_UTF8)
    require_few_parts(body, MAX_JSON_BYTES // 10)  # a value comes with its name
    head = body[:_FIRST_FLOW_BYTES]
    if len(head) == len(body) and head.lstrip().startswith(b"{") and b'"flows"' not in head and b":" in head:
        body = b"[%b]" % body
    is_own = all(sign.search(head) for sign in _OWN_SIGNS)
    return (None if is_own else _read_other(body)) or _read_own(body)
