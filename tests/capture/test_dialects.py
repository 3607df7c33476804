import io
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flows_of

from flowsight.capture.dialects import DIALECTS, V2017
from flowsight.capture.errors import InputError
from flowsight.capture.flow_cells import WrittenTimes
from flowsight.capture.flow_columns import NUMERIC, converted
from flowsight.capture.flow_reader import open_flow_table, read_flow_file
from flowsight.capture.flow_times import repaired
from flowsight.capture.headings import field_of
from flowsight.capture.packets import TCP, UDP
from flowsight.capture.schema import ARTEFACT, COLUMNS, SECOND, TO_THE_MINUTE
from flowsight.capture.slices import sliced
from flowsight.capture.tables import to_table
from flowsight.models.features import FLOW_FEATURES, to_rows

GOLDEN = {"master": "master", "v2019": "v2019", "v2018": "v2017", "python-0.5.0": "python"}


def golden(data, name):
    return [
        read_flow_file(path)
        for path in sorted(data.glob(f"cicflowmeter/*/{name}.csv"))
        if path.stat().st_size
    ]


def written_times(file):
    return [moment.replace(tzinfo=None) for moment in to_table(file.flows)["Timestamp"].to_pylist()]


def test_each_heading_is_known_however_it_is_cased_or_spaced():
    for column in COLUMNS:
        assert field_of(column.heading.upper().replace(" ", "")) == field_of(column.heading) == column.field


def test_every_published_file_reads_whole_and_the_same_for_scoring(data):
    patterns = ["flow-csv/*ids201*", "flow-csv/d[da]*", "flows/cic/*.parquet", "flows/dapt2020/*"]
    paths = [path for pattern in patterns for path in data.glob(pattern) if path.stat().st_size < 1 << 20]
    assert len(paths) > 20
    for path in paths:
        file, lean = read_flow_file(path), read_flow_file(path, every_column=False)
        with open_flow_table(path) as table:
            assert sorted(file.order) == list(range(sum(len(cells.rows) for cells in table.blocks())))
        expected = "corrected-2022" if "cns2022" in path.name else "v2019" if "dapt" in str(path) else "v2017"
        assert (file.dialect, len(file.labels)) == (expected, len(file.flows)), path
        assert (to_rows(file.flows)["own"] == to_rows(lean.flows)["own"]).all(), path


@pytest.mark.parametrize("name", GOLDEN)
def test_a_dialect_is_recognised_and_brought_near_the_corrected_tools_flows(data, name):
    files = [file for file in golden(data, name) if file.flows["protocol"].any()]
    assert {file.dialect for file in files} == {GOLDEN[name]}
    old, new = (np.concatenate([file.flows for file in each]) for each in (files, golden(data, "engelen")))
    same_packets = ["src_lo", "src_port", "dst_port", "fwd_packets", "bwd_packets", "duration"]
    _, in_old, in_new = np.intersect1d(old[same_packets], new[same_packets], return_indices=True)
    old, new = to_rows(old[in_old])["own"], to_rows(new[in_new])["own"]
    assert len(old) > 250
    for feature in list(FLOW_FEATURES)[1:]:
        is_near = np.abs(old[feature].astype(int) - new[feature]) <= 16
        assert is_near.mean() > (0.8 if feature == "fin" or "data_share" in feature else 0.9), feature


def test_the_end_of_a_close_and_frames_that_are_not_ip_are_no_attempts(data):
    flows = read_flow_file(data / "cicflowmeter/android/v2019.csv").flows
    is_artefact, sources = flows["marks"] & ARTEFACT > 0, np.array(to_table(flows)["Src IP"].to_pylist())
    assert is_artefact[sources == "8.6.0.1"].all() and "8.6.0.1" in sources
    leftovers = flows[is_artefact & (flows["protocol"] == TCP)]
    assert (
        len(leftovers) >= 5 and not (leftovers["fwd_bytes"] + leftovers["bwd_bytes"] + leftovers["syn"]).any()
    )
    assert not to_rows(flows)["own"]["present"][is_artefact].any()


