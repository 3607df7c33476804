"""Scores a body of each kind, so that no request needs a module or a kernel after root is dropped."""

import contextlib
import io
import json
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import csv, parquet

from flowsight.capture.errors import FlowsightError
from flowsight.capture.meter import Meter
from flowsight.capture.schema import IDENTITY
from flowsight.capture.sources import Captures
from flowsight.capture.tables import to_table
from flowsight.models.runtime import Model
from flowsight.service.allowlist.rules import read_rule
from flowsight.service.api.score import report_body, score_body
from flowsight.service.demo import demo_capture
from flowsight.service.incidents.home import Allowlist, Layout

_JSON_FLOWS = 50


def _bodies() -> Iterator[bytes]:
    yield (capture := demo_capture())
    table = pa.concat_tables(map(to_table, Meter("cicflowmeter").flows(Captures([io.BytesIO(capture)]))))
    yield json.dumps(table[:_JSON_FLOWS].to_pylist(), default=str).encode()
    anonymous = table.drop_columns(
        [column.heading for column in IDENTITY if column.field.endswith(("id", "ip"))]
    )
    for write, flows in ((csv.write_csv, table), (csv.write_csv, anonymous), (parquet.write_table, table)):
        write(flows, file := io.BytesIO())
        yield file.getvalue()


def warm_requests(model: Model, layout: Layout) -> None:
    rule = read_rule({"address": "192.0.2.1", "reason": "compiles the allow-list's kernel"})
    layout = layout._replace(allowlist=Allowlist((rule,)))
    report_body(io.BytesIO(demo_capture()), model, layout)
    for body in _bodies():
        with contextlib.suppress(
            FlowsightError
        ):  # a checkpoint may lack the network for flows without addresses
            score_body(io.BytesIO(body), model, layout)
