"""What both protocols of the ``mig`` recipe share: the network's variants, and how one is fitted."""

from typing import NamedTuple

import numpy as np
import torch

from flowsight.capture.errors import InputError
from flowsight.models.mig import Mig
from flowsight.service.hosts.graph import BETA
from flowsight.training.datasets.dataset import BENIGN
from flowsight.training.manifest import Labelled
from flowsight.training.recipes.figures import Tested, merit
from flowsight.training.recipes.fit import Hyper, Task, cross_entropy
from flowsight.training.recipes.host_graphs import Graphs
from flowsight.training.recipes.learn import Learnt, Plan, learn
from flowsight.training.recipes.run import Run

CLASSES = [BENIGN, "attacker"]


class Variant(NamedTuple):
    name: str
    beta: float | None = BETA
    by_cnn: bool = False
    with_gcn: bool = True


MIG = Variant("MIG")
RIVALS = [
    Variant("MLP, mean pooling, GCN", beta=None),
    Variant("CNN, inference, GCN", by_cnn=True),
    Variant("MLP, inference, no GCN", with_gcn=False),
]


def _balanced_likelihood(tested: Tested) -> float:
    """A validation fold has so few attackers that F1 would move in steps."""
    logs = np.log(tested.probabilities[np.arange(len(tested.truth)), tested.truth].clip(0.01))
    return float(np.mean([logs[tested.truth == label].mean() for label in np.unique(tested.truth)]))


def learn_hosts(
    run: Run, title: str, variant: Variant, train: Graphs, validation: Graphs, hyper: Hyper
) -> Learnt:
    if not (counts := train.counts())[1]:
        raise InputError("there is no attacker among the hosts to train on")
    weights, features = torch.tensor(counts.clip(1) ** -0.5).float(), train.examples[0].graph.flows.shape[1]
    return learn(
        run,
        f"{variant.name}, {title}",
        lambda extra: Task(
            lambda: Mig(features, variant.by_cnn, variant.with_gcn),
            train.with_extra(extra),
            validation,
            lambda network, inputs, targets: cross_entropy(
                network(*inputs), targets, weights.to(targets.device)
            ),
            merit if run.settings.is_paper else _balanced_likelihood,
            weight_decay=0.05,
        ),
        train.pool(),
        Plan(hyper),
    )


def is_a_crowd(source: Labelled) -> bool:
    """Its addresses are forged or countless, and would outnumber all other attackers."""
    return bool(source.kinds) and not source.attackers
