"""Checks the alert rules and the dashboard against a Prometheus that scrapes every role."""

import json
import re

import yaml
from deploy.tools import ROOT
from services import until

DASHBOARD = json.loads((ROOT / "deploy/grafana/flowsight.json").read_text())
RULES = [
    rule
    for name in ("rules", "posture")
    for group in yaml.safe_load((ROOT / f"prometheus/{name}.yml").read_text())["groups"]
    for rule in group["rules"]
]
# On a healthy site that has just started, these have nothing to show.
MAY_BE_EMPTY = {"Packets dropped", "Mirror faults", "Packets in no flow"}


def query(prometheus, expression):
    answer = prometheus.http.get("/api/v1/query", params={"query": expression})
    assert answer.is_success, answer.text
    return answer.json()["data"]["result"]


def scraped_roles(prometheus, count):
    found = until(lambda: len(targets := query(prometheus, "up == 1")) == count and targets)
    [job] = {each["metric"]["job"] for each in found}
    assert job.startswith("flowsight")
    return {each["metric"]["role"]: each["metric"]["instance"] for each in found}


def check_rules_and_dashboard(prometheus):
    panels = [
        (panel["title"], each["expr"]) for panel in DASHBOARD["panels"] for each in panel.get("targets", [])
    ]
    expressions = " ".join([*(rule["expr"] for rule in RULES), *(expression for _, expression in panels)])
    named = set(re.findall(r"\b(?:flowsight|process)_\w+", expressions))
    assert len(named) > 30
    until(lambda: query(prometheus, "min(count_over_time(up[1m])) > 2"))
    assert not named - set(prometheus.http.get("/api/v1/label/__name__/values").json()["data"])

    every_job = DASHBOARD["templating"]["list"][1]["allValue"]
    for title, text in panels:
        expression = text.replace("$job", every_job).replace("$__rate_interval", "1m")
        until(lambda: query(prometheus, expression) or title in MAY_BE_EMPTY, 10)  # noqa: B023
    groups = prometheus.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


def alerts(alertmanager, name):
    return [
        each for each in alertmanager.http.get("/api/v2/alerts").json() if each["labels"]["alertname"] == name
    ]
