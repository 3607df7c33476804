"""The simulated attacks and work, as frames. They stand in for the training captures, which users do not have."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.models.scoring import write_probabilities
from flowsight.training.examples import Examples, examples_of
from flowsight.training.manifest import Labelled
from flowsight.training.mixing import overlay, subject
from flowsight.training.scenarios import Scenario, simulate, simulated_captures
from flowsight.training.variations import metered, vary

WORK_RUNS = 400
AMONG_WORK = 0.25  # the share of runs whose host does other work too


class Linked(NamedTuple):
    """Frames, each with a graph of others among them."""

    pixels: Array
    open_kinds: Array
    graphs: Array  # [frame, node]: places among the frames
    adjacency: Array

    @classmethod
    def of(cls, examples: Examples) -> "Linked":
        graphs = np.arange(len(examples.ages))[:, None] - examples.ages
        return cls(examples.pixels, examples.open_kinds, graphs, examples.adjacency)

    @classmethod
    def joined(cls, parts: Sequence["Linked"]) -> "Linked":
        starts = np.cumsum([0, *(len(part.graphs) for part in parts[:-1])])
        moved = (part._replace(graphs=part.graphs + start) for part, start in zip(parts, starts, strict=True))
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def probabilities(self, model: Model) -> Array:
        """As the pipeline would give them."""
        adjacency = self.adjacency.astype(np.float32)
        nodes = model.runtime.encode(self.pixels)[0][self.graphs] * adjacency.diagonal(0, 1, 2)[..., None]
        probability, kind = np.empty(len(nodes)), np.empty(len(nodes), np.int64)
        logits = model.runtime.classify(nodes, adjacency)
        write_probabilities(logits, np.array(model.kinds, np.int64), self.open_kinds, probability, kind)
        return probability


def _runs(kinds: Sequence[Kind], runs_a_kind: int) -> Iterator[tuple[Labelled, Scenario]]:
    simulated = list(simulated_captures())
    for wanted, count in [*(((kind,), runs_a_kind) for kind in kinds), ((), WORK_RUNS)]:
        if scenarios := [each for each in simulated if each[0].kinds == wanted]:
            yield from (scenarios[at % len(scenarios)] for at in range(count))


def simulated_examples(kinds: Sequence[Kind], runs_a_kind: int, seed: Sequence[int]) -> Examples:
    """Their ``capture`` numbers the runs."""
    random, parts = np.random.default_rng(seed), list[Examples]()

    def flows_of(scenario: Scenario) -> Array:
        return metered(vary(simulate(scenario, random), random), "live", random)

    work = [scenario for capture, scenario in simulated_captures() if not capture.kinds]
    for number, (capture, scenario) in enumerate(_runs(kinds, runs_a_kind)):
        flows = flows_of(scenario)
        if random.random() < AMONG_WORK:
            host, end = subject(capture, flows)
            flows = overlay(flows, host, flows_of(work[random.integers(len(work))]), end, random)
        parts += examples_of(flows, capture, number, 0, kinds)
    return Examples.joined(parts)
