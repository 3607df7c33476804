"""compose.yaml as Compose resolves it, and its services as local processes. Grafana is not among them."""

import json
import os
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from deploy.containers import COMPILED, Container, answers
from deploy.images import this_machine
from deploy.queries import DASHBOARD, alerts, check_rules_and_dashboard, scraped_roles
from deploy.tools import ROOT, attempt, output, tool
from services import program, until

# What stands in for the other images' entry points.
PROGRAMS = {"redis": [], "prometheus": ["prometheus"], "alertmanager": ["prometheus-alertmanager"]}


@pytest.fixture
def clone(tmp_path):
    for name in ("deploy", "prometheus"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name)
    return Path(shutil.copy(ROOT / "compose.yaml", tmp_path / "clone")).parent


def configure(clone, interface, run=output):
    return run(clone / "deploy/compose/configure", interface)


def compose(clone, *arguments, run=output):
    return run(tool("docker-compose"), *arguments, cwd=clone, env={"PATH": os.environ["PATH"]})


def resolved(clone, *options):
    return json.loads(compose(clone, *options, "config", "--format", "json"))


def variables(clone):
    return dict(line.split("=", 1) for line in (clone / ".env").read_text().splitlines())


def test_there_are_no_default_secrets_and_those_that_are_made_are_kept(clone):
    assert "run deploy/compose/configure" in compose(clone, "config", run=attempt).stderr
    assert "one of:" in configure(clone, "nope0", attempt).stderr and not (clone / ".env").exists()
    configure(clone, "lo")
    first = variables(clone)
    assert len({value for value in first.values() if re.fullmatch("[0-9a-f]{48}", value)}) == 6
    (clone / ".env").write_text(
        (clone / ".env").read_text().replace("INTERFACE=lo", "INTERFACE=x") + "MINE=a b"
    )
    configure(clone, "lo")
    assert variables(clone) == first | {"MINE": "a b"}
    assert (clone / ".env").stat().st_mode & 0o777 == 0o600


def test_nothing_is_published_beyond_loopback_or_holds_more_than_it_needs(clone):
    configure(clone, "lo")
    services = resolved(clone)["services"]
    assert services.keys() == {*PROGRAMS, "agent", "worker", "inference", "console", "grafana"}
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert all(
        each["cap_drop"] == ["ALL"] and ("cap_add" in each) == (name == "agent")
        for name, each in services.items()
    )
    for token in ("CONSOLE_TOKEN", "READ_TOKEN"):
        assert [name for name, each in services.items() if variables(clone)[token] in str(each)] == [
            "console"
        ]
    mounts = [volume for each in services.values() for volume in each["volumes"] if volume["type"] == "bind"]
    assert all(volume["read_only"] and Path(volume["source"]).exists() for volume in mounts)


def test_the_documented_override_adds_to_the_services(clone):
    configure(clone, "lo")
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/compose.md").read_text(), re.DOTALL)
    (clone / "compose.override.yaml").write_text(text)
    services = resolved(clone)["services"]
    assert services["inference"]["build"]["target"] == "cuda"
    assert {"/mnt/model", "/var/lib/flowsight"} <= {each["target"] for each in services["console"]["volumes"]}


def test_grafana_is_pointed_at_the_dashboard_and_at_prometheus(clone):
    configure(clone, "lo")
    grafana = resolved(clone)["services"]["grafana"]
    files = {each["target"]: Path(each["source"]) for each in grafana["volumes"]}
    provisioned = {
        Path(place).parent.name: yaml.safe_load(files[place].read_text())
        for place in files
        if "provisioning" in place
    }
    home = grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert json.loads(files[home].read_text()) == DASHBOARD
    assert provisioned["dashboards"]["providers"][0]["options"]["path"] == str(Path(home).parent)
    assert provisioned["datasources"]["datasources"][0]["url"] == "http://prometheus:9090"


