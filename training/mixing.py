"""Lays one host's flows over another's, for training and for the studies."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.capture.schema import FLOW, SECOND
from flowsight.models.features import to_rows
from flowsight.training.manifest import Labelled

BACKGROUND = 0x0100 << 48  # the upper half of a background host's address: 100::/64, which no network uses
_LONGEST_PAUSE = 60 * SECOND


def joined(batches: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, FLOW), *batches], dtype=FLOW)


def merged(parts: Iterable[Array]) -> Array:
    """In the order in which one meter would have given them."""
    flows = joined(parts)
    return flows.take(np.argsort(flows["clock"], kind="stable"))


def shifted(flows: Array, by: int | Array) -> Array:
    """A copy. A meter's clock skips steps back in time, so both are moved."""
    flows = flows.copy()
    flows["start"] += by
    flows["clock"] += by
    return flows


def begun_at(flows: Array, moment: int) -> Array:
    """A copy whose first flow ends, and leaves the meter, at that moment."""
    flows = shifted(flows, moment - flows["clock"][0])
    flows["start"] += moment - flows["start"][0] - flows["duration"][0]
    return flows


def are_attempts(flows: Array) -> Array:
    """False for the flows that no window holds, such as broadcasts and retries."""
    return to_rows(flows)["own"]["present"] > 0


def busiest(flows: Array, end: str) -> Address:
    """The host that is the originator (``src``) or responder (``dst``) of most attempts."""
    rows = to_rows(flows)
    attempts = rows[rows["own"]["present"] > 0] if rows["own"]["present"].any() else rows
    return Counter(attempts[[f"{end}_hi", f"{end}_lo"]].tolist()).most_common(1)[0][0]


def rename(flows: Array, old: Address, new: Address) -> None:
    for end in ("src", "dst"):
        chosen = (flows[f"{end}_hi"] == old[0]) & (flows[f"{end}_lo"] == old[1])
        flows[f"{end}_hi"][chosen], flows[f"{end}_lo"][chosen] = new


def subject(capture: Labelled, flows: Array) -> tuple[Address, str]:
    """The host that a capture is about, and the end of its flows that it is at."""
    if not capture.kinds:
        return busiest(flows, "src"), "src"
    return (capture.attackers[0], "src") if capture.attackers else (capture.victims[0], "dst")


def overlay(front: Array, host: Address, back: Array, end: str, random: Generator) -> Array:
    """Gives ``host`` the work of the background's busiest host as well. Other background hosts stay apart."""
    moment = random.choice(front["clock"]) if random.random() < 0.5 else front["clock"].min()
    old, back = busiest(back, end), shifted(back, moment - random.choice(back["clock"]))
    back = back[are_attempts(back)]  # under other addresses, broadcasts would pass for attempts
    back["src_hi"] = back["dst_hi"] = BACKGROUND
    rename(back, (BACKGROUND, old[1]), host)
    return merged([front, back])


def squeezed(flows: Array) -> Array:
    """Many captures join runs that are days apart, and would leave an attack nothing to hide in."""
    pauses = np.diff(flows["clock"], prepend=flows["clock"][0])
    flows = shifted(flows, -np.cumsum(np.maximum(pauses - _LONGEST_PAUSE, 0)))
    flows["start"] = np.clip(flows["start"], flows["clock"] - flows["duration"] - 15 * SECOND, flows["clock"])
    return flows


def planted(capture: Labelled, attack: Array, host: Address, moment: int) -> tuple[Labelled, Array]:
    """The attack as ``host`` would make it, or suffer it from a crowd, beginning at ``moment``."""
    old, end = subject(capture, attack)
    attack = begun_at(attack, moment)
    rename(attack, old, host)
    if end == "src":
        return replace(capture, attackers=(host, *capture.attackers[1:])), attack
    return replace(capture, victims=(host, *capture.victims[1:])), attack
