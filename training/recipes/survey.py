"""What the serving code makes of small sites, fold by fold: the input of the host and posture networks."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.service.hosts.profiles import Profile
from flowsight.service.incidents.records import Incident
from flowsight.service.pipeline import Analysis
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.manifest import EVERY_FOLD
from flowsight.training.recipes.detections import HeldOutDetectors
from flowsight.training.recipes.run import Run
from flowsight.training.recipes.sites import Site
from flowsight.training.recipes.splits import splits_to_run, way_to_split

_Method = TypeVar("_Method")
_Done = TypeVar("_Done")


class Seen(NamedTuple):
    site: Site
    incidents: list[Incident]
    profiles: dict[Address, Profile]
    threshold: float  # the detector's


def verdict(beats_the_rule: bool) -> str:
    outcome = "beats the rule, and is" if beats_the_rule else "does not beat the rule, which stays"
    return f"On held-out data the network {outcome} the default."


class Fold(NamedTuple):
    train: list[Seen]
    validation: list[Seen]
    test: list[Seen]


class Survey:
    """Splits sites, and runs them through detectors that saw neither them nor the fold that is tested."""

    def __init__(self, run: Run, dataset: Dataset, sites: Sequence[Site]) -> None:
        self._run, self._sites, self._detectors = run, sites, HeldOutDetectors(run, dataset)
        self._way, self.notes = way_to_split(dataset, run.settings), self._detectors.notes
        self._seen: dict[tuple[int, frozenset[int]], Seen] = {}

    def _look(
        self, job: tuple[frozenset[int], list[int]]
    ) -> list[tuple[list[Incident], dict[Address, Profile]]]:
        model, found = self._detectors.without(job[0]), []
        for at in job[1]:
            flows = self._sites[at].flows()
            analysis = Analysis(model, most_flows=len(flows))
            analysis.run([flows])
            found.append(analysis.conclude())
        return found

    def _see(self, chosen: Sequence[int], tested: int = EVERY_FOLD) -> list[Seen]:
        keys = [(at, frozenset({self._sites[at].source.fold, tested} - {EVERY_FOLD})) for at in chosen]
        jobs: dict[frozenset[int], list[int]] = {}
        for at, unseen in (key for key in keys if key not in self._seen):
            jobs.setdefault(unseen, []).append(at)
        found = self._run.each("Detecting", self._look, list(jobs.items()))
        for (unseen, places), results in zip(jobs.items(), found, strict=True):
            for at, result in zip(places, results, strict=True):
                self._seen[at, unseen] = Seen(self._sites[at], *result, self._detectors.without(()).threshold)
        return [self._seen[key] for key in keys]

    @functools.cached_property
    def folds(self) -> list[Fold]:
        sites, folds = self._sites, []
        for split in splits_to_run(
            self._way,
            self._run.settings,
            np.array([bool(site.attacks) for site in sites], np.int64),
            np.arange(len(sites)),
            np.array([site.source.fold for site in sites]),
            np.array([site.source.is_tested for site in sites]),
        ):
            tested = sites[split.test[0]].source.fold if self._way == "source" else EVERY_FOLD
            folds.append(Fold(*(self._see(part.tolist(), tested) for part in split)))
        return folds

    def compare(
        self, methods: Sequence[_Method], work: Callable[[Run, _Method, int, Fold], _Done]
    ) -> list[list[_Done]]:
        """By method, then by fold."""
        folds = self.folds
        return self._run.by_fold(
            "Training", methods, len(folds), lambda method, at: work(self._run, method, at, folds[at])
        )

    def everything(self) -> list[Seen]:
        """For the network that is kept."""
        return self._see(range(len(self._sites)))
