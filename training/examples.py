"""Labelled frames and their graphs, made by the code that serves them. Labels are added afterwards."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.random import Generator

from flowsight.capture.jit import Array
from flowsight.capture.meter import Expiry
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import HOSTS_PER_SHARD, Graphs
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.windows import FRAME_ROWS, frames_of
from flowsight.training.evaluation import in_attack
from flowsight.training.labelled_flows import THINNED_KINDS, respace
from flowsight.training.manifest import EVERY_FOLD, Labelled
from flowsight.training.material import Material
from flowsight.training.mixing import BACKGROUND, overlay, subject
from flowsight.training.scenarios import simulate
from flowsight.training.variations import Traffic, metered, vary


@dataclass(frozen=True)
class Examples:
    pixels: Array  # [frame, row, feature]
    sizes: Array
    open_kinds: Array  # bits
    right_kinds: Array  # bits; 0 for a normal frame
    usable: Array  # false where an attack capture's flows fit the outline of other kinds only
    attack_rows: Array  # [frame, row]
    ages: Array  # [frame, node]: how many frames before this one each node is
    adjacency: Array
    capture: Array  # index into the material
    fold: Array  # whose traffic is in the frame, be it only as background

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def places_of(painted: Painted) -> Array:
    """``[frame, row]``: each row's place among the batch's, or -1 past the frame's end."""
    ends = painted.heads["end"][:, None]
    places = ends - painted.heads["size"][:, None] + np.arange(FRAME_ROWS)
    return np.where(places < ends, places, -1)


def _in_frames(painted: Painted, chosen: Array) -> Array:
    """``[frame, row]``, from a truth for each of the batch's rows."""
    return np.append(chosen, False)[places_of(painted)]


def linked(batches: Iterable[Painted], hosts: int) -> Iterator[tuple[Painted, Array, Array]]:
    """Each batch with its graphs: ``[frame, node]``, how many frames before this one each node is, and their edges."""
    graphs, count = Graphs(1, min(hosts, HOSTS_PER_SHARD)), 0
    for painted in batches:
        # In place of an embedding each frame gets its own number, so that the graphs come back as numbers.
        numbers = np.arange(count + 1, count + 1 + len(painted.heads), dtype=np.float32)[:, None]
        neighbours, adjacency = graphs.link(painted.heads, painted.nodes, numbers)
        count += len(numbers)
        ages = np.where(neighbours[..., 0] > 0, numbers - neighbours[..., 0], 0)
        yield painted, ages.astype(np.int64), adjacency.astype(bool)


def _is_background(rows: Array) -> Array:
    return (rows["src_hi"] == BACKGROUND) | (rows["dst_hi"] == BACKGROUND)


def examples_of(
    flows: Array, capture: Labelled, number: int, fold: int, kinds: Sequence[Kind]
) -> Iterator[Examples]:
    batches = (paint(frames, kind_bits(kinds)) for frames in frames_of([flows], len(flows)))
    for painted, ages, adjacency in linked(batches, 2 * len(flows) + 1):
        rows = painted.rows
        is_doubtful = bool(capture.kinds) & ~_is_background(rows)  # a victim may be spreading it, unlabelled
        is_attack = is_doubtful & in_attack(rows, capture)
        attack_rows = _in_frames(painted, is_attack)
        right_kinds = np.bitwise_or.reduce(painted.row_kinds * attack_rows, axis=1) & kind_bits(capture.kinds)
        yield Examples(
            pixels=painted.pixels,
            sizes=painted.heads["size"],
            open_kinds=painted.kinds,
            right_kinds=right_kinds,
            usable=(right_kinds != 0) | ~(painted.row_kinds * _in_frames(painted, is_doubtful)).any(1),
            attack_rows=attack_rows,
            ages=ages,
            adjacency=adjacency,
            capture=np.full(len(ages), number),
            fold=np.full(len(ages), fold),
        )


def varied_flows(material: Material, expiry: Expiry, random: Generator) -> Array:
    capture, origin = material
    if isinstance(origin, np.ndarray):
        return respace(origin, random, not capture.is_tested and bool(THINNED_KINDS & set(capture.kinds[:1])))
    return metered(
        vary(origin if isinstance(origin, Traffic) else simulate(origin, random), random), expiry, random
    )


def _repeats(material: Material) -> int:
    """Attacks are fewer than benign captures, and each run of a simulation is new."""
    return (
        40
        if callable(material.origin)
        else 3
        if material.capture.kinds or not material.capture.is_tested
        else 1
    )


def build_examples(
    materials: Sequence[Material], number: int, kinds: Sequence[Kind], variations: int, seed: int
) -> list[Examples]:
    """One capture's, as it is and varied.

    Attack captures hold the attack alone, so half of all variations get normal work on the same host. That
    comes from the capture's own fold, so folds stay apart.
    """
    (capture, origin), random = materials[number], np.random.default_rng([seed, number])
    backgrounds = [
        each
        for each in materials
        if each.capture.is_tested
        and not each.capture.kinds
        and capture.fold in (EVERY_FOLD, each.capture.fold)
    ]
    parts: list[Examples] = []
    if isinstance(origin, Traffic):
        parts += examples_of(metered(origin, "live", random), capture, number, capture.fold, kinds)
    for variation in range(variations * _repeats(materials[number])):
        random = np.random.default_rng([seed, number, variation + 1])  # so one background changes no other
        expiry: Expiry = "cicflowmeter" if random.random() < 0.25 else "live"
        flows, fold = varied_flows(materials[number], expiry, random), capture.fold
        if backgrounds and random.random() < 0.5:
            back = backgrounds[int(random.integers(len(backgrounds)))]
            host, end = subject(capture, flows)
            flows, fold = (
                overlay(flows, host, varied_flows(back, expiry, random), end, random),
                back.capture.fold,
            )
        parts += examples_of(flows, capture, number, fold, kinds)
    return parts
