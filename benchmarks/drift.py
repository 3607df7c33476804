"""Drift of sites made of sources that the reference leaves out, as they are and with trouble at the sensor.

python benchmarks/drift.py CAPTURES
"""

import sys
import time
from pathlib import Path

import numpy as np
from measure import heading, row

from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET, TCP
from flowsight.capture.sources import Captures
from flowsight.models.reference import shares_of
from flowsight.models.runtime import load_model
from flowsight.service.drift import LEAST_FLOWS, Drift, reading_of
from flowsight.training.manifest import read_manifests
from flowsight.training.material import flows_in
from flowsight.training.mixing import joined
from flowsight.training.reference import pooled, sampled, summaries
from flowsight.training.variations import Traffic

SITES, SOURCES_A_SITE = 200, 14


def merged_by_offload(traffic: Traffic) -> np.ndarray:
    """Full segments take in the next of their direction, if it follows within 10 ms."""
    packets = traffic.packets.copy()
    data = np.flatnonzero((packets["protocol"] == TCP) & (packets["payload"] > 0))
    stream = 2 * traffic.connection + traffic.forward
    data = data[np.argsort(stream[data], kind="stable")]
    sizes, follows = packets["payload"][data], np.zeros(len(data), bool)
    follows[1:] = (
        (np.diff(stream[data]) == 0) & (sizes[:-1] >= 1200) & (np.diff(packets["time_ns"][data]) < 1e7)
    )
    packets["payload"][data[~follows]] = np.minimum(np.bincount(np.cumsum(~follows) - 1, sizes), 65_000)
    return np.delete(packets, data[follows])


SENSORS = {
    "As captured": lambda traffic: traffic.packets,
    "Without the responders' packets": lambda traffic: traffic.packets[traffic.forward],
    "Without the originators' packets": lambda traffic: traffic.packets[~traffic.forward],
    "Segments merged by offloading": merged_by_offload,
    "One packet in ten": lambda traffic: traffic.packets[::10],
}


def main(folder: Path) -> None:
    model, captures = load_model(), read_manifests([folder])
    benign, seen = [each for each in captures if not each.kinds], {name: [] for name in SENSORS}
    for capture in benign:
        traffic = Traffic.of(np.concatenate(list(Captures([capture.path])), dtype=PACKET))
        for name, sensor in SENSORS.items():
            seen[name].append(sampled(model, joined(Meter("live").flows([sensor(traffic)]))))

    def value(samples, sources):
        known = zip(benign, seen["As captured"], strict=True)
        reference = pooled((each.source, counts) for each, (counts, _) in known if each.source not in sources)
        return reading_of(*map(sum, zip(*samples, strict=True)), shares_of(reference)).value

    def site(name, sources):
        return value(
            [s for each, s in zip(benign, seen[name], strict=True) if each.source in sources], sources
        )

    sources, random = sorted({each.source for each in benign}), np.random.default_rng(0)
    sites = [set(random.choice(sources, SOURCES_A_SITE, replace=False)) for _ in range(SITES)]
    heading("Sensor", "Sites with a reading", "Drifted", "Median", "5th to 95th percentile")
    for name in SENSORS:
        values = np.array([found for each in sites if (found := site(name, each)) is not None])
        low, median, high = np.percentile(values, [5, 50, 95])
        row(name, len(values), (values >= 0.5).sum(), f"{median:.2f}", f"{low:.2f} to {high:.2f}")
    print()
    heading(f"One source with {LEAST_FLOWS} sampled flows", *SENSORS)
    for source in sources:
        if site("As captured", {source}) is not None:
            row(source, *(site(name, {source}) for name in SENSORS))
    attacks = [sampled(model, flows_in(each.path)) for each in captures if each.kinds]
    print(f"\nThe attack captures as one site: {value(attacks, set())}")

    found = [each for capture in benign[:40] for each, _ in summaries(model, flows_in(capture.path))]
    drift, began = Drift(model), time.process_time()
    for at, finding in enumerate(found):
        drift.add([finding], 600.0 * at)
    print(f"Adding one summary alone: {(time.process_time() - began) / len(found) * 1e6:.0f} µs of CPU time")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
