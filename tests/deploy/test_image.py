"""What the Dockerfile builds, run by its own user on a read-only root."""

import ast
import json
import os
import shutil

from deploy.containers import COMPILED, Container, answers, statuses, stop
from deploy.tools import ROOT
from services import until


def test_it_scans_a_capture_without_root_a_writable_home_or_compiling(runtime, image, demo):
    mounts = {"/captures": (runtime.folder("captures", {"demo.pcap": demo}), True)}
    scan = Container("scan", image, [*image.entrypoint, "scan", "/captures", "--json"], mounts=mounts)
    result = runtime.run(scan)
    assert (result.returncode, result.stderr) == (0, "")
    kinds = {each["kind"] for each in json.loads(result.stdout)["incidents"]}
    assert kinds == {"port_scan", "flood", "dns_abuse", "password_guessing"}
    scan.mounts["/tmp"] = (None, False)  # PyTorch wants it
    has_torch = runtime.run(scan, "python", "-c", "import torch, torch_geometric").returncode == 0
    assert has_torch == (os.environ.get("FLOWSIGHT_TEST_TARGET") == "cuda")
    assert runtime.run(scan, "id", "-un").stdout == "flowsight\n"
    assert "Read-only" in runtime.run(scan, "mkdir", "-p", "/nonexistent/.cache").stderr


def test_every_kernel_is_compiled_ahead_for_any_processor(image):
    """Besides training's, and the one that captures where there is no AF_PACKET."""
    sources = [
        path for package in ("capture", "models", "service") for path in (ROOT / package).rglob("*.py")
    ]
    kernels = {
        f"{path.stem}.{node.name}"
        for path in sources
        for node in ast.walk(ast.parse(path.read_text()))
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", []))
    }
    indexes = [*image.path(image.environment["NUMBA_CACHE_DIR"]).rglob("*.nbi")]
    missing = kernels - {path.name.partition("-")[0] for path in indexes}
    assert missing == {"sniffer.take_frame"}, "call them from warm_up, or from service/precompile.py"
    assert all(b"generic" in path.read_bytes() for path in indexes)


def test_a_kernel_that_is_not_there_is_compiled_in_memory_with_a_warning(runtime, image):
    script = """
import numpy
from flowsight.models.features import ROW
from flowsight.models.views import shard_bits
print(len(shard_bits(numpy.zeros(7, ROW))))
"""
    result = runtime.run(Container("other", image, ["python", "-c", script], {"NUMBA_CACHE_DIR": ""}))
    assert result.stdout == "7\n", result.stderr
    assert f"{COMPILED} in /nonexistent/.cache/flowsight (Read-only file system)" in result.stderr


def test_compiling_ahead_needs_a_writable_folder_and_ignores_the_sites_settings(runtime, image):
    container = Container("ahead", image, ["python", "-m", "flowsight.service.precompile"])
    assert "cannot write /opt/flowsight/kernels/flowsight: Read-only" in runtime.run(container).stderr
    folder = runtime.folder("tmp", {"eve.json": "real"})
    shutil.copytree(image.path(image.environment["NUMBA_CACHE_DIR"]), folder / "kernels")
    container.user, container.mounts = "0:0", {"/tmp": (folder, False)}
    container.environment = {"NUMBA_CACHE_DIR": "tmp/kernels", "FLOWSIGHT_EVE": "/tmp/eve.json"}
    assert runtime.run(container).stdout == "The kernels are in tmp/kernels/flowsight\n"
    assert (folder / "eve.json").read_text() == "real"


def test_it_serves_only_behind_a_token_and_its_health_check_follows_that(runtime, image, demo):
    owner = tuple(map(int, image.user.split(":")))
    made = image.path("/var/lib/flowsight").stat()  # a new volume takes this owner
    assert (made.st_uid, made.st_gid) == owner
    mounts = {"/tmp": (None, False), "/var/lib/flowsight": (runtime.folder("state", owner=owner), False)}
    container = Container("serve", image, [*image.entrypoint, *image.command], mounts=mounts)
    refusal = runtime.run(container, "env", "FLOWSIGHT_LISTEN=:0", *container.command)
    assert refusal.returncode == 1 and "set FLOWSIGHT_TOKEN" in refusal.stderr
    assert runtime.run(container, *image.health).returncode == 1

    container.environment["FLOWSIGHT_TOKEN"] = "secret"
    server = runtime.start(container)
    answers(server, "/healthz")
    until(lambda: runtime.run(container, *image.health).returncode == 0)
    answer = server.http.post("/v1/score", content=demo, auth=("", "secret"))
    assert len(answer.json()["incidents"]) == 4
    assert statuses(server)[0]["NSpid"].endswith("\t1")
    assert stop(server) == 0 and COMPILED not in server.log
