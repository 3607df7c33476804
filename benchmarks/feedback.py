"""Fine-tuning on ten false verdicts: what it removes from later traffic, and what it costs on real attacks.

python benchmarks/feedback.py CAPTURES [made-up] [mistakes] [real [FOLD...]]

Verdicts go through the incident database, and ``finetune`` gets no labelled data. Later traffic is scanned with no
allow-list. ``real`` first trains a network without each fold of CAPTURES, and keeps those in build/held-out.
"""

import functools
import io
import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from false_alarms import MADE_UP
from measure import heading, row

from flowsight.capture.meter import Meter
from flowsight.capture.recording import Recording
from flowsight.capture.schema import SECOND
from flowsight.capture.sources import Captures
from flowsight.models.checkpoint import MANIFEST, SHIPPED
from flowsight.models.runtime import load_model
from flowsight.models.torch_runtime import save_network
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.pipeline import Analysis
from flowsight.service.triage.desk import Desk
from flowsight.service.triage.verdicts import read_verdicts
from flowsight.training import finetune
from flowsight.training.evaluation import LOWEST_DEFAULT
from flowsight.training.examples import Examples, examples_of
from flowsight.training.fitting import Schedule, training_frames
from flowsight.training.forgetting import recall
from flowsight.training.manifest import FOLDS, read_manifests
from flowsight.training.material import flows_in, read_material
from flowsight.training.mixing import joined, merged, shifted
from flowsight.training.rehearsal import Linked
from flowsight.training.study import Study
from flowsight.training.trials import Test, among_work, outcome

VERDICTS, LATER_HOSTS = 10, 50
REAL_THRESHOLDS = (0.5, 0.1)  # lowered, since there are hardly any false alarms at the default
HELD_OUT = Path(__file__).parent.parent / "build" / "held-out"


def hosts_doing(work, hosts, seed):
    """A minute apart: all at the same instant would be a flood of their server."""
    parts = []
    for host in range(hosts):
        recording = Recording(1000 * seed + host)
        work(recording, f"10.{10 + seed}.0.{host + 1}")
        flows = joined(Meter("live", 4096).flows(Captures([io.BytesIO(recording.pcap())])))
        parts.append(shifted(flows, 60 * SECOND * host))
    return merged(parts)


def incidents(model, flows):
    analysis = Analysis(model, most_flows=len(flows))
    analysis.run([flows])
    return analysis.conclude()[0]


def by_network(model, flows):
    return [each for each in incidents(model, flows) if "network" in each.detectors]


def findings(model, flows):
    return sum(each.exhibit is not None for each in Analysis(model, most_flows=len(flows)).findings([flows]))


def marked_false(model, traffic, most=VERDICTS):
    """Up to ``most`` of the network's incidents from each item of traffic."""
    verdicts = []
    for flows in traffic:
        with tempfile.TemporaryDirectory() as state:
            store = Store(Path(state), Policy(Layout()))
            raised = store.apply(list(Analysis(model, most_flows=len(flows)).findings([flows])))
            for incident in [each for each in raised if "network" in each.detectors][:most]:
                Desk(store).decide(incident.id, "false", by="benchmark")
            verdicts += read_verdicts(Path(state))
    return verdicts


def taught(source, verdicts, threshold=None):
    """The model, or None if it was refused; and the report."""
    with tempfile.TemporaryDirectory() as output:
        report = finetune.finetune(verdicts, source, Path(output), threshold=threshold)
        return None if report["conflicts"] else load_model(output).at(threshold), report


def worst_loss(report):
    worst = max(report["simulated"], key=lambda each: each["before"] - each["after"])
    return f"{worst['before'] - worst['after']:.1f} ({worst['kind']})"


class Attacks:
    HEADINGS = ("Captures found", "Attack frames, all", "Attack frames, mean of captures")

    def __init__(self, tests, kinds):
        self.tests = [test for test in tests if test.capture.kinds]
        self._examples = Examples.joined(
            [
                each
                for at, (capture, flows) in enumerate(self.tests)
                for each in examples_of(flows, capture, at, 0, kinds)
            ]
        )

    def figures(self, model):
        is_flagged = Linked.of(self._examples).probabilities(model) >= model.threshold
        return (
            sum(outcome(model, test).found for test in self.tests),
            f"{100 * is_flagged[self._examples.right_kinds > 0].mean():.1f}%",
            f"{recall(self._examples, is_flagged):.1f}%",
        )

    def found_among(self, model, work):
        """When the host that does the work makes the attack too, by incidents that the work alone does not raise."""
        random, own = np.random.default_rng(0), {each.id for each in incidents(load_model(), work)}
        mixed = (among_work(test, work, random) for test in self.tests)
        return sum(
            any(
                each.id not in own and each.kind in [k.label for k in capture.kinds]
                for each in incidents(model, flows)
            )
            for capture, flows in mixed
        )


