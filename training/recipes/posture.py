"""The ``posture`` recipe: MLP-GCN on the paper's task of classifying records, and on ours of grading windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import QuantileTransformer
from torch import Tensor, nn

from flowsight.capture.jit import Array
from flowsight.models.flow_network import Ramps
from flowsight.models.posture import VARIANTS, Posture
from flowsight.training.datasets.dataset import BENIGN, Dataset
from flowsight.training.recipes.baselines import BOOSTING, FOREST
from flowsight.training.recipes.columns import metered, min_max, most_important, published
from flowsight.training.recipes.fit import Hyper
from flowsight.training.recipes.learn import Plan, epochs_for
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE, Learner, Rowwise, sized
from flowsight.training.recipes.run import Result, Run

SELECTED, NEIGHBOURS = 50, 3
LEARNING_RATE, BATCH, WIDTH, KNOTS = 0.003, 256, 96, 24
STEPS, QUICK_STEPS = 6000, 150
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


class RecordGrader(nn.Module):
    """``[record, node, feature]`` → logits ``[record, class]``. Without a graph, node 0 stands alone."""

    def __init__(self, sample: Tensor, variant: str) -> None:
        super().__init__()
        self.ramps, self._nodes = Ramps(sample, KNOTS), 1 if variant == "MLP" else None
        self.dropout = nn.Dropout(0.1)
        self.posture = Posture(self.ramps.width + 1, 2, variant, WIDTH)

    def forward(self, nodes: Tensor) -> Tensor:
        x = self.ramps(nodes[:, : self._nodes])
        edges = torch.eye(x.shape[1], device=x.device).repeat(len(x), 1, 1)
        is_own = edges[:, :, :1].clone()
        edges[:, 0] = 1
        return self.posture(torch.cat([x, 8 * is_own], 2), edges)


def _records(run: Run, dataset: Dataset) -> Result:
    """Attack or benign, as in the paper's Table 1."""
    settings = run.settings
    dataset, notes = sized(run, dataset)
    y = (dataset.labels > 0).astype(np.int64)
    columns = min_max(published(dataset, one_hot=True)) if settings.is_paper else metered(dataset)
    if settings.is_paper:
        columns = most_important(columns, y, np.arange(len(y)), SELECTED, settings.seed)
    batch = min(BATCH, max(len(y) // 64, 8))
    hyper = Hyper(
        LEARNING_RATE, batch, epochs_for(QUICK_STEPS if settings.quick else STEPS, batch, len(y) * 7 // 10)
    )

    def learner(variant: str) -> Learner:
        plan = Plan(hyper, "smote")
        return Learner(
            variant, lambda x: RecordGrader(x, variant), plan, {"weight_decay": 0.05}, Neighbourhoods.of
        )

    rows = Rowwise(run, dataset, [BENIGN, "attack"], y, lambda _: columns)
    result, outcomes = rows.study(
        [learner(each) for each in VARIANTS[: None if settings.compare else 1]], [FOREST, BOOSTING]
    )
    why = "its flows had no addresses or times, so they made no windows of hosts to grade"
    run.save_for_the_record(outcomes[0].learnt.fitted.network, rows.classes, columns.names, why)
    result.notes += notes + ["Scaling and feature selection came before the split."] * settings.is_paper
    return result


def train(run: Run, dataset: Dataset) -> Result:
    if run.settings.is_paper or not (dataset.has_addresses and dataset.has_times):
        return _records(run, dataset)
    from flowsight.training.recipes.posture_levels import train_levels

    result = train_levels(run, dataset)
    if run.settings.compare:
        result.tables["The paper's task: each flow, attack or benign"] = _records(run, dataset).tables[
            SIDE_BY_SIDE
        ]
    return result