@pytest.fixture
def slack():
    """A webhook's address, and the attachments that are posted to it."""
    posted = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["attachments"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posted
        server.shutdown()


def container_of(name, service, runtime, image, secrets):
    if name in PROGRAMS:
        program("redis-server" if name == "redis" else PROGRAMS[name][0])
        image = this_machine(runtime.folder(f"{name}-image"), entrypoint=PROGRAMS[name], user="65534:65534")
    command = [*(service["entrypoint"] or image.entrypoint), *service["command"]]
    user = service.get("user", image.user)
    container = Container(
        name, image, command, service.get("environment", {}), user, service.get("cap_add", [])
    )
    container.port = service.get("ports", [{"target": 8000}])[0]["target"]
    container.mounts = {place.partition(":")[0]: (None, False) for place in service.get("tmpfs", [])}
    for volume in service["volumes"]:
        if volume["type"] == "volume":
            volume["source"] = runtime.folder(f"volume-{volume['source']}", owner=map(int, user.split(":")))
        container.mounts[volume["target"]] = (volume["source"], volume.get("read_only", False))
    if files := {each["source"]: secrets[each["source"]] for each in service.get("secrets", [])}:
        container.mounts["/run/secrets"] = (runtime.folder(f"{name}-secrets", files), True)
    runtime.name(name, container)
    return container


def hasten(clone):
    """Shortens the waits. Docker's DNS, which lists the workers, becomes a fixed list."""
    for path in (clone / "deploy/compose").glob("*.yml"):
        path.write_text(re.sub(r"(_interval|group_wait): \d+s", r"\1: 1s", path.read_text()))
    settings = yaml.safe_load((path := clone / "deploy/compose/prometheus.yml").read_text())
    for job in settings["scrape_configs"]:
        for each in job.pop("dns_sd_configs", []):
            job["static_configs"] = [{"targets": [f"{name}:{each['port']}" for name in each["names"]]}]
    path.write_text(json.dumps(settings))


def test_the_demo_profile_reaches_the_console_prometheus_and_slack(clone, runtime, image, hosts, slack):
    (webhook, posted), _ = slack, configure(clone, hosts[0].port)
    (clone / ".env").write_text((clone / ".env").read_text().replace("URL=", f"URL={webhook}"))
    output(program("promtool"), "check", "config", "--syntax-only", clone / "deploy/compose/prometheus.yml")
    output(program("amtool"), "check-config", clone / "deploy/compose/alertmanager.yml")
    hasten(clone)
    project = resolved(clone, "--profile", "demo")
    secrets = {name: variables(clone)[each["environment"]] for name, each in project["secrets"].items()}
    del project["services"]["grafana"]
    containers = {
        name: container_of(name, each, runtime, image, secrets) for name, each in project["services"].items()
    }

    # The agent is on the host's network: it reaches Redis by the published port, and is reached by the host's name.
    agent, [port] = containers["agent"], project["services"]["redis"]["ports"]
    published, inside = f"{port['host_ip']}:{port['published']}", f"redis:{port['target']}"
    assert agent.environment["FLOWSIGHT_REDIS"].endswith(f"@{published}")
    agent.environment["FLOWSIGHT_REDIS"] = agent.environment["FLOWSIGHT_REDIS"].replace(published, inside)
    runtime.name(project["services"]["agent"]["extra_hosts"][0].partition("=")[0], agent)

    running = {name: runtime.start(container) for name, container in containers.items()}
    for name in ("agent", "worker", "inference", "console"):
        until(lambda: runtime.run(containers[name], *image.health).returncode == 0)  # noqa: B023
    _, client, *check = project["services"]["redis"]["healthcheck"]["test"]
    assert runtime.run(containers["redis"], client, "-h", "redis", *check).stdout == "PONG\n"
    assert (
        "NOAUTH"
        in runtime.run(
            containers["redis"], "env", "-u", "REDISCLI_AUTH", client, "-h", "redis", *check
        ).stderr
    )
    assert running["demo"].process.wait(60) == 0
    running["console"].http.auth = ("", variables(clone)["READ_TOKEN"])
    until(lambda: len(running["console"].incidents()) == 4)

    assert answers(running["prometheus"], "/-/ready")
    assert scraped_roles(running["prometheus"], 4).keys() == {"agent", "worker", "inference", "console"}
    until(lambda: alerts(running["alertmanager"], "FlowsightAttack"))
    check_rules_and_dashboard(running["prometheus"])
    until(lambda: len(posted) >= 3)
    assert [each["title"] for each in posted] == ["FlowsightIncident"] * 3
    [scan] = [each for each in posted if "Port scan" in each["text"]]
    assert scan["text"].startswith("*HIGH* Port scan: 192.168.1.66 -&gt; 192.168.1.10\n1,000 ports")
    assert scan["title_link"].startswith("http://127.0.0.1:8000/")
    assert not any(COMPILED in each.log or "Traceback" in each.log for each in running.values())
