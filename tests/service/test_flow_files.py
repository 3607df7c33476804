import csv
import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv as arrow_csv
from scapy.all import IP, TCP, Ether
from services import Services, program, until
from support import flows_of, packets_of, pcap, run, split_pcap

from flowsight.capture import inputs
from flowsight.capture.errors import InputError
from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.schema import SECOND
from flowsight.capture.tables import to_table
from flowsight.models.features import FEATURES, to_rows
from flowsight.models.frames import paint
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.signs import read_signs
from flowsight.models.windows import frames_of
from flowsight.service import demo as office
from flowsight.service.library import read_flows, read_frames, scan

ADDRESSES = ["Flow ID", "Src IP", "Dst IP", "Src Port"]


def as_csv(table):
    arrow_csv.write_csv(table, text := io.BytesIO())
    return text.getvalue()


def ids(result):
    return sorted(result.incidents["id"].to_pylist())


@pytest.fixture(scope="module")
def table(demo):
    return read_flows(io.BytesIO(demo))


@pytest.fixture(scope="module")
def expected(demo):
    return scan(io.BytesIO(demo))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("flows")) as services:
        yield services.flowsight("serve").ready().http


@pytest.mark.parametrize("name", ["flows.csv", "flows.parquet"])
def test_scan_of_what_flows_wrote_finds_the_captures_incidents(demo_file, expected, name):
    assert run("flows", demo_file, "-o", demo_file.with_name(name)).returncode == 0
    result = run("scan", demo_file.with_name(name), "--json", "--fail-on-incident")
    assert result.returncode == 3
    assert sorted(each["id"] for each in json.loads(result.stdout)["incidents"]) == ids(expected)


def test_a_flow_file_is_known_by_its_content_on_standard_input(table, expected):
    report = json.loads(run("scan", "-", "--json", input=as_csv(table)).stdout)
    assert sorted(each["id"] for each in report["incidents"]) == ids(expected)


def test_a_capture_and_flow_files_are_one_stream_in_time_order(demo, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "HELD_BYTES", 0)
    header, records = split_pcap(demo)
    by_port = packets_of(demo)["src_port"].astype(int) + packets_of(demo)["dst_port"]
    parts = [header + b"".join(np.array(records, object)[by_port % 3 == part]) for part in range(3)]
    (tmp_path / "a.pcap").write_bytes(parts[0])
    (tmp_path / "b.csv").write_bytes(as_csv(read_flows(io.BytesIO(parts[1]))))
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress(as_csv(read_flows(io.BytesIO(parts[2])))))
    result = scan(tmp_path)
    assert (result.coverage.inputs, ids(result)) == (3, ids(expected))
    clocks = np.concatenate(
        [flows["clock"] for flows in inputs.Inputs([tmp_path]).flows(inputs.Meter("live"))]
    )
    assert len(clocks) == result.coverage.flows and (np.diff(clocks) >= 0).all()


def test_a_folders_exports_scores_and_other_tables_are_not_counted_beside_its_capture(
    demo_file, table, expected
):
    demo_file.with_name("export.csv").write_bytes(as_csv(table))
    demo_file.with_name("anonymous.csv").write_bytes(as_csv(table.drop_columns(ADDRESSES)))
    demo_file.with_name("scores.csv").write_bytes(as_csv(expected.scores))
    demo_file.with_name("manifest.csv").write_text("file,group\ndemo.pcap,attack\n")
    demo_file.with_name("manifest.tsv").write_text("file\tgroup\ndemo.pcap\tattack\n")
    demo_file.with_name("scores.csv.gz").write_bytes(gzip.compress(as_csv(expected.scores)))
    result = scan(demo_file.parent)
    assert result.incidents == expected.incidents and result.coverage.flows == expected.coverage.flows
    assert (result.coverage.inputs, result.coverage.counters["ignored_files"]) == (1, 6)


