"""The unit: systemd checks it, and its command runs with the user, capability and folders that it asks for."""

import configparser
import json
import re
import shlex
import tomllib

from deploy.containers import Container, answers, statuses, stop
from deploy.tools import ROOT, attempt, output
from services import program, until

UNIT = ROOT / "deploy/flowsight.service"
FOLDERS = {"StateDirectory": "/var/lib", "CacheDirectory": "/var/cache", "LogsDirectory": "/var/log"}
EXAMPLE = (ROOT / "deploy/flowsight.toml").read_text()


def test_systemd_finds_no_fault_and_little_exposure(tmp_path):
    (unit := tmp_path / UNIT.name).write_text(
        UNIT.read_text().replace("/opt/flowsight/bin/flowsight", "/bin/true")
    )
    result = attempt(program("systemd-analyze"), "verify", unit)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    output("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)


def test_the_example_settings_are_all_off_and_all_valid(runtime, image):
    assert tomllib.loads(EXAMPLE) == {}
    settings = re.sub(r"^# (?=\w+ = |\[\[)", "", EXAMPLE, flags=re.MULTILINE)
    assert len(tomllib.loads(settings)) == 11
    mounts = {"/etc/flowsight": (runtime.folder("etc", {"flowsight.toml": settings}), True)}
    command = ["flowsight", "demo", "--config", "/etc/flowsight/flowsight.toml"]
    result = runtime.run(Container("demo", image, command, mounts=mounts))
    assert result.returncode == 0, result.stderr


def test_its_command_finds_a_scan_and_keeps_no_capability(runtime, image, hosts):
    (victim, attacker), unit = hosts, configparser.ConfigParser()
    unit.read(UNIT)
    service, owner = (
        unit["Service"],
        (65532, 65532),
    )  # the image has the same user, and the same /opt/flowsight
    assert service["AmbientCapabilities"] == service["CapabilityBoundingSet"] == "CAP_NET_RAW"
    variables = dict(pair.split("=") for pair in service["Environment"].split())
    variables |= {"FLOWSIGHT_STATE": "", "FLOWSIGHT_LISTEN": ""}
    container = Container("monitor", image, shlex.split(service["ExecStart"]), variables, None, ["NET_RAW"])
    container.is_ambient = True
    for key, parent in FOLDERS.items():
        container.mounts[f"{parent}/{service[key]}"] = (runtime.folder(key, owner=owner), False)
    settings = f'interface = ["{victim.port}"]\nlisten = "{container.address}:8000"\n{EXAMPLE}'
    container.mounts["/etc/flowsight"] = (runtime.folder("etc", {"flowsight.toml": settings}), True)
    monitor = runtime.start(container)
    assert answers(monitor, "/readyz")
    assert [int(each["CapPrm"], 16) for each in statuses(monitor)] == [0, 0]
    output(*attacker.command(program("nmap"), "-n", "-Pn", "-sS", "-p", "1-1000", victim.address))
    until(monitor.incidents)
    assert stop(monitor) == 0 and "Traceback" not in monitor.log
    [event] = (runtime.folder("LogsDirectory") / "eve.json").read_text().splitlines()
    assert json.loads(event)["src_ip"] == attacker.address
    assert (runtime.folder("StateDirectory") / "incidents.sqlite").exists()
