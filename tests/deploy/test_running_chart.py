"""The rendered chart's pods, as local processes in the image."""

import base64
import json

from deploy.containers import COMPILED, statuses, stop
from deploy.kubelet import NODE, Kubelet
from deploy.queries import alerts, check_rules_and_dashboard, query, scraped_roles
from deploy.tools import output, render
from deploy.value_sets import AUTOSCALING, MONITORED
from services import program, until

from flowsight.models.checkpoint import SHIPPED
from flowsight.models.runtime import load_model

CONFIG = """
notify_severity = "low"
[[allow]]
address = "203.0.113.7"
kind = "password_guessing"
reason = "Our auditor"
"""


def own_checkpoint(folder):
    """The Secret that ``kubectl create secret generic site --from-file=FOLDER`` makes, and the checkpoint's hash."""
    files = {path.name: path.read_bytes() for path in SHIPPED.iterdir() if path.is_file()}
    files["manifest.json"] += b"\n"
    assert sum(map(len, files.values())) < 1 << 20
    for name, content in files.items():
        (folder / name).write_bytes(content)
    data = {name: base64.b64encode(content) for name, content in files.items()}
    return {"kind": "Secret", "metadata": {"name": "site"}, "data": data}, load_model(folder).hash


def test_the_pods_pass_their_probes_and_turn_traffic_into_alerts(runtime, image, hosts, demo):
    (victim, attacker), alertmanager = hosts, runtime.services.alertmanager()
    values = {
        "config": CONFIG,
        "model": {"volume": {"secret": {"secretName": "site"}}},
        "agent": {"interfaces": [victim.port], "filter": "tcp"},
        "worker": {"autoscaling": AUTOSCALING},
        "console": {
            "alertmanagers": [alertmanager.url],
            "eveToStdout": True,
            "ingress": {"enabled": True, "host": "ids.example.org"},
        },
        "metrics": MONITORED,
    }
    objects = render(values, release="ids")
    objects["Secret", "site"], checkpoint = own_checkpoint(runtime.folder("checkpoint"))
    node = Kubelet(runtime, image, objects)
    node.start()
    prometheus, console, agent = node.prometheus(alertmanager), node.running["console"], node.running["agent"]
    assert runtime.run(node.containers["test"]).stdout == "The pipeline works.\n"
    assert [(each["Uid"].split()[1], int(each["CapPrm"], 16)) for each in statuses(agent)] == [
        ("65534", 0)
    ] * 2

    output(*attacker.command(program("nmap"), "-n", "-Pn", "-sS", "-p", "1-1000", victim.address))
    [alert] = until(lambda: alerts(alertmanager, "FlowsightIncident"))
    assert (alert["labels"]["kind"], alert["labels"]["attacker"]) == ("port_scan", attacker.address)
    assert alert["generatorURL"].startswith("https://ids.example.org/")

    replay = node.containers["agent"]
    replay.mounts["/captures"] = (runtime.folder("captures", {"demo.pcap": demo}), True)
    result = runtime.run(replay, "env", "FLOWSIGHT_LISTEN=", *replay.command, "--read", "/captures")
    assert result.returncode == 0 and COMPILED not in result.stderr, result.stderr
    until(lambda: len(alerts(alertmanager, "FlowsightIncident")) == 4)
    until(lambda: query(prometheus, "flowsight_allowed_findings_total > 0"))
    kinds = ["dns_abuse", "flood", "port_scan", "port_scan"]
    assert sorted(each["labels"]["kind"] for each in alerts(alertmanager, "FlowsightIncident")) == kinds
    events = [json.loads(line) for line in console.log.splitlines() if line.startswith("{")]
    assert {each["alert"]["metadata"]["model"][0] for each in events} == {checkpoint}

    assert scraped_roles(prometheus, 4)["agent"] == NODE
    until(lambda: alerts(alertmanager, "FlowsightAttack"))
    check_rules_and_dashboard(prometheus)
    for key, status in ("metrics-token", 401), ("inference-token", 401), ("read-token", 200):
        assert (
            console.http.get("/v1/incidents", auth=("", node.secret("ids-flowsight", key))).status_code
            == status
        )

    # Without a worker, the chart's test fails and the autoscaler's query rises.
    [trigger] = objects["ScaledObject", "ids-flowsight-worker"]["spec"]["triggers"]

    def backlog():
        [age] = query(prometheus, trigger["metadata"]["query"])
        return float(age["value"][1])

    assert backlog() < float(trigger["metadata"]["threshold"])
    assert stop(node.running["worker"]) == 0
    output(*attacker.command(program("nmap"), "-n", "-Pn", "-sS", "-p", "1", victim.address))
    until(lambda: backlog() > 1)
    node.containers["test"].environment["PATIENCE_SECONDS"] = "0"
    result = runtime.run(node.containers["test"])
    assert (result.returncode, result.stdout) == (1, "16 shards have no worker that can score\n")
    assert [stop(node.running[role]) for role in ("agent", "inference", "console", "redis")] == [0] * 4
    assert not any(COMPILED in each.log or "Traceback" in each.log for each in node.running.values())
