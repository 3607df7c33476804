"""Makes a flow classifier the checkpoint's ``flows`` part, which scores files that have no addresses."""

import numpy as np
import torch

from flowsight.capture.jit import Array
from flowsight.models.checkpoint import NORMAL
from flowsight.models.features import FLOW_FEATURES
from flowsight.models.flow_network import Merged
from flowsight.models.kinds import Kind
from flowsight.models.parts import FLOWS
from flowsight.training.datasets.dataset import BENIGN, Dataset
from flowsight.training.evaluation import HIGHEST_THRESHOLD
from flowsight.training.recipes.rowwise import Outcome
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.splits import way_to_split

FALSE_SHARE = 0.01  # of benign validation flows, at most


def _groups(kinds: list[tuple[Kind, ...]]) -> tuple[list[tuple[Kind, ...]], list[int]]:
    """The distinct first kinds, none first, and each class's place among them."""
    distinct = sorted({each[:1] for each in kinds})
    return distinct, [distinct.index(each[:1]) for each in kinds]


def targets(run: Run, dataset: Dataset) -> tuple[list[str], list[tuple[Kind, ...]], Array]:
    """Classes, their kinds and each row's. Sources name an attack differently, so across them kinds are the classes."""
    if way_to_split(dataset, run.settings) != "source":
        return dataset.classes, dataset.kinds, dataset.labels
    kinds, groups = _groups(dataset.kinds)
    return [BENIGN, *(kind.label for (kind,) in kinds[1:])], kinds, np.array(groups)[dataset.labels]


def save_flow_part(run: Run, outcome: Outcome, kinds: list[tuple[Kind, ...]], result: Result) -> None:
    truth, probabilities = outcome.validated
    benign = 1 - probabilities[truth == 0, 0]
    allowed = np.quantile(benign, 1 - FALSE_SHARE, method="higher") + 1e-4 if len(benign) else 0
    threshold = round(float(np.clip(allowed, 0.5, HIGHEST_THRESHOLD)), 4)
    distinct, groups = _groups(kinds)
    example = torch.zeros((3, len(FLOW_FEATURES)), dtype=torch.uint8)
    run.save_part(
        FLOWS,
        Merged(outcome.learnt.fitted.network, groups),
        {"features": example},
        [NORMAL, *(kind.label for (kind,) in distinct[1:])],
        list(FLOW_FEATURES),
        threshold,
    )
    result.facts["flow_by_flow_threshold"] = threshold
