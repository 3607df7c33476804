"""The incident database and its outputs."""

import io
import json
import socket
import sqlite3

import pytest
from services import until
from sites import Clock
from support import flows_of, run

from flowsight.capture.errors import FlowsightError
from flowsight.capture.recording import Recording
from flowsight.models.features import to_rows
from flowsight.service import demo as office
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.notices import DAY, HELD, NOTIFIED, SILENT
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.library import read_flows
from flowsight.service.live.batches import Batch
from flowsight.service.live.watch import Watch
from flowsight.service.outputs.alertmanager import Alertmanager
from flowsight.service.outputs.logs import EveFile, Syslog, deliver


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(tmp_path, clock):
    return Store(tmp_path / "state", Policy(Layout(), daily_budget=2, retention_days=30), clock)


@pytest.fixture(scope="module")
def scan(model):
    def findings(scanner=office.SCANNER, at=0):
        recording, watch = Recording(), Watch(model)
        office.scan_ports(recording, at, scanner)
        rows = to_rows(flows_of(recording.pcap()))
        watch.add(Batch(rows, int(rows["clock"][-1]), ended=True))
        return watch.take()[0]

    return findings


def notices(store):
    return [notice for (notice,) in store.query("SELECT notice FROM events ORDER BY number")]


def test_findings_delivered_twice_count_once_however_they_are_grouped(store, scan, clock):
    findings = scan()
    for finding in findings:
        store.apply([finding])
    assert Store(store.path.parent, store.policy, clock).apply(findings) == []
    [(document,)] = store.query("SELECT document FROM incidents")
    assert json.loads(document)["reasons"] == ["1,000 ports on 192.168.1.10 in 1.2 s, 99% refused"]
    assert (store.path.stat().st_mode & 0o777, notices(store)) == (0o600, [NOTIFIED])


def test_an_incident_goes_on_then_ends_and_reopens_and_escalates(store, scan, clock):
    [opened] = store.apply(scan())
    clock.time += 1700
    assert store.apply(scan(at=1700)) == []
    clock.time += 1801
    [reopened] = store.apply(scan(at=3501))
    clock.time += 200
    [escalated] = store.apply(scan(at=3701))
    assert opened.id == reopened.id == escalated.id
    assert [(each.severity, round(each.flows, -2)) for each in (opened, reopened, escalated)] == [
        ("high", 1000),
        ("high", 3000),
        ("critical", 4000),
    ]
    assert notices(store) == [NOTIFIED] * 3  # the third is past the budget, but critical


def test_every_incident_is_recorded_but_only_severe_ones_within_the_budget_notify(store, scan, clock):
    for scanner in ("203.0.113.1", "10.0.0.1", "10.0.0.2", "10.0.0.3"):
        store.apply(scan(scanner))
    clock.time += DAY + 1
    store.apply(scan("10.0.0.4"))
    assert notices(store) == [SILENT, NOTIFIED, NOTIFIED, HELD, NOTIFIED]


def test_retention_removes_only_incidents_that_ended_long_ago(store, scan, clock):
    store.apply(scan("10.0.0.1"))
    clock.time += 30 * DAY
    store.apply(scan("10.0.0.2"))
    assert store.prune() == 0
    clock.time += 1801
    assert (store.prune(), store.query("SELECT attacker FROM incidents"), notices(store)) == (
        1,
        [("10.0.0.2",)],
        [NOTIFIED],
    )


def test_a_database_from_a_later_release_or_a_foreign_file_is_left_alone(store, tmp_path):
    store.query("PRAGMA user_version = 99")
    with pytest.raises(FlowsightError, match="a later release wrote it"):
        Store(store.path.parent, store.policy)
    (tmp_path / "incidents.sqlite").write_text("somebody's notes, which are long enough to be looked at" * 9)
    with pytest.raises(FlowsightError, match="not a database"):
        Store(tmp_path, store.policy)


@pytest.mark.parametrize("rotation", ["rename", "truncate"])
def test_the_eve_file_survives_rotation(store, scan, tmp_path, rotation):
    path = tmp_path / "eve.json"
    eve = EveFile(path)
    for scanner in ("10.0.0.1", "10.0.0.2"):
        store.apply(scan(scanner))
        deliver(store, eve)
        assert json.loads(path.read_text())["src_ip"] == scanner
        path.rename(tmp_path / "eve.json.1") if rotation == "rename" else path.write_text("")


def test_after_a_crash_between_writing_and_noting_it_no_event_is_written_twice(store, scan, tmp_path):
    path = tmp_path / "eve.json"
    store.apply(scan("10.0.0.1"))
    deliver(store, EveFile(path))
    store.query("DELETE FROM outputs")
    path.write_text(path.read_text() + '{"cut')
    store.apply(scan("10.0.0.2"))
    deliver(store, EveFile(path))
    first, cut, second = path.read_text().splitlines()
    assert (json.loads(first)["src_ip"], cut, json.loads(second)["src_ip"]) == (
        "10.0.0.1",
        '{"cut',
        "10.0.0.2",
    )


