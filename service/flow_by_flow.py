"""Scores flows one at a time, for files that lack the addresses or times that frames are built by."""

from dataclasses import replace

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array
from flowsight.models.features import FLOW_FEATURES, OWN_AT, as_bytes, to_rows
from flowsight.models.kinds import KINDS
from flowsight.models.levels import ON
from flowsight.models.parts import FLOWS, Part
from flowsight.models.runtime import Model
from flowsight.service.flow_scores import SCALE, VERDICT


def flow_network(model: Model) -> Part:
    if not (part := model.parts.get(FLOWS)):
        raise ModelError("the checkpoint has no network for scoring flow by flow")
    part.require(list(FLOW_FEATURES))
    if unknown := [name for name in part.manifest.classes[1:] if name not in KINDS]:
        raise ModelError(f"the flows network has the class {unknown[0]!r}, which is no kind")
    return part


def at_threshold(model: Model, threshold: float | None) -> Model:
    """``Model.at``, for frames and single flows alike."""
    if threshold is None or FLOWS not in model.parts:
        return model.at(threshold)
    part = model.parts[FLOWS]
    part = replace(part, manifest=replace(part.manifest, threshold=threshold))
    return replace(model.at(threshold), parts={**model.parts, FLOWS: part})


def verdicts_alone(part: Part, flows: Array) -> Array:
    features = as_bytes(to_rows(flows))[:, OWN_AT:].copy()
    features[:, 0] = ON  # a broadcast, a retry or the end of a close is scored like any flow
    logits = part.logits(features=features).astype(np.float64)
    if not np.isfinite(logits).all():
        raise ModelError("the flows network gives scores that are not numbers")
    odds = np.exp(np.minimum(logits[:, 1:] - logits[:, :1], 50)).sum(1)
    verdicts = np.ones(len(flows), VERDICT)
    verdicts["score"] = np.rint(odds / (1 + odds) * SCALE)
    verdicts["kind"] = np.array([KINDS[name] for name in part.manifest.classes[1:]])[logits[:, 1:].argmax(1)]
    return verdicts
