"""Frames and graphs of one part of a split. No frame or edge reaches into another part."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import NODES
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.views import View
from flowsight.models.windows import FRAME, FRAME_ROWS, SMALLEST_FRAME, Frames, frames_of
from flowsight.training.examples import linked, places_of
from flowsight.training.recipes.fit import IGNORED

_AT_ONCE = 4096  # frames


@dataclass(frozen=True)
class Framed:
    """In an order where a frame's neighbours come before it."""

    pixels: Array  # [frame, row, feature]
    members: Array  # [frame, row]: the row's place in the data, or -1 where it is not judged in this frame
    row_kinds: Array  # [frame, row]: a bit for each kind whose outline the row fits
    ages: Array  # [frame, node]: how many frames before this one each node is
    adjacency: Array

    @classmethod
    def joined(cls, parts: Iterable["Framed"]) -> "Framed":
        columns = zip(*([getattr(part, field.name) for field in fields(cls)] for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.pixels)

    def targets(self, y: Array, chosen: Array | slice = slice(None)) -> Array:
        members = self.members[chosen]
        return np.where(members >= 0, y[members], IGNORED)


def runs_of(groups: Array, rows: Array, sizes: Array) -> Array:
    """``[frame, row]``: each group's rows in their order, cut to the ``sizes`` in turn, and padded with -1."""
    order = np.argsort(groups, kind="stable")
    opens = np.diff(groups[order], prepend=groups.min() - 1) != 0
    place = np.arange(len(rows)) - np.flatnonzero(opens)[np.cumsum(opens) - 1]
    starts = np.flatnonzero(np.isin(place % sizes.sum(), np.cumsum(sizes) - sizes))
    places = starts[:, None] + np.arange(FRAME_ROWS)
    return np.where(places < np.append(starts[1:], len(rows))[:, None], rows[order][places % len(rows)], -1)


def _linked(batches: Iterable[Painted], hosts: int) -> Iterator[Framed]:
    for painted, ages, adjacency in linked(batches, hosts):
        members = np.append(painted.rows["serial"], -1)[places_of(painted)].astype(np.int32)
        yield Framed(painted.pixels, members, painted.row_kinds, ages, adjacency)


def _painted(rows: Array, members: Array) -> Painted:
    """A frame too small to paint repeats its first flow. Clocks are 0, so that no edge depends on a gap."""
    real = members >= 0
    drawn = real | (np.arange(FRAME_ROWS) < SMALLEST_FRAME[View.ORIGINATOR])
    inside = rows[np.where(real, members, members[:, :1])[drawn]]
    inside["serial"], inside["clock"] = members[drawn], 0
    heads = np.zeros(len(members), FRAME)
    heads["size"] = heads["fresh"] = drawn.sum(1)
    heads["end"], heads["viewpoint"] = np.cumsum(heads["size"]), View.ORIGINATOR
    heads["host_hi"], heads["host_lo"] = (rows[name][members[:, 0]] for name in ("src_hi", "src_lo"))
    return paint(Frames(heads, inside), kind_bits(list(Kind)))


def by_originator(rows: Array, members: Array) -> Framed:
    """Frames of the detector's features, from ``runs_of`` each originator's flows."""
    parts = np.array_split(members, len(members) // _AT_ONCE + 1)
    return Framed.joined(_linked((_painted(rows, part) for part in parts), 2))


def as_served(flows: Array, chosen: Array, kinds: Sequence[Kind]) -> Iterator[Framed]:
    """The frames that the windows make of the chosen flows, in all three views."""
    own = flows[chosen]
    own["clock"] = np.maximum.accumulate(own["clock"])  # a later file can start earlier
    batches = (paint(frames, kind_bits(kinds)) for frames in frames_of([own], len(own)))
    for part in _linked(batches, 2 * len(own) + 1):
        yield replace(part, members=np.append(chosen, -1)[part.members].astype(np.int32))


def by_label(x: Array, members: Array, y: Array) -> Framed:
    """The paper's graph: each frame is joined to others of its own label, attack or benign."""
    real = members >= 0
    is_attack = 2 * (real & (y[members] > 0)).sum(1) > real.sum(1)
    members, real, is_attack = (
        each[np.argsort(is_attack, kind="stable")] for each in (members, real, is_attack)
    )
    earlier = np.arange(len(members))[:, None] - np.arange(NODES)
    is_node = (earlier >= 0) & (is_attack[np.maximum(earlier, 0)] == is_attack[:, None])
    pixels = np.dstack([real, x[members] * real[..., None]]).astype(np.float16)
    adjacency = is_node[:, :, None] & is_node[:, None, :]
    return Framed(pixels, members, np.zeros(members.shape, np.uint16), is_node * np.arange(NODES), adjacency)