@pytest.mark.parametrize("transport", ["udp", "tcp", "unix"])
def test_syslog_gets_each_event(store, scan, tmp_path, transport):
    family, kind = (
        socket.AF_UNIX if transport == "unix" else socket.AF_INET,
        socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM,
    )
    with socket.socket(family, kind) as server:
        server.settimeout(10)
        server.bind(str(tmp_path / "s") if transport == "unix" else ("127.0.0.1", 0))
        syslog = Syslog(
            server.getsockname()
            if transport == "unix"
            else f"{transport}://127.0.0.1:{server.getsockname()[1]}"
        )
        store.apply(scan())
        if transport == "tcp":
            with pytest.raises(ConnectionRefusedError):
                deliver(store, syslog)
            server.listen()
        deliver(store, syslog)
        message = (server.accept()[0] if transport == "tcp" else server).recv(65536).decode()
    assert message.startswith("<131>flowsight: {" if transport == "unix" else "<131>1 20")
    assert json.loads(message[message.index("{") :])["src_ip"] == office.SCANNER


def test_alertmanager_gets_one_steady_alert_that_is_resent_and_resolved(services, store, scan, clock):
    real = services.alertmanager()
    output = Alertmanager(real.url, "http://console")

    def after(seconds, findings=()):
        clock.time += seconds
        store.apply(findings)
        output.update(store)
        return real.http.get("/api/v2/alerts").json()

    clock.time -= 2000  # Alertmanager's own clock cannot be moved, so ours catches up with it
    after(0, scan())
    [first] = after(1500, scan(at=10)[:1])
    assert first["labels"] | {"incident_id": ""} == {
        "alertname": "FlowsightIncident",
        "incident_id": "",
        "kind": "port_scan",
        "severity": "high",
        "attacker": office.SCANNER,
    }
    assert after(30, scan(at=20)) == [first]
    [resent] = after(31)
    assert (resent["fingerprint"], resent["startsAt"]) == (first["fingerprint"], first["startsAt"])
    assert resent["endsAt"] > first["endsAt"]
    store.query("UPDATE incidents SET ends_at = ?", clock.time)
    assert after(1) == []


def test_notifications_wait_for_alertmanager_and_the_overflow_is_one_summary(services, store, scan, clock):
    real = services.alertmanager()
    real.stop()
    output = Alertmanager(real.url, "http://console")
    clock.time -= 7200
    for number in range(5):
        store.apply(scan(f"10.0.0.{number}"))
    with pytest.raises(OSError, match="refused"):
        output.update(store)
    clock.time += 7200  # the incidents have ended by now, and nobody has been told
    real.start().ready("/-/ready")
    output.update(store)
    alerts = real.http.get("/api/v2/alerts").json()
    assert sorted(alert["labels"]["alertname"] for alert in alerts) == ["FlowsightIncident"] * 2 + [
        "FlowsightNotificationsHeld"
    ]
    assert any(alert["annotations"]["summary"].startswith("3 more incidents") for alert in alerts)


@pytest.mark.parametrize("through_redis", [False, True])
def test_posted_flows_become_incidents_that_can_be_filtered_and_outlive_a_restart(
    services, demo, through_redis
):
    options = ["--redis", services.redis().url] if through_redis else []
    if through_redis:
        services.flowsight("worker", *options)
    server = services.flowsight("serve", *options).ready()
    flows = json.loads(json.dumps(read_flows(io.BytesIO(demo), expiry="live").to_pylist(), default=str))
    assert server.http.post("/v1/flows", json=[flows[0], {}]).status_code == 422
    for start in range(0, len(flows), 2000):
        assert server.http.post("/v1/flows", json=flows[start : start + 2000]).json() == {
            "accepted": len(flows[start : start + 2000])
        }
    until(lambda: len(server.incidents()) == 4, 30)
    assert server.metric("posted_flows_total") == len(flows)
    assert server.stop() == 0

    server.start().ready()
    assert (
        [each["kind"] for each in server.incidents(host=office.GUESSER)]
        == [each["kind"] for each in server.incidents(severity="medium")]
        == ["password_guessing"]
    )
    assert [each["kind"] for each in server.incidents(since="2026-01-01T09:08:00")] == ["flood"]
    assert (
        len(server.incidents(status="open")),
        server.incidents(status="ended"),
        len(server.incidents(limit=3, offset=2)),
    ) == (4, [], 2)
    [flood] = server.incidents(kind="flood")
    assert server.http.get(f"/v1/incidents/{flood['id']}").json() == flood
    assert [
        server.http.get(path).status_code for path in ("/v1/incidents/none", "/v1/incidents?kind=x' OR 1")
    ] == [404, 422]
    assert server.metric("incidents_total") == server.metric("open_incidents") == 4


def test_a_locked_database_delays_incidents_and_loses_none(services, demo):
    server = services.flowsight("serve").ready()
    other = sqlite3.connect(services.folder / "flowsight/incidents.sqlite", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    server.http.post(
        "/v1/flows", content=json.dumps(read_flows(io.BytesIO(demo), expiry="live").to_pylist(), default=str)
    )
    until(lambda: "database is locked" in server.log)
    assert server.metric("output_up", output="database") == 0
    other.close()
    until(lambda: len(server.incidents()) == 4)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--redis", "localhost:6379"),
        ("--syslog", "logs"),
        ("--alertmanager", "am:9093"),
        ("--state", "/dev/null/x"),
    ],
)
def test_a_bad_address_gets_one_line(tmp_path, option, value):
    result = run("serve", "--listen", "127.0.0.1:0", "--state", tmp_path, option, value)
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1
