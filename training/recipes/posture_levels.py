"""The posture network of the product: one of five levels for a window of a site's traffic."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from flowsight.capture.addresses import is_within
from flowsight.capture.jit import Array
from flowsight.models.parts import POSTURE
from flowsight.models.posture import VARIANTS, Posture
from flowsight.service.hosts.posture import (
    LEVELS,
    NODE_FEATURES,
    count_by_severity,
    is_background,
    level_of,
    severity_count,
    situation,
    value_of,
)
from flowsight.service.incidents.catalogue import CATALOGUE, Severity
from flowsight.service.incidents.findings import Subject, subject_of
from flowsight.service.incidents.home import PRIVATE_NETWORKS
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes.balancing import Extra, Pool
from flowsight.training.recipes.baselines import FOREST, baseline
from flowsight.training.recipes.figures import Tested, merit, pooled, row
from flowsight.training.recipes.fit import Hyper, Rows, Task, predict
from flowsight.training.recipes.learn import Learnt, Plan, learn
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.sites import (
    Recorded,
    Site,
    can_be_laid,
    laid_together,
    recordings,
    require_hosts,
    windows,
)
from flowsight.training.recipes.survey import Fold, Seen, Survey, verdict

RULE = "Severity count (the rule)"
SITES_A_FOLD, QUICK_SITES = 90, 24
ATTACKS = (0, 1, 0, 1, 1, 2, 3, 4, 6, 9, 12)  # in one site after another, so that every level occurs
OUTSIDERS = 0.4
HYPER, QUICK_EPOCHS = Hyper(0.003, 16, 40), 20
_BY_RULE = (
    "The levels come from a rule, not from people: each labelled attack of a window gets the severity of its kind, "
    "and the level is the severity count of those. The plain rule makes the same count of the incidents that were "
    "raised, so it errs only where the detector does."
)


def true_level(site: Site, with_background: bool = True) -> int:
    """The severity count of a detector that made no mistake."""
    severities: dict[Subject, Severity] = {}
    for kind, attacker, victim in site.attacks:
        is_from_home = attacker is not None and is_within(attacker, PRIVATE_NETWORKS)
        severity = CATALOGUE[kind].from_home if is_from_home else CATALOGUE[kind].from_outside
        if with_background or not is_background(severity, is_from_home):
            severities[subject_of(kind, attacker or (0, 0), victim or (0, 0))] = severity
    return level_of(severity_count(Counter(severities.values())))


def _drawn(recorded: Sequence[Recorded], count: int, random: Generator) -> list[Recorded]:
    """Every source is as likely as any other."""
    if not recorded:
        return []
    sizes = Counter(each.capture.source for each in recorded)
    chances = np.array([1 / len(sizes) / sizes[each.capture.source] for each in recorded])
    return [recorded[at] for at in random.choice(len(recorded), count, p=chances)]


def sites_of(run: Run, dataset: Dataset) -> list[Site]:
    recorded, random, sites = recordings(run, dataset), np.random.default_rng(run.settings.seed), []
    for group in sorted({(each.capture.fold, each.capture.is_tested) for each in recorded}):
        fellows = can_be_laid(recorded, *group)
        for number in range(QUICK_SITES if run.settings.quick else SITES_A_FOLD):
            attacks = _drawn(
                [each for each in fellows if each.attacks], ATTACKS[number % len(ATTACKS)], random
            )
            benign = _drawn(
                [each for each in fellows if not each.attacks], int(random.integers(1, 5)), random
            )
            if attacks or benign:
                sites.append(laid_together(attacks, benign, random, OUTSIDERS))
    return sites + windows(run, dataset)


class _Windows:
    """The network is taught the level without what the rule keeps for itself, and tested as it is served."""

    def __init__(self, seen: Sequence[Seen]) -> None:
        self._seen, self._situations = seen, [situation(each.profiles, each.incidents) for each in seen]
        self.nodes = np.stack([each.nodes for each in self._situations])
        self.adjacency = np.stack([each.adjacency for each in self._situations])
        self.taught = np.array([true_level(each.site, with_background=False) for each in seen])

    def samples(self, extra: Extra | None = None) -> Rows:
        """A synthetic row is the riskiest host of a copy of the window that it is like."""
        rows = np.concatenate([np.arange(len(self.taught)), extra.like if extra else np.empty(0, int)])
        nodes = self.nodes[rows]
        nodes[len(self.taught) :, 0] = extra.x if extra else 0
        return Rows([nodes, self.adjacency[rows]], self.taught[rows])

    def pool(self) -> Pool:
        return Pool(self.nodes[:, 0].copy(), self.taught, np.empty((len(self.taught), 0), np.int8))

    def statistics(self) -> tuple[Array, Array]:
        return np.hstack([self.nodes.sum(1), self.nodes.max(1)]), self.taught

    def _tested(self, values: Sequence[float]) -> Tested:
        truth = np.array([true_level(each.site) for each in self._seen])
        return Tested(truth, np.eye(len(LEVELS))[list(map(level_of, values))])

    def by_rule(self) -> Tested:
        return self._tested([severity_count(count_by_severity(each.incidents)) for each in self._seen])

    def served(self, predicted: Tested) -> Tested:
        return self._tested(list(map(value_of, predicted.probabilities, self._situations)))


class _Outcome(NamedTuple):
    tested: Tested
    learnt: Learnt | None = None


def _learn(run: Run, title: str, variant: str, train: _Windows, validation: _Windows) -> Learnt:
    return learn(
        run,
        f"{variant} of levels, {title}",
        lambda extra: Task(
            lambda: Posture(len(NODE_FEATURES), len(LEVELS), variant),
            train.samples(extra),
            validation.samples(),
            weight_decay=0.1,
        ),
        train.pool(),
        Plan(HYPER._replace(epochs=QUICK_EPOCHS) if run.settings.quick else HYPER),
    )


def _outcome(run: Run, method: str, number: int, fold: Fold) -> _Outcome:
    train, validation, test = map(_Windows, fold)
    if method == RULE:
        return _Outcome(test.by_rule())
    if method == FOREST:
        return _Outcome(
            test.served(baseline(run, FOREST, train.statistics(), test.statistics(), len(LEVELS)))
        )
    learnt = _learn(run, f"fold {number + 1}", method, train, validation)
    return _Outcome(test.served(predict(learnt.fitted.network, test.samples())), learnt)


def _row(name: str, folds: Sequence[Tested]) -> dict[str, object]:
    truth, chances = pooled(folds)
    return row(name, folds) | {
        "within_one_level": round(float(np.mean(abs(chances.argmax(1) - truth) <= 1)), 5)
    }


def train_levels(run: Run, dataset: Dataset) -> Result:
    require_hosts(dataset)
    survey = Survey(run, dataset, sites_of(run, dataset))
    folds, methods = survey.folds, [VARIANTS[0], *[*VARIANTS[1:], FOREST] * run.settings.compare, RULE]
    done = survey.compare(methods, _outcome)
    tested = [[each.tested for each in outcomes] for outcomes in done]
    beats_the_rule = merit(pooled(tested[0])) > merit(pooled(tested[-1]))
    first = kept = done[0][0].learnt
    assert first and kept
    if len(folds) > 1:
        everything = _Windows(survey.everything())
        kept = _learn(run, "all folds", VARIANTS[0], everything, everything)
    nodes, adjacency = map(torch.from_numpy, _Windows(folds[0].test[:1] * 3).samples().inputs)
    inputs = {"nodes": nodes, "adjacency": adjacency}
    run.save_part(POSTURE, kept.fitted.network, inputs, LEVELS, NODE_FEATURES, beats_the_rule=beats_the_rule)
    tables = {SIDE_BY_SIDE: list(map(_row, methods, tested))} | first.tables
    facts = first.facts | {"features": NODE_FEATURES, "beats_the_rule": beats_the_rule}
    return Result(
        "windows", LEVELS, tested[0], tables, facts, [_BY_RULE, verdict(beats_the_rule), *survey.notes]
    )