def test_a_refused_probe_of_2017_has_its_flags_back_and_no_padding(data):
    file = read_flow_file(data / "flows/cic/ids2017-orig_noip_per-class.parquet")
    probes = file.flows[file.labels == "PortScan"][["protocol", "syn", "bwd_rst", "fwd_bytes", "bwd_bytes"]]
    assert probes.tolist().count((TCP, 1, 1, 0, 0)) > 0.98 * len(probes)
    assert not file.has_addresses and not file.has_times and (np.diff(file.order) == 1).all()


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("ids2017-TrafficLabelling-friday.csv", datetime(2017, 7, 7, 15, 30)),
        ("ids2017-TrafficLabelling-monday-bom.csv", datetime(2017, 7, 3, 9, 8, 11)),
        ("DERIVED-ids2017-xss-0x96.csv", datetime(2017, 7, 6, 10, 15)),
        ("ids2018-ssh-12h.csv", datetime(2018, 2, 14, 14, 58, 26)),
        ("dapt2020_enp0s3-tcpdump-friday.csv", datetime(2019, 7, 19, 12, 35, 58)),
    ],
)
def test_published_times_are_day_first_and_get_their_afternoons_back(data, name, first):
    file = read_flow_file(data / "flow-csv" / name)
    assert written_times(file)[file.order.argmin()] == first


def test_rows_of_1970_take_a_neighbours_time(data):
    file = read_flow_file(data / "flow-csv/ids2018-snakecase-1970.csv")
    assert {moment.year for moment in written_times(file)} == {2018}
    assert any("10 rows dated 1970" in note for note in file.notes)


@pytest.mark.parametrize(("first_hour", "hours"), [(8, 11), (13, 4), (6, 5), (9, 2)])
def test_a_bare_twelve_hour_clock_is_made_whole(first_hour, hours):
    true = [datetime(2017, 7, 7, first_hour) + timedelta(minutes=at) for at in range(60 * hours)]
    times = np.array([moment.replace(hour=moment.hour % 12 or 12) for moment in true], "M8[us]").astype(int)
    written = WrittenTimes(times, np.full(len(times), TO_THE_MINUTE, np.uint8), False)
    assert repaired(written, V2017).starts.astype("M8[us]").tolist() == true


def test_dapt2020_reads_without_its_header_and_2018_with_several(data):
    for name, change in (
        ("dapt2020_enp0s3-tcpdump-friday.csv", lambda lines: lines[1:]),
        ("ids2018-ssh-12h.csv", lambda lines: [*lines[:40], lines[0], *lines[40:]]),
    ):
        path = data / "flow-csv" / name
        whole = read_flow_file(path)
        changed = read_flow_file(io.BytesIO(b"".join(change(path.read_bytes().splitlines(True)))))
        assert changed.flows.tobytes() == whole.flows.tobytes() and (changed.labels == whole.labels).all()


def test_a_column_that_a_dialect_needs_is_named(data):
    text = (data / "flow-csv/ids2017-TrafficLabelling-friday.csv").read_bytes()
    for heading, named in ((b"PSH Flag Count", "PSH Flag Count"), (b"Destination IP", "Dst IP")):
        with pytest.raises(InputError, match=f"missing '{named}'$"):
            read_flow_file(io.BytesIO(text.replace(heading, b"other")))


@given(st.sampled_from(list(DIALECTS)), st.integers(0, 2**32))
def test_any_values_in_range_convert_to_finite_counts_that_are_not_negative(name, seed):
    random = np.random.default_rng(seed)
    written = {field: random.choice([0.0, 1, 2, 6, 60, 1500], 200) for field in NUMERIC}
    written["protocol"] = random.choice([0.0, TCP, UDP], 200)
    for field, values in converted(written, DIALECTS[name], 200).items():
        assert np.isfinite(values).all() and (values >= -field.endswith("_rate")).all(), field


def test_slices_of_a_long_dns_flow_add_up_to_it(demo):
    flows = flows_of(demo)[:3].copy()
    flows[["dst_port", "duration", "gap_max", "fwd_packets", "fwd_bytes"]][1] = (
        53,
        95 * SECOND,
        9,
        1003,
        77_777,
    )
    parts, wholes = sliced(flows)
    assert wholes.tolist() == [0, *[1] * 10, 2] and parts[[0, -1]].tolist() == flows[[0, 2]].tolist()
    for field in ("duration", "fwd_packets", "fwd_bytes"):
        assert parts[field][1:-1].sum() == flows[field][1]
