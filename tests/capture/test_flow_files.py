import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import flows_of

from flowsight.capture.csv_lines import HEADER, csv_lines
from flowsight.capture.flow_files import write_flow_file, write_groups
from flowsight.capture.overlap import overlapped
from flowsight.capture.schema import FLOW, MEASURES
from flowsight.capture.tables import GROUP_ROWS, SCHEMA, row_groups, to_table

ROUND = st.builds(
    lambda sign, power, off: sign * 10**power + off, *map(st.sampled_from, ([1, -1], range(19), [-1, 0, 1]))
)
WHOLE = st.integers(-(2**63), 2**63 - 1) | ROUND


def by_arrow(flows, path):
    path.unlink(missing_ok=True)
    write_groups(row_groups([flows], len(flows)), SCHEMA, path, "csv")
    return path.read_bytes()


@given(st.lists(st.tuples(WHOLE, st.floats() | ROUND.map(float)), min_size=1, max_size=40), st.randoms())
def test_csv_lines_are_arrows_for_any_number(tmp_path_factory, numbers, random):
    flows, (whole, floats) = np.zeros(len(numbers), FLOW), map(np.array, zip(*numbers, strict=True))
    for column in random.sample(MEASURES, 20):
        flows[column.field] = floats if column.type == "f8" else whole
    for field in ("src_hi", "src_lo", "dst_hi", "dst_lo"):
        flows[field] = whole
    flows["start"], flows["src_port"], flows["id_reversed"] = whole % 2**52, whole % 2**16, whole % 2
    assert HEADER + csv_lines(flows).tobytes() == by_arrow(flows, tmp_path_factory.getbasetemp() / "any.csv")


def test_both_formats_hold_every_flow_in_order_across_groups(demo, tmp_path):
    flows = flows_of(demo, "cicflowmeter").take(np.arange(3 * GROUP_ROWS + 700), mode="wrap")
    for format_ in ("csv", "parquet"):
        assert write_flow_file(np.array_split(flows, 40), tmp_path / format_, format_) == len(flows)
    assert (tmp_path / "csv").read_bytes() == by_arrow(flows, tmp_path / "arrow")
    assert parquet.read_table(tmp_path / "parquet").equals(to_table(flows))


def test_overlapped_work_keeps_its_order_and_holds_back_the_source():
    drawn, done = [], []

    def source():
        for number in range(200):
            assert len(drawn) - len(done) <= 3
            drawn.append(number)
            yield number

    def work(number):
        done.append(threading.current_thread())
        return -number

    assert list(overlapped(work, source(), 3)) == [-number for number in range(200)]
    assert done[0] is threading.current_thread() and len(set(done[1:]) - {done[0]}) == len(set(done[1:])) == 1


def test_overlapped_work_fails_where_plain_work_would():
    def source():
        yield from (1, 2, 0)
        raise KeyError

    with pytest.raises(ZeroDivisionError):
        list(overlapped(lambda number: time.sleep(0.02) or 1 / number, source(), 3, threads=2))
    done = []
    with pytest.raises(KeyError):
        done.extend(overlapped(abs, source(), 3))
    assert done == [1, 2, 0]


def test_a_failure_of_overlapped_work_stops_the_source_and_the_thread():
    numbers, threads = iter(range(1000)), threading.active_count()
    with pytest.raises(ZeroDivisionError):
        list(overlapped(lambda number: 1 / (number - 5), numbers, 3))
    assert next(numbers) <= 9 and threading.active_count() == threads
