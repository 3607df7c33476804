"""Records scenarios in the lab, and writes their captures and a manifest for training. Needs root."""

import argparse
import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flowsight.training.lab import attacks, work  # noqa: F401 - importing a module registers its scenarios
from flowsight.training.lab.scene import SCENARIOS, SEARCH_PATH, LabError, stage

SECONDS = 45  # a beacon is judged over 30
AT_ONCE = 6  # any more, and waiting for one of two cores shows in the gaps between packets
COLUMNS = ("file", "source", "group", "kind", "attacker_ips", "victim_ips", "use")
ALWAYS_NEEDED = ("ip", "ss", "tcpdump", "ethtool")
PACKAGES = {  # Debian's, where the name is not the program's
    "ab": "apache2-utils",
    "check_http": "monitoring-plugins-basic",
    "check_ssh": "monitoring-plugins-basic",
    "check_tcp": "monitoring-plugins-basic",
    "dig": "bind9-dnsutils",
    "dnsmasq": "dnsmasq-base",
    "ip": "iproute2",
    "iodined": "iodine",
    "nft": "nftables",
    "nginx": "nginx-light",
    "redis-cli": "redis-tools",
    "rpcclient": "smbclient",
    "smbd": "samba",
    "smbpasswd": "samba-common-bin",
    "ss": "iproute2",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "sshd": "openssh-server",
}


def lacking(names: Sequence[str]) -> str:
    """What these scenarios need that is not here, as a sentence. Empty if they can run."""
    programs = {*ALWAYS_NEEDED, *(program for name in names for program in SCENARIOS[name].needs)}
    missing = sorted(program for program in programs if not shutil.which(program, path=SEARCH_PATH))
    needs = ["root on Linux"] if sys.platform != "linux" or os.geteuid() else []
    if missing:
        packages = sorted({PACKAGES.get(program, program) for program in missing})
        needs.append(f"{', '.join(missing)} (apt-get install {' '.join(packages)})")
    return f"the lab needs {' and '.join(needs)}" if needs else ""


def _record_one(name: str, folder: Path, seconds: float, seed: int, cancel: threading.Event) -> list[str]:
    with stage(SCENARIOS[name].hosts, seconds, f"{name} {seed}", cancel) as scene:
        SCENARIOS[name].play(scene)
        shutil.copyfile(scene.finish(), folder / f"{name}.pcap")
    kinds, attackers, victims = scene.label
    labels = ["benign", "", "", ""]
    if kinds:
        labels = [
            "attack",
            ";".join(kind.label for kind in kinds),
            ";".join(attackers) or "*",
            ";".join(victims),
        ]
    return [f"{name}.pcap", f"lab_{name}", *labels, "train"]


def _add_to_manifest(folder: Path, row: list[str]) -> None:
    """Earlier rows stay, so that one scenario can be recorded again by itself."""
    path = folder / "manifest.csv"
    earlier = list(csv.reader(path.read_text().splitlines()))[1:] if path.exists() else []
    rows = {cells[0]: cells for cells in [*earlier, row] if cells and (folder / cells[0]).exists()}
    with path.open("w", newline="") as output:
        csv.writer(output, lineterminator="\n").writerows([COLUMNS, *sorted(rows.values())])


def record(folder: Path, names: Sequence[str], seconds: float = SECONDS, seed: int = 0) -> None:
    """A scenario that fails leaves no capture, and does not stop the others."""
    if problem := lacking(names):
        raise LabError(problem)
    folder.mkdir(parents=True, exist_ok=True)
    cancel, pool, failures = threading.Event(), ThreadPoolExecutor(AT_ONCE), []
    try:
        jobs = {
            name: pool.submit(_record_one, name, folder, seconds, seed, cancel)
            for name in dict.fromkeys(names)
        }
        for name, job in jobs.items():
            try:
                _add_to_manifest(folder, job.result())
            except (LabError, subprocess.CalledProcessError) as error:
                failures.append(f"{name}: {error}")
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)
    if failures:
        raise LabError("\n".join(failures))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m flowsight.training.lab.record", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    parser.add_argument("--seconds", type=int, default=SECONDS, help="of each capture (%(default)s)")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, metavar="NAME", help="of: %(choices)s")
    parser.add_argument("--seed", type=int, default=0, help="fixes content and pacing, but not exact times")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the hosts are removed
    os.umask(0o022)  # servers read their files after giving up root
    try:
        record(options.folder, options.only or list(SCENARIOS), options.seconds, options.seed)
    except (LabError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted")


if __name__ == "__main__":
    main()
