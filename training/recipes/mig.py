"""The ``mig`` recipe: which hosts are attacking, from their flows and the graph of who talked to whom."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from flowsight.capture.addresses import Address
from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array
from flowsight.models.parts import HOSTS
from flowsight.service.hosts.graph import BETA, HOST_FEATURES, host_graph, link
from flowsight.service.hosts.risk import at_one_half, suspects
from flowsight.service.incidents.findings import text_of
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes.baselines import BOOSTING, baseline
from flowsight.training.recipes.figures import Tested
from flowsight.training.recipes.fit import IGNORED, Hyper, predict
from flowsight.training.recipes.host_figures import (
    Judged,
    best_threshold,
    f1_by_source,
    mean_f1,
    pooled_f1,
    together,
)
from flowsight.training.recipes.host_graphs import Example, Graphs
from flowsight.training.recipes.host_learning import CLASSES, MIG, RIVALS, Variant, is_a_crowd, learn_hosts
from flowsight.training.recipes.learn import Learnt
from flowsight.training.recipes.mig_paper import train_by_the_paper
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.sites import (
    Site,
    can_be_laid,
    laid_together,
    recordings,
    require_hosts,
    windows,
)
from flowsight.training.recipes.survey import Fold, Seen, Survey, verdict

RULE, INCIDENT = "Highest frame score (the rule)", "Named by an incident"
MIXES_A_SOURCE, FEWEST_MIXES = 8, 2
HYPER = Hyper(0.005, 16, 20)
_EXAMPLE = (
    [(0, at % 2) for at in range(7)],
    [(1, at % 3) for at in range(7)],
)  # the ends of a graph to export with
_MEASURES = (
    "Mean F1 is over the sources that have attackers. In pooled F1 every source weighs the same, and the false "
    "hosts of benign sources count too. Where captures are split by source, each is tested alone and each attack "
    "also among benign hosts of its fold; captures of a crowd's attack are left out. An attacker that the detector "
    "never suspects counts as missed. Every threshold comes from validation data."
)
_CANNOT_ERR = (
    "The detector suspects no benign host of the test, so a network that accuses every suspect would pass."
)


def sites_of(run: Run, dataset: Dataset) -> list[Site]:
    """Each capture alone, and each attack among benign hosts of its fold, about as often for every source."""
    recorded = [each for each in recordings(run, dataset) if not is_a_crowd(each.capture)]
    sites, random = [each.alone() for each in recorded], np.random.default_rng(run.settings.seed)
    captures = Counter(each.capture.source for each in recorded if each.attacks)
    for attack in (each for each in recorded if each.attacks and len(each.movable)):
        fellows = can_be_laid(recorded, attack.capture.fold, attack.capture.is_tested)
        benign = [each for each in fellows if not each.attacks]
        mixes = max(math.ceil(MIXES_A_SOURCE / captures[attack.capture.source]), FEWEST_MIXES)
        for _ in range(bool(benign) * (FEWEST_MIXES if run.settings.quick else mixes)):
            sites.append(laid_together([attack], [benign[random.integers(len(benign))]], random))
    return sites + [site for site in windows(run, dataset) if not is_a_crowd(site.source)]


class _Hosts:
    """Some sites' hosts: those that the network judges, in the order of their nodes, and then the others."""

    def __init__(self, seen: Sequence[Seen], beta: float | None = BETA, everyone: bool = False) -> None:
        examples, shown, unseen = [], list[tuple[Seen, Address]](), list[tuple[Seen, Address]]()
        for each in seen:
            judged, attackers = (
                set(each.profiles) if everyone else suspects(each.profiles, 0),
                each.site.attackers,
            )
            unseen += [(each, host) for host in sorted(attackers | set(each.profiles)) if host not in judged]
            if judged:
                nodes, graph = host_graph(each.profiles, 0, beta)
                labels = [int(host in attackers) if host in judged else IGNORED for host in nodes]
                examples.append(Example(graph, np.array(labels)))
                shown += [(each, host) for host in nodes if host in judged]
        self.graphs, self._shown, self._hosts = Graphs(examples), shown, shown + unseen
        self._sites = Counter(each.site.source.source for each in seen)

    def judged(self, scores: Array | Sequence[float]) -> Judged:
        sites = [each.site for each, _ in self._hosts]
        return Judged(
            np.array([host in each.site.attackers for each, host in self._hosts], bool),
            np.pad(np.array(scores, np.float64), (0, len(sites) - len(scores))),
            np.array([site.source.source for site in sites], np.str_),
            np.array([1 / self._sites[site.source.source] for site in sites]),
            np.array([site.is_mixed for site in sites], bool),
        )

    def by_rule(self) -> Judged:
        """With the detector's threshold at one half, where the others' starts too."""
        scores = [
            at_one_half(np.array(each.profiles[host].score_at(0)), each.threshold)
            for each, host in self._shown
        ]
        return self.judged(np.array(scores))

    def by_incidents(self) -> Judged:
        return self.judged(
            [any(one.attacker == text_of(host) for one in each.incidents) for each, host in self._shown]
        )


