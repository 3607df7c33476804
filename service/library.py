"""Flowsight for notebooks. Tables are Arrow's; ``.to_pandas()`` converts them."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields

import pyarrow as pa

from flowsight.capture.errors import InputError
from flowsight.capture.meter import Expiry, Meter
from flowsight.capture.sources import Captures, Input
from flowsight.capture.tables import SCHEMA, to_table
from flowsight.models.runtime import Model, load_model
from flowsight.service.incidents.cases import PRIVATE_NETWORKS, Networks
from flowsight.service.incidents.records import Coverage, Incident
from flowsight.service.outputs.scores_file import SCORES, ScoreTable
from flowsight.service.pipeline import Analysis, scan_captures

__all__ = ["Scan", "load_model", "read_flows", "scan"]


@dataclass(frozen=True)
class Scan:
    incidents: pa.Table
    leads: pa.Table
    scores: pa.Table
    coverage: Coverage


def _check(captures: Captures) -> None:
    if captures.errors:
        raise InputError("; ".join(captures.errors))
    for warning in captures.warnings:
        warnings.warn(warning, stacklevel=3)


def _table(incidents: Iterable[Incident]) -> pa.Table:
    rows = [asdict(incident) for incident in incidents]
    return pa.table({field.name: [row[field.name] for row in rows] for field in fields(Incident)})


def read_flows(*inputs: Input, expiry: Expiry = "cicflowmeter") -> pa.Table:
    """The table that ``flowsight flows`` writes. Raises InputError for a file that cannot be read."""
    captures = Captures(inputs)
    tables = [to_table(flows) for flows in Meter(expiry).flows(captures)]
    _check(captures)
    return pa.concat_tables([SCHEMA.empty_table(), *tables])


def scan(
    *inputs: Input, model: Model | str | os.PathLike[str] | None = None, home: Networks = PRIVATE_NETWORKS
) -> Scan:
    """What ``flowsight scan`` finds. Raises InputError for a file that cannot be read."""
    captures, table = Captures(inputs), ScoreTable()
    analysis = Analysis(model if isinstance(model, Model) else load_model(model), home)
    report = scan_captures(captures, analysis, tap=table.tap)
    scores = pa.Table.from_batches(table.groups(analysis), SCORES)
    _check(captures)
    return Scan(_table(report.incidents), _table(report.leads), scores, report.coverage)
