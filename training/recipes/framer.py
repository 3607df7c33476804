"""Trains and tests MC-GCN on one split: its rows become frames, and only then meet the network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import nn

from flowsight.capture.jit import Array
from flowsight.models.features import OWN_AT, as_bytes
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.windows import FRAME_ROWS
from flowsight.training.recipes.balancing import Extra
from flowsight.training.recipes.columns import (
    rows_of,
)
from flowsight.training.recipes.figures import Tested
from flowsight.training.recipes.fit import Hyper, Task, predict
from flowsight.training.recipes.flow_naming import FlowNamer, FrameSamples
from flowsight.training.recipes.framing import Framed, as_served, by_label, by_originator, runs_of
from flowsight.training.recipes.learn import Plan, epochs_for, learn
from flowsight.training.recipes.rowwise import (
    Outcome,
    Rowwise,
    pool_of,
)
from flowsight.training.recipes.splits import Split, at_most

LEARNING_RATE, BATCH = 0.005, 32  # the paper's
STEPS, QUICK_STEPS = 2700, 200
BALANCE = "mf-cgan"
FRAMES_WANTED = 3000  # a small data set is cut in several ways to reach about this many
MOST_SERVED_ROWS, SERVED_STRETCH = 200_000, 2000  # of a larger data set, stretches of that many rows


class Variant(NamedTuple):
    name: str
    without: str = ""


def _hosts(rows: Rowwise) -> Array:
    """Of each row. The paper has no rule for a file without addresses, so there its classes stand in for them."""
    dataset = rows.dataset
    if not dataset.has_addresses:
        return rows.y.astype(np.int64)
    keys = dataset.flows["src_hi"] * 0x2545F4914F6CDD1D + dataset.flows["src_lo"] * 0x10001F + dataset.source
    return np.unique(keys, return_inverse=True)[1]


def _in_row_order(network: nn.Module, samples: FrameSamples) -> Tested:
    members = samples.frames.members
    return Tested(*(each[np.argsort(members[members >= 0])] for each in predict(network, samples)))


@dataclass(frozen=True)
class Framer:
    rows: Rowwise
    kinds: list[tuple[Kind, ...]]  # of each class

    @property
    def served_kinds(self) -> list[Kind]:
        return sorted({each[0] for each in self.kinds[1:]})

    def _cut(self, data: Array, y: Array, hosts: Array, chosen: Array, sizes: Array) -> Framed:
        members = runs_of(hosts[chosen], chosen, sizes)
        return by_label(data, members, y) if self.rows.run.settings.is_paper else by_originator(data, members)

    def _training(self, data: Array, y: Array, hosts: Array, real: Array) -> Framed:
        """Whole frames, then shorter ones of all rows or of some, then the frames that the service would make."""
        settings, dataset = self.rows.run.settings, self.rows.dataset
        random, whole = np.random.default_rng(settings.seed), np.array([FRAME_ROWS])
        synthetic = np.arange(len(dataset), len(y))
        parts = [self._cut(data, y, hosts, each, whole) for each in (real, synthetic) if len(each)]
        for number in range(1 if settings.quick else min(FRAMES_WANTED // len(parts[0]), 8)):
            some = at_most(real, y, max(len(real) >> number % 4 * 2, 1), number)
            parts.append(self._cut(data, y, hosts, some, random.integers(4, FRAME_ROWS + 1, 16)))
        if not settings.is_paper:
            stretch = np.arange(len(real)) // SERVED_STRETCH
            some = real[stretch % (len(real) // MOST_SERVED_ROWS + 1) == 0]
            parts += as_served(dataset.flows, some, self.served_kinds)
        return Framed.joined(parts)

    def outcome(self, variant: Variant, title: str, split: Split) -> Outcome:
        rows, run = self.rows, self.rows.run
        (names, x), hosts = rows.columns(split), _hosts(rows)
        data, pool = (
            x if run.settings.is_paper else rows_of(rows.dataset),
            pool_of(rows.dataset, x, rows.y, split.train),
        )
        kinds, bits = np.array(self.served_kinds), np.array([kind_bits(each) for each in self.kinds])
        validation, test = (
            self._cut(data, rows.y, hosts, each, np.array([FRAME_ROWS])) for each in split[1:]
        )
        validating = FrameSamples(validation, rows.y, bits, kinds, 0)

        def task_with(extra: Extra) -> Task:
            like, new = split.train[extra.like], extra.x
            if not run.settings.is_paper:
                new = data[like]
                as_bytes(new)[:, OWN_AT:] = np.rint(extra.x)
            y = np.concatenate([rows.y, rows.y[like]])
            frames = self._training(
                np.concatenate([data, new]), y, np.concatenate([hosts, hosts[like]]), split.train
            )
            held = len(validation) + len(test)
            taught = frames.targets(y)[frames.members >= 0]
            return Task(
                lambda: FlowNamer(
                    frames, held + len(frames), len(kinds), taught, len(rows.classes), variant.without
                ),
                FrameSamples(frames, y, bits, kinds, held),
                validating,
                loss=FlowNamer.loss,
                weight_decay=0.01,
            )

        frames = 2 * max(len(split.train) // FRAME_ROWS, 300 if run.settings.quick else FRAMES_WANTED)
        hyper = Hyper(
            LEARNING_RATE, BATCH, epochs_for(QUICK_STEPS if run.settings.quick else STEPS, BATCH, frames)
        )
        learnt = learn(run, f"{variant.name}, {title}", task_with, pool, Plan(hyper, BALANCE))
        testing = FrameSamples(test, rows.y, bits, kinds, len(validation))
        network = learnt.fitted.network
        return Outcome(learnt, names, *(_in_row_order(network, each) for each in (validating, testing)))
