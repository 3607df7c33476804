"""Makes a checkpoint's reference for drift, from the summaries that benign training traffic would give a site.

python -m flowsight.training.reference CAPTURES... CHECKPOINT
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from flowsight.capture.jit import Array
from flowsight.capture.schema import SECOND
from flowsight.models.checkpoint import REFERENCE
from flowsight.models.reference import SHAPE, pack_reference, shipped_reference
from flowsight.models.runtime import Model, load_model
from flowsight.service.drift import Sampler
from flowsight.service.incidents.findings import Detector, Finding
from flowsight.service.pipeline import Analysis
from flowsight.training.manifest import read_manifests
from flowsight.training.material import flows_in

LIVE_BATCH = 8  # frames; a batch gives one summary of a host at most, and live batches are small


def summaries(model: Model, flows: Array) -> Iterator[tuple[Finding, float]]:
    """With the second at which each would arrive."""
    for finding in Analysis(model, most_flows=len(flows), batch=LIVE_BATCH).findings([flows]):
        if finding.detector == Detector.SUMMARY:
            yield finding, int(finding.rows["clock"][-1]) / SECOND


def sampled(model: Model, flows: Array) -> tuple[Array, int]:
    sampler = Sampler()
    samples = [sampler.sample([finding], now) for finding, now in summaries(model, flows)]
    return sum((counts for counts, _ in samples), np.zeros(SHAPE)), sum(size for _, size in samples)


def _evened(counts: Array) -> Array:
    return counts / np.sqrt(max(counts[:, 0].sum(), 1))


def pooled(captures: Iterable[tuple[str, Array]]) -> Array:
    """From each capture's source and histograms. Evens both out, since a few hold most flows."""
    sources = defaultdict[str, Array](lambda: np.zeros(SHAPE))
    for source, counts in captures:
        sources[source] += _evened(counts)
    return sum(map(_evened, sources.values()), np.zeros(SHAPE))


def write_reference(checkpoint: Path, benign: Iterable[tuple[str, Array]]) -> None:
    """From each capture's source and flows. If they give no summary, it copies the one that would be used."""
    model = load_model(checkpoint)
    counts = pooled((source, sampled(model, flows)[0]) for source, flows in benign)
    (checkpoint / REFERENCE).write_bytes(pack_reference(counts) if counts.any() else shipped_reference())


if __name__ == "__main__":
    *data, folder = map(Path, sys.argv[1:])
    captures = [each for each in read_manifests(data) if each.is_tested and not each.kinds]
    write_reference(folder, ((each.source, flows_in(each.path)) for each in captures))
