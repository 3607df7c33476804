import gzip
import io
import json
import os

import pytest
from prometheus_client.parser import text_string_to_metric_families
from services import Services
from support import run

from flowsight.capture.schema import COLUMNS
from flowsight.service import demo as office
from flowsight.service.library import read_flows, scan

TOKEN = "correct horse"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("open")) as services:
        yield services.flowsight("serve").ready().http


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("guarded")) as services:
        yield services.flowsight("serve", "--max-upload", "1", FLOWSIGHT_TOKEN=TOKEN).ready().http


@pytest.fixture(scope="module")
def flows(demo):
    return json.loads(json.dumps(read_flows(io.BytesIO(demo)).to_pylist(), default=str))


def test_a_capture_gets_the_incidents_and_scores_that_scan_gives(client, demo):
    expected = scan(io.BytesIO(demo))
    for body in ({"content": demo}, {"content": gzip.compress(demo)}, {"files": {"file": demo}}):
        answer = client.post("/v1/score", **body).raise_for_status().json()
        assert [incident["id"] for incident in answer["incidents"]] == expected.incidents["id"].to_pylist()
        assert [flow["score"] for flow in answer["flows"]] == expected.scores["Score"].to_pylist()
        assert [flow["src_ip"] for flow in answer["flows"]] == expected.scores["Src IP"].to_pylist()


def test_json_flows_get_verdicts_in_the_order_sent(client, flows):
    flows = flows[::-1]
    answer = client.post("/v1/score", json={"flows": flows}).raise_for_status().json()
    assert {incident["kind"] for incident in answer["incidents"]} >= {
        "port_scan",
        "flood",
        "password_guessing",
    }
    verdicts = list(zip(flows, answer["flows"], strict=True))
    scanned = [verdict for flow, verdict in verdicts if flow["Src IP"] == office.SCANNER]
    assert {verdict["kind"] for verdict in scanned} == {"port_scan"}
    assert sum(verdict["attack"] for verdict in scanned) >= 997  # three ports were open
    assert not any(verdict["attack"] for flow, verdict in verdicts if flow["Src IP"] == "192.168.1.20")


def test_field_names_csv_text_and_a_bare_list_read_the_same_and_nothing_is_kept(client, flows):
    frame = [flow for flow in flows if flow["Src IP"] == office.SCANNER][:50]
    renamed = [
        {column.field: str(flow[column.heading]).removesuffix("+00:00") for column in COLUMNS}
        for flow in frame
    ]
    answers = [
        client.post("/v1/score", json=body).json() for body in ({"flows": frame}, renamed, {"flows": frame})
    ]
    assert answers[0] == answers[1] == answers[2]
    assert answers[0]["incidents"][0]["flows"] == 50


def test_one_flow_or_none_is_answered(client, flows):
    assert client.post("/v1/score", json=flows[:1]).json()["flows"] == [
        {"score": 0, "kind": None, "attack": False}
    ]
    assert client.post("/v1/score", json=[]).json()["coverage"]["flows"] == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"Flow Duration": float("nan")}, "flow 1: 'Flow Duration': Input should be a finite number"),
        ({"Src IP": "nobody"}, "flow 1: 'Src IP'"),
        ({"Dst Port": 70000}, "flow 1: 'Dst Port'"),
        ({"Total Fwd Packet": -1}, "flow 1: 'Total Fwd Packet'"),
        ({"Timestamp": "01/02/2024 10:00"}, "flow 1: 'Timestamp'"),
        ({"Timestamp": "9999-01-01 00:00:00"}, "between 1970 and 2255"),
        ({"SYN Flag Count": ...}, "flow 1: missing 'SYN Flag Count'"),
    ],
)
def test_a_bad_flow_is_named_with_its_column(client, flows, change, cause):
    bad = {name: value for name, value in (flows[1] | change).items() if value is not ...}
    response = client.post("/v1/score", content=json.dumps([flows[0], bad]))
    assert response.status_code == 422 and cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [(b"", "no body"), (b"{", "Invalid JSON"), (b"{}", "missing 'flows'"), (b"GIF89a", "not a pcap")],
)
def test_a_bad_body_is_refused_with_its_cause(client, body, cause):
    response = client.post("/v1/score", content=body)
    assert response.status_code == 422 and cause in response.json()["detail"]


def test_a_table_that_holds_no_flows_cannot_be_fed(client):
    response = client.post("/v1/flows", content=b"name,age\nnone,1\n")
    assert response.status_code == 422 and "no header" in response.json()["detail"]


def test_a_body_over_the_limit_is_refused_however_it_is_sent(guarded):
    large = bytes((1 << 20) + 1)
    for body in ({"content": large}, {"content": iter([large])}, {"files": {"file": large}}):
        assert guarded.post("/v1/score", auth=("", TOKEN), **body).status_code == 413


def test_a_token_guards_everything_but_the_health_checks(guarded):
    for path in (
        "/metrics",
        "/docs",
        "/openapi.json",
        "/v1/score",
        "/v1/incidents",
        "/v2",
        "/",
        "/healthz/../metrics",
    ):
        for header in ("", "Bearer wrong", "Basic !", f"Token {TOKEN}"):
            assert guarded.get(path, headers={"Authorization": header}).status_code == 401
    assert guarded.get("/healthz").status_code == 200
    assert guarded.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert guarded.get("/metrics", auth=("anyone", TOKEN)).status_code == 200


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", ":0"])
def test_without_a_token_only_loopback_is_served(address):
    result = run("serve", "--listen", address, env=os.environ | {"FLOWSIGHT_TOKEN": " "})
    assert result.returncode == 1 and "set FLOWSIGHT_TOKEN" in result.stderr


def test_metrics_count_incidents_and_hold_no_address(client, demo):
    def floods():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.labels.get("kind") == "flood"
        )

    before = floods()
    client.post("/v1/score", content=demo)
    assert floods() == before + 1
    assert "192.168" not in client.get("/metrics").text


def test_the_openapi_document_types_the_request_and_the_answer(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert "Flow Duration" in schemas["Flow"]["required"]
    assert schemas["Verdicts"]["properties"]["incidents"]["items"] == {
        "$ref": "#/components/schemas/Incident"
    }
    assert "ATT&CK" in schemas["Incident"]["properties"]["technique"]["description"]
    assert "https://" not in client.get("/docs").text


def test_a_web_page_can_neither_read_nor_feed_a_server_on_loopback(client, guarded):
    assert client.get("/v1/incidents", headers={"Host": "rebound.example"}).status_code == 403
    assert client.post("/v1/flows", json=[], headers={"Origin": "http://page.example"}).status_code == 403
    assert (
        client.post("/v1/flows", json=[], headers={"Origin": str(client.base_url).rstrip("/")}).status_code
        == 202
    )
    assert (
        guarded.post(
            "/v1/flows", json=[], auth=("", TOKEN), headers={"Sec-Fetch-Site": "cross-site"}
        ).status_code
        == 403
    )
    assert guarded.get("/v1/incidents", auth=("", TOKEN), headers={"Host": "ids.example"}).status_code == 200
