"""Labelled frames and their graphs, made by the code that serves them. Labels are added afterwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.random import Generator

from flowsight.capture.addresses import Address
from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.capture.meter import Expiry, Meter
from flowsight.capture.packets import PACKET
from flowsight.capture.sources import Captures
from flowsight.models.frames import Painted, paint
from flowsight.models.graphs import Graphs
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.windows import FRAME_ROWS, frames_of
from flowsight.training.manifest import Labelled
from flowsight.training.scenarios import Scenario, simulate
from flowsight.training.variations import BACKGROUND, Traffic, busiest, in_time_order, overlay, vary


@dataclass(frozen=True)
class Examples:
    pixels: Array  # [frame, row, feature]
    sizes: Array
    open_kinds: Array  # bits
    right_kinds: Array  # bits; 0 for a normal frame
    usable: Array  # false where attack flows fit the outline of other kinds only
    attack_rows: Array  # [frame, row]
    ages: Array  # [frame, node]: how many frames before this one each node is
    adjacency: Array
    capture: Array  # index into the manifest

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def read_traffic(capture: Labelled) -> Traffic:
    captures = Captures([capture.path])
    batches = list(captures)
    if captures.errors or not batches:
        raise InputError(captures.errors[0] if captures.errors else f"{capture.path} holds no IP packets")
    return Traffic.of(np.concatenate(batches, dtype=PACKET))


def _is_among(rows: Array, end: str, hosts: tuple[Address, ...]) -> Array:
    among = np.full(len(rows), not hosts)
    for hi, lo in hosts:
        among |= (rows[f"{end}_hi"] == hi) & (rows[f"{end}_lo"] == lo)
    return among


def _attack_rows(painted: Painted, capture: Labelled) -> Array:
    rows, heads = painted.rows, painted.heads
    is_attack = _is_among(rows, "src", capture.attackers) & _is_among(rows, "dst", capture.victims)
    is_attack &= bool(capture.kinds) & ~_is_background(rows)
    places = (heads["end"] - heads["size"])[:, None] + np.arange(FRAME_ROWS)
    return is_attack[np.minimum(places, len(rows) - 1)] & (places < heads["end"][:, None])


def _is_background(rows: Array) -> Array:
    return (rows["src_hi"] == BACKGROUND) | (rows["dst_hi"] == BACKGROUND)


def examples_of(
    packets: Array, expiry: Expiry, capture: Labelled, number: int, kinds: Sequence[Kind]
) -> Iterator[Examples]:
    graphs, count = Graphs(width=1), 0
    for frames in frames_of(Meter(expiry).flows([packets])):
        painted = paint(frames, kind_bits(kinds))
        # In place of an embedding each frame gets its own number, so that the graphs come back as numbers.
        numbers = np.arange(count + 1, count + 1 + len(painted.heads), dtype=np.float32)[:, None]
        neighbours, adjacency = graphs.link(painted.heads, painted.nodes, numbers)
        count += len(numbers)
        attack_rows = _attack_rows(painted, capture)
        attack_kinds = np.bitwise_or.reduce(painted.row_kinds * attack_rows, axis=1)
        right_kinds = attack_kinds & kind_bits(capture.kinds)
        yield Examples(
            pixels=painted.pixels,
            sizes=painted.heads["size"],
            open_kinds=painted.kinds,
            right_kinds=right_kinds,
            usable=(right_kinds != 0) | (attack_kinds == 0),
            attack_rows=attack_rows,
            ages=np.where(neighbours[..., 0] > 0, numbers - neighbours[..., 0], 0).astype(np.int64),
            adjacency=adjacency.astype(bool),
            capture=np.full(len(numbers), number),
        )


def varied_packets(
    capture: Labelled, traffic: Traffic, backgrounds: Sequence[Traffic], random: Generator
) -> Array:
    """Attack captures hold the attack alone, so half of all variations get normal work on the same host."""
    front = vary(traffic, random)
    if not backgrounds or random.random() < 0.5:
        return in_time_order(front.packets, random)
    back = vary(backgrounds[int(random.integers(len(backgrounds)))], random)
    if not capture.kinds:
        host, end = busiest(front, "src"), "src"
    else:
        host, end = (capture.attackers[0], "src") if capture.attackers else (capture.victims[0], "dst")
    return in_time_order(overlay(front, host, back, end, random), random)


def build_examples(
    captures: Sequence[Labelled],
    traffic: Sequence[Traffic | Scenario],
    kinds: Sequence[Kind],
    variations: int,
    seed: int,
) -> Iterator[list[Examples]]:
    """For each capture, its examples. A background comes from the capture's own fold, so folds stay apart."""
    real = [
        (capture, each) for capture, each in zip(captures, traffic, strict=True) if isinstance(each, Traffic)
    ]
    for number, (capture, origin) in enumerate(zip(captures, traffic, strict=True)):
        random = np.random.default_rng([seed, number])
        backgrounds = [each for other, each in real if other.fold == capture.fold and not other.kinds]
        parts = (
            list(examples_of(origin.packets, "live", capture, number, kinds))
            if isinstance(origin, Traffic)
            else []
        )
        for _ in range(variations * (3 if capture.kinds or not isinstance(origin, Traffic) else 1)):
            base = origin if isinstance(origin, Traffic) else simulate(origin, random)
            expiry: Expiry = "cicflowmeter" if random.random() < 0.25 else "live"
            parts += examples_of(
                varied_packets(capture, base, backgrounds, random), expiry, capture, number, kinds
            )
        yield parts
