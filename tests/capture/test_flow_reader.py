import csv
import gzip
import io
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from support import flows_of

from flowsight.capture import flow_reader, table_file
from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_files import file_format, write_groups
from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.schema import COLUMNS, FLOW, MEASURES
from flowsight.capture.sources import is_flow_file
from flowsight.capture.tables import SCHEMA, row_groups, to_table
from flowsight.models.features import COLUMNS_READ

START = datetime(2017, 7, 26, 12, 39, 6, 818901)
WRITTEN = [
    *("start", "src_hi", "src_lo", "dst_hi", "dst_lo", "src_port", "dst_port", "protocol", "id_reversed"),
    *(column.field for column in MEASURES),
]


def assert_same(read, flows):
    flows = flows[np.argsort(flows["start"], kind="stable")]
    assert read.dtype == FLOW
    assert read[WRITTEN].tolist() == flows[WRITTEN].tolist()
    assert (read["clock"] == read["start"]).all()


@pytest.fixture(scope="module")
def metered(demo):
    flows = flows_of(demo)
    flows["id_reversed"][::3] = 1
    flows["src_hi"][::5] = -(2**60)  # IPv6
    return flows


@pytest.fixture(scope="module")
def few(metered):
    flows = metered[np.argsort(-metered["gap_std"])[:6]]
    flows["start"] = np.datetime64(START).astype(np.int64) + np.arange(6) * 7_200_000_000
    return flows


@pytest.fixture(scope="module")
def read_rows(tmp_path_factory):
    def read(rows, separator=",", line_end="\n", before="", quoting=csv.QUOTE_MINIMAL):
        text, path = io.StringIO(), tmp_path_factory.mktemp("flows") / "flows.csv"
        csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
        path.write_bytes((before + text.getvalue()).encode())
        return read_flow_file(path)

    return read


def rows_of(flows, number=str, time="%Y-%m-%d %H:%M:%S.%f"):
    spell = {str: str, int: number, float: number, datetime: lambda moment: moment.strftime(time)}
    body = [[spell[type(cell)](cell) for cell in row.values()] for row in to_table(flows).to_pylist()]
    return [list(SCHEMA.names), *body]


def with_cells(flows, heading, *cells):
    rows = rows_of(flows[: len(cells)])
    for row, cell in zip(rows[1:], cells, strict=True):
        row[SCHEMA.names.index(heading)] = cell
    return rows


def test_flow_files_are_known_by_their_suffix(tmp_path):
    assert all(is_flow_file(tmp_path / name) for name in ("a.csv", "a.TSV", "a.b.parquet", "a.csv.gz"))
    assert not any(is_flow_file(tmp_path / name) for name in ("a.pcap", "a.pcap.gz", "csv"))


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
@pytest.mark.parametrize("count", [0, 2000])
def test_written_flows_are_read_back_exactly(metered, tmp_path, name, count):
    path = tmp_path / name
    write_groups(row_groups([metered[:count]]), SCHEMA, path, file_format(path))
    file = read_flow_file(path)
    flows, labels = file.flows, file.labels
    assert_same(flows, metered[:count])
    assert labels is None


def test_gzip_is_unpacked(few, tmp_path):
    (tmp_path / "a.CSV.GZ").write_bytes(gzip.compress("\n".join(map(",".join, rows_of(few))).encode()))
    assert_same(read_flow_file(tmp_path / "a.CSV.GZ").flows, few)


