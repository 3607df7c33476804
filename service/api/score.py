"""The work behind ``POST /v1/score`` and ``POST /v1/report``. Nothing is kept from one request to the next."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, BinaryIO, NotRequired

import numpy as np
from typing_extensions import TypedDict

from flowsight.capture.errors import InputError
from flowsight.capture.flow_reader import FlowFile, read_flow_file
from flowsight.capture.inputs import holds_flows, is_text
from flowsight.capture.jit import Array
from flowsight.capture.schema import IDENTITY
from flowsight.capture.slices import most_slices
from flowsight.capture.sources import Captures
from flowsight.capture.tables import to_table
from flowsight.models.runtime import Model
from flowsight.service.api.json_flows import read_json_flows
from flowsight.service.console.dossier import Dossier, dossier_of
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.records import Report, utc
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import Tap, scan_captures, scan_flow_file

MAX_CAPTURE_BYTES = 2 << 30  # once decompressed
MAX_FILE_FLOWS = 1_000_000
MAX_VERDICTS = 100_000  # listed for a capture or a flow file; all its flows are scored regardless
_IDENTITY_FIELDS = [column.field for column in IDENTITY[1:]]


class Verdict(TypedDict):
    """One flow's score. Addresses and time are given for a capture, and for a flow file that has them."""

    score: float
    """The probability that it is part of an attack; 0 when it fits the outline of none."""
    kind: str | None
    attack: bool
    """The score reaches the threshold."""
    src_ip: NotRequired[str]
    src_port: NotRequired[int]
    dst_ip: NotRequired[str]
    dst_port: NotRequired[int]
    protocol: NotRequired[int]
    start: NotRequired[datetime]


@dataclass(frozen=True)
class Verdicts(Report):
    flows: list[Verdict]
    """For JSON, one for each flow sent and in that order. For a file, its first 100,000 flows."""


def _verdicts(analysis: Analysis, places: Array) -> list[Any]:
    columns = analysis.scores.columns(analysis.model.threshold, 0, analysis.scores.flows)
    rows = zip(*(column[places].tolist() for column in columns.values()), strict=True)
    return [{"score": score, "kind": kind or None, "attack": attack} for score, kind, attack in rows]


def _identities(flows: Array) -> list[dict[str, Any]]:
    """Through NumPy, since Arrow makes Python objects ten times as slowly."""
    table = to_table(flows, IDENTITY[1:])
    *ends, starts = (column.to_numpy() for column in table.columns)
    columns = [*(column.tolist() for column in ends), map(utc(0).__add__, starts.view("m8[us]").tolist())]
    return [dict(zip(_IDENTITY_FIELDS, cells, strict=False)) for cells in zip(*columns, strict=True)]


def _with_identities(verdicts: list[Any], identities: list[dict[str, Any]]) -> list[Any]:
    for verdict, known in zip(verdicts, identities, strict=True):
        verdict.update(known)
    return verdicts


def score_flows(file: FlowFile, model: Model, layout: Layout, is_a_file: bool = False) -> Verdicts:
    analysis = Analysis(model, layout, most_flows=most_slices(file.flows))
    report, places = scan_flow_file(file, analysis)
    verdicts = _verdicts(analysis, places := places[:MAX_VERDICTS] if is_a_file else places)
    if is_a_file and not file.lacks:
        verdicts = _with_identities(verdicts, _identities(file.flows.take(places)))
    return Verdicts(**vars(report), flows=verdicts)


def _scan_capture(stream: BinaryIO, analysis: Analysis, tap: Tap = iter) -> Report:
    captures = Captures([stream], max_bytes=MAX_CAPTURE_BYTES)
    report = scan_captures(captures, analysis, tap=tap)
    if error := captures.sources[0].error:
        raise type(error)(captures.errors[0])
    return report


def score_capture(stream: BinaryIO, model: Model, layout: Layout) -> Verdicts:
    analysis = Analysis(model, layout)
    identities: list[dict[str, Any]] = []

    def note_identities(batches: Iterator[Array]) -> Iterator[Array]:
        for flows in batches:
            if room := MAX_VERDICTS - len(identities):
                identities.extend(_identities(flows[:room]))
            yield flows

    report = _scan_capture(stream, analysis, note_identities)
    verdicts = _verdicts(analysis, np.arange(len(identities)))
    return Verdicts(**vars(report), flows=_with_identities(verdicts, identities))


def is_json(stream: BinaryIO) -> bool:
    """By content, since curl labels whatever it sends as a form."""
    stream.seek(0)
    start = stream.read(4096)
    stream.seek(0)
    return start.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")) and not start.startswith(
        b"\n\r\r\n"
    )


def read_posted_file(stream: BinaryIO) -> FlowFile:
    return read_flow_file(stream, every_column=False, max_flows=MAX_FILE_FLOWS, max_bytes=MAX_CAPTURE_BYTES)


def _posted_flows(stream: BinaryIO) -> FlowFile | None:
    """None for a capture."""
    if not stream.seek(0, io.SEEK_END):
        raise InputError("the request has no body; send JSON flows, a flow file or a capture")
    if is_json(stream):
        return read_json_flows(stream)
    return read_posted_file(stream) if holds_flows(stream) or is_text(stream) else None


def score_body(stream: BinaryIO, model: Model, layout: Layout) -> Verdicts:
    is_a_file, file = not is_json(stream), _posted_flows(stream)
    return score_flows(file, model, layout, is_a_file) if file else score_capture(stream, model, layout)


def report_body(stream: BinaryIO, model: Model, layout: Layout) -> Dossier:
    file, analysis = _posted_flows(stream), Analysis(model, layout)
    return dossier_of(
        scan_flow_file(file, analysis)[0] if file else _scan_capture(stream, analysis), analysis
    )
