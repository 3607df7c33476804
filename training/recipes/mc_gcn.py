"""The ``mc-gcn`` recipe: frames of each originator's flows, balanced by MF-CGAN, through MC-GCN."""

from dataclasses import replace

import numpy as np
from sklearn import preprocessing

from flowsight.models.flow_network import FlowMlp
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes import resampling_study
from flowsight.training.recipes.baselines import FOREST
from flowsight.training.recipes.columns import (
    Columns,
    cleaned,
    least_correlated,
    metered,
    published,
    stratified,
    subset,
)
from flowsight.training.recipes.figures import Tested, row
from flowsight.training.recipes.fit import Hyper
from flowsight.training.recipes.flow_by_flow import save_flow_part, targets
from flowsight.training.recipes.flow_naming import HEAD_KNOTS, HEAD_WIDTH, FlowNamer
from flowsight.training.recipes.framer import BALANCE, LEARNING_RATE, QUICK_STEPS, STEPS, Framer, Variant
from flowsight.training.recipes.learn import Plan, balanced, batch_for, epochs_for
from flowsight.training.recipes.rowwise import (
    SIDE_BY_SIDE,
    Learner,
    Outcome,
    Rowwise,
    pool_of,
    sized,
    with_extra,
)
from flowsight.training.recipes.run import Result, Run
from flowsight.training.recipes.serving import save_detector

SAMPLED_SHARE, WHOLE_UP_TO, SELECTED = (
    0.2,
    10_000,
    50,
)  # a class of one file is sampled only past that many rows
AGREED = "MC-GCN, with classes named by both networks"
_DOUBT = 1e-4  # so that neither network has a veto
VARIANTS = (
    Variant("MC-GCN"),
    Variant("Without attention", "attention"),
    Variant("Without multi-scale convolution", "convolution"),
    Variant("Without balancing", "balancing"),
)


def _paper_columns(dataset: Dataset, seed: int) -> Columns:
    """The paper's three scalers, one after another. Clipping keeps what the last one blows up within half precision."""
    columns = least_correlated(published(dataset, one_hot=False), SELECTED, seed)
    x = preprocessing.robust_scale(
        preprocessing.normalize(preprocessing.StandardScaler().fit_transform(columns.x.astype(np.float64)))
    )
    return columns._replace(x=x.clip(-20, 20).astype(np.float32))


def _balanced_first(rows: Rowwise, columns: Columns) -> Rowwise:
    """The paper balances and then splits, so that synthetic rows are tested on."""
    run, everything = rows.run, np.arange(len(rows.y))
    if (method := run.settings.balance or BALANCE) == "gan-loop":
        return rows
    pool = pool_of(rows.dataset, columns.x, rows.y, everything)
    extra = balanced(run, pool, method)
    x, y = with_extra(pool, extra)
    dataset = subset(rows.dataset, np.concatenate([everything, extra.like]))
    return Rowwise(_unbalanced(run), dataset, rows.classes, y, lambda _: columns._replace(x=x))


def _unbalanced(run: Run) -> Run:
    return replace(run, settings=replace(run.settings, balance="none"))


def _rows_only(run: Run, rows: Rowwise) -> Learner:
    batch = batch_for(len(rows.y), 256)
    epochs = epochs_for(2 * QUICK_STEPS if run.settings.quick else 2 * STEPS, batch, len(rows.y))
    return Learner(
        "Rows only: no frame or graph",
        lambda x: FlowMlp(x, len(rows.classes), HEAD_WIDTH, HEAD_KNOTS),
        Plan(Hyper(LEARNING_RATE, batch, epochs)),
    )


def agreed(framed: Tested, alone: Tested) -> Tested:
    """The frames say whether a flow is an attack. Both networks name it, since each errs on other rare flows."""
    both = np.sqrt((framed.probabilities[:, 1:] + _DOUBT) * (alone.probabilities[:, 1:] + _DOUBT))
    benign = framed.probabilities[:, :1]
    return Tested(framed.truth, np.hstack([benign, (1 - benign) * both / both.sum(1, keepdims=True)]))


def train(run: Run, dataset: Dataset) -> Result:
    settings = run.settings
    if settings.is_paper:
        dataset = cleaned(stratified(dataset, SAMPLED_SHARE, WHOLE_UP_TO, settings.seed))
    dataset, notes = sized(run, dataset)
    columns = _paper_columns(dataset, settings.seed) if settings.is_paper else metered(dataset)
    classes, kinds, y = targets(run, dataset)
    real = Rowwise(run, dataset, classes, y, lambda _: columns)
    rows = _balanced_first(real, columns) if settings.is_paper else real
    rows_only, is_framed = _rows_only(run, rows), settings.is_paper or dataset.has_addresses
    if is_framed:
        rows_only = replace(rows_only, settings={"search": "none", "balance": "none", "epochs": None})
    result, alone = rows.study([rows_only], [FOREST])
    result.notes += notes
    if settings.compare:
        result.tables[resampling_study.TITLE] = resampling_study.compare_balancing(real)
    if not settings.is_paper:
        save_flow_part(run, rows.to_keep(rows_only, alone), kinds, result)
    if not is_framed:
        result.notes.append("Frames need addresses, so only the flow-by-flow network was trained.")
        return result

    framer, plain = Framer(rows, kinds), Framer(replace(real, run=_unbalanced(run)), kinds)
    variants = VARIANTS[: None if settings.compare else 1]

    def outcome(variant: Variant, fold: int) -> Outcome:
        own = plain if variant.without == "balancing" else framer
        return own.outcome(variant, f"fold {fold + 1}", own.rows.splits[fold])

    done = run.by_fold("MC-GCN", variants, len(alone), outcome)
    tested, learnt = [[each.tested for each in folds] for folds in done], done[0][0].learnt
    result.tested, result.facts = tested[0], result.facts | learnt.facts
    result.tables[SIDE_BY_SIDE][:0] = map(row, [each.name for each in variants], tested)
    result.tables |= learnt.tables
    network = learnt.fitted.network
    assert isinstance(network, FlowNamer)
    if settings.is_paper:
        run.save_for_the_record(network, classes, columns.names)
        result.facts["synthetic_rows"] += len(rows.y) - len(y)
        result.notes.append(
            "Edges join frames of the same label. Scaling, selection and balancing came before the split, so the test "
            "holds synthetic rows, except without balancing."
        )
    else:
        result.tested = list(map(agreed, tested[0], [each.tested for each in alone]))
        result.tables[SIDE_BY_SIDE].insert(0, row(AGREED, result.tested))
        save_detector(real, network.served, framer.served_kinds, result)
    return result