def test_a_bad_flow_file_is_named_and_the_rest_is_scanned(demo_file, table):
    (bad := demo_file.with_name("bad.csv")).write_bytes(as_csv(table.drop_columns("Flow IAT Max")))
    result = run("scan", bad, demo_file)
    assert result.returncode == 1 and "Port scan" in result.stdout
    assert result.stderr == f"Error: {bad} cannot be read: missing 'Flow IAT Max'\n"


def test_a_file_without_addresses_is_scored_flow_by_flow_and_says_so(table, tmp_path):
    (path := tmp_path / "anonymous.csv").write_bytes(as_csv(table.drop_columns(ADDRESSES)))
    result = run("scan", path, "--scores", tmp_path / "scores.csv", "--fail-on-incident")
    scores = arrow_csv.read_csv(tmp_path / "scores.csv")
    attacks = sum(scores["Attack"].to_pylist())
    assert result.returncode == 3 and f"flow by flow: {attacks:,} of {len(table):,} flows" in result.stdout
    assert scores["Dst Port"].to_pylist() == table["Dst Port"].to_pylist() and scores[
        "Src IP"
    ].null_count == len(table)
    score, source = scores["Score"].to_numpy(), np.array(table["Src IP"].to_pylist())
    assert np.median(score[source == office.SCANNER]) > np.median(score[source == "192.168.1.20"])
    report = json.loads(run("scan", path, "--json", "--threshold", "0.0001").stdout)
    assert report["incidents"] == [] and "scored flow by flow" in report["coverage"]["warnings"][0]
    assert report["coverage"]["counters"]["attack_flows"] == np.count_nonzero(score)


def test_without_addresses_the_end_of_a_close_is_scored_like_any_row(data):
    scores = scan(data / "flow-csv/ids2018-ssh-12h.csv").scores
    is_bare = scores["Total Length of Fwd Packet"].to_numpy() == 0
    assert 30 < is_bare.sum() < 70 and np.mean(scores["Attack"].to_numpy()[is_bare]) > 0.9


def test_work_that_needs_hosts_takes_flow_files_but_not_those_without_addresses(table, tmp_path):
    (tmp_path / "a.csv").write_bytes(as_csv(table))
    (tmp_path / "b.csv").write_bytes(as_csv(table.drop_columns("Timestamp")))
    assert (
        f"from {len(table):,} flows" in run("calibrate", tmp_path / "a.csv", "-o", tmp_path / "site").stdout
    )
    assert office.SCANNER in read_frames(tmp_path / "a.csv").hosts
    with pytest.raises(InputError, match=r"b\.csv cannot be used here: it has no times \('Timestamp'\)"):
        read_frames(tmp_path / "b.csv")


def test_a_tunnel_in_one_row_is_found_and_keeps_one_score(data, tmp_path):
    capture = data / "captures/attack/ndpi_dns_exfiltration.pcap.gz"
    (tmp_path / "a.csv").write_bytes(as_csv(read_flows(capture)))
    result = scan(tmp_path / "a.csv")
    assert ids(result) == ids(scan(capture)) != []
    assert (result.coverage.flows, result.scores["Kind"].to_pylist()) == (1, ["dns_abuse"])


@pytest.mark.parametrize(
    ("written", "per_second"), [("%Y-%m-%d %H:%M", 0.02), ("%Y-%m-%d %H:%M", 2), ("%F %T", 1.5)]
)
def test_coarse_times_make_neither_floods_nor_beacons(demo, written, per_second):
    flows = flows_of(demo)
    flows = np.repeat(
        flows[(flows["bwd_bytes"] > 0) & (flows["syn"] > 0) & (flows["dst_port"] == 443)][:1], 600
    )
    flows["start"] += np.cumsum(np.random.default_rng(0).exponential(SECOND / per_second, 600)).astype(int)
    flows["src_port"] = 40_000 + np.arange(600)
    table = to_table(flows)
    times = pa.array([moment.strftime(written) for moment in table["Timestamp"].to_pylist()])
    coarse = read_flow_file(io.BytesIO(as_csv(table.set_column(6, "Timestamp", times)))).flows
    [frames] = frames_of([coarse])
    painted = paint(frames, kind_bits(list(Kind)))
    assert not read_signs(frames)["periodicity"].any() and not (painted.kinds >> Kind.FLOOD & 1).any()
    assert painted.pixels[..., list(FEATURES).index("regularity")].mean() < 10
    assert set(np.unique(painted.pixels[..., 0])) == {0, 255} and to_rows(coarse)["own"]["present"].all()