@settings(max_examples=30)
@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    before=st.sampled_from(["", "\ufeff", "\ufeffFlows, Wednesday\n\n", "sep=;\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    heading=st.sampled_from([str, str.upper, " {} ".format, lambda name: name.lower().replace(" ", "_")]),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ",")]),
    time=st.sampled_from(
        [
            *("%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f"),
            *("%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%d %b %Y %H:%M:%S.%f"),
            "%A, %B %d, %Y %H:%M:%S.%f UTC",
        ]
    ),
    fillers=st.lists(st.tuples(st.integers(1, 7), st.sampled_from(["header", "empty", "spaces", "bare"]))),
    backwards=st.booleans(),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(
    few, read_rows, separator, line_end, before, quoting, heading, marks, time, fillers, backwards
):
    local = str.maketrans(dict(zip(",.", marks, strict=True)))
    rows = rows_of(few, lambda number: f"{number:,}".translate(local), time)
    rows[0] = header = list(map(heading, rows[0]))
    for at, kind in fillers:
        rows.insert(at, {"header": header, "empty": [], "spaces": ["  "], "bare": [""] * len(header)}[kind])
    rows = [row[::-1] if backwards else row for row in rows]
    assert_same(read_rows(rows, separator, line_end, before, quoting).flows, few)


def test_a_time_with_a_zone_becomes_utc(few, read_rows):
    cells = [f"{START + timedelta(hours=5.5)}+05:30", f"{START - timedelta(hours=3)} -0300"]
    assert (read_rows(with_cells(few, "Timestamp", *cells)).flows["start"] == few["start"][0]).all()


@pytest.mark.parametrize("heading", ["Label", " derived label"])
def test_labels_follow_their_flows_into_time_order(few, read_rows, heading):
    rows = [
        [*row, label] for row, label in zip(rows_of(few[[2, 1, 0]]), [heading, " c", "b", "a"], strict=True)
    ]
    assert read_rows(rows).labels.tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("placeholder", ["NeedManualLabel", ""])
def test_a_column_of_placeholders_is_no_labels(few, read_rows, placeholder):
    header, row = rows_of(few[:1])
    assert read_rows([[*header, "Label"], [*row, placeholder]]).labels is None


def test_rates_without_a_value_read_as_the_meter_writes_them(few, read_rows):
    flows = read_rows(with_cells(few, "Flow Bytes/s", "NaN", "Infinity", "", "inf")).flows
    assert (flows["byte_rate"] == -1).all()


@pytest.mark.parametrize(
    ("heading", "cell", "why"),
    [
        ("Src IP", "10.0.0", "not an IP address"),
        ("Dst Port", "65536", "not from 0 to 65,535"),
        ("Total Fwd Packet", "1.5", "not a whole number"),
        ("Total Fwd Packet", "-1", "not from 0"),
        ("Flow Duration", "soon", "not a number"),
        ("Fwd IAT Mean", "", "not a number"),
        ("Timestamp", "06/07/2017 12:39:06", "the day or the month first"),
        ("Timestamp", "2017-07-06", "not a date with a time"),
        ("Timestamp", "26/07/17 12:39:06", "year is cut short"),
        ("Timestamp", "2017-02-30 12:39:06", "not a date"),
        ("Timestamp", "2017-02-03 24:39:06", "not a time of day"),
        ("Timestamp", "1969-07-06 12:39:06", "between 1970 and 2255"),
    ],
)
def test_a_bad_cell_is_named_with_its_row(few, read_rows, heading, cell, why):
    rows = rows_of(few)
    rows[2][SCHEMA.names.index(heading)] = cell
    rows[1:1] = [[], ["  "], rows[0]]
    with pytest.raises(InputError, match=f"flows.csv: row 7: '{heading}' is .*{why}"):
        read_rows(rows, before="Title\n")


def test_a_comma_that_could_be_either_mark_is_refused(few, read_rows):
    header, row = rows_of(few[:1], lambda number: str(int(number)))
    row[header.index("Flow IAT Mean")] = "1,234"
    with pytest.raises(InputError, match=r"row 2: .*decimal comma or a thousands separator"):
        read_rows([header, row], ";")


def test_a_row_cut_short_is_named(few, read_rows):
    with pytest.raises(InputError, match=f"row 8 has 2 cells, but the header has {len(COLUMNS)}"):
        read_rows([*rows_of(few), ["a", "b"]])


def test_utf16_is_refused(few, tmp_path):
    (tmp_path / "a.csv").write_bytes("\n".join(map(",".join, rows_of(few))).encode("utf-16"))
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read_flow_file(tmp_path / "a.csv")


def test_a_missing_or_doubled_column_is_named(few, read_rows):
    with pytest.raises(InputError, match="missing 'Flow Duration'"):
        read_rows([row[:7] + row[8:] for row in rows_of(few)])
    with pytest.raises(InputError, match="'ICMP Type' is there twice"):
        read_rows([row + row[-1:] for row in rows_of(few)])


def test_columns_that_scoring_does_not_need_may_be_absent(few, read_rows):
    kept = [at for at, column in enumerate(COLUMNS) if 0 < at < 7 or column.field in COLUMNS_READ]
    flows = read_rows([[row[at] for at in kept] for row in rows_of(few)]).flows
    assert flows[list(COLUMNS_READ)].tolist() == few[list(COLUMNS_READ)].tolist()


@pytest.mark.parametrize("unit", [1, 1000, 10**6])
def test_unix_times_are_read_in_any_unit(few, read_rows, unit):
    flows = read_rows(with_cells(few, "Timestamp", str(1_500_000_000.25 * unit))).flows
    assert flows["start"].tolist() == [1_500_000_000_250_000]


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
def test_the_size_of_the_blocks_changes_nothing(metered, tmp_path, monkeypatch, name):
    write_groups(row_groups([metered[:2000]]), SCHEMA, tmp_path / name, file_format(tmp_path / name))
    whole = read_flow_file(tmp_path / name)
    monkeypatch.setattr(table_file, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(table_file, "BLOCK_ROWS", 77)
    monkeypatch.setattr(flow_reader, "_COPIED_FLOWS", 0)
    parts = read_flow_file(tmp_path / name)
    assert parts.flows.tobytes() == whole.flows.tobytes()
    assert (metered["start"][parts.order] == parts.flows["start"]).all()


def test_a_null_in_parquet_is_named(few, tmp_path):
    table = to_table(few[:2]).set_column(2, "Src Port", pa.array([1, None]))
    parquet.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(InputError, match="row 2: 'Src Port' is empty"):
        read_flow_file(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
@pytest.mark.parametrize("content", [None, b"", b"a,b\n1,2\n", "Src IP".encode("utf-16")])
def test_other_files_are_refused_in_one_line(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=rf"^.*{name}.*$"):
        read_flow_file(tmp_path / name)


@pytest.mark.parametrize("limit", [{"max_flows": 5}, {"max_bytes": 1000}])
def test_a_file_too_large_to_hold_is_refused(few, limit):
    with pytest.raises(LimitError, match="split this one"):
        read_flow_file(io.BytesIO("\n".join(map(",".join, rows_of(few))).encode()), **limit)


def test_the_corrected_release_is_read(data):
    file = read_flow_file(data / "flows/cic/ids2017-cns2022_ip_per-class.parquet")
    flows, labels = file.flows, file.labels
    assert (len(flows), (labels == "BENIGN").sum(), flows["id_reversed"].sum()) == (56_277, 7492, 134)
    assert len(read_flow_file(data / "flow-csv/ids2017-cns2022-benign.csv").flows) == 100


def test_the_build_of_2022_is_brought_to_todays_meanings(data):
    old, new = (
        np.concatenate(
            [read_flow_file(path).flows for path in sorted(data.glob(f"cicflowmeter/*/{name}.csv"))]
        )
        for name in ("engelen2022", "engelen")
    )
    same_packets = ["start", "src_port", "dst_port", "fwd_packets", "bwd_packets"]
    _, in_old, in_new = np.intersect1d(old[same_packets], new[same_packets], return_indices=True)
    old, new = old[in_old], new[in_new]
    assert len(old) > 500
    for field in COLUMNS_READ:
        least = {"fwd_data_packets": 0.99, "bwd_data_packets": 0.9}.get(field, 1)
        assert np.isclose(old[field], new[field]).mean() >= least, field
