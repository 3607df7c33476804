"""Cross-validation by source.

Each fold is tested by a model that never saw it, at a threshold chosen with models that never saw it either.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN, WIDTH
from flowsight.models.runtime import Model
from flowsight.models.torch_runtime import TorchRuntime
from flowsight.training import office, trials
from flowsight.training.dialect_trials import dialect_trials
from flowsight.training.dialects import MASKS
from flowsight.training.evaluation import (
    BUDGETS,
    FALSE_ALARM_BUDGET,
    Outcome,
    Trace,
    alarm_level,
    choose_threshold,
    judge,
    summarise,
    trace,
)
from flowsight.training.examples import Examples, build_examples
from flowsight.training.fitting import Schedule, fit, training_frames
from flowsight.training.journal import Journal
from flowsight.training.material import Material
from flowsight.training.mixing import joined
from flowsight.training.parallel import each
from flowsight.training.scorecard import scorecard
from flowsight.training.trials import Test
from flowsight.training.variations import Traffic

Folds = frozenset[int]


class HeldOut(NamedTuple):
    traces: list[Trace]
    inner_levels: dict[int, list[float]]  # for each fold, the other folds' benign alarm levels

    def threshold(self, fold: int, budget: float = FALSE_ALARM_BUDGET) -> float:
        return choose_threshold(self.inner_levels[fold], budget)

    def outcomes(self, budget: float = FALSE_ALARM_BUDGET) -> list[Outcome]:
        return [judge(each, self.threshold(each.capture.fold, budget)) for each in self.traces]

    def final_threshold(self, budget: float = FALSE_ALARM_BUDGET) -> float:
        """For a model that trains on every fold."""
        return choose_threshold([alarm_level(each) for each in self.traces if not each.capture.kinds], budget)


def _live_flows(origin: Traffic | Array, forward_only: bool = False) -> Array:
    if not isinstance(origin, Traffic):
        return origin
    return joined(Meter("live").flows([origin.packets[origin.forward] if forward_only else origin.packets]))


class Study:
    def __init__(
        self, materials: Sequence[Material], schedule: Schedule, seed: int, journal: Journal | None = None
    ) -> None:
        torch.set_num_threads(1)  # folds run side by side, and sums add up the same on any number of cores
        self.materials, self.schedule, self.seed = materials, schedule, seed
        self._journal = journal
        self.captures = [capture for capture, _ in materials]
        self._tested = [
            (capture, origin) for capture, origin in materials if capture.is_tested and not callable(origin)
        ]
        self.tests = [Test(capture, _live_flows(origin)) for capture, origin in self._tested]
        self.folds = sorted({test.capture.fold for test in self.tests})
        self.kinds: list[Kind] = sorted({kind for capture in self.captures for kind in capture.kinds})

        def frame(number: int) -> list[Examples]:
            return build_examples(materials, number, self.kinds, schedule.variations, seed)

        first = frame(0)  # compiles the kernels once, before the processes part
        rest = each("Framing", frame, range(1, len(materials)))
        self.examples = Examples.joined([*first, *itertools.chain.from_iterable(rest)])

    def fit(self, chosen: Array) -> MCGCN:
        return fit(self.examples, self.captures, self.kinds, chosen, self.schedule, self.seed)

    def model(self, network: MCGCN, name: str = "held-out", threshold: float = 0.5) -> Model:
        return Model(TorchRuntime(network), self.kinds, threshold, WIDTH, name)

    def tests_of(self, fold: int) -> list[Test]:
        return [test for test in self.tests if test.capture.fold == fold]

    def _network_without(self, without: Folds) -> MCGCN:
        if self._journal and (weights := self._journal.read(sorted(without))):
            network = MCGCN(len(self.kinds) + 1).eval()
            network.load_state_dict(weights)
            return network
        network = self.fit(training_frames(self.examples, without))
        if self._journal:
            self._journal.write(sorted(without), network.state_dict())
        return network

    def networks(self, with_final: bool) -> dict[Folds, MCGCN]:
        """By the folds that each never saw."""
        jobs = [Folds()] * with_final + self.exclusions
        networks = each("Training", self._network_without, jobs)
        return dict(zip(jobs, networks, strict=True))

    @property
    def exclusions(self) -> list[Folds]:
        return [Folds(folds) for size in (1, 2) for folds in itertools.combinations(self.folds, size)]

    def hold_out(self, title: str, model_without: Callable[[Folds], Model]) -> HeldOut:
        def test(without: Folds) -> list[Trace]:
            model, is_outer = model_without(without), len(without) == 1
            tests = (test for fold in without for test in self.tests_of(fold))
            return [trace(model, *test) for test in tests if is_outer or not test.capture.kinds]

        held_out = HeldOut([], {fold: [] for fold in self.folds})
        for without, traces in zip(self.exclusions, each(title, test, self.exclusions), strict=True):
            if len(without) == 1:
                held_out.traces.extend(traces)
                continue
            for one in traces:
                [outer] = without - {one.capture.fold}
                held_out.inner_levels[outer].append(alarm_level(one))
        return held_out

    def figures(self, networks: Mapping[Folds, MCGCN], held_out: HeldOut) -> dict[str, Any]:
        outcomes = held_out.outcomes()
        return {
            "held_out": summarise(outcomes),
            "fold_thresholds": [held_out.threshold(fold) for fold in self.folds],
            "by_budget": [
                {"budget": budget, "threshold": held_out.final_threshold(budget)}
                | summarise(held_out.outcomes(budget))
                for budget in BUDGETS
            ],
            **self._trials(networks, held_out),
            **scorecard(held_out.traces, outcomes),
        }

    def _trials(self, networks: Mapping[Folds, MCGCN], held_out: HeldOut) -> dict[str, Any]:
        def run(fold: int) -> tuple[dict[str, Counter[str]], office.Department]:
            model = self.model(networks[Folds([fold])], f"fold {fold}", held_out.threshold(fold))
            tests, random = self.tests_of(fold), np.random.default_rng([self.seed, fold])
            own = [(capture, origin) for capture, origin in self._tested if capture.fold == fold]
            one_way = [Test(capture, _live_flows(origin, True)) for capture, origin in own]
            counts = {
                "mixed": trials.mixed(model, tests, random),
                "one_way": Counter(summarise([trials.outcome(model, test) for test in one_way])),
                "calibrated": trials.calibrated(model, tests, random),
                "calibrated_loosely": trials.calibrated(
                    model.at(held_out.threshold(fold, BUDGETS[-1])), tests, random
                ),
            }
            size = self.schedule.office_hosts // len(self.folds)
            department = office.department(model, tests, self.folds.index(fold), size, random)
            return counts | dialect_trials(model, own, random), department

        totals: dict[str, Counter[str]] = {}
        results = each("Trials", run, self.folds)
        for counts, _ in results:
            for name, values in counts.items():
                totals.setdefault(name, Counter()).update(values)
        week = {"hosts": self.schedule.office_hosts} | office.week([department for _, department in results])
        figures = {name: {key: int(n) for key, n in counts.items()} for name, counts in totals.items()}
        dialects = {name: figures.pop(f"dialect_{name}") for name in MASKS}
        return figures | {"dialects": dialects, "simulated_week": week}
