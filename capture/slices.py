"""Divides a flow file's long DNS flows as the live meter would have.

A tunnel is often one flow, which a file holds as one row for every two minutes, and one row makes no frame.
"""

from typing import NamedTuple

import numpy as np

from flowsight.capture.flow_table import SLICE
from flowsight.capture.jit import Array
from flowsight.capture.schema import ARTEFACT

MOST_SLICES = 12  # a row covers two minutes
FEWEST_PACKETS = 8  # of one slice
_DNS_PORT = 53
_SHARED_OUT = (
    "duration",
    "ack",
    *(f"{side}_{name}" for side in ("fwd", "bwd") for name in ("packets", "bytes", "data_packets")),
)


class Sliced(NamedTuple):
    flows: Array
    wholes: Array  # for each, the place of the flow that it is, or is a slice of


def sliced(flows: Array) -> Sliced:
    """The slices of a flow are equal, and leave together on its clock."""
    is_long = flows["duration"] > SLICE
    if not is_long.any():
        return Sliced(flows, np.arange(len(flows)))
    is_long &= (flows["marks"] & ARTEFACT == 0) & (
        (flows["dst_port"] == _DNS_PORT) | (flows["src_port"] == _DNS_PORT)
    )
    is_long &= (
        flows["gap_max"] <= SLICE
    )  # look-ups from one port come in bursts, which equal slices would hide
    most = np.minimum((flows["fwd_packets"] + flows["bwd_packets"]) // FEWEST_PACKETS, MOST_SLICES)
    counts = np.where(is_long, np.maximum(np.minimum(-(-flows["duration"] // SLICE), most), 1), 1)
    wholes = np.repeat(np.arange(len(flows)), counts)
    if len(wholes) == len(flows):
        return Sliced(flows, wholes)
    parts, count = flows.take(wholes), counts[wholes]
    place = np.arange(len(wholes)) - (np.cumsum(counts) - counts)[wholes]
    parts["start"] += parts["duration"] * place // count
    for name in _SHARED_OUT:
        parts[name] = parts[name] * (place + 1) // count - parts[name] * place // count
    parts["gap_max"] = np.where(count > 1, np.minimum(parts["gap_max"], parts["duration"]), parts["gap_max"])
    parts["handshake_seen"] |= (place > 0) & (parts["syn"] > 0)
    parts["syn"] *= place == 0
    for name in ("fin", "fwd_rst", "bwd_rst"):
        parts[name] *= place == count - 1
    return Sliced(parts, wholes)


def most_slices(flows: Array) -> int:
    return len(flows) + (MOST_SLICES - 1) * int(np.count_nonzero(flows["duration"] > SLICE))
