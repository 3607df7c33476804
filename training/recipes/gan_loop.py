"""The ``gan-loop`` recipe: an MLP, retrained with a GAN's rows for each class that falls short."""

import re
from dataclasses import replace

import numpy as np

from flowsight.models.flow_network import FlowMlp
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.dialects import as_addressless_rows
from flowsight.training.recipes.baselines import FOREST
from flowsight.training.recipes.columns import Columns, address_bits, metered, min_max, published
from flowsight.training.recipes.fit import Hyper
from flowsight.training.recipes.flow_by_flow import save_flow_part, targets
from flowsight.training.recipes.learn import Plan, batch_for, epochs_for
from flowsight.training.recipes.rowwise import Learner, Rowwise, sized
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.settings import Settings

BATCH, LEARNING_RATE = 1024, 0.003  # the paper's batch, and three times its rate
STEPS, QUICK_STEPS = 6000, 400
_RIVALS = {"none": "MLP alone", "smote": "MLP with smote", "mf-cgan": "MLP with mf-cgan"}
_PORT = re.compile(r"(?i)(^|[ _]|^[sd]s?)port$|_p$")


def _paper_columns(dataset: Dataset) -> Columns:
    columns = min_max(published(dataset, one_hot=True))
    columns = columns.only(np.array([not _PORT.search(name) for name in columns.names]))
    return columns.beside(address_bits(dataset)) if dataset.has_addresses else columns


def _metered_columns(dataset: Dataset, seed: int) -> Columns:
    """The network is to score files without addresses, so half of the captures' flows are as those have them."""
    random, is_capture = (
        np.random.default_rng(seed),
        np.array([not each.labels_rows for each in dataset.sources]),
    )
    columns = metered(dataset)
    if len(chosen := np.flatnonzero(is_capture[dataset.source] & (random.random(len(dataset)) < 0.5))):
        columns.x[chosen] = metered(
            replace(dataset, flows=as_addressless_rows(dataset.flows[chosen], random))
        ).x
    return columns


def learners_for(settings: Settings, classes: int, rows: int) -> list[Learner]:
    """The chosen way to balance, then with ``compare`` the rivals that are not that way."""
    batch, chosen = batch_for(rows, BATCH), settings.balance or "gan-loop"
    hyper = Hyper(LEARNING_RATE, batch, epochs_for(QUICK_STEPS if settings.quick else STEPS, batch, rows))
    own = Learner(f"MLP with {chosen}", lambda x: FlowMlp(x, classes), Plan(hyper, "gan-loop"))
    rivals = [
        replace(own, name=name, settings={"balance": way}) for way, name in _RIVALS.items() if way != chosen
    ]
    return [own, *rivals * settings.compare]


def train(run: Run, dataset: Dataset) -> Result:
    settings = run.settings
    dataset, notes = sized(run, dataset)
    columns = _paper_columns(dataset) if settings.is_paper else _metered_columns(dataset, settings.seed)
    classes, kinds, y = targets(run, dataset)
    learners = learners_for(settings, len(classes), len(y))
    rows = Rowwise(run, dataset, classes, y, lambda _: columns)
    result, outcomes = rows.study(learners, [FOREST])
    result.notes += notes
    if not settings.is_paper:
        save_flow_part(run, rows.to_keep(learners[0], outcomes), kinds, result)
        return result
    run.save_for_the_record(outcomes[0].learnt.fitted.network, classes, columns.names)
    result.notes += [
        "Both addresses are features, and in a test bed they give the class away."
    ] * dataset.has_addresses
    return result
