"""What the detector makes of a data set, and whether each of its incidents gets the right stage."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.features import to_rows
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.service.incidents.findings import Subject
from flowsight.service.incidents.stages import stage_of
from flowsight.service.incidents.tally import SAMPLE_FLOWS
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.evaluation import replay, trace
from flowsight.training.recipes.detections import HeldOutDetectors
from flowsight.training.recipes.run import Run


class Detected(NamedTuple):
    """For each flow, the most confident incident that it is part of."""

    incident: Array  # its number, or -1
    score: Array
    kind: Array


def _incidents(
    model: Model, dataset: Dataset, source: int, rows: Array
) -> Iterator[tuple[Array, float, Kind]]:
    """Each one's flows, confidence and kind, the least confident first."""
    traced, flows = (
        trace(model, dataset.sources[source], dataset.flows[rows]),
        defaultdict[Subject, list[Array]](list),
    )
    for finding in traced.findings:
        if finding.confidence > 0 and not finding.is_lead:
            flows[finding.subject].append(finding.rows["serial"])
    subjects = {subject.id: subject for subject in flows}
    for incident in sorted(replay(traced, model.threshold)[0], key=lambda each: each.confidence):
        subject = subjects[incident.id]
        yield rows[np.concatenate(flows[subject])], incident.confidence, subject.kind


def detect(run: Run, dataset: Dataset, detectors: HeldOutDetectors, tested: Sequence[int]) -> Detected:
    """Each source by a detector that saw neither its fold nor the ``tested`` one."""

    def work() -> Detected:
        found, number = (
            Detected(np.full(len(dataset), -1), np.zeros(len(dataset)), np.zeros(len(dataset), int)),
            0,
        )
        models = {
            fold: detectors.without([fold, *tested]) for fold in {each.fold for each in dataset.sources}
        }
        for at, source in enumerate(dataset.sources):
            rows = np.flatnonzero(dataset.source == at)
            for members, score, kind in (
                _incidents(models[source.fold], dataset, at, rows) if len(rows) else ()
            ):
                found.incident[members], found.score[members], found.kind[members] = number, score, kind
                number += 1
        return found

    return Detected(*run.journal.remembered(("detected", tested), work))


def stages_right(
    dataset: Dataset, found: Detected, test: Array, logits: Callable[..., Array]
) -> Iterator[tuple[bool, bool]]:
    """By the network and by the table, for each incident whose test flows are mostly an attack's."""
    for number in np.unique(found.incident[test[found.incident[test] >= 0]]):
        members = test[found.incident[test] == number]
        if not (stage := np.bincount(dataset.stage_labels[members]).argmax()):
            continue
        right = {dataset.stages[stage]}
        if dataset.stages_by_rule:  # a capture or class can have several right kinds
            label = np.bincount(dataset.labels[members]).argmax()
            kinds = dataset.sources[dataset.source[members[0]]].kinds or dataset.kinds[label]
            right |= {CATALOGUE[kind].stage for kind in kinds}
        sample = np.union1d(members[: SAMPLE_FLOWS // 2], members[-SAMPLE_FLOWS // 2 :])
        kind, score = Kind(found.kind[members[0]]), found.score[members[0]]
        by_network = stage_of(logits, dataset.stages, to_rows(dataset.flows[sample]), score, kind)
        yield by_network in right, CATALOGUE[kind].stage in right
