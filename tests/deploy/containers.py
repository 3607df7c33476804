"""Runs commands in images as a container runtime would, with a loopback address each in place of a network."""

import itertools
import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

import httpx
from deploy.images import Image
from deploy.tools import attempt
from services import program, until

COMPILED = "cannot keep compiled kernels"  # an image's cache is read-only, so any compiling logs this
_addresses = (
    f"127.{77 + os.getpid() % 100}.{os.getpid() // 100 % 250}.{last}" for last in itertools.count(1)
)


@dataclass
class Container:
    name: str
    image: Image
    command: list
    environment: dict = field(default_factory=dict)
    user: str | None = None
    capabilities: list = field(default_factory=list)
    mounts: dict = field(default_factory=dict)  # place: (source or None for a tmpfs, is read-only)
    address: str = field(default_factory=lambda: next(_addresses))
    port: int = 8000
    is_ambient: bool = False  # a plain user keeps the capabilities, as under systemd

    def line(self, hosts, command=None):
        def localised(text):
            return str(text).replace("0.0.0.0", self.address)

        options = ["--ro-bind", hosts, "/etc/hosts"]
        for place, (source, is_read_only) in self.mounts.items():
            bind = ["--ro-bind" if is_read_only else "--bind", source]
            options += ["--dir", Path(place).parent]  # or only root could enter it
            options += [*(bind if source else ["--perms", "1777", "--tmpfs"]), place]
        user, group = (self.user or self.image.user).split(":")
        kept = ",".join(["-all", *(f"+{name.lower()}" for name in self.capabilities)])
        inherited = kept if self.is_ambient else "-all"
        variables = {"HOME": "/nonexistent"} | self.image.environment | self.environment
        return [
            *self.image.sandbox({name: localised(text) for name, text in variables.items()}, *options),
            *("--remount-ro", "/", program("setpriv"), "--no-new-privs", "--clear-groups"),
            *(f"--reuid={user}", f"--regid={group}", f"--bounding-set={kept}"),
            *(f"--inh-caps={inherited}", f"--ambient-caps={inherited}"),
            *map(localised, command or self.command),
        ]


def statuses(process):
    """/proc's status of a sandbox's command, and then of that command's children."""

    def children(pid):
        return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    [first] = children(process.process.pid)
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in [first, *children(first)]]
    return [dict(line.split(":\t", 1) for line in text.splitlines() if ":\t" in line) for text in texts]


def stop(process):
    os.kill(int(statuses(process)[0]["Pid"]), signal.SIGTERM)
    return process.process.wait(30)


def answers(process, path):
    until(lambda: process.process.poll() is not None or process.http.get(path).is_success)
    assert process.process.poll() is None, process.log
    return True


class Runtime:
    def __init__(self, services):
        self.services, self._hosts = services, services.folder / "hosts"
        self._hosts.write_text("127.0.0.1 localhost\n")

    def name(self, name, container):
        with self._hosts.open("a") as file:
            file.write(f"{container.address} {name}\n")

    def folder(self, name, files=(), owner=None):
        (folder := self.services.folder / name).mkdir(exist_ok=True)
        for file, content in dict(files).items():
            (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        if owner:
            os.chown(folder, *owner)
        return folder

    def start(self, container):
        if container.command[0] == "redis-server":  # it would take every address
            container.command = [*container.command, "--bind", container.address]
        process = self.services.start(container.name, container.line(self._hosts))
        process._log.chmod(0o666)  # a runtime gives the container's user its standard output
        process.url = f"http://{container.address}:{container.port}"
        process.http = httpx.Client(base_url=process.url, timeout=30, trust_env=False)
        return process

    def run(self, container, *command):
        """To its end: the container's own command, or another beside it."""
        return attempt(*container.line(self._hosts, command))
