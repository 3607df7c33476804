"""Makes the ``mc-gcn`` recipe's network a checkpoint, and tries it in the real pipeline."""

from typing import Any

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH
from flowsight.models.runtime import Model, load_model
from flowsight.models.torch_runtime import TorchRuntime, save_network
from flowsight.service.pipeline import Analysis
from flowsight.training.evaluation import alarm_level, choose_threshold, trace
from flowsight.training.recipes.rowwise import Rowwise
from flowsight.training.recipes.run import Result
from flowsight.training.reference import write_reference

TITLE = "As served: the first fold's test flows through scan's windows, outlines and threshold"


def _by_source(rows: Rowwise, chosen: Array) -> list[Array]:
    return np.split(chosen, np.flatnonzero(np.diff(rows.dataset.source[chosen])) + 1) if len(chosen) else []


def _as_served(rows: Rowwise, model: Model, test: Array) -> list[dict[str, Any]]:
    flagged = np.zeros(len(rows.y), bool)
    for part in _by_source(rows, test):
        analysis = Analysis(model, most_flows=len(part))
        analysis.run([rows.dataset.flows[part]])
        flagged[part] = analysis.scores.columns(model.threshold, 0, len(part))["attack"]
    counts = (np.bincount(rows.y[each], minlength=len(rows.classes)).tolist() for each in (test, flagged))
    return [
        dict(zip(("class", "flows", "flagged"), each, strict=True))
        for each in zip(rows.classes, *counts, strict=True)
    ]


def save_detector(rows: Rowwise, network: MCGCN, kinds: list[Kind], result: Result) -> None:
    """Its threshold is the lowest that keeps the benign validation flows quiet."""
    dataset, (train, validation, test) = rows.dataset, rows.splits[0]
    model = Model(TorchRuntime(network), kinds, 0.5, WIDTH, "draft")
    levels = [
        alarm_level(trace(model, dataset.sources[dataset.source[part[0]]], dataset.flows[part]))
        for part in _by_source(rows, validation[rows.y[validation] == 0])
    ]
    save_network(network, kinds, choose_threshold(levels), rows.run.provenance, rows.run.draft)
    benign = _by_source(rows, train[rows.y[train] == 0])
    write_reference(
        rows.run.draft,
        ((dataset.sources[dataset.source[part[0]]].source, dataset.flows[part]) for part in benign),
    )
    served = load_model(rows.run.draft)
    result.facts |= {"model": served.hash, "threshold": served.threshold}
    result.tables[TITLE] = _as_served(rows, served, test)
