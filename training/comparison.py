"""The recipe beside its rivals, with MF-CGAN's flows added, and with each kind left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from flowsight.models.kinds import Kind
from flowsight.models.network import MCGCN
from flowsight.models.runtime import Model
from flowsight.training import baselines, trials
from flowsight.training.balancing import generated_examples
from flowsight.training.evaluation import Trace, alarm_level, choose_threshold, judge, summarise, trace
from flowsight.training.examples import Examples
from flowsight.training.fitting import QUICK, Schedule, fit, sampling_weights, training_frames
from flowsight.training.material import read_material
from flowsight.training.parallel import each
from flowsight.training.scorecard import precision_recall
from flowsight.training.study import Folds, HeldOut, Study

EQUAL_BUDGETS = (0.01, 0.03, 0.06)


def _at_equal_alarms(traces: Sequence[Trace]) -> list[dict[str, int]]:
    """With thresholds picked on the test captures themselves: fair between models, and flattering to all."""
    levels = [alarm_level(each) for each in traces if not each.capture.kinds]
    totals = (
        summarise([judge(each, choose_threshold(levels, budget)) for each in traces])
        for budget in EQUAL_BUDGETS
    )
    return [{name: total[name] for name in ("found", "false_alarms")} for total in totals]


def _rivals(study: Study, networks: Mapping[Folds, MCGCN], held_out: HeldOut) -> dict[str, HeldOut]:
    def trees(without: Folds) -> Model:
        chosen = training_frames(study.examples, without)
        weights = sampling_weights(study.examples, study.captures, chosen, study.schedule.attack_share)
        return baselines.trees(study.examples, study.kinds, weights, study.seed)

    def without_graph(without: Folds) -> Model:
        model, own = study.model(networks[without]), networks[without].classifier.own
        return replace(
            model,
            runtime=baselines.WithoutGraph(
                model.runtime, own.weight.detach().numpy(), own.bias.detach().numpy()
            ),
        )

    rivals = {
        "Counting rule": lambda _: baselines.counting_rule(),
        "LightGBM": trees,
        "MC-GCN without its graph": without_graph,
    }
    return {name: study.hold_out(name, make) for name, make in rivals.items()} | {"MC-GCN": held_out}


def _with_gan(study: Study) -> list[Trace]:
    def test(fold: int) -> list[Trace]:
        extra = generated_examples(study.materials, Folds([fold]), study.kinds, study.schedule, study.seed)
        examples = Examples.joined([study.examples, *extra])
        chosen = training_frames(examples, Folds([fold]))
        model = study.model(fit(examples, study.captures, study.kinds, chosen, study.schedule, study.seed))
        return [trace(model, *test) for test in study.tests_of(fold)]

    return [one for traces in each("With MF-CGAN", test, study.folds) for one in traces]


def _left_out(study: Study, threshold: float) -> dict[str, Any]:
    """A model for each kind, which saw no attack of it and no attack from the sources that it is tested on."""

    def test(kind: Kind) -> dict[str, Any]:
        attacks = [test for test in study.tests if test.capture.kinds[:1] == (kind,)]
        sources = {test.capture.source for test in attacks}
        is_kept = np.array([kind not in one.kinds and one.source not in sources for one in study.captures])
        model = study.model(
            study.fit(study.examples.usable & is_kept[study.examples.capture]), threshold=threshold
        )
        random, sites = np.random.default_rng([study.seed, kind]), trials.sites(model, study.tests)
        alone, found_by = sum(trials.outcome(model, attack).found for attack in attacks), Counter[str]()
        for attack in attacks if sites else []:
            site = sites[random.integers(len(sites))]
            outcome = trials.outcome(
                site.model, trials.among_work(attack, site.later.flows, random), site.layout
            )
            found_by.update(outcome.detectors[: outcome.found])
        return {
            "captures": len(attacks),
            "found": alone,
            "found_at_a_calibrated_site": found_by.total(),
            "there_by": dict(found_by),
        }

    kinds = sorted({test.capture.kinds[0] for test in study.tests if test.capture.kinds})
    return {kind.label: row for kind, row in zip(kinds, each("Leaving kinds out", test, kinds), strict=True)}


def compare(data: Sequence[Path], quick: bool, seed: int) -> dict[str, Any]:
    study = Study(read_material(data), QUICK if quick else Schedule(), seed)
    networks = study.networks(with_final=False)
    held_out = study.hold_out("Testing", lambda without: study.model(networks[without]))
    rivals = _rivals(study, networks, held_out)
    traces = {name: rival.traces for name, rival in rivals.items()} | {
        "MC-GCN with MF-CGAN": _with_gan(study)
    }
    return {
        "side_by_side": {name: summarise(rival.outcomes()) for name, rival in rivals.items()},
        "at_equal_alarms": {name: _at_equal_alarms(each) for name, each in traces.items()},
        "curves": {name: precision_recall(rival.traces) for name, rival in rivals.items()},
        "left_out": _left_out(study, held_out.final_threshold()),
    } | study.figures(networks, held_out)