def _taught(seen: Sequence[Seen], beta: float | None = BETA) -> Graphs:
    """The suspects, or where they are all guilty or all innocent, every host that has a profile."""
    graphs = _Hosts(seen, beta).graphs
    return graphs if graphs.counts().all() else _Hosts(seen, beta, everyone=True).graphs


class _Outcome(NamedTuple):
    validated: Judged
    tested: Judged
    learnt: Learnt | None = None

    @property
    def decided(self) -> Judged:
        """The test's scores, moved so that the threshold which validation chose is at one half."""
        return self.tested._replace(score=at_one_half(self.tested.score, best_threshold(self.validated)))


def _outcome(run: Run, method: Variant | str, number: int, fold: Fold) -> _Outcome:
    beta = method.beta if isinstance(method, Variant) else BETA
    validation, test = (_Hosts(part, beta) for part in fold[1:])
    if method in (RULE, INCIDENT):
        judge = _Hosts.by_rule if method == RULE else _Hosts.by_incidents
        return _Outcome(judge(validation), judge(test))
    train, learnt = _taught(fold.train, beta), None
    if isinstance(method, Variant):
        learnt = learn_hosts(run, f"fold {number + 1}", method, train, validation.graphs or train, HYPER)

    def judged(hosts: _Hosts) -> Judged:
        if not hosts.graphs:
            return hosts.judged([])
        if learnt:
            return hosts.judged(predict(learnt.fitted.network, hosts.graphs).probabilities[:, 1])
        return hosts.judged(
            baseline(run, BOOSTING, train.statistics(), hosts.graphs.statistics(), 2).probabilities[:, 1]
        )

    return _Outcome(judged(validation), judged(test), learnt)


def _figures(name: str, judged: Judged) -> dict[str, Any]:
    figures = {"mean_f1": mean_f1(judged), "pooled_f1": pooled_f1(judged)}
    if judged.is_mixed.any():
        figures["mean_f1_unmixed"] = mean_f1(judged.only(~judged.is_mixed))
    flagged = judged.score >= 0.5
    counts = {"missed": judged.truth & ~flagged, "false": flagged & ~judged.truth}
    rounded = {key: round(value, 4) for key, value in figures.items()}
    return {"model": name} | rounded | {key: int(each.sum()) for key, each in counts.items()}


def _save(run: Run, survey: Survey, outcomes: Sequence[_Outcome], beats_the_rule: bool) -> None:
    """With several folds it learns from all sites, and its threshold is that of their validations together."""
    learnt, example = outcomes[0].learnt, link(np.zeros((7, len(HOST_FEATURES)), np.float32), *_EXAMPLE)[1]
    assert learnt
    if len(outcomes) > 1:
        graphs = _taught(survey.everything())
        learnt = learn_hosts(run, "all folds", MIG, graphs, graphs, HYPER)
    inputs = {name: torch.from_numpy(each) for name, each in example._asdict().items()}
    threshold = best_threshold(together([each.validated for each in outcomes]))
    run.save_part(HOSTS, learnt.fitted.network, inputs, CLASSES, HOST_FEATURES, threshold, beats_the_rule)


def _deployable(run: Run, dataset: Dataset) -> Result:
    survey = Survey(run, dataset, sites_of(run, dataset))
    methods: list[Variant | str] = [MIG, *RIVALS * run.settings.compare, BOOSTING, RULE, INCIDENT]
    done = survey.compare(methods, _outcome)
    decided = {
        method if isinstance(method, str) else method.name: [each.decided for each in outcomes]
        for method, outcomes in zip(methods, done, strict=True)
    }
    if not all(len(each.truth) for each in decided[RULE]):
        raise InputError("no host of the test starts three flows, which a profile needs")
    own, rule = together(decided[MIG.name]), together(decided[RULE])
    can_err = bool(rule.score[~rule.truth].any())
    beats_the_rule = can_err and pooled_f1(own) > pooled_f1(rule) and mean_f1(own) >= mean_f1(rule)
    _save(run, survey, done[0], beats_the_rule)
    by_rule, learnt = f1_by_source(rule), done[0][0].learnt
    assert learnt
    tables = {
        SIDE_BY_SIDE: [_figures(name, together(each)) for name, each in decided.items()],
        "Host F1 by held-out source": [
            {"source": source, "network": round(f1, 4), "rule": round(by_rule[source], 4)}
            for source, f1 in f1_by_source(own).items()
        ],
    }
    tested = [
        Tested(each.truth.astype(np.int64), np.column_stack([1 - each.score, each.score]))
        for each in decided[MIG.name]
    ]
    notes = [_MEASURES, *[_CANNOT_ERR] * (not can_err), verdict(beats_the_rule), *survey.notes]
    facts = learnt.facts | {"features": HOST_FEATURES, "beats_the_rule": beats_the_rule}
    return Result("hosts", CLASSES, tested, tables | learnt.tables, facts, notes)


def train(run: Run, dataset: Dataset) -> Result:
    require_hosts(dataset, needs_times=not run.settings.is_paper)
    return (train_by_the_paper if run.settings.is_paper else _deployable)(run, dataset)