def test_a_posted_file_gets_verdicts_in_its_own_order(client, table, expected):
    table = table.take(np.arange(len(table))[::-1])
    answer = client.post("/v1/score", content=gzip.compress(as_csv(table))).raise_for_status().json()
    assert sorted(each["id"] for each in answer["incidents"]) == ids(expected)
    assert [flow["src_port"] for flow in answer["flows"]] == table["Src Port"].to_pylist()


def test_flows_without_addresses_are_scored_alone_but_not_fed(client, table):
    table = table.drop_columns([*ADDRESSES, "Timestamp"]).slice(0, 200)
    scores = scan(io.BytesIO(as_csv(table))).scores["Score"].to_pylist()
    for body in ({"content": as_csv(table)}, {"json": table.to_pylist()}):
        answer = client.post("/v1/score", **body).raise_for_status().json()
        assert [flow["score"] for flow in answer["flows"]] == scores
        assert "scored flow by flow" in answer["coverage"]["warnings"][0]
        refusal = client.post("/v1/flows", **body)
        assert refusal.status_code == 422 and "no addresses" in refusal.json()["detail"]


@pytest.mark.parametrize("name", ["engelen", "engelen2022", "master", "v2019", "v2018", "python-0.5.0"])
def test_each_dialect_is_taken_as_a_file_and_as_json_alike(client, data, name):
    text = (data / f"cicflowmeter/ethereum/{name}.csv").read_text()
    rows = list(csv.DictReader(io.StringIO(text)))
    as_file, as_json = (
        client.post("/v1/score", **body).json() for body in ({"content": text}, {"json": rows})
    )
    assert [flow["score"] for flow in as_file["flows"]] == [flow["score"] for flow in as_json["flows"]]
    assert client.post("/v1/flows", content=text).json() == {"accepted": len(rows)}
    assert client.post("/v1/flows", json=rows[0]).json() == {"accepted": 1}


def test_a_bad_cell_of_another_dialect_is_named_with_its_flow(client, data):
    rows = list(csv.DictReader((data / "cicflowmeter/ssh/python-0.5.0.csv").read_text().splitlines()))
    for cell in ([1], None, "many", 10**400):
        response = client.post("/v1/flows", json=[rows[0], rows[1] | {"tot_fwd_pkts": cell}])
        assert response.status_code == 422 and "flow 1: 'tot_fwd_pkts' is" in response.json()["detail"]


def test_the_real_cicflowmeter_packages_posts_raise_an_incident(services, tmp_path):
    pytest.importorskip("cicflowmeter")
    program("tcpdump")
    ether, frames = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02"), []
    for port in range(1, 200):
        probe = ether / IP(src="10.0.0.9", dst="10.0.0.1") / TCP(sport=40_000, dport=port, flags="S")
        refusal = (
            ether / IP(src="10.0.0.1", dst="10.0.0.9") / TCP(sport=port, dport=40_000, flags="RA", window=0)
        )
        frames += [(1.7e9 + port / 100, probe), (1.7e9 + port / 100 + 0.001, refusal)]
    (tmp_path / "scan.pcap").write_bytes(pcap(frames))
    server = services.flowsight("serve", FLOWSIGHT_TOKEN="secret").ready()
    url = f"http://sensor:secret@127.0.0.1:{server.port}/v1/flows"
    subprocess.run(
        [sys.executable, "-m", "cicflowmeter.sniffer", "-f", tmp_path / "scan.pcap", "-u", url],
        check=True,
        timeout=120,
    )
    found = until(lambda: server.http.get("/v1/incidents", auth=("", "secret")).json()["incidents"])
    assert [(each["kind"], each["attacker"]) for each in found] == [("port_scan", "10.0.0.9")]
