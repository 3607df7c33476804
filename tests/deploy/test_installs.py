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
    """An empty one, and its variables. Its first install brings the dependencies, and the others keep them."""
    python, folder = python_home(request.param) / "bin/python3", tmp_path_factory.mktemp("environment")
    output(python, "-m", "venv", "--without-pip", folder)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if request.param == "3.13":  # kernels go by content, so the image's save compiling them again
        image = request.getfixturevalue("image")
        shutil.copytree(image.path(image.environment["NUMBA_CACHE_DIR"]), folder / "kernels")
        variables |= {"NUMBA_CACHE_DIR": str(folder / "kernels"), "NUMBA_CPU_NAME": "generic"}
    yield [python, "-m", "pip", "--python", folder], folder, variables
    shutil.rmtree(folder)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_install_runs_the_demo(environment, sources, source):
    pip, folder, variables = environment
    output(*pip, "uninstall", "--yes", "flowsight", env=variables)
    assert not (folder / "bin/flowsight").exists()
    output(*pip, "install", "--no-compile", sources[source], env=variables)
    assert output(folder / "bin/flowsight", "demo", cwd=folder, env=variables).startswith("4 incidents")
    assert not [*folder.glob("lib/*/site-packages/torch")]


def test_the_sdist_can_be_deployed(sources, tmp_path):
    with tarfile.open(sources["sdist"]) as archive:
        archive.extractall(tmp_path, filter="data")
    [tree] = tmp_path.iterdir()
    assert all((tree / name).exists() for name in ("Dockerfile", ".dockerignore", "compose.yaml"))
    assert os.access(tree / "deploy/compose/configure", os.X_OK)
    objects = render({"metrics": {"prometheusRule": {"enabled": True}}}, chart=tree / "helm/flowsight")
    assert objects["PrometheusRule", "flowsight"]["spec"]["groups"]
