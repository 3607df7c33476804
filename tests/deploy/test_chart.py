"""What the chart renders."""

import json
import re
import tomllib

import pytest
import yaml
from deploy.tools import CHART, ROOT, attempt, helm, pods, render, selects
from deploy.value_sets import AUTOSCALING, INGRESS_CONTROLLER, MONITORED, NODES, VALUE_SETS

from flowsight.service.allowlist.rules import read_rules


def container(objects, role):
    return pods(objects)[role]["spec"]["containers"][0]


def variables(objects, role):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container(objects, role)["env"]}


@pytest.mark.parametrize("name", VALUE_SETS)
def test_every_set_of_values_lints_and_confines_its_pods(name):
    helm("lint", "--strict", CHART, values=VALUE_SETS[name])
    for role, pod in pods(render(VALUE_SETS[name])).items():
        spec = pod["spec"]
        added = {"add": ["NET_RAW", "SETGID", "SETUID"]} if role == "agent" else {}
        assert spec["containers"][0]["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]} | added,
        }
        assert (
            spec.get("hostNetwork", False) == (role == "agent") == (spec["securityContext"]["runAsUser"] == 0)
        )
        assert spec["automountServiceAccountToken"] is False


def test_the_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert chart["version"] == chart["appVersion"] == version


def test_a_packaged_chart_holds_the_rules_and_the_dashboard_that_compose_uses(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    objects = render({"metrics": MONITORED}, chart=next(tmp_path.glob("*.tgz")))
    files = [yaml.safe_load((ROOT / f"prometheus/{name}.yml").read_text()) for name in ("rules", "posture")]
    assert objects["PrometheusRule", "flowsight"]["spec"]["groups"] == files[0]["groups"] + files[1]["groups"]
    assert objects["PrometheusRule", "flowsight"]["metadata"]["labels"]["release"] == "stack"
    dashboard = objects["ConfigMap", "flowsight-dashboard"]["data"]["flowsight.json"]
    assert dashboard == (ROOT / "deploy/grafana/flowsight.json").read_text()
    assert all(path.is_symlink() for path in (CHART / "files").iterdir() if path.suffix in (".yml", ".json"))


def test_each_pod_holds_only_the_secrets_that_it_needs():
    objects = render()
    held = {
        role: {
            each["secretKeyRef"]["key"]
            for each in variables(objects, role).values()
            if "secretKeyRef" in each
        }
        for role in pods(objects)
    }
    assert held == {
        "agent": {"metrics-token", "redis-password"},
        "worker": {"inference-token", "metrics-token", "redis-password"},
        "inference": {"inference-token", "metrics-token"},
        "console": {"token", "read-token", "redis-password"},
        "redis": {"redis-password"},
        "test": {"read-token"},
    }
    made = [
        *objects["Secret", "flowsight"]["data"].values(),
        *render()["Secret", "flowsight"]["data"].values(),
    ]
    assert len(set(made)) == 10


def test_values_reach_the_roles():
    objects = render(VALUE_SETS["most"])
    assert objects["ConfigMap", "flowsight"]["data"]["flowsight.toml"] == VALUE_SETS["most"]["config"]
    assert {
        "FLOWSIGHT_ALERTMANAGER": "http://a:9093,http://b:9093",
        "FLOWSIGHT_EXTERNAL_URL": "https://ids.example.org",
        "FLOWSIGHT_MODEL": "/mnt/model/site",
        "FLOWSIGHT_SYSLOG": "tcp://siem:514",
        "PROXY": {"secretKeyRef": {"name": "proxy", "key": "url"}},
    }.items() <= variables(objects, "console").items()
    assert variables(objects, "agent")["FLOWSIGHT_INTERFACE"] == "eth1,eth2"
    assert "FLOWSIGHT_MODEL" not in variables(objects, "worker")
    assert variables(render(VALUE_SETS["least"]), "worker")["FLOWSIGHT_MODEL"] == "/mnt/model"
    inference = container(objects, "inference")
    assert (inference["image"], inference["args"][-1]) == (
        "registry.example.org:5000/flowsight:1-cuda",
        "cuda",
    )
    assert inference["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert "replicas" not in objects["Deployment", "flowsight-worker"]["spec"]


def test_an_external_redis_replaces_the_charts_and_its_password_stays_in_a_secret():
    objects = render(VALUE_SETS["external"])
    assert "redis" not in pods(objects) and "p%40ss" not in json.dumps([*objects.values()])
    source = {"secretKeyRef": {"name": "flowsight-redis", "key": "redis-url"}}
    assert all(
        variables(objects, role)["FLOWSIGHT_REDIS"] == source for role in ("agent", "worker", "console")
    )
    assert variables(objects, "agent")["FLOWSIGHT_LISTEN"] == "[$(NODE_IP)]:8002"
    assert not {"Secret", "PersistentVolumeClaim"} & {kind for kind, _ in render(VALUE_SETS["existing"])}


def test_only_a_changed_config_restarts_pods_and_never_redis():
    before, again, changed = (pods(render({"config": text})) for text in ("a = 1", "a = 1", "a = 2"))
    assert before == again
    assert {role for role in before if before[role] != changed[role]} == {
        "agent",
        "worker",
        "inference",
        "console",
    }


def test_workers_and_agents_can_be_held_back_in_an_upgrade():
    held = {"image": {"tag": "new"}, "worker": {"imageTag": "old"}, "agent": {"imageTag": "old"}}
    before, after = pods(render({"image": {"tag": "old"}})), pods(render(held))
    assert {role for role in before if before[role] == after[role]} == {"agent", "worker", "redis"}


def test_the_documented_values_render():
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    objects = render(yaml.safe_load(text))
    assert {"Ingress", "ServiceMonitor", "PrometheusRule"} <= {kind for kind, _ in objects}
    assert read_rules(tomllib.loads(objects["ConfigMap", "flowsight"]["data"]["flowsight.toml"])["allow"])


def test_network_policies_admit_each_client_and_no_other():
    objects = render(VALUE_SETS["most"])

    def names(peer):
        if peer.keys() == {"podSelector"}:
            return [
                role
                for role, pod in pods(objects).items()
                if selects(peer["podSelector"]["matchLabels"], pod)
            ]
        return ["nodes" if peer == NODES else "ingress" if peer == INGRESS_CONTROLLER else "prometheus"]

    def peers(rules, side):
        return {
            (name, rule["ports"][0]["port"])
            for rule in rules
            for peer in rule.get(side, [])
            for name in names(peer)
        }

    policies = [each["spec"] for each in objects.values() if each["kind"] == "NetworkPolicy"]
    policies = {names({"podSelector": each["podSelector"]})[0]: each for each in policies}
    assert all(rule["from"] for each in policies.values() for rule in each["ingress"])
    assert {role: peers(each["ingress"], "from") for role, each in policies.items()} == {
        "console": {("ingress", 8000), ("prometheus", 8000), ("test", 8000)},
        "worker": {("prometheus", 8000)},
        "inference": {("worker", 8000), ("prometheus", 8000)},
        "redis": {("worker", 6379), ("console", 6379), ("nodes", 6379)},
    }
    limited = {
        role: each.get("egress", []) for role, each in policies.items() if "Egress" in each["policyTypes"]
    }
    assert peers(limited.pop("worker"), "to") == {("redis", 6379), ("inference", 8000)}
    assert limited == {"inference": [], "redis": []}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"wroker": {}}, "wroker"),
        ({"worker": {"replicas": 17}}, "replicas"),
        ({"agent": {"interfaces": []}}, "interfaces"),
        ({"console": {"syslog": "siem:514"}}, "syslog"),
        ({"console": {"ingress": {"enabled": True}}}, "console.ingress.host is needed"),
        ({"console": {"env": {"FLOWSIGHT_TOKEN": "x"}}}, "the chart sets FLOWSIGHT_TOKEN"),
        ({"model": {"path": "site"}}, "model.path needs model.volume"),
        ({"redis": {"external": {"url": "redis://a", "existingSecret": "b"}}}, "not both"),
        ({"worker": {"autoscaling": AUTOSCALING}}, "needs metrics.serviceMonitor.enabled"),
        ({"worker": {"autoscaling": {"enabled": True}}, "metrics": MONITORED}, "prometheusUrl is needed"),
        ({"worker": {"autoscaling": AUTOSCALING, "replicas": 9}, "metrics": MONITORED}, "less than"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    result = helm("template", CHART, values=values, run=attempt)
    assert result.returncode and cause in result.stderr
