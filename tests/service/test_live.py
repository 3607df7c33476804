"""Live capture in the lab: hosts in network namespaces of our own, with no route out."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from services import program, until
from support import FLOWSIGHT, joined, run

from flowsight.capture.live import LiveMeter, open_taps
from flowsight.capture.packets import PACKET
from flowsight.capture.schema import FLOW
from flowsight.training.lab.network import ip, lab

RULES = Path(__file__).parents[2] / "prometheus/rules.yml"
BROWSE = """
import random, sys, time, urllib.request
for _ in range(300):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{sys.argv[1]}/{random.randrange(20)}").read()
    time.sleep(random.expovariate(5))
"""
PADDED = """
import socket
options = (socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, bytes([0, 60, 30, 250, *[0] * 250, 30, 232, *[0] * 232]))
socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendmsg([b"probe"], [options], 0, ("fd77::1", 9999))
"""
DATAGRAMS = """
import socket, sys
for port in range(int(sys.argv[2])):
    sock = socket.socket(type=socket.SOCK_DGRAM)
    sock.bind(("", 30000 + port))
    for _ in range(int(sys.argv[3])):
        sock.sendto(bytes(int(sys.argv[4])), (sys.argv[1], 9999))
    sock.close()
"""


@pytest.fixture
def hosts():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("the lab needs root on Linux")
    program("ip")
    with lab(3) as hosts:
        yield hosts


def scan(attacker, victim, ports="1-1000"):
    subprocess.run(
        attacker.command(program("nmap"), "-n", "-Pn", "-sS", "-p", ports, victim.address),
        check=True,
        capture_output=True,
        timeout=60,
    )


def datagrams(sender, receiver, flows, each=1, size=100):
    subprocess.run(
        sender.command(sys.executable, "-c", DATAGRAMS, receiver.address, *map(str, (flows, each, size))),
        check=True,
        timeout=60,
    )


def start_sensor(services, mode, interface, *site_options):
    """The process that has the incidents, and all of them."""
    if mode == "monitor":
        monitor = services.flowsight("monitor", "-i", interface, *site_options).ready()
        return monitor, [monitor]
    store, inference = services.redis(), services.flowsight("inference", "--device", "cpu")
    server = services.flowsight("serve", "--redis", store.url, *site_options)
    worker = services.flowsight("worker", "--redis", store.url, "--inference", inference.url)
    agent = services.flowsight("agent", "-i", interface, "--redis", store.url, "--processes", 2)
    return server, [each.ready() for each in (agent, server, worker, inference)]


@pytest.mark.parametrize("mode", ["monitor", "distributed"])
def test_a_port_scan_reaches_alertmanager_and_prometheus_and_normal_traffic_raises_nothing(
    services, hosts, mode
):
    victim, attacker, client = hosts
    (site := services.folder / "site").mkdir()
    for number in range(20):
        (site / str(number)).write_bytes(bytes(int(300 * 1.4**number)))
    services.start("web", victim.command(sys.executable, "-m", "http.server", "80", "-d", str(site)))
    alertmanager = services.alertmanager()
    server, roles = start_sensor(services, mode, victim.port, "--alertmanager", alertmanager.url)
    prometheus = services.prometheus(RULES, roles, alertmanager)
    services.start("client", client.command(sys.executable, "-c", BROWSE, victim.address))
    until(lambda: roles[0].metric("flows_total") >= 30)

    scan(attacker, victim)
    [incident] = until(server.incidents)
    assert (incident["kind"], incident["attacker"], incident["victim"]) == (
        "port_scan",
        attacker.address,
        victim.address,
    )

    def alerts():
        found = {
            alert["labels"]["alertname"]: alert["labels"]
            for alert in alertmanager.http.get("/api/v2/alerts").json()
        }
        return found if len(found) >= 2 else None

    found = until(alerts)
    assert found.keys() == {"FlowsightIncident", "FlowsightAttack"}
    assert (found["FlowsightIncident"]["attacker"], found["FlowsightAttack"]["kind"]) == (
        attacker.address,
        "port_scan",
    )
    assert len(server.incidents()) == 1

    exported = set(prometheus.http.get("/api/v1/label/__name__/values").json()["data"])
    named = {
        word
        for word in RULES.read_text()
        .replace("(", " ")
        .replace(")", " ")
        .replace("[", " ")
        .replace("{", " ")
        .split()
        if word.startswith("flowsight_")
    }
    assert mode == "monitor" or named <= exported
    assert not any("10.77." in role.http.get("/metrics").text for role in roles)


def test_monitor_drops_root_and_sigterm_flushes_what_is_open(services, hosts):
    victim, attacker, _ = hosts
    eve = services.folder / "eve.json"
    monitor, _ = start_sensor(services, "monitor", victim.port, "--eve", eve, "--user", "nobody")
    children = Path(f"/proc/{monitor.process.pid}/task/{monitor.process.pid}/children").read_text().split()
    for pid in [monitor.process.pid, *children]:
        status = Path(f"/proc/{pid}/status").read_text()
        assert "Uid:\t65534\t65534\t65534" in status and "CapPrm:\t0000000000000000" in status
    assert monitor.http.post("/v1/score", files={"file": b"junk"}).status_code == 422
    assert monitor.http.get("/docs").status_code == monitor.http.get("/v2/models/encode").status_code == 200
    scan(attacker, victim)
    assert monitor.stop() == 0
    assert [json.loads(line)["src_ip"] for line in eve.open()] == [attacker.address]
    assert "0.0% were doubled" in monitor.log and "Traceback" not in monitor.log
    assert [each["flows"] for each in services.flowsight("serve").ready().incidents()] == [1000]


def test_an_agent_buffers_through_an_outage_and_flushes_on_sigterm(services, hosts):
    victim, attacker, _ = hosts
    store = services.redis("--appendonly", "yes")
    agent = services.flowsight("agent", "-i", victim.port, "--redis", store.url).ready()
    store.stop()
    scan(attacker, victim, "1-500")
    until(lambda: agent.metric("flows_total") >= 500 and not agent.metric("redis_up"))
    store.start()
    scan(attacker, victim, "501-1000")
    assert agent.stop() == 0
    services.flowsight("worker", "--redis", store.url)
    server = services.flowsight("serve", "--redis", store.url).ready()
    until(lambda: [each["flows"] for each in server.incidents()] == [1000], 30)


def test_an_agent_leaves_out_its_own_redis_traffic(services, hosts):
    store = services.redis()
    agent = services.flowsight(
        "agent", "-i", "lo", "--filter", f"tcp port {store.port}", "--redis", store.url
    ).ready()
    until(lambda: agent.metric("skipped_packets_total", reason="own_redis") >= 4)
    assert agent.stop() == 0
    assert not store.client.keys("*flows")


def started_taps(*settings):
    groups = open_taps(*settings)
    for tap in itertools.chain(*groups):
        tap.start()
    return groups


def metered(live, seconds):
    deadline, batches = time.monotonic() + seconds, []
    while time.monotonic() < deadline:
        batches += live.poll(0.05)
    return joined([*batches, *live.meter.drain()], FLOW)


def test_flows_expire_on_a_silent_link_with_lengths_from_the_wire(hosts):
    [taps] = started_taps([hosts[0].port], "udp", 1, 1 << 20)
    datagrams(hosts[1], hosts[0], 3, 2, 1200)
    assert (
        metered(LiveMeter(taps, 64), 3)[["dst_port", "fwd_packets", "fwd_bytes"]].tolist()
        == [(9999, 2, 2400)] * 3
    )


def test_fan_out_gives_each_flow_whole_to_one_process(hosts):
    groups = started_taps([hosts[0].port], "udp", 3, 1 << 20)
    datagrams(hosts[1], hosts[0], 90, 4)
    time.sleep(0.2)
    ports = [taps[0].read()["src_port"] for taps in groups]
    assert sum(map(len, ports)) == 360
    assert all(len(each) and set(np.unique(each, return_counts=True)[1]) == {4} for each in ports)


def test_what_two_interfaces_both_see_is_reported_as_doubled(hosts):
    [taps] = started_taps([hosts[0].port, hosts[1].port], "udp", 1, 1 << 20)
    live = LiveMeter(taps, 64)
    datagrams(hosts[1], hosts[0], 10)
    assert metered(live, 3)["fwd_packets"].tolist() == [1] * 10
    assert (live.counters()["packets"], live.counters()["doubled_packets"]) == (20, 10)


def test_kernel_drops_are_counted(hosts):
    [[ring]] = started_taps([hosts[0].port], "udp", 1, 1)
    datagrams(hosts[1], hosts[0], 1, 20_000)
    time.sleep(0.2)
    assert len(ring.read()) + ring.dropped() == 20_000 > ring.dropped() > 0


def test_capture_goes_on_after_the_interface_was_down(hosts):
    [[ring]] = started_taps([hosts[0].port], "udp", 1, 1 << 20)
    ip(f"link set {hosts[0].port} down")
    assert not ring.is_up()
    ip(f"link set {hosts[0].port} up")
    until(ring.is_up)
    until(lambda: datagrams(hosts[1], hosts[0], 1) or len(ring.read()))


@pytest.mark.parametrize("expression", [None, "ip6 and not port 1"])
def test_ports_are_read_behind_a_long_ipv6_extension_header(hosts, expression):
    for number, host in enumerate(hosts[:2], 1):
        ip(f"-n {host.namespace} address add fd77::{number}/64 dev eth0 nodad")
    [[ring]] = started_taps([hosts[0].port], expression, 1, 1 << 20)

    def arrives():
        subprocess.run(hosts[1].command(sys.executable, "-S", "-c", PADDED), check=True)
        return (9999, 5) in ring.read()[["dst_port", "payload"]].tolist()

    until(arrives, 20)


def made_again(host):
    """A removed port, as ``lab`` made it."""
    ip(f"link add {host.port} type veth peer name eth0 netns {host.namespace}")
    ip(f"link set {host.port} master {host.namespace.rpartition('-')[0]} addrgenmode none up")
    ip(f"-n {host.namespace} address add {host.address}/24 dev eth0")
    ip(f"-n {host.namespace} link set eth0 addrgenmode none up")


def test_monitor_says_when_its_interface_is_down_or_removed_and_goes_on_when_it_is_back(services, hosts):
    victim, attacker, _ = hosts
    monitor = services.flowsight("monitor", "-i", victim.port).ready()
    until(lambda: "interface_up{" in monitor.http.get("/metrics").text)
    for times, (fail, mend) in enumerate(
        [
            (f"link set {victim.port} down", lambda: ip(f"link set {victim.port} up")),
            (f"link delete {victim.port}", lambda: made_again(victim)),
        ],
        1,
    ):
        until(lambda: monitor.metric("interface_up"))
        ip(fail)
        until(lambda: not monitor.metric("interface_up"))
        assert monitor.log.count(f"{victim.port} is down") >= times
        mend()
    until(lambda: monitor.metric("interface_up"))
    scan(attacker, victim, "1-100")
    assert [each["kind"] for each in until(monitor.incidents)] == ["port_scan"]


def test_a_fan_out_that_cannot_follow_its_interface_stays_down_and_says_so(hosts, caplog):
    [[ring], _] = started_taps([hosts[0].port], "udp", 2, 1 << 20)
    ip(f"link delete {hosts[0].port}")
    made_again(hosts[0])
    assert [ring.is_up(), ring.is_up()] == [False, False]
    assert "restart to capture on it" in caplog.text


def test_scapy_captures_the_same_packets_as_the_ring(hosts):
    from flowsight.capture.sniffer import Sniffer

    [[ring]], sniffer = started_taps([hosts[0].port], "udp", 1, 1 << 20), Sniffer(hosts[0].port, "udp")
    datagrams(hosts[1], hosts[0], 5, 2)
    time.sleep(0.2)
    fields = [name for name in PACKET.names if name != "time_ns"]
    theirs = sniffer.read()[fields].tolist()
    assert len(theirs) == 10 and theirs == ring.read()[fields].tolist()


def test_one_way_traffic_is_reported(services, hosts):
    victim, _, client = hosts
    (services.folder / "0").write_bytes(bytes(1000))
    services.start(
        "web", victim.command(sys.executable, "-m", "http.server", "80", "-d", str(services.folder))
    )
    monitor = services.flowsight(
        "monitor", "-i", victim.port, "--filter", f"src host {client.address}"
    ).ready()
    services.start(
        "client", client.command(sys.executable, "-c", BROWSE.replace("(20)", "(1)"), victim.address)
    )
    until(lambda: monitor.metric("one_way_flows_total") >= 3)
    assert monitor.stop(signal.SIGINT) == 0
    assert "100.0% of established flows were seen one way only" in monitor.log


def test_a_missing_interface_privilege_or_filter_says_what_to_do(hosts, tmp_path):
    options = ["--listen", "127.0.0.1:0", "--state", str(tmp_path)]
    assert "no interface 'nope0'; choose among lo" in run("monitor", "-i", "nope0", *options).stderr
    assert "see pcap-filter(7)" in run("monitor", "-i", hosts[0].port, "--filter", "tcp prt", *options).stderr
    command = [
        program("setpriv"),
        "--bounding-set=-net_raw",
        *FLOWSIGHT,
        "monitor",
        "-i",
        hosts[0].port,
        *options,
    ]
    assert (
        "needs CAP_NET_RAW: run with sudo"
        in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    )


def test_the_prometheus_rules_pass_their_tests():
    subprocess.run([program("promtool"), "test", "rules", RULES.with_name("rules_test.yml")], check=True)
