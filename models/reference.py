"""Histograms of flows' own features. A checkpoint keeps its training traffic's, to measure drift against.

Sites differ most in their mix of protocols, which is harmless. So each group of flows is compared with its like.
"""

import json

import numpy as np

from flowsight.capture.errors import ModelError
from flowsight.capture.jit import Array
from flowsight.models.checkpoint import REFERENCE, SHIPPED
from flowsight.models.features import FLOW_FEATURES, OWN_AT, as_bytes

REFERENCE_VERSION = 1
COMPARED = list(FLOW_FEATURES)[1:]  # all but the mask
GROUPS = ("other than TCP", "TCP", "bulk TCP")
BULK_BYTES = 16_000  # in one direction; only such flows show how large packets get
# Levels at which bins begin. They are coarse, since exact sizes and times are each application's own. For a
# packet's size they are 1, 15, 255 and 2,047 bytes, and the last is more than an Ethernet frame holds.
EDGES = (1, 64, 128, 176)
SHAPE = (len(GROUPS), len(COMPARED), len(EDGES) + 1)
UNSEEN = 0.002  # added to each share of the reference, so that an empty bin is rare rather than impossible


def histograms(rows: Array, weights: Array) -> Array:
    """``[group, feature, bin]``: the summed weights of the rows."""
    is_bulk = np.maximum(rows["fwd_bytes"], rows["bwd_bytes"]) >= BULK_BYTES
    groups = (rows["own"]["tcp"] > 0) * (1 + is_bulk)
    bins = np.digitize(as_bytes(rows)[:, OWN_AT + 1 :], EDGES)
    cells = np.ravel_multi_index((groups[:, None], np.arange(len(COMPARED)), bins), SHAPE)
    return np.bincount(cells.ravel(), weights.repeat(len(COMPARED)), np.prod(SHAPE)).reshape(SHAPE)


def shares_of(counts: Array) -> Array:
    return counts / np.maximum(counts.sum(2, keepdims=True), 1e-9)


def divergences(counts: Array, reference: Array) -> Array:
    """``[group, feature]``: Kullback-Leibler, in nats. It is large where flows do what training's seldom did."""
    shares = shares_of(counts)
    return np.maximum((shares * np.log(np.maximum(shares, 1e-9) / (reference + UNSEEN))).sum(2), 0)


def pack_reference(counts: Array) -> bytes:
    groups = {
        group: dict(zip(COMPARED, shares.round(4).tolist(), strict=True))
        for group, shares in zip(GROUPS, shares_of(counts), strict=True)
    }
    return json.dumps({"format_version": REFERENCE_VERSION, "shares": groups}).encode() + b"\n"


def shipped_reference() -> bytes:
    return (SHIPPED / REFERENCE).read_bytes()


def unpack_reference(content: bytes) -> Array:
    try:
        fields = json.loads(content)
        if fields["format_version"] != REFERENCE_VERSION:
            raise ModelError(f"the checkpoint's {REFERENCE} is that of a later release")
        shares = np.array([[fields["shares"][group][name] for name in COMPARED] for group in GROUPS], float)
        if shares.shape != SHAPE or not ((shares >= 0) & (shares <= 1)).all():
            raise ValueError("it holds no histograms")
    except (KeyError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"the checkpoint's {REFERENCE} is damaged ({error})") from error
    return shares
