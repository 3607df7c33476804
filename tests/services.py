"""Starts Flowsight's roles and the real programs around them, on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time

import httpx
import pytest
import redis
from prometheus_client.parser import text_string_to_metric_families
from support import FLOWSIGHT

from flowsight.models.views import SHARDS
from flowsight.service.transport.layout import key

# Below those that the kernel hands out. One lane of tests takes the even ones, and the other the odd.
_ports = iter(
    range(20_000 + os.getpid() % 100 * 100 + (os.getenv("PYTEST_XDIST_WORKER") == "gw1"), 32_000, 2)
)


def free_port():
    for port in _ports:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip(
        f"{name} is not installed"
    )


def until(check, seconds=60):
    """The first true result. Failures to connect count as false."""
    deadline = time.monotonic() + seconds
    while True:
        with contextlib.suppress(httpx.TransportError, redis.ConnectionError):
            if result := check():
                return result
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)


class Process:
    def __init__(self, command, log, port=None, variables=()):
        self._command, self._log, self._variables = [*map(str, command)], log, dict(variables)
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url if port else "", timeout=120, trust_env=False)
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command,
                stdout=log,
                stderr=log,
                env=os.environ | self._variables,
                start_new_session=True,
            )
        return self

    @property
    def log(self):
        return self._log.read_text()

    def ready(self, path="/readyz"):
        until(lambda: self.process.poll() is not None or self.http.get(path).status_code == 200, 300)
        assert self.process.poll() is None, self.log
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(60)

    def metric(self, name, prefix="flowsight_", **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [each for family in families for each in family.samples if each.name == prefix + name]
        assert samples, name
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def incidents(self, **filters):
        return (
            self.http.get("/v1/incidents", params={"limit": 1000} | filters)
            .raise_for_status()
            .json()["incidents"]
        )


class Services(contextlib.AbstractContextManager):
    def __init__(self, folder):
        self.folder, self._all = folder, []

    def __exit__(self, failure, *_):
        for each in self._all:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(each.process.pid, signal.SIGKILL)
            each.process.wait()
            each.http.close()
            if failure or "PYTEST_CURRENT_TEST" in os.environ:
                print(f"--- {each._log.name}\n{each.log[-3000:]}")

    def start(self, name, command, port=None, **variables):
        self._all.append(Process(command, self.folder / f"{name}-{len(self._all)}.log", port, variables))
        return self._all[-1]

    def flowsight(self, role, *arguments, **variables):
        port = free_port()
        command = [*FLOWSIGHT, role, "--listen", f"127.0.0.1:{port}", *arguments]
        return self.start(role, command, port, XDG_STATE_HOME=str(self.folder), **variables)

    def redis(self, *arguments, **connection):
        port = free_port()
        (folder := self.folder / f"redis{port}").mkdir()
        ports = ["--port", 0, "--tls-port", port] if connection.get("ssl") else ["--port", port]
        server = self.start(
            "redis",
            [
                program("redis-server"),
                "--bind",
                "127.0.0.1",
                *ports,
                "--dir",
                folder,
                "--save",
                "",
                *arguments,
            ],
            port,
        )
        server.url, server.client = (
            f"redis://127.0.0.1:{port}",
            redis.Redis("127.0.0.1", port, retry=None, **connection),
        )
        until(server.client.ping)
        return server

    def alertmanager(self):
        port, config = free_port(), self.folder / "alertmanager.yml"
        config.write_text("route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
        options = [
            f"--config.file={config}",
            f"--storage.path={self.folder}/alerts{port}",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        return self.start(
            "alertmanager", [program("prometheus-alertmanager"), *options, "--cluster.listen-address="], port
        ).ready("/-/ready")

    def prometheus(self, rules, targets, alertmanager):
        port, config = free_port(), self.folder / "prometheus.yml"

        def addresses(*servers):
            return {"static_configs": [{"targets": [f"127.0.0.1:{each.port}" for each in servers]}]}

        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "scrape_configs": [{"job_name": "flowsight"} | addresses(*targets)],
            "alerting": {"alertmanagers": [addresses(alertmanager)]},
        }
        config.write_text(json.dumps(settings))
        options = [
            f"--config.file={config}",
            f"--storage.tsdb.path={self.folder}/tsdb",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        return self.start(
            "prometheus", [program("prometheus"), *options, "--rules.alert.resend-delay=1s"], port
        ).ready("/-/ready")


def is_drained(client):
    """Every entry has been through a worker, and every finding through serve."""
    for shard in range(SHARDS):
        cursor = (client.hget(key(shard, "flows:meta"), "cursor") or b"0-0").decode()
        if client.xrange(key(shard, "flows"), f"({cursor}", "+", 1) or client.xlen(key(shard, "findings")):
            return False
    return True
