"""MIG by its paper's protocol, on the data set's own columns."""

from collections.abc import Sequence

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.jit import Array
from flowsight.models.features import to_rows
from flowsight.service.hosts.graph import BETA, link
from flowsight.service.incidents.findings import addresses
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes.baselines import BOOSTING, baseline
from flowsight.training.recipes.columns import min_max, published, subset
from flowsight.training.recipes.figures import Tested, by_class, pooled, row
from flowsight.training.recipes.fit import IGNORED, Hyper, predict
from flowsight.training.recipes.host_graphs import Example, Graphs
from flowsight.training.recipes.host_learning import CLASSES, MIG, RIVALS, Variant, is_a_crowd, learn_hosts
from flowsight.training.recipes.learn import Learnt
from flowsight.training.recipes.rowwise import SIDE_BY_SIDE
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.splits import at_most, at_random, fold_count, places_in_class

PAPER_HYPER, PAPER_STEPS = Hyper(0.01, 1, 30), 5  # steps over the whole graph in an epoch
PAIR_FLOWS = 16  # the inference layer gives earlier ones no weight to speak of
PAPER_FLOWS, QUICK_FLOWS = 50_000, 10_000
FEW_ATTACKERS = 25


def _latest_of_pairs(run: Run, dataset: Dataset) -> tuple[Array, Array, set[Address]]:
    """The numbers and rows of the flows that make the paper's graph, and the attackers of all flows."""
    usable = np.flatnonzero(~np.array(list(map(is_a_crowd, dataset.sources)))[dataset.source])
    rows = to_rows(dataset.flows)
    network = np.array([at * (not each.labels_rows) for at, each in enumerate(dataset.sources)])[
        dataset.source
    ]
    rows["src_hi"] += network  # two captures' 192.168.1.1 are not one host
    rows["dst_hi"] += network
    ends = np.column_stack([rows[name] for name in ("src_hi", "src_lo", "dst_hi", "dst_lo")])
    pairs = np.unique(ends, axis=0, return_inverse=True)[1]
    later = places_in_class(pairs, -np.arange(len(pairs))) * np.bincount(pairs)[pairs]
    most = QUICK_FLOWS if run.settings.quick else PAPER_FLOWS
    kept = at_most(usable[later[usable] < PAIR_FLOWS], pairs, most, run.settings.seed)
    return kept, rows[kept], set(addresses(rows[usable[dataset.labels[usable] > 0]], "src"))


def train_by_the_paper(run: Run, dataset: Dataset) -> Result:
    """One graph, whose hosts are split at random."""
    settings, (kept, rows, attackers) = run.settings, _latest_of_pairs(run, dataset)
    columns = min_max(published(subset(dataset, kept), one_hot=True))
    variants = [MIG, *RIVALS * settings.compare]
    links = {
        beta: link(columns.x, addresses(rows, "src"), addresses(rows, "dst"), beta)
        for beta in {variant.beta for variant in variants}
    }
    labels = np.array([host in attackers for host in links[BETA][0]], np.int64)
    splits = at_random(labels, settings.seed)[: fold_count(settings, "random")]

    def showing(hosts: Array, beta: float | None = BETA, times: int = 1) -> Graphs:
        shown = np.full(len(labels), IGNORED)
        shown[hosts] = labels[hosts]
        return Graphs([Example(links[beta][1], shown)] * times)

    def outcome(variant: Variant, fold: int) -> tuple[Learnt, Tested]:
        train, validation, test = splits[fold]
        samples = showing(train, variant.beta, PAPER_STEPS), showing(validation, variant.beta)
        learnt = learn_hosts(run, f"fold {fold + 1}", variant, *samples, PAPER_HYPER)
        return learnt, predict(learnt.fitted.network, showing(test, variant.beta))

    done = run.by_fold("Training", variants, len(splits), outcome)
    tested = {
        variant.name: [each for _, each in folds] for variant, folds in zip(variants, done, strict=True)
    }
    x = showing(np.arange(len(labels))).statistics()[0]
    tested[BOOSTING] = [
        baseline(run, BOOSTING, (x[train], labels[train]), (x[test], labels[test]), 2)
        for train, _, test in splits
    ]
    learnt = done[0][0][0]
    run.save_for_the_record(learnt.fitted.network, CLASSES, columns.names)
    table = [row(name, folds) | {"host_f1": _attacker_f1(folds)} for name, folds in tested.items()]
    notes = ["A host is an attacker if it starts a flow that is labelled as an attack."]
    notes += [
        f"Of {len(dataset):,} flows, {len(kept):,} are in the graph: at most the last {PAIR_FLOWS} of a pair."
    ]
    notes += [f"Only {labels.sum()} hosts are attackers, so these figures say little."] * int(
        labels.sum() < FEW_ATTACKERS
    )
    facts = learnt.facts | {"hosts": len(labels), "attackers": int(labels.sum())}
    return Result("hosts", CLASSES, tested[MIG.name], {SIDE_BY_SIDE: table} | learnt.tables, facts, notes)


def _attacker_f1(folds: Sequence[Tested]) -> float:
    return round(float(by_class(pooled(folds))["f1"][1]), 5)
