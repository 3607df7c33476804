"""The programs that ``install-tools`` brings, and the chart as Helm renders it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/flowsight"


def _installed(path):
    path = ROOT / "build/tools" / path
    return path if path.exists() else pytest.skip(f"{path.name} is missing; run tests/deploy/install-tools")


def tool(name):
    return _installed(f"programs/bin/{name}")


def python_home(version):
    return _installed(f"python{version}")


def need_root():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("changing user and mounting need root on Linux")


def attempt(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=1800, **options)


def output(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def helm(*arguments, values=None, kubeconfig=os.devnull, run=output):
    """It never sees the developer's own cluster."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    return run(
        *(tool("helm"), *arguments, *([] if values is None else ["--values", "-"])),
        input=json.dumps(values),
        env=variables | {"KUBECONFIG": str(kubeconfig)},
    )


def render(values=None, release="flowsight", chart=CHART):
    """The objects, by kind and name."""
    documents = [*filter(None, yaml.safe_load_all(helm("template", release, chart, values=values)))]
    objects = {(each["kind"], each["metadata"]["name"]): each for each in documents}
    assert len(objects) == len(documents)
    return objects


def pods(objects):
    """Pod templates, and the chart's test, by component."""
    kinds = ("DaemonSet", "Deployment", "StatefulSet", "Pod")
    found = [each["spec"].get("template", each) for each in objects.values() if each["kind"] in kinds]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in found}


def selects(labels, thing):
    return labels.items() <= thing["metadata"]["labels"].items()
