"""One recording: its hosts, the bounded commands that they run, and the capture."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from random import Random
from typing import NamedTuple

from flowsight.capture.errors import FlowsightError
from flowsight.models.kinds import Kind
from flowsight.training.lab.network import Host, lab

SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin:/usr/lib/nagios/plugins"
SNAP_LENGTH = 96  # Ethernet, IPv4 and the longest TCP header
MAX_PACKETS = 60_000
MAX_REPEATS = 5_000
MAX_LOOPS = 64
START_SECONDS = 30  # generous, since several scenes start their servers at once
GRACE_SECONDS = 120  # how long a server can outlive a recorder that was killed outright


class LabError(FlowsightError):
    """A recording that cannot be made."""


class Label(NamedTuple):
    kinds: Sequence[Kind] = ()  # empty for normal work
    attackers: Sequence[str] = ()  # empty means many
    victims: Sequence[str] = ()


class Scene:
    """Commands are split as a shell would split them, but no shell runs them. They start in ``folder``."""

    def __init__(self, hosts: list[Host], folder: Path, seconds: float, seed: str, cancel: threading.Event):
        self.hosts, self.folder, self.seconds = hosts, folder, seconds
        self.random, self.label = Random(seed), Label()
        self._cancel, self._over = cancel, threading.Event()
        self._pool = ThreadPoolExecutor(MAX_LOOPS)
        self._loops: list[Future[None]] = []
        self._background: list[subprocess.Popen[bytes]] = []
        self._tcpdump: subprocess.Popen[bytes] | None = None
        self._deadline = float("inf")
        # Nothing is inherited, so that no proxy setting or dotfile of the user's steers a client.
        self._variables = {"PATH": SEARCH_PATH, "HOME": str(folder), "TMPDIR": str(folder), "LC_ALL": "C"}

    @property
    def running(self) -> bool:
        """False once the time or the packets are used up, or something has failed."""
        is_full = self._tcpdump is not None and self._tcpdump.poll() is not None
        return time.monotonic() < self._deadline and not (
            is_full or self._over.is_set() or self._cancel.is_set()
        )

    def write(self, name: str, content: str | bytes) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, host: Host, command: str, stdin: str = "", check: bool = True, limit: float = 30) -> str:
        """Its output. Failure is an error by default, so that a broken client is not recorded as work."""
        done = subprocess.run(
            _bounded(host, command, limit),
            input=stdin,
            capture_output=True,
            errors="replace",
            cwd=self.folder,
            env=self._variables,
            start_new_session=True,
            check=False,
        )
        if check and done.returncode:
            raise LabError(
                f"{command[:120]!r} ended with {done.returncode}: {_tail(done.stderr or done.stdout)}"
            )
        return done.stdout

    def start(self, host: Host, command: str, port: int | None = None) -> None:
        """Runs until the scene ends. Returns once something listens on ``port``, over TCP or UDP."""
        self._start(host, command, lambda _: not port or bool(self.run(host, f"ss -Hlntu sport = :{port}")))

    def addresses(self, host: Host, count: int) -> list[str]:
        """Assigns the host 10.78.N.1 onwards. They are routed, since all namespaces share one ARP table."""
        if not 0 < count < 255:
            raise ValueError(f"a host has room for 1 to 254 further addresses, not {count}")
        found = [f"10.78.{self.hosts.index(host) + 1}.{number}" for number in range(1, count + 1)]
        self.run(host, "ip -batch -", "".join(f"address replace {one}/32 dev eth0\n" for one in found))
        for other in self.hosts:
            if other != host:
                self.route(other, found, host)
        return found

    def route(self, host: Host, addresses: Sequence[str], via: Host) -> None:
        routes = "".join(f"route replace {address} via {via.address}\n" for address in addresses)
        self.run(host, "ip -batch -", routes)

    def capture(self, host: Host) -> None:
        """Records what this host sends and receives from now on, and starts the clock."""
        options = f"-n -p -Z root --immediate-mode -B 8192 -s {SNAP_LENGTH} -c {MAX_PACKETS}"
        self._tcpdump = self._start(
            host, f"tcpdump -i eth0 {options} -w capture.pcap ip", lambda log: "listening on" in log
        )
        self._deadline = time.monotonic() + self.seconds

    def repeat(self, action: Callable[[Random], object], gap: float, regular: bool = False) -> None:
        """Calls ``action`` in the background, ``gap`` seconds apart on average, while the scene runs.

        Each loop draws from its own generator, so its choices do not depend on how threads interleave.
        """
        if self._tcpdump is None or len(self._loops) == MAX_LOOPS:
            raise ValueError(f"repeat comes after capture, and at most {MAX_LOOPS} times")
        random = Random(self.random.random())

        def loop() -> None:
            due = time.monotonic() + random.uniform(0, min(gap, self.seconds / 4))
            for _ in range(MAX_REPEATS):
                self._over.wait(min(due, self._deadline) - time.monotonic())
                if not self.running:
                    return
                due = time.monotonic() + (gap if regular else random.expovariate(1 / gap))
                action(random)

        self._loops.append(self._pool.submit(loop))

    def finish(self) -> Path:
        """Waits for the loops and returns the capture, which lasts as long as ``folder``."""
        if self._tcpdump is None:
            raise ValueError("the scenario never called capture")
        while self.running and wait(self._loops, 0.2).not_done:
            for loop in self._loops:
                if loop.done():
                    loop.result()
        self._over.set()
        if self._cancel.is_set():
            raise LabError("interrupted")
        for loop in self._loops:
            loop.result()
        time.sleep(0.3)  # for the last closing handshakes
        self._tcpdump.terminate()
        self._tcpdump.wait()
        log = self._log(self._background.index(self._tcpdump)).read_text()
        if "\n0 packets dropped by kernel" not in log:
            raise LabError(f"tcpdump lost packets: {_tail(log)}")
        return self.folder / "capture.pcap"

    def close(self) -> None:
        """Servers fork and leave their process group, but cannot leave the namespace."""
        self._over.set()
        for process in self._background:
            process.kill()
            process.wait()
        while True:
            is_quiet = all(loop.done() for loop in self._loops)
            left = [pid for host in self.hosts for pid in host.processes()]
            if is_quiet and not left:
                break
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        self._pool.shutdown()

    def _log(self, number: int) -> Path:
        return self.folder / f"background{number}.log"

    def _start(self, host: Host, command: str, is_ready: Callable[[str], bool]) -> subprocess.Popen[bytes]:
        log = self._log(len(self._background))
        with log.open("wb") as output:
            process = subprocess.Popen(
                _bounded(host, command, self.seconds + GRACE_SECONDS),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=self._variables,
                start_new_session=True,
            )
        self._background.append(process)
        deadline = time.monotonic() + START_SECONDS
        while not is_ready(text := log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise LabError(f"{command[-120:]!r} did not start: {_tail(text)}")
            time.sleep(0.1)
        return process


def _bounded(host: Host, command: str, seconds: float) -> list[str]:
    return host.command("timeout", "--kill-after=2", str(seconds), *shlex.split(command))


def _tail(output: str) -> str:
    return " ".join(output.split())[-300:]


@contextlib.contextmanager
def stage(hosts: int, seconds: float, seed: str, cancel: threading.Event) -> Iterator[Scene]:
    with tempfile.TemporaryDirectory(prefix="flowsight-lab-") as name, lab(hosts) as made:
        Path(name).chmod(0o755)  # servers read it after giving up root
        with contextlib.closing(Scene(made, Path(name), seconds, seed, cancel)) as scene:
            for host in made:  # with offloads on, a capture shows 64 kB packets that no wire carries
                scene.run(host, "ethtool -K eth0 tso off gso off gro off")
            yield scene


Play = Callable[[Scene], None]


class Scenario(NamedTuple):
    play: Play
    hosts: int
    needs: list[str]


SCENARIOS: dict[str, Scenario] = {}


def scenario(needs: str, hosts: int = 2) -> Callable[[Play], Play]:
    """Registers a function under its name. ``needs`` names the programs that it runs, with spaces between."""

    def register(play: Play) -> Play:
        if play.__name__ in SCENARIOS:
            raise ValueError(f"two scenarios are named {play.__name__}")
        SCENARIOS[play.__name__] = Scenario(play, hosts, needs.split())
        return play

    return register
