"""IP graphs with a label for each host, as samples to train on and as statistics for trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.service.hosts.graph import Graph
from flowsight.training.recipes.balancing import Extra, Pool
from flowsight.training.recipes.fit import IGNORED


class Example(NamedTuple):
    graph: Graph
    labels: Array  # [node]: 1 for an attacker, and IGNORED for a host that is not to be judged


def _as_one(examples: Sequence[Example]) -> Example:
    firsts = np.cumsum([0, *(len(each.labels) for each in examples)])
    moved = (
        graph._replace(ends=graph.ends + first, edges=graph.edges + first)
        for (graph, _), first in zip(examples, firsts, strict=False)
    )
    graph = Graph(*map(np.concatenate, zip(*moved, strict=True)))
    return Example(graph, np.concatenate([each.labels for each in examples]))


@dataclass(frozen=True)
class Graphs:
    examples: Sequence[Example]

    def __len__(self) -> int:
        return len(self.examples)

    def take(self, chosen: Array) -> Example:
        return _as_one([self.examples[at] for at in chosen])

    def counts(self) -> Array:
        """Of the other hosts, and of the attackers."""
        return np.array([sum(np.sum(each.labels == label) for each in self.examples) for label in (0, 1)])

    def _senders(self) -> Array:
        """The label of each flow's originator."""
        return np.concatenate([labels[graph.ends[:, 0]] for graph, labels in self.examples])

    def pool(self) -> Pool:
        """The flows of labelled hosts."""
        x, y = np.concatenate([each.graph.flows for each in self.examples]), self._senders()
        return Pool(x[y != IGNORED], y[y != IGNORED], np.empty((np.sum(y != IGNORED), 0), np.int8))

    def with_extra(self, extra: Extra) -> "Graphs":
        """A synthetic flow joins the pair of the flow that it is like, and they divide that one's shares."""
        if not len(extra.like):
            return self
        like, grown = np.flatnonzero(self._senders() != IGNORED)[extra.like], []
        for graph, labels in self.examples:
            is_own = (like >= 0) & (like < len(graph.flows))
            rows = np.concatenate([np.arange(len(graph.flows)), like[is_own]])
            shares = (graph.shares[rows] / np.bincount(rows)[rows, None]).astype(np.float32)
            flows = np.concatenate([graph.flows, extra.x[is_own]], dtype=np.float32)
            grown.append(Example(graph._replace(flows=flows, ends=graph.ends[rows], shares=shares), labels))
            like = like - len(graph.flows)
        return Graphs(grown)

    def statistics(self) -> tuple[Array, Array]:
        """Of each labelled host: its peers, and the count, mean and maximum of the flows sent and received."""
        graph, labels = _as_one(self.examples)
        columns = [graph.degrees]
        for hosts in graph.ends.T:
            counts = np.bincount(hosts, minlength=len(labels))
            total, highest = np.zeros((2, len(labels), graph.flows.shape[1]), np.float32)
            np.add.at(total, hosts, graph.flows)
            np.maximum.at(highest, hosts, graph.flows)
            columns += [counts, total / np.maximum(counts, 1)[:, None], highest]
        return np.column_stack(columns)[labels != IGNORED], labels[labels != IGNORED]
