"""Follows the Dockerfile without a container engine: each stage is a folder, which bubblewrap makes the root.

The base image is stood in for by conda-forge's Python of the same version, on this machine's /usr, where the
apt-get step cannot run. With FLOWSIGHT_TEST_DEBIAN naming a folder from debootstrap, it is that, and all steps run.
"""

import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

from deploy.tools import ROOT, output, python_home
from services import program

DEBIAN = os.environ.get("FLOWSIGHT_TEST_DEBIAN")
_PATH = "/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin"
# How this machine reaches its package registries.
_NETWORK_FILES = (
    "/etc/hosts",
    "/etc/resolv.conf",
    "/etc/pip.conf",
    "/etc/xdg/pip",
    "/etc/ssl/certs/ca-certificates.crt",
)


@dataclass
class Image:
    folder: Path
    shared: dict  # read-only folders of this machine, by where they appear
    environment: dict = field(default_factory=lambda: {"PATH": _PATH})
    user: str = "0:0"
    workdir: str = "/"
    entrypoint: list = field(default_factory=list)
    command: list = field(default_factory=list)
    health: list = field(default_factory=list)

    def sandbox(self, environment, *options):
        """The start of a command line that runs in it, as root."""
        inherited = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
        command = [program("bwrap"), "--bind", self.folder, "/", "--dev", "/dev", "--clearenv"]
        command += ["--unshare-pid", "--as-pid-1", "--proc", "/proc", "--chdir", self.workdir]
        for place, source in self.shared.items():
            command += ["--ro-bind", source, place]
        for name, value in (inherited | self.environment | environment).items():
            command += ["--setenv", name, value]
        return [*command, "--cap-add", "ALL", *options]

    def path(self, inside):
        return self.folder / os.path.join(self.workdir, inside).lstrip("/")  # noqa: PTH118


def this_machine(folder, **settings):
    """An image with this machine's programs."""
    (folder / "etc").mkdir(parents=True)
    (folder / "tmp").mkdir()
    for name in ("bin", "lib", "lib64", "sbin"):
        (folder / name).symlink_to(f"usr/{name}")
    for name in ("group", "ld.so.cache", "nsswitch.conf", "passwd"):
        shutil.copy(f"/etc/{name}", folder / "etc")
    return Image(folder, {"/usr": "/usr"}, **settings)


def _base(name, folder):
    python = python_home(re.fullmatch(r"python:(3\.\d+)-slim-bookworm", name)[1])
    if DEBIAN:
        output("cp", "-a", DEBIAN, folder)
    image = Image(folder, {}) if DEBIAN else this_machine(folder)
    image.shared |= {"/usr/local": python, python: python}  # its scripts name their first place
    return image


def _run(image, script):
    network = [word for path in _NETWORK_FILES for word in ("--ro-bind-try", path, path)]
    variables = {name: value for name, value in os.environ.items() if re.match(r"(?i)PIP_|\w+_proxy$", name)}
    output(*image.sandbox(variables, *network), "sh", "-c", script)


def _stages():
    text = re.sub(r"^#.*|\\\n", "", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)
    stages = {}
    for verb, rest in (line.split(maxsplit=1) for line in text.splitlines() if line):
        if verb == "FROM":
            rest, name = rest.split(" AS ")
        stages.setdefault(name, []).append((verb, rest))
    return stages


def _in_context(name):
    rules = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert f"!{name}" in rules, f".dockerignore keeps {name} out"
    return ROOT / name


def _copy(sources, target):
    for source in sources:
        if source.is_dir():
            output("cp", "-aT", source, target)
        else:
            shutil.copy(source, target)


def build(target, folder):
    """``target`` None is the last stage, as for docker."""
    stages = _stages()
    target = target or [*stages][-1]
    (_, parent), *steps = stages[target]
    image = build(parent, folder) if parent in stages else _base(parent, folder)
    for verb, rest in steps:
        match verb:
            case "ENV":
                pairs = shlex.split(Template(rest).substitute(image.environment))
                image.environment |= dict(pair.split("=", 1) for pair in pairs)
            case "WORKDIR":
                image = replace(image, workdir=rest)
                image.path(".").mkdir()
            case "COPY" if rest.startswith("--from="):
                stage, source, place = rest.removeprefix("--from=").split()
                other = build(stage, folder.with_name(stage))
                image.path(place).parent.mkdir(exist_ok=True)
                other.path(source).rename(image.path(place))
            case "COPY":
                *sources, place = rest.split()
                _copy(map(_in_context, sources), image.path(place))
            case "RUN" if DEBIAN or not rest.startswith("apt-get"):
                _run(image, rest)
            case "USER":
                image.user = rest
            case "HEALTHCHECK":
                image.health = json.loads(rest.partition(" CMD ")[2])
            case "ENTRYPOINT":
                image.entrypoint = json.loads(rest)
            case "CMD":
                image.command = json.loads(rest)
            case _:
                assert verb in ("RUN", "EXPOSE"), f"{verb} is not followed here"
    return image
