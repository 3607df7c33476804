"""Frames like and unlike given ones, made from their pixels alone: a verdict keeps no packets to vary."""

import numpy as np
from numpy.random import Generator

from flowsight.capture.jit import Array
from flowsight.models.features import FEATURES
from flowsight.models.levels import BYTES_STEPS, COUNT_STEPS, ON, ROWS_STEPS, TIME_STEPS, VOLUME_STEPS
from flowsight.models.windows import FRAME_ROWS
from flowsight.service.incidents.exhibits import Exhibit

_AT = {name: at for at, name in enumerate(FEATURES)}
_SHORTEST = 5  # rows
# Features that move together, each with the levels that double it.
_PACE = dict.fromkeys(("since_last", "since_last_alike"), TIME_STEPS)
_ROUND_TRIP = dict.fromkeys(
    ("duration", "gap_mean", "gap_std", "gap_max", "fwd_gap_mean", "bwd_gap_mean"), TIME_STEPS
)
_SENT, _RECEIVED = (
    {f"{side}_bytes": BYTES_STEPS} | {f"{side}_length_{name}": COUNT_STEPS for name in ("max", "mean", "std")}
    for side in ("fwd", "bwd")
)
_COUNTS = dict.fromkeys(("ports_on_peer", "peers_on_port", "connections"), ROWS_STEPS)
# How far each differs between two sightings of one application: a deviation, in doublings.
_WOBBLE = ((_PACE, 0.5), (_ROUND_TRIP, 0.7), (_SENT, 0.08), (_RECEIVED, 0.08))
_OTHER_SIZES = (0.6, 2)  # doublings from which, and up to which, a stranger's sizes differ


def is_bare(exhibit: Exhibit) -> bool:
    """Most of its flows carry no payload, so no size tells which application sent them."""
    sizes = exhibit.pixels[exhibit.members][:, [_AT["fwd_bytes"], _AT["bwd_bytes"]]]
    return bool(2 * sizes.any(1).sum() < len(sizes))


def _shift(frames: Array, features: dict[str, int], doublings: Array) -> None:
    """What is 0 stays so, and nothing else becomes 0."""
    for name, levels in features.items():
        column = frames[..., _AT[name]]
        column[:] = np.clip(column + np.round(levels * doublings)[:, None], 1, ON) * (column > 0)


def _cut(frames: Array, random: Generator) -> None:
    """Half become what their window held earlier, before it had filled."""
    sizes = np.count_nonzero(frames[..., 0], axis=1)
    shorter = np.exp(random.uniform(np.log(np.minimum(sizes, _SHORTEST)), np.log(sizes))).round()
    is_cut = random.random(len(frames)) < 0.5
    kept = np.where(is_cut, shorter, sizes)
    for name, levels in _COUNTS.items():
        column = frames[..., _AT[name]]
        counts = np.maximum((2 ** (column / levels) - 1) * (kept / sizes)[:, None], 1)
        column[is_cut] = (levels * np.log2(1 + counts))[is_cut]
    frames[is_cut, :, _AT["volume"]] = VOLUME_STEPS * np.log2(1 + kept[is_cut, None])
    frames[np.arange(FRAME_ROWS) >= kept[:, None]] = 0


def _change_view(frames: Array, random: Generator) -> None:
    """A host that does nothing else gives the same flows as its conversation does."""
    is_one = np.count_nonzero(frames[..., [_AT["new_peer"], _AT["new_port"]]], axis=(1, 2)) == 2
    chosen = is_one & (frames[:, 0, _AT["responder_view"]] == 0) & (random.random(len(frames)) < 0.5)
    frames[chosen, :, _AT["conversation_view"]] ^= ON * (frames[chosen, :, 0] > 0).astype(np.uint8)


def likenesses(pixels: Array, reach: Array | float, random: Generator) -> Array:
    """One for each frame. At a reach of 1 it is the same traffic at another time, or on another host."""
    frames = pixels.copy()
    _cut(frames, random)
    _change_view(frames, random)
    for features, deviation in _WOBBLE:
        _shift(frames, features, random.normal(0, reach * deviation, len(frames)))
    return frames


def strangers(pixels: Array, random: Generator) -> Array:
    """For each frame, one that behaves alike but has other sizes, as another program would."""
    frames = pixels.copy()
    angle, distance = random.uniform(0, 2 * np.pi, len(frames)), random.uniform(*_OTHER_SIZES, len(frames))
    sends, receives = (frames[..., _AT[f"{side}_bytes"]].any(1) for side in ("fwd", "bwd"))
    sent, received = np.cos(angle) * sends, np.sin(angle) * receives
    distance /= np.maximum(np.hypot(sent, received), 1e-9)
    _shift(frames, _SENT, distance * sent)
    _shift(frames, _RECEIVED, distance * received)
    return frames
