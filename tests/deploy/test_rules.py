import re

import yaml
from deploy.queries import DASHBOARD, RULES
from deploy.tools import ROOT

ALERTS = {rule["alert"] for rule in RULES}


def test_every_alert_is_seen_to_fire_in_the_rules_own_tests():
    tests = yaml.safe_load((ROOT / "prometheus/rules_test.yml").read_text())["tests"]
    assert {
        each["alertname"] for test in tests for each in test["alert_rule_test"] if each.get("exp_alerts")
    } == ALERTS


def test_the_runbook_has_an_entry_for_every_alert_and_no_other():
    posted = re.findall(r'"alertname": "(\w+)"', (ROOT / "service/outputs/alertmanager.py").read_text())
    entries = re.findall(r"^### (Flowsight\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted({*ALERTS, *posted})


def test_the_dashboards_panels_fit_its_grid_without_overlap():
    places = [panel["gridPos"] for panel in DASHBOARD["panels"]]
    cells = [(at["x"] + x, at["y"] + y) for at in places for x in range(at["w"]) for y in range(at["h"])]
    assert len(set(cells)) == len(cells) and max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(places)
