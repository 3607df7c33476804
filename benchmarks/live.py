"""Packets lost by ``monitor`` and by NFStream at rising rates, in the lab. Needs root."""

import json
import subprocess
import sys
import time
from pathlib import Path

from measure import heading, row, running

from flowsight.training.lab.network import lab

RATES = (12_500, 25_000, 50_000, 100_000, 200_000, 400_000, 10**7)
SECONDS = 10
SENDER = str(Path(__file__).with_name("sender.py"))
NFSTREAM = """
import sys, nfstream
options = dict(n_dissections=0, statistical_analysis=True, n_meters=1, idle_timeout=2, performance_report=1)
for _ in nfstream.NFStreamer(sys.argv[1], bpf_filter="udp", **options): pass
"""


def send(sender, receiver, rate):
    command = sender.command(sys.executable, SENDER, receiver.address, str(rate), str(SECONDS))
    return int(subprocess.check_output(command))


def ours(sender, receiver, rate):
    with running() as services:
        monitor = services.flowsight("monitor", "-i", receiver.port, "--filter", "udp").ready()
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


def main():
    heading("Packets a second", "`monitor` lost", "NFStream lost")
    with lab(2) as (sender, receiver):
        subprocess.run(
            sender.command(sys.executable, SENDER, receiver.address, "1", "0.1"), capture_output=True
        )  # ARP
        for rate in RATES:
            sent, lost, overflowed = ours(sender, receiver, rate)
            assert not overflowed
            their_sent, their_lost = nfstream(sender, receiver, rate)
            row(f"{sent / SECONDS:,.0f}", f"{lost:,.0f}", f"{their_lost:,} of {their_sent:,}")


if __name__ == "__main__":
    main()
