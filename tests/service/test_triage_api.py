"""Triage, the allow-list, tokens and sensors, through a running server."""

import csv
import io
import json
import os
import shutil
import signal
import time

import httpx
import pytest
from scenes import recorded
from services import Services, until
from sites import FULL, READ, TOKEN, guarded, post, scan_by, scanned_by
from support import run

from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.service.api.access import SESSION_SECONDS, Tokens, start_session
from flowsight.service.live.sensors import Sensors, Tidings

RULE = {"address": "192.0.2.1", "reason": "ours"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Services(folder := tmp_path_factory.mktemp("triage")) as services:
        (folder / "site.toml").write_text('[[allow]]\naddress = "10.9.9.9"\nreason = "From the file"')
        yield guarded(services, "--config", folder / "site.toml", "--eve", folder / "eve.json")


def test_an_entry_from_an_incident_silences_the_live_and_the_stateless_path(server):
    incident = scanned_by(server, "10.0.1.1")
    entry = server.http.post("/v1/allowlist", json={"incident": incident["id"], "reason": "ours"}).json()
    assert (entry["address"], entry["kind"], entry["hits"]) == ("10.0.1.1", "port_scan", 1) and entry[
        "expires"
    ]
    post(server, scan_by("10.0.1.1", at=60), scan_by("10.9.9.9", at=60))
    scanned_by(server, "10.0.1.2")
    assert server.incidents(host="10.0.1.1") == server.incidents(host="10.9.9.9") == []
    assert server.metric("allowed_findings_total") > 0 and server.metric("allowlist_entries") >= 2
    answer = server.http.post("/v1/score", content=recorded(scan_by("10.0.1.1"))).json()
    assert answer["incidents"] == [] and not any(flow["attack"] for flow in answer["flows"])
    assert server.http.delete(f"/v1/allowlist/{entry['id']}").status_code == 204
    assert server.incidents(host="10.0.1.1")[0]["triage"] == "new"


def test_mistakes_are_refused_with_their_cause_and_change_nothing(server):
    before = server.http.get("/v1/audit").json()
    [configured] = [
        each for each in server.http.get("/v1/allowlist").json()["entries"] if each["origin"] == "config"
    ]
    for response, status, cause in [
        (server.http.post("/v1/allowlist", json={"reason": "x"}), 422, "address"),
        (server.http.post("/v1/allowlist", json=RULE | {"expires": "2020-01-01"}), 422, "has passed"),
        (server.http.post("/v1/allowlist", json=RULE | {"address": "::/0"}), 422, "everything"),
        (server.http.post("/v1/allowlist", json=RULE | {"incident": "none"}), 404, "no such incident"),
        (server.http.post("/v1/allowlist", json=RULE | {"reason": "x" * 100_000}), 413, "64 KiB"),
        (server.http.delete(f"/v1/allowlist/{configured['id']}"), 409, "config file"),
        (server.http.post("/v1/incidents/none/triage", json={"note": "x"}), 404, "no such incident"),
        (server.http.post("/v1/incidents/none/triage", json={}), 422, "a note"),
    ]:
        assert response.status_code == status and cause in response.text
    assert server.http.get("/v1/audit").json() == before


@pytest.mark.parametrize("name", ["incident", "address", "peer", "reason", "kind", "expires", "\ud800"])
@pytest.mark.parametrize("value", ["\ud800", float("nan")])
def test_half_a_character_or_no_number_is_bad_input(server, name, value):
    body, headers = json.dumps(RULE | {name: value}), {"Content-Type": "application/json"}
    assert server.http.post("/v1/allowlist", content=body, headers=headers).status_code == 422


def test_notes_and_names_stay_text_in_exports(server):
    incident, notes = scanned_by(server, "10.0.2.1")["id"], ["=1+1", '-a";=2,\n@ü<b>']
    for note in notes:
        server.http.post(f"/v1/incidents/{incident}/triage", json={"note": note}, auth=(" =cmd", TOKEN))
    rows = list(csv.DictReader(io.StringIO(server.http.get("/v1/audit.csv").content.decode("utf-8-sig"))))
    assert [(row["by"], row["note"]) for row in rows[1::-1]] == [
        ("' =cmd (127.0.0.1)", f"'{note}") for note in notes
    ]
    assert [action["note"] for action in server.http.get("/v1/audit.json").json()[1::-1]] == notes
    assert server.http.get("/v1/incidents.json", params={"q": "=1+1"}).json() == server.incidents(
        host="10.0.2.1"
    )
    [row] = csv.DictReader(server.http.get("/v1/incidents.csv?host=10.0.2.1").text.splitlines())
    assert (row["kind"], row["triage"], row["victim"]) == ("port_scan", "new", "192.168.1.10")


def test_the_read_only_token_reads_everything_and_changes_nothing(server):
    credential = server.http.post("/v1/session", json={"name": "viewer"}, headers=READ).json()["credential"]
    for headers in (READ, {"Authorization": f"Bearer {credential}"}):
        for path, methods in server.http.get("/openapi.json").json()["paths"].items():
            for method in methods if path != "/v1/session" and "health" not in path else ():
                status = server.http.request(method, path, headers=headers).status_code
                assert (status == 403) == (method != "get") and status != 401, (method, path)


def test_a_session_expires_cannot_be_altered_and_starts_no_other(server, monkeypatch):
    credential, tokens = start_session(TOKEN, "a.b ü"), Tokens(TOKEN)
    assert tokens.caller(f"Bearer {credential}") == ("a.b ü", True, None)
    assert not tokens.caller(f"Bearer 9{credential}") and not Tokens("new").caller(f"Bearer {credential}")
    assert (
        server.http.post("/v1/session", headers={"Authorization": f"Bearer {credential}"}).status_code == 401
    )
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not tokens.caller(f"Bearer {credential}")


def test_cached_credentials_are_no_use_to_another_site_over_plain_http(server):
    answer = server.http.post(
        "/v1/allowlist", json=RULE, auth=("", TOKEN), headers={"Origin": "http://page.example"}
    )
    assert answer.status_code == 403


def test_without_a_token_changes_need_the_one_in_the_state_folder(services, tmp_path):
    server, file = services.flowsight("serve").ready(), tmp_path / "flowsight/token"
    assert file.stat().st_mode & 0o777 == 0o600 and file.read_text().strip() not in server.log
    assert server.http.post("/v1/allowlist", json=RULE).status_code == 401
    auth = httpx.BasicAuth("", file.read_text().strip())
    assert (
        server.http.post(
            "/v1/allowlist", json=RULE, auth=auth, headers={"Host": "rebound.example"}
        ).status_code
        == 403
    )
    assert server.http.get("/", headers={"Host": "rebound.example"}).status_code == 403
    assert server.http.post("/v1/allowlist", json=RULE, auth=auth).status_code == 201
    server.stop(signal.SIGKILL)
    assert (
        server.start().ready().http.post("/v1/allowlist", json=RULE | {"port": 1}, auth=auth).status_code
        == 201
    )
    assert server.http.get("/v1/allowlist").json()["total"] == 2


def test_a_read_only_token_alone_guards_nothing_and_is_refused():
    result = run("serve", "--read-token", "secret")
    assert result.returncode == 2 and "needs FLOWSIGHT_TOKEN" in result.stderr


def test_an_agent_is_known_by_its_name_through_redis(services, demo_file):
    redis = services.redis()
    server = services.flowsight("serve", "--redis", redis.url)
    assert run("agent", "-r", demo_file, "--redis", redis.url, "--name", "edge").returncode == 0
    server.ready()
    [sensor] = until(
        lambda: [
            each for each in server.http.get("/v1/status").json()["sensors"] if each["state"] == "stopped"
        ]
    )
    assert (sensor["name"], sensor["way"], sensor["flows"]) == ("edge", "replay", 4653)
    until(lambda: "no worker" in " ".join(server.http.get("/v1/status").json()["troubles"]))


def test_a_sensor_s_rates_troubles_and_silence_are_told():
    def tidings(at, packets, dropped=0):
        return Tidings(
            "edge", "interface", at, {"packets": packets, "dropped_packets": dropped}, {"eth1": True}
        )

    sensors = Sensors()
    for now, each in [(0, tidings(500, 1000)), (3, tidings(502, 1600, 7))]:
        sensors.hear(each, now)
        sensors.sample(now)
    [health] = sensors.health(4)
    assert (health.state, health.troubles, health.packets_per_second) == (
        "troubled",
        ["7 packets dropped"],
        300,
    )
    sensors.hear(each, 40)
    assert sensors.health(40)[0].state == "silent"


def test_every_page_and_change_works_once_monitor_has_dropped_root(services):
    if os.geteuid():
        pytest.skip("capturing needs root")
    sensor = ["-i", "lo", "--filter", "udp port 9", "--user", "nobody", "--name", "edge"]
    server = services.flowsight("monitor", *sensor, FLOWSIGHT_TOKEN=TOKEN).ready()
    server.http.headers.update(FULL)
    post(server, scan_by())
    incident = f"incidents/{until(server.incidents)[0]['id']}"
    for path, body in [
        ("session", {"name": "analyst"}),
        ("allowlist", RULE | {"expires": "2999-01-01T00:00:00+01:00"}),
        (f"{incident}/triage", {"triage": "false", "note": "ours"}),
    ]:
        server.http.post(f"/v1/{path}", json=body).raise_for_status()
    server.http.post("/v1/report", content=recorded(scan_by("10.0.0.1"))).raise_for_status()
    pages = [
        f"{incident}/details",
        "incidents.csv?q=ours",
        "audit.json",
        "allowlist",
        "hosts/192.168.1.66",
        "posture",
    ]
    for path in pages:
        server.http.get(f"/v1/{path}").raise_for_status()
    sensors = server.http.get("/v1/status").json()["sensors"]
    assert [(each["name"], each["interfaces"]) for each in sensors] == [("edge", ["lo"]), ("127.0.0.1", [])]


def test_serve_and_a_worker_follow_their_checkpoint_and_outlive_a_damaged_one(services, tmp_path):
    folder, redis = shutil.copytree(SHIPPED, tmp_path / "model"), services.redis()
    roles = [
        services.flowsight(role, "--model", folder, "--redis", redis.url) for role in ("serve", "worker")
    ]
    server, _ = (role.ready() for role in roles)
    manifest = (folder / "manifest.json").read_text()
    (folder / "manifest.json").write_text(manifest[:100])
    until(lambda: all(role.metric("model_refused") for role in roles))
    assert "cannot be loaded" in " ".join(server.http.get("/v1/status").json()["troubles"])
    (folder / "manifest.json").write_text(manifest + "\n")
    changed = read_checkpoint(folder).hash
    until(lambda: all(role.metric("model_info", hash=changed) for role in roles))
    assert scanned_by(server, "10.0.0.1")["model"] == changed
