"""The ``mc-gcn`` recipe: frames of each originator's flows, balanced by MF-CGAN, through MC-GCN."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn import preprocessing

from flowsight.capture.jit import Array
from flowsight.models.features import OWN_AT, as_bytes, to_rows
from flowsight.models.flow_network import FlowMlp
from flowsight.models.kinds import Kind
from flowsight.models.scoring import kind_bits
from flowsight.models.windows import FRAME_ROWS
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.recipes import resampling_study
from flowsight.training.recipes.balancing import Extra
from flowsight.training.recipes.baselines import FOREST
from flowsight.training.recipes.columns import (
    Columns,
    cleaned,
    least_correlated,
    metered,
    published,
    rows_of,
    stratified,
    subset,
)
from flowsight.training.recipes.figures import row
from flowsight.training.recipes.fit import Hyper, Task, predict
from flowsight.training.recipes.flow_by_flow import save_flow_part, targets
from flowsight.training.recipes.flow_naming import HEAD_KNOTS, HEAD_WIDTH, FlowNamer, FrameSamples
from flowsight.training.recipes.framing import Framed, as_served, by_label, by_originator, runs_of
from flowsight.training.recipes.learn import Plan, balanced, epochs_for, learn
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
from flowsight.training.recipes.splits import Split, at_most

SAMPLED_SHARE, WHOLE_UP_TO, SELECTED = (
    0.2,
    10_000,
    50,
)  # a class of one file is sampled only past that many rows
LEARNING_RATE, BATCH = 0.005, 32  # the paper's
STEPS, QUICK_STEPS = 2400, 150
BALANCE = "mf-cgan"
FRAMES_WANTED = 6000  # a small data set is cut in several ways to reach about this many
MOST_SERVED_ROWS = 200_000


class Variant(NamedTuple):
    name: str
    without: str = ""


VARIANTS = (
    Variant("MC-GCN"),
    Variant("Without attention", "attention"),
    Variant("Without multi-scale convolution", "convolution"),
    Variant("Without balancing", "balancing"),
)


def _paper_columns(dataset: Dataset, seed: int) -> Columns:
    """The paper's three scalers, one after another. Clipping keeps what the last one blows up within half precision."""
    columns = least_correlated(published(dataset, one_hot=False), SELECTED, seed)
    x = preprocessing.robust_scale(preprocessing.normalize(preprocessing.scale(columns.x.astype(np.float64))))
    return columns._replace(x=x.clip(-20, 20).astype(np.float32))


def _hosts(rows: Rowwise) -> Array:
    """Of each row. The paper has no rule for a file without addresses, so there its classes stand in for them."""
    dataset = rows.dataset
    if not dataset.has_addresses:
        return rows.y.astype(np.int64)
    keys = dataset.flows["src_hi"] * 0x2545F4914F6CDD1D + dataset.flows["src_lo"] * 0x10001F + dataset.source
    return np.unique(keys, return_inverse=True)[1]


