import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import flows_of

from flowsight.capture.errors import InputError
from flowsight.capture.schema import COLUMNS
from flowsight.capture.tables import to_table
from flowsight.service.api.json_flows import _FIELDS, _any_columns, _plain_columns, read_json_flows

READ = [column for column in COLUMNS if column.field in _FIELDS]
CELLS = (
    st.integers(-2, 70_000)
    | st.sampled_from(
        [2**30, 2**30 + 1, 2**50, 2**50 + 1, 2**70, -(2**50) - 1, True, None, [], "7", "::1", "10.0.0.256"]
    )
    | st.floats()
    | st.datetimes().map(str)
)


@pytest.fixture(scope="module")
def rows(demo):
    return json.loads(json.dumps(to_table(flows_of(demo)[:3]).to_pylist(), default=str))


@pytest.mark.parametrize("name", ["heading", "field"])
def test_flowsights_own_flows_take_the_quick_way(rows, name):
    named = [{getattr(column, name): row[column.heading] for column in COLUMNS} for row in rows]
    for body in (json.dumps(named).encode(), json.dumps({"flows": named}).encode()):
        assert {key: list(cells) for key, cells in _plain_columns(body).items()} == _any_columns(body)


@settings(max_examples=400)
@given(st.sampled_from(READ), CELLS)
def test_the_quick_way_takes_only_what_pydantic_reads_the_same(rows, column, cell):
    body = json.dumps([*rows, rows[0] | {column.heading: cell}]).encode()
    if quick := _plain_columns(body):
        assert {key: list(cells) for key, cells in quick.items()} == _any_columns(body)


def test_nan_is_refused_only_in_a_column_that_is_read(rows):
    def read(heading):
        return read_json_flows(io.BytesIO(json.dumps([rows[0] | {heading: float("nan")}]).encode()))

    assert len(read("Flow Bytes/s").flows) == 1
    with pytest.raises(InputError, match="flow 0: 'Flow Duration'"):
        read("Flow Duration")
