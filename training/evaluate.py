"""``flowsight evaluate``: a checkpoint's worth on labelled captures and flow files. It needs no PyTorch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.slices import sliced
from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.runtime import Model, load_model
from flowsight.service.incidents.home import Layout
from flowsight.training.evaluation import Trace, judge, summarise, trace
from flowsight.training.labelled_flows import kinds_of_label
from flowsight.training.manifest import EVERY_FOLD, Labelled, is_manifest, read_manifests
from flowsight.training.material import flows_in, placed_flow_file
from flowsight.training.parallel import progress
from flowsight.training.scorecard import scorecard

CROWD = 100  # sources of one label, from which it is judged by its victim


def _traces_by_label(model: Model, path: Path, layout: Layout) -> Iterator[Trace]:
    """The file is scanned whole. Each finding then goes to the label of most of its flows."""
    file = placed_flow_file(path)
    if file.labels is None or not len(file.labels):
        raise InputError(f"{path} has no labels; give it a Label column, or list it in a manifest")
    flows, wholes = sliced(file.flows)
    names, numbers = np.unique(file.labels[wholes], return_inverse=True)
    names = np.array([name if kinds_of_label(name) else "benign" for name in names.tolist()])
    labels = names[numbers]
    whole = trace(model, Labelled(path, path.name, path.stem, EVERY_FOLD, (), (), ()), flows, layout)
    owners = [
        Counter(labels[finding.rows["serial"]].tolist()).most_common(1)[0][0] for finding in whole.findings
    ]
    for label in np.unique(names).tolist():
        own, kinds = flows[labels == label], kinds_of_label(label)
        sources, targets = (
            tuple(set(own[[f"{end}_hi", f"{end}_lo"]].tolist())) if kinds else () for end in ("src", "dst")
        )
        hosts = (sources if len(sources) < CROWD else ()), targets
        yield whole._replace(
            capture=Labelled(path, f"{path.name}: {label}", path.stem, EVERY_FOLD, kinds, *hosts),
            findings=[
                finding for finding, owner in zip(whole.findings, owners, strict=True) if owner == label
            ],
            flows=len(own),
            began=int(own["start"].min()),
        )


def traces_of(model: Model, data: Sequence[Path], layout: Layout) -> list[Trace]:
    """Each path is a manifest, its folder, or a flow file with labels."""
    captures = read_manifests([path for path in data if is_manifest(path)])
    tested = [capture for capture in captures if capture.is_tested]
    traces = [
        trace(model, capture, flows_in(capture.path), layout) for capture in progress(tested, "Scanning")
    ]
    traces += [
        each for path in data if not is_manifest(path) for each in _traces_by_label(model, path, layout)
    ]
    if not traces:
        raise InputError("there is nothing to test on: every capture's use is 'train'")
    return traces


def evaluate_checkpoint(
    data: Sequence[Path], folder: Path | None, threshold: float | None, layout: Layout
) -> dict[str, Any]:
    model = load_model(folder).at(threshold)
    traces = traces_of(model, data, layout)
    outcomes = [judge(each, model.threshold) for each in traces]
    report = {"model": model.hash, "threshold": model.threshold, "totals": summarise(outcomes)}
    taught = read_checkpoint(folder or SHIPPED).manifest.provenance
    seen = {each["source"] for each in taught.get("sources", [])} | set(taught.get("trained_only", []))
    return (
        report
        | {"trained_on": sorted(seen & {each.capture.source for each in traces})}
        | scorecard(traces, outcomes)
    )