def made_up(tests):
    model = load_model()
    attacks, benign = Attacks(tests, model.kinds), [test for test in tests if not test.capture.kinds]

    def figures(model):
        return *attacks.figures(model), sum(outcome(model, test).incidents > 0 for test in benign)

    heading(
        "False alarm", "Verdicts", f"Incidents on {LATER_HOSTS} other hosts", "Worst simulated loss",
        *Attacks.HEADINGS, "Benign captures with an incident", "Found on a host that does it",
    )  # fmt: skip
    row("None: the shipped network", "", "", "", *figures(model), "")
    for name, works in [*((work.__name__, [work]) for work in MADE_UP), ("All six at once", MADE_UP)]:
        verdicts = marked_false(model, [hosts_doing(work, VERDICTS, at) for at, work in enumerate(works)])
        tuned, report = taught(SHIPPED, verdicts)
        if not tuned:
            row(name, len(verdicts), "refused", worst_loss(report))
            continue
        later = [hosts_doing(work, LATER_HOSTS, 100) for work in works]
        before, after = (sum(len(incidents(each, flows)) for flows in later) for each in (model, tuned))
        among = [attacks.found_among(each, hosts_doing(works[0], 1, 101)) for each in (model, tuned)]
        row(
            name,
            len(verdicts),
            f"{before} → {after}",
            worst_loss(report),
            *figures(tuned),
            "{} → {}".format(*among) * (len(works) == 1),
        )


def mistakes(tests):
    """For each kind, the first real attack that the network finds is marked false."""
    model = load_model()
    attacks = Attacks(tests, model.kinds)
    heading("Marked false", "Kind", "Outcome", "Worst simulated loss", *Attacks.HEADINGS)
    for kind in sorted({test.capture.kinds[0] for test in attacks.tests}):
        own = (
            test for test in attacks.tests if test.capture.kinds[0] == kind and by_network(model, test.flows)
        )
        if test := next(own, None):
            tuned, report = taught(SHIPPED, marked_false(model, [test.flows], 1))
            figures = attacks.figures(tuned) if tuned else [""] * 3
            row(
                test.capture.name, kind.label, "written" if tuned else "refused", worst_loss(report), *figures
            )


def held_out_networks(folder, folds):
    places = {fold: HELD_OUT / f"without-{fold}" for fold in folds}
    if missing := [fold for fold, place in places.items() if not (place / MANIFEST).exists()]:
        study = Study(read_material([folder]), Schedule(), 0)
        for fold in missing:
            network = study.fit(training_frames(study.examples, frozenset([fold])))
            places[fold].mkdir(parents=True, exist_ok=True)
            save_network(network, study.kinds, LOWEST_DEFAULT, {}, places[fold])
    return places


def real(tests, folder, folds):
    """The first half of a capture gives the verdicts, cut into as many pieces as give most. The second comes later."""
    places = held_out_networks(folder, folds)
    heading(
        "Capture",
        "Threshold",
        "Kind",
        "Verdicts",
        "Later incidents",
        "Later findings",
        "Worst simulated loss",
        *Attacks.HEADINGS,
    )
    for threshold, (fold, place) in itertools.product(REAL_THRESHOLDS, places.items()):
        model = load_model(place).at(threshold)
        attacks = Attacks(tests, model.kinds)
        for capture, flows in (
            test for test in tests if test.capture.fold == fold and not test.capture.kinds
        ):
            if not by_network(model, flows):
                continue
            earlier, later = np.array_split(flows, 2)
            cuts = (np.array_split(earlier, pieces) for pieces in (1, 2, 3, 5, VERDICTS))
            verdicts = max((marked_false(model, cut)[:VERDICTS] for cut in cuts), key=len)
            if not verdicts or not by_network(model, later):
                row(capture.name, threshold, "", len(verdicts), "it is not raised in both halves")
                continue
            tuned, report = taught(place, verdicts, threshold)
            start = capture.name, threshold, verdicts[0].kind.label, len(verdicts)
            if not tuned:
                row(*start, "refused", "", worst_loss(report))
                continue
            sides = [
                (len(by_network(each, later)), findings(each, later), *attacks.figures(each))
                for each in (model, tuned)
            ]
            changes = [f"{before} → {after}" for before, after in zip(*sides, strict=True)]
            row(*start, *changes[:2], worst_loss(report), *changes[2:])


def main(folder, parts):
    tests = [Test(capture, flows_in(capture.path)) for capture in read_manifests([folder])]
    folds = [int(each) for each in parts if each.isdigit()] or range(FOLDS)
    if not parts:
        verdicts = marked_false(load_model(), [hosts_doing(MADE_UP[0], VERDICTS, 0)])
        began = time.process_time()
        taught(SHIPPED, verdicts)
        print(f"One fine-tuning: {time.process_time() - began:.0f} s of CPU time")
    finetune.simulated_examples = functools.cache(finetune.simulated_examples)  # the same each time
    for name, part in (
        ("made-up", made_up),
        ("mistakes", mistakes),
        ("real", functools.partial(real, folder=folder, folds=folds)),
    ):
        if name in parts or not parts:
            part(tests)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
