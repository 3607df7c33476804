"""What any client can do to the HTTP server, and what the server's own machine can."""

import contextlib
import os
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from services import Services, free_port, program, until
from sites import TOKEN, guarded, post, scan_by, scanned_by

from flowsight.service.api.connections import MAX_CONNECTIONS

QUICK_TO_GIVE_UP = "from flowsight.service.api import connections as c; c.PATIENCE_SECONDS = 1"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("limits")) as services:
        yield guarded(services)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def test_idle_connections_past_the_cap_lock_nobody_out(server):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with contextlib.ExitStack() as idle:
        first, *_ = [idle.enter_context(connect(server)) for _ in range(MAX_CONNECTIONS + 100)]
        with contextlib.suppress(ConnectionResetError):
            assert first.recv(1) == b""
        until(lambda: server.metric("dropped_connections_total", reason="too_many") >= 100)


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nHost: "])
def test_an_endless_head_is_cut_off(server, start):
    before = server.metric("dropped_connections_total", reason="head_too_large")
    with connect(server) as client, pytest.raises(ConnectionError):
        client.sendall(start + b"a" * (64 << 20))
    assert server.metric("dropped_connections_total", reason="head_too_large") == before + 1


def test_a_client_that_stalls_is_dropped_and_one_that_uploads_slowly_is_not(services):
    port, code = free_port(), f"{QUICK_TO_GIVE_UP}; from flowsight.service.cli import main; main()"
    server = services.start(
        "inference",
        [sys.executable, "-c", code, "inference", "--device", "cpu", "--listen", f"127.0.0.1:{port}"],
        port,
    ).ready()
    head = b"POST /v2/models/encode/infer HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\n"
    with connect(server) as silent, connect(server) as stalled, connect(server) as slow:
        stalled.sendall(head + b"{")
        slow.sendall(head)
        for _ in range(10):
            time.sleep(0.25)
            slow.sendall(b" ")
        assert slow.recv(12) == b"HTTP/1.1 400"
        for dropped in (silent, stalled):
            with contextlib.suppress(ConnectionResetError):
                assert dropped.recv(1) == b""
    assert "Traceback" not in server.log


def test_schemathesis_finds_no_server_error(server, tmp_path):
    """FLOWSIGHT_FUZZ_EXAMPLES makes it longer."""
    incident = scanned_by(server, "10.0.0.1")["id"]
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.incident_id" = "{incident}"\n')
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = [
        "--checks",
        "not_a_server_error",
        "--seed",
        "1",
        "--phases",
        "fuzzing",
        "--generation-database",
        "none",
    ]
    options += [
        "--max-examples",
        os.environ.get("FLOWSIGHT_FUZZ_EXAMPLES", "12"),
        "--suppress-health-check",
        "all",
    ]
    result = subprocess.run(
        [*command, *options, "--header", f"Authorization: Bearer {TOKEN}"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(result.stdout[-6000:])
    assert result.returncode == 0 and "Traceback" not in server.log


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run([program("mount"), "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_told_of_and_loses_no_incident(small_disk, services):
    server = guarded(services, "--state", small_disk / "state", "--eve", small_disk / "eve.json")
    stored = scanned_by(server, "10.0.0.1")
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(8 << 20))
    post(server, scan_by("10.0.0.2"))
    until(lambda: server.metric("output_up", output="database") == 0 and "disk is full" in server.log)
    until(lambda: server.http.get("/readyz").status_code == 503)
    assert "disk is full" in " ".join(server.http.get("/v1/status").json()["troubles"])
    refused = server.http.post("/v1/allowlist", json={"address": "10.0.0.2", "reason": "never stored"})
    assert refused.status_code == 503 and "disk is full" in refused.text
    assert server.incidents() == [stored]

    (small_disk / "filler").unlink()
    until(lambda: len(server.incidents()) == 2 and server.metric("output_up", output="database"))
    until(lambda: (small_disk / "eve.json").read_text().count("\n") == 2)


def test_an_unreachable_alertmanager_is_told_of_and_later_gets_the_alert(services):
    manager = services.alertmanager()
    manager.stop()
    server = guarded(services, "--alertmanager", manager.url)
    incident = scanned_by(server, "10.0.0.1")
    until(lambda: server.metric("output_up", output="alertmanager") == 0)
    assert "Alertmanager at 127.0.0.1" in server.http.get("/v1/status").json()["troubles"][0]
    manager.start()
    [alert] = until(lambda: (answer := manager.http.get("/api/v2/alerts")).is_success and answer.json())
    assert alert["generatorURL"] == f"{server.url}/#/incidents/{incident['id']}"
    until(lambda: server.metric("output_up", output="alertmanager") == 1)
