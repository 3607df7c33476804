"""Each way of installing, on the oldest Python that is supported and on the image's."""

import os
import shutil
import sys
import tarfile

import pytest
from deploy.tools import ROOT, output, python_home, render
from services import program


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The wheel is built from the sdist. The git URL gives what is committed."""
    program("git")
    folder = tmp_path_factory.mktemp("dist")
    output(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }


@pytest.fixture(scope="module", params=["3.11", "3.13"])
def environment(request, tmp_path_factory):
    """Its pip, folder and variables. The first install brings any dependencies, and the others keep them."""
    python, folder = python_home(request.param) / "bin/python3", tmp_path_factory.mktemp("environment")
    output(python, "-m", "venv", "--without-pip", folder)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if (
        request.param == "3.13"
    ):  # the image's build has just installed the dependencies, and compiled the kernels
        image = request.getfixturevalue("image")
        output("cp", "--archive", "--link", image.path("/opt/flowsight/lib"), folder)
        shutil.copytree(image.path(image.environment["NUMBA_CACHE_DIR"]), folder / "kernels")
        variables |= {"NUMBA_CACHE_DIR": str(folder / "kernels"), "NUMBA_CPU_NAME": "generic"}
    return [python, "-m", "pip", "--python", folder], folder, variables


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_runs_the_demo(environment, sources, source):
    pip, folder, variables = environment
    output(*pip, "uninstall", "--yes", "flowsight", env=variables)
    assert not (folder / "bin/flowsight").exists()
    output(*pip, "install", "--no-compile", sources[source], env=variables)
    assert output(folder / "bin/flowsight", "demo", cwd=folder, env=variables).startswith("4 incidents")


def test_the_sdist_can_be_deployed(sources, tmp_path):
    with tarfile.open(sources["sdist"]) as archive:
        archive.extractall(tmp_path, filter="data")
    [tree] = tmp_path.iterdir()
    assert all((tree / name).exists() for name in ("Dockerfile", ".dockerignore", "compose.yaml"))
    assert os.access(tree / "deploy/compose/configure", os.X_OK)
    objects = render({"metrics": {"prometheusRule": {"enabled": True}}}, chart=tree / "helm/flowsight")
    assert objects["PrometheusRule", "flowsight"]["spec"]["groups"]