@dataclass(frozen=True)
class Framer:
    rows: Rowwise
    kinds: list[tuple[Kind, ...]]  # of each class

    @property
    def served_kinds(self) -> list[Kind]:
        return sorted({each[0] for each in self.kinds[1:]})

    def _cut(self, data: Array, y: Array, hosts: Array, chosen: Array, sizes: Array) -> Framed:
        members = runs_of(hosts[chosen], chosen, sizes)
        return by_label(data, members, y) if self.rows.run.settings.is_paper else by_originator(data, members)

    def _training(self, data: Array, y: Array, hosts: Array, real: Array) -> Framed:
        """Whole frames, then shorter ones of all rows or of some, then the frames that the service would make."""
        settings, dataset = self.rows.run.settings, self.rows.dataset
        random, whole = np.random.default_rng(settings.seed), np.array([FRAME_ROWS])
        synthetic = np.arange(len(dataset), len(y))
        parts = [self._cut(data, y, hosts, each, whole) for each in (real, synthetic) if len(each)]
        for number in range(1 if settings.quick else min(FRAMES_WANTED // len(parts[0]), 8)):
            some = at_most(real, y, max(len(real) >> number % 4 * 2, 1), number)
            parts.append(self._cut(data, y, hosts, some, random.integers(4, FRAME_ROWS + 1, 16)))
        if not settings.is_paper:
            some = (
                real
                if len(real) <= MOST_SERVED_ROWS
                else real[np.arange(len(real)) // 2000 % (len(real) // MOST_SERVED_ROWS + 1) == 0]
            )
            served = to_rows(dataset.flows[some])
            for part in as_served(served, np.arange(len(some)), self.served_kinds):
                parts.append(replace(part, members=np.where(part.members >= 0, some[part.members], -1)))
        return Framed.joined(parts)

    def outcome(self, variant: Variant, title: str, split: Split) -> Outcome:
        rows, run = self.rows, self.rows.run
        (names, x), hosts = rows.columns(split), _hosts(rows)
        data, pool = (
            x if run.settings.is_paper else rows_of(rows.dataset),
            pool_of(rows.dataset, x, rows.y, split.train),
        )
        kinds, bits = np.array(self.served_kinds), np.array([kind_bits(each) for each in self.kinds])
        validation, test = (
            self._cut(data, rows.y, hosts, each, np.array([FRAME_ROWS])) for each in split[1:]
        )
        validating = FrameSamples(validation, rows.y, bits, kinds, 0)

        def task_with(extra: Extra) -> Task:
            like, new = split.train[extra.like], extra.x
            if not run.settings.is_paper:
                new = data[like]
                as_bytes(new)[:, OWN_AT:] = np.rint(extra.x)
            y = np.concatenate([rows.y, rows.y[like]])
            frames = self._training(
                np.concatenate([data, new]), y, np.concatenate([hosts, hosts[like]]), split.train
            )
            held = len(validation) + len(test)
            taught = frames.targets(y)[frames.members >= 0]
            return Task(
                lambda: FlowNamer(
                    frames, held + len(frames), len(kinds), taught, len(rows.classes), variant.without
                ),
                FrameSamples(frames, y, bits, kinds, held),
                validating,
                loss=lambda network, inputs, targets: FlowNamer.loss(network, inputs, targets),  # type: ignore[arg-type]
                weight_decay=0.01,
            )

        frames = max(len(split.train) // FRAME_ROWS, 500 if run.settings.quick else FRAMES_WANTED)
        hyper = Hyper(
            LEARNING_RATE, BATCH, epochs_for(QUICK_STEPS if run.settings.quick else STEPS, BATCH, frames)
        )
        learnt = learn(run, f"{variant.name}, {title}", task_with, pool, Plan(hyper, BALANCE))
        testing = FrameSamples(test, rows.y, bits, kinds, len(validation))
        return Outcome(
            learnt, names, *(predict(learnt.fitted.network, each) for each in (validating, testing))
        )


def _balanced_first(rows: Rowwise, columns: Columns) -> Rowwise:
    """The paper balances and then splits, so that synthetic rows are tested on."""
    run, everything = rows.run, np.arange(len(rows.y))
    if (method := run.settings.balance or BALANCE) == "gan-loop":
        return rows
    pool = pool_of(rows.dataset, columns.x, rows.y, everything)
    extra = balanced(run, "all rows", pool, method)
    x, y = with_extra(pool, extra)
    dataset = subset(rows.dataset, np.concatenate([everything, extra.like]))
    return Rowwise(_unbalanced(run), dataset, rows.classes, y, lambda _: columns._replace(x=x))


def _unbalanced(run: Run) -> Run:
    return replace(run, settings=replace(run.settings, balance="none"))


def _rows_only(run: Run, rows: Rowwise) -> Learner:
    batch = min(256, max(len(rows.y) // 64, 8))
    epochs = epochs_for(2 * QUICK_STEPS if run.settings.quick else 2 * STEPS, batch, len(rows.y))
    return Learner(
        "Rows only: no frame or graph",
        lambda x: FlowMlp(x, len(rows.classes), HEAD_WIDTH, HEAD_KNOTS),
        Plan(Hyper(LEARNING_RATE, batch, epochs)),
    )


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

    plain = Framer(replace(real, run=_unbalanced(run)), kinds)
    framers = {
        each: plain if each.without == "balancing" else Framer(rows, kinds)
        for each in VARIANTS[: None if settings.compare else 1]
    }
    splits = {variant: framer.rows.splits for variant, framer in framers.items()}
    jobs = [(variant, fold) for variant in framers for fold in range(len(splits[variant]))]
    done = run.each(
        "MC-GCN",
        lambda job: framers[job[0]].outcome(job[0], f"fold {job[1] + 1}", splits[job[0]][job[1]]),
        jobs,
    )
    tested = {
        each: [one.tested for job, one in zip(jobs, done, strict=True) if job[0] == each] for each in framers
    }
    result.tested, result.facts = tested[VARIANTS[0]], result.facts | done[0].learnt.facts
    result.tables[SIDE_BY_SIDE][:0] = [row(each.name, folds) for each, folds in tested.items()]
    result.tables |= done[0].learnt.tables
    network = done[0].learnt.fitted.network
    assert isinstance(network, FlowNamer)
    if settings.is_paper:
        run.save_for_the_record(network, classes, columns.names)
        result.facts["synthetic_rows"] += len(rows.y) - len(y)
        result.notes.append(
            "Edges join frames of the same label. Scaling, selection and balancing came before the split, so the test "
            "holds synthetic rows, except without balancing."
        )
    else:
        save_detector(real, network.served, framers[VARIANTS[0]].served_kinds, result)
    return result
