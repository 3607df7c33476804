"""MLP-GCN on single records, which have no graph of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import QuantileTransformer
from torch import Tensor, nn

from flowsight.capture.jit import Array
from flowsight.models.flow_network import Ramps
from flowsight.models.posture import Posture

NEIGHBOURS, WIDTH, KNOTS = 3, 96, 16
FEWEST_REPEATS, REPEAT_GAIN = 10, 4.0
MOST_CANDIDATES = 10_000  # training rows among which neighbours are sought


@dataclass(frozen=True)
class Neighbourhoods:
    """A record's graph: itself as node 0, and edges to it from the training rows nearest by rank. No label counts."""

    x: Array
    y: Array
    candidates: Array
    nearest: Array

    @classmethod
    def of(cls, train: Array, x: Array, y: Array) -> "Neighbourhoods":
        candidates = train[:: len(train) // MOST_CANDIDATES + 1]
        ranks = QuantileTransformer(n_quantiles=min(64, len(candidates)), subsample=None).fit(candidates)
        search = NearestNeighbors(n_neighbors=min(NEIGHBOURS + 1, len(candidates)), algorithm="brute")
        found = search.fit(ranks.transform(candidates)).kneighbors(ranks.transform(x), return_distance=False)
        return cls(x, y, candidates, found[:, 1:])  # for a training row, the nearest can be itself

    def __len__(self) -> int:
        return len(self.y)

    def take(self, chosen: Array) -> tuple[Sequence[Array], Array]:
        return [np.concatenate([self.x[chosen, None], self.candidates[self.nearest[chosen]]], 1)], self.y[
            chosen
        ]


class Repeats(nn.Module):
    """``[..., feature]`` → ``[..., width]``: a learnt vector for each value that a feature often has exactly, summed.

    A tool sends the same number of bytes every time, and one byte more is another tool.
    """

    values: Tensor

    def __init__(self, sample: Tensor, width: int) -> None:
        super().__init__()
        often = [
            values[counts >= FEWEST_REPEATS]
            for values, counts in (each.unique(return_counts=True) for each in sample.T)
        ]
        ends = [torch.cat([each, torch.tensor([torch.inf])]) for each in often]
        self.register_buffer("values", nn.utils.rnn.pad_sequence(ends, True, torch.inf))
        self.vectors = nn.EmbeddingBag(self.values.numel(), width, mode="sum")
        nn.init.normal_(self.vectors.weight, std=0.01)

    def forward(self, x: Tensor) -> Tensor:
        columns = x.flatten(0, -2).T.contiguous().float()
        places = torch.searchsorted(self.values, columns)
        is_known = self.values.gather(1, places) == columns
        places = places + torch.arange(len(places), device=x.device)[:, None] * self.values.shape[1]
        return self.vectors(
            places.T.contiguous(), per_sample_weights=REPEAT_GAIN * is_known.T.contiguous()
        ).unflatten(0, x.shape[:-1])


class RecordGrader(nn.Module):
    """``[record, node, feature]`` → logits ``[record, class]``. Without a graph, node 0 stands alone."""

    def __init__(self, sample: Tensor, variant: str) -> None:
        super().__init__()
        self.ramps, self.repeats = Ramps(sample, KNOTS), Repeats(sample, WIDTH)
        self.slopes, self._nodes = nn.Linear(self.ramps.width, WIDTH), 1 if variant == "MLP" else None
        self.embed = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Dropout(0.15))
        self.posture = Posture(WIDTH + 1, 2, variant, WIDTH)

    def forward(self, nodes: Tensor) -> Tensor:
        nodes = nodes[:, : self._nodes]
        x = self.embed((self.slopes(self.ramps(nodes)) + self.repeats(nodes)).flatten(0, 1)).unflatten(
            0, nodes.shape[:2]
        )
        edges = torch.eye(x.shape[1], device=x.device).repeat(len(x), 1, 1)
        is_own = edges[:, :, :1].clone()
        edges[:, 0] = 1
        return self.posture(torch.cat([x, 8 * is_own], 2), edges)
