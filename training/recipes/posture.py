"""The ``posture`` recipe: MLP-GCN on the paper's task of classifying records, and on ours of grading windows."""

import numpy as np

from flowsight.models.posture import VARIANTS
from flowsight.training.datasets.dataset import BENIGN, Dataset
from flowsight.training.recipes.baselines import BOOSTING, FOREST
from flowsight.training.recipes.columns import metered, min_max, most_important, published
from flowsight.training.recipes.fit import Hyper
from flowsight.training.recipes.learn import Plan, batch_for, epochs_for
from flowsight.training.recipes.posture_levels import train_levels
from flowsight.training.recipes.record_graphs import Neighbourhoods, RecordGrader
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE, Learner, Rowwise, sized
from flowsight.training.recipes.run import Result, Run

SELECTED, LEARNING_RATE, BATCH = 50, 0.003, 256
STEPS, QUICK_STEPS = 4500, 150


def _records(run: Run, dataset: Dataset) -> Result:
    """Attack or benign, as in the paper's Table 1."""
    settings = run.settings
    dataset, notes = sized(run, dataset)
    y = (dataset.labels > 0).astype(np.int64)
    columns = min_max(published(dataset, one_hot=True)) if settings.is_paper else metered(dataset)
    if settings.is_paper:
        columns = most_important(columns, y, SELECTED, settings.seed)
    batch = batch_for(len(y), BATCH)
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
    result = train_levels(run, dataset)
    if run.settings.compare and any(source.labels_rows for source in dataset.sources):
        result.tables["The paper's task: each flow, attack or benign"] = _records(run, dataset).tables[
            SIDE_BY_SIDE
        ]
    return result
