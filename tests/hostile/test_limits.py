"""Small inputs that unpack to huge ones, and numbers that are none, posted to a real server."""

import functools
import gzip
import io
import json
import lzma
import re
import struct
import zlib
from pathlib import Path

import lz4.frame
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from services import Services, until
from support import block, captures_of, flows_of, pcap, pcapng

from flowsight.capture.errors import InputError
from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.recording import Recording
from flowsight.capture.streams import zstd
from flowsight.capture.tables import to_table
from flowsight.service.inference.client import InferenceClient, InferenceError
from flowsight.service.inference.protocol import LENGTH_HEADER, write_message

MEMORY_CAP = 400 << 20  # beyond what the server has when it is ready
PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress, "lz4": lz4.frame.compress}
MEBIBYTE = 1 << 20


@functools.cache
def flows():
    recording = Recording()
    for port in range(1, 41):
        recording.send(port / 10, ("192.168.1.66", 40000), ("192.168.1.10", port), flags=2)
    return to_table(flows_of(recording.pcap()))


def as_text(table):
    csv.write_csv(table, file := io.BytesIO())
    return file.getvalue()


def as_parquet(table, **options):
    parquet.write_table(table, file := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return file.getvalue()


def with_column(name, cells):
    table = flows().take(np.zeros(len(cells), int))
    return table.set_column(table.column_names.index(name), name, cells)


def bomb(pack, head, unit, mebibytes=4096):
    return pack(head) + pack(unit * (MEBIBYTE // len(unit))) * mebibytes


def repeated_rows():
    table, file = flows().take(np.zeros(1 << 16, int)), io.BytesIO()
    with parquet.ParquetWriter(file, table.schema, write_statistics=False) as writer:
        for _ in range(16):
            writer.write_table(table)
    return file.getvalue()


def xz_with_a_huge_window():
    """Its block's header asks for 3 GiB."""
    file = bytearray(lzma.compress(pcap([(1, bytes(60))]), preset=0))
    file[16] = 39
    file[20:24] = struct.pack("<I", zlib.crc32(file[12:20]))
    return bytes(file)


def tensor(shape, **rest):
    return json.dumps({"inputs": [{"name": "frames", "datatype": "UINT8", "shape": shape} | rest]}).encode()


FILES = {
    **{
        f"an endless line in {name}": (lambda pack=pack: bomb(pack, as_text(flows()), b"1"), "does not end")
        for name, pack in PACKERS.items()
    },
    "an endless quote": (lambda: bomb(zstd.compress, as_text(flows()) + b'"', b"1,\n"), "row 42"),
    "blank lines": (lambda: bomb(zstd.compress, as_text(flows()), b"\n"), "blank or comments"),
    "one long cell, repeated": (
        lambda: as_parquet(
            with_column("Src IP", pa.DictionaryArray.from_arrays([0] * 8192, ["1" * 900_000]))
        ),
        "unpack to more than 512 bytes each",
    ),
    "one huge cell": (
        lambda: as_parquet(with_column("Src IP", pa.array(["1" * 20 * MEBIBYTE])), use_dictionary=False),
        "unpack to more than 512 bytes each",
    ),
    "a list in a cell": (
        lambda: as_parquet(with_column("Dst Port", pa.array([[1]]))),
        "neither text nor numbers",
    ),
    "too many rows": (repeated_rows, "limited to 1,000,000 flows"),
    "a huge block": (
        lambda: bomb(zstd.compress, pcapng([]) + struct.pack("<2I", 6, 1 << 31), b"\0"),
        "damaged",
    ),
    "a huge record": (
        lambda: bomb(zstd.compress, pcap([]) + struct.pack("<8x2I", 1 << 31, 0), b"\0"),
        "damaged",
    ),
    "endless sections": (
        lambda: bomb(zstd.compress, pcapng([]), pcapng([])),
        "32,768 sections and interfaces",
    ),
    "endless options": (
        lambda: bomb(zstd.compress, pcapng([]), block(1, bytes(8) + b"\1\0\0\0" * 200_000)),
        "64 options",
    ),
    "a huge window": (xz_with_a_huge_window, "Memory usage limit"),
    "empty objects": (lambda: b"[" + b"{}," * 8 * MEBIBYTE + b"{}]", "500,000 lists and objects"),
    "bare numbers": (lambda: b"[" + b"0," * 12 * MEBIBYTE + b"0]", "6,710,886 values"),
}
TENSORS = {
    "a huge batch": (lambda: tensor([2**40, 50, 50], data=[0]), "at most 4096 frames"),
    "a huge frame": (lambda: tensor([1, 2**40, 2**40], data=[0]), "of shape [-1, 50, 50]"),
    "a huge size": (
        lambda: tensor([1, 50, 50], parameters={"binary_data_size": 2**60}),
        "2500 finite numbers",
    ),
    "one long text": (lambda: tensor([1, 50, 50], data=["1" * MEBIBYTE] + [0] * 2499), "must be numbers"),
    "empty lists": (lambda: tensor([1, 50, 50], data=[[]] * MEBIBYTE), "500,000 lists and objects"),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("limits")) as services:
        server = services.flowsight("serve").ready()
        server.peak_when_ready = peak_bytes(server)
        yield server


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status")
    if not status.exists():
        pytest.skip("peak memory is read from /proc")
    return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) << 10


@pytest.mark.parametrize("name", FILES | TENSORS)
def test_a_bomb_is_refused_with_its_cause_within_a_memory_cap(server, name):
    make, cause = (FILES | TENSORS)[name]
    answer = server.http.post("/v1/score" if name in FILES else "/v2/models/encode/infer", content=make())
    assert answer.status_code in (400, 413, 422) and cause in answer.text
    assert peak_bytes(server) - server.peak_when_ready < MEMORY_CAP


@pytest.mark.parametrize("name", PACKERS)
def test_a_capture_is_unpacked_no_further_than_its_limit(name):
    inputs = captures_of(bomb(PACKERS[name], pcap([]), b"\0"), max_bytes=8 * MEBIBYTE)
    assert list(inputs) == [] and inputs.packets <= 8 * MEBIBYTE // 16
    assert "over the limit of 8,388,608 bytes" in inputs.errors[0]


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_spreadsheet_s_blank_rows_are_no_bomb_and_keep_later_rows_numbers(end):
    header, *rows = as_text(flows()).splitlines()
    lines = [header, *rows[:20], *[b""] * 200_000, *rows[20:]]
    assert len(read_flow_file(io.BytesIO(end.join(lines)), every_column=False).flows) == 40
    with pytest.raises(InputError, match="row 200042 has 2 cells"):
        read_flow_file(io.BytesIO(end.join([*lines, b"1,2"])), every_column=False)


def test_a_parquet_column_is_found_though_its_chunk_spells_its_name_otherwise():
    before, _, after = as_parquet(flows()).rpartition(b"Dst IP")
    assert to_table(read_flow_file(io.BytesIO(before + b"Dst\0IP" + after)).flows) == flows()


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", None])
def test_parquet_text_reads_alike_in_every_encoding(encoding):
    options = {"use_dictionary": False, "column_encoding": {"Src IP": encoding}} if encoding else {}
    read = read_flow_file(io.BytesIO(as_parquet(flows(), row_group_size=7, **options)))
    assert to_table(read.flows) == flows()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", ["Flow Duration", "Dst Port", "Fwd Packet Length Mean", "SYN Flag Count"])
def test_a_flow_with_no_number_where_the_model_reads_one_gets_no_verdict(server, column, value):
    table = with_column(column, pa.array([1, value]))
    rows = json.dumps(table.to_pylist(), default=str)
    for body in (as_text(table), as_parquet(table), rows, rows.replace("Src IP", "Source IP")):
        for path in ("/v1/score", "/v1/flows"):
            answer = server.http.post(path, content=body)
            assert answer.status_code == 422 and column in answer.text


@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
@pytest.mark.parametrize("binary", [(), ("nodes", "adjacency")])
def test_a_tensor_with_no_number_or_one_that_overflows_gets_no_verdict(server, value, binary):
    tensors = {"nodes": np.full((1, 8, 32), value, np.float32), "adjacency": np.ones((1, 8, 8), np.float32)}
    body, headers = write_message({}, "inputs", tensors, binary)
    assert server.http.post("/v2/models/classify/infer", content=body, headers=headers).status_code == 400


def test_a_worker_takes_no_threshold_that_is_no_number_and_no_answer_of_another_length(server, monkeypatch):
    client = InferenceClient(server.url, None)
    model, about = client.current_model(), client.request("/encode")[0]
    short = {"embeddings": np.ones((1, 32), np.float32), "flow_logits": np.ones((1, 50), np.float32)}
    body, headers = write_message({}, "outputs", short, short)
    monkeypatch.setattr(client, "request", lambda *_: (body, headers[LENGTH_HEADER]))
    with pytest.raises(InferenceError, match="1 results for 2 inputs"):
        model.runtime.encode(np.ones((2, 50, 50), np.uint8))
    monkeypatch.setattr(
        client, "request", lambda *_: (re.sub(rb'(?<="threshold":)[\d.]+', b"NaN", about), None)
    )
    with pytest.raises(InferenceError, match="nan is not a probability"):
        client.current_model()


def test_one_posted_flow_with_a_wild_time_neither_hides_nor_misdates_a_scan(server):
    rows = flows().to_pylist()
    rows[20]["Timestamp"] = rows[20]["Timestamp"].replace(year=2200)
    body = json.dumps(rows, default=str)
    [incident] = server.http.post("/v1/score", content=body).json()["incidents"]
    assert server.http.post("/v1/flows", content=body).status_code == 202
    [live] = until(server.incidents)
    for each in (incident, live):
        assert (each["kind"], each["flows"], each["last_seen"][:4]) == ("port_scan", 40, "2026")


def test_posted_flows_of_a_later_day_do_not_wipe_out_the_scan_before_them(server):
    rows = [row | {"Src IP": "192.168.1.67"} for row in flows().to_pylist()]
    for row in rows[-2:]:
        row["Timestamp"] = row["Timestamp"].replace(day=9)
    assert server.http.post("/v1/flows", content=json.dumps(rows, default=str)).status_code == 202
    assert until(
        lambda: [each["flows"] for each in server.incidents() if each["attacker"] == "192.168.1.67"]
    ) == [40]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Flow Duration,Src IP\n".encode("utf-16"), "save it as CSV UTF-8"),
        (b"name,size\na,1\n", "no header with"),
    ],
)
def test_posted_text_that_is_no_flow_file_is_not_called_a_capture(server, body, cause):
    assert cause in server.http.post("/v1/score", content=body).json()["detail"]
