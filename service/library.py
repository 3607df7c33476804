"""Flowsight for notebooks. Tables are Arrow's; ``.to_pandas()`` converts them."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields

import numpy as np
import pyarrow as pa

from flowsight.capture.addresses import to_ip
from flowsight.capture.errors import InputError
from flowsight.capture.inputs import Inputs
from flowsight.capture.jit import Array
from flowsight.capture.meter import Expiry, Meter
from flowsight.capture.sources import Captures, Input
from flowsight.capture.tables import SCHEMA, to_table
from flowsight.models.features import FEATURES
from flowsight.models.frames import paint
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model, load_model
from flowsight.models.scoring import kind_bits
from flowsight.models.windows import FRAME_ROWS, frames_of
from flowsight.service.allowlist.rules import read_rules
from flowsight.service.incidents.home import PRIVATE_NETWORKS, Allowlist, Layout, Networks, Roles
from flowsight.service.incidents.records import Coverage, Host, Incident
from flowsight.service.outputs.scores_file import SCORES, ScoreTable
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures

__all__ = ["FrameSet", "Scan", "load_model", "read_flows", "read_frames", "scan"]


@dataclass(frozen=True)
class Scan:
    incidents: pa.Table
    leads: pa.Table
    scores: pa.Table
    coverage: Coverage
    hosts: pa.Table


@dataclass(frozen=True)
class FrameSet:
    """The inputs of the inference server's ``mc-gcn`` model, and whose each frame is."""

    frames: Array
    open_kinds: Array
    hosts: list[str]


def _check(captures: Captures) -> None:
    if captures.errors:
        raise InputError("; ".join(captures.errors))
    for warning in captures.warnings:
        warnings.warn(warning, stacklevel=3)


def _table(records: Iterable[Incident | Host], kind: type[Incident | Host] = Incident) -> pa.Table:
    rows = [asdict(record) for record in records]
    return pa.table({field.name: [row[field.name] for row in rows] for field in fields(kind)})


def read_flows(*inputs: Input, expiry: Expiry = "cicflowmeter") -> pa.Table:
    """The table that ``flowsight flows`` writes; flow files of any dialect are converted to it.

    Raises InputError for a file that cannot be read.
    """
    captures = Inputs(inputs, every_column=True)
    tables = [to_table(flows) for flows in captures.flows(Meter(expiry))]
    tables += [to_table(file.flows.take(np.argsort(file.order))) for _, file in captures.unplaced]
    _check(captures)
    return pa.concat_tables([SCHEMA.empty_table(), *tables], promote_options="default")


def read_frames(*inputs: Input) -> FrameSet:
    """The frames that ``scan`` considers. Raises InputError for a file that cannot be read."""
    captures = Inputs(inputs)
    parts = [paint(frames, kind_bits(list(Kind))) for frames in frames_of(captures.live_flows(Meter("live")))]
    _check(captures)
    return FrameSet(
        np.concatenate(
            [np.empty((0, FRAME_ROWS, len(FEATURES)), np.uint8), *(part.pixels for part in parts)]
        ),
        np.concatenate([np.empty(0, np.uint16), *(part.kinds for part in parts)]),
        [str(to_ip(host)) for part in parts for host in part.heads[["host_hi", "host_lo"]].tolist()],
    )


def scan(
    *inputs: Input,
    model: Model | str | os.PathLike[str] | None = None,
    home: Networks = PRIVATE_NETWORKS,
    roles: Roles = (),
    allow: Iterable[dict[str, object]] = (),
) -> Scan:
    """What ``flowsight scan`` finds. ``allow`` is like a config file's. Raises InputError for a bad file or entry."""
    captures, table = Inputs(inputs), ScoreTable()
    analysis = Analysis(
        model if isinstance(model, Model) else load_model(model),
        Layout(home, roles, Allowlist(read_rules(list(allow)))),
    )
    report = scan_captures(captures, analysis, tap=table.tap)
    scores = pa.Table.from_batches(table.groups(analysis), SCORES)
    _check(captures)
    return Scan(
        _table(report.incidents), _table(report.leads), scores, report.coverage, _table(report.hosts, Host)
    )
