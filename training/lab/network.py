"""Hosts in network namespaces on a bridge. Neither they nor the bridge have a route out. Needs root and iproute2."""

import contextlib
import secrets
import subprocess
from collections.abc import Iterator
from typing import NamedTuple


class Host(NamedTuple):
    namespace: str
    address: str
    port: str  # its port on the bridge, in our own namespace: a capture there sees all of its traffic

    def command(self, *arguments: str) -> list[str]:
        return ["ip", "netns", "exec", self.namespace, *arguments]

    def processes(self) -> list[int]:
        return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", self.namespace]).split()]


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


@contextlib.contextmanager
def lab(count: int) -> Iterator[list[Host]]:
    """Hosts 10.77.0.1 onwards, each with the interface eth0."""
    bridge = f"fs{secrets.token_hex(3)}"
    hosts = [
        Host(f"{bridge}-{number}", f"10.77.0.{number}", f"{bridge}p{number}")
        for number in range(1, count + 1)
    ]
    with contextlib.ExitStack() as made:
        ip(f"link add {bridge} type bridge mcast_snooping 0")
        made.callback(ip, f"link delete {bridge}")
        ip(f"link set {bridge} addrgenmode none arp off")
        ip(f"link set {bridge} up")
        for host in hosts:
            ip(f"netns add {host.namespace}")
            made.callback(ip, f"netns delete {host.namespace}")
            ip(f"link add {host.port} type veth peer name eth0 netns {host.namespace}")
            for place, link in (("", host.port), (f"-n {host.namespace}", "eth0")):
                ip(f"{place} link set {link} addrgenmode none")
                ip(f"{place} link set {link} up")
            ip(f"link set {host.port} master {bridge}")
            ip(f"-n {host.namespace} address add {host.address}/24 dev eth0")
            ip(f"-n {host.namespace} link set lo up")
        yield hosts
