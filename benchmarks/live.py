"""In the lab: how soon a scan is an incident, and packets lost beside NFStream. Needs root and nmap."""

import json
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

from measure import EVERY_MODEL, heading, row, running

from flowsight.training.lab.network import lab

RATES = (100_000, 200_000, 10**7)
SECONDS = 5
SENDER = str(Path(__file__).with_name("sender.py"))
NFSTREAM = """
import sys, nfstream
options = dict(n_dissections=0, statistical_analysis=True, n_meters=1, idle_timeout=2, performance_report=1)
for _ in nfstream.NFStreamer(sys.argv[1], bpf_filter="udp", **options): pass
"""


def send(sender, receiver, rate):
    command = sender.command(
        sys.executable, SENDER, sender.address, receiver.address, str(rate), str(SECONDS)
    )
    return int(subprocess.check_output(command))


def ours(sender, receiver, rate):
    with running() as services:
        monitor = services.flowsight("monitor", "-i", receiver.port, "--filter", "udp", *EVERY_MODEL).ready()
        sent = send(sender, receiver, rate)
        time.sleep(3)
        return sent, sent - monitor.metric("packets_total"), monitor.metric("overflowed_flows_total")


def nfstream(sender, receiver, rate):
    """Its own report of what the kernel dropped."""
    with running() as services:
        peer = services.start("nfstream", [sys.executable, "-u", "-c", NFSTREAM, receiver.port])
        time.sleep(3)
        sent = send(sender, receiver, rate)
        time.sleep(3)
        return sent, json.loads(peer.log.splitlines()[-1])["packets_dropped_filtered_by_kernel"]


def seconds_to_incident(attacker, victim, is_distributed):
    """From the scan's first packet until /v1/incidents lists it."""
    with running() as services:
        if is_distributed:
            redis, inference = ("--redis", services.redis().url), services.flowsight("inference").ready()
            services.flowsight("worker", *redis, "--inference", inference.url).ready()
            services.flowsight("agent", "-i", victim.port, *redis).ready()
            server = services.flowsight("serve", *redis, *EVERY_MODEL).ready()
        else:
            server = services.flowsight("monitor", "-i", victim.port, *EVERY_MODEL).ready()
        subprocess.run(
            attacker.command("nmap", "-n", "-Pn", "-sS", victim.address), check=True, capture_output=True
        )
        for _ in range(1000):
            if incidents := server.incidents():
                return time.time() - datetime.fromisoformat(incidents[0]["first_seen"]).timestamp()
            time.sleep(0.02)
    return float("inf")


def main():
    heading("Mode", "Seconds to an incident, worst of 3")
    with lab(2) as hosts:
        for mode in ("`monitor`", "Distributed"):
            row(mode, f"{max(seconds_to_incident(*hosts, mode == 'Distributed') for _ in range(3)):.1f}")

    heading("Packets a second", "`monitor` lost", "NFStream lost")
    with lab(2) as (sender, receiver):
        for rate in RATES:
            sent, lost, overflowed = ours(sender, receiver, rate)
            assert not overflowed
            their_sent, their_lost = nfstream(sender, receiver, rate)
            row(
                f"{sent / SECONDS:,.0f}",
                f"{lost:,.0f}",
                f"{their_lost / their_sent:.1%} of {their_sent / SECONDS:,.0f} a second",
            )
