"""The detector's scores as inputs of other networks, from a detector that did not train on what it scores."""

from collections.abc import Iterable

from flowsight.models.checkpoint import SHIPPED, read_checkpoint
from flowsight.models.runtime import Model, load_model
from flowsight.training.datasets.dataset import Dataset
from flowsight.training.held_out import read_folds, read_network
from flowsight.training.manifest import EVERY_FOLD
from flowsight.training.recipes.run import Run


class HeldOutDetectors:
    """The run's ``model``, or for sources that it trained on, the networks of its cross-validation."""

    def __init__(self, run: Run, dataset: Dataset) -> None:
        self._folder = run.settings.model or SHIPPED
        base = load_model(self._folder)
        self._base = Model(base.runtime, base.kinds, base.threshold, base.embedding_width, base.hash)
        provenance = read_checkpoint(self._folder).manifest.provenance
        seen = {each["source"] for each in provenance.get("sources", [])}
        known = {each.source: each.fold for each in dataset.sources if each.is_tested and each.source in seen}
        self._folds = (
            set(known.values()) if known.items() <= read_folds(self._folder, base.hash).items() else set()
        )
        self.notes = [
            f"The detector trained on {len(known)} of these sources, and its scores are inputs here, so these "
            "figures flatter. Give --model a checkpoint that 'train detector' made of the same folds."
        ] * bool(known and not self._folds)

    def without(self, folds: Iterable[int]) -> Model:
        """At most two: the fold that is scored, and the one that will be tested. It has no parts or calibration."""
        unseen = frozenset(set(folds) & self._folds - {EVERY_FOLD})
        return read_network(self._folder, unseen, self._base) if unseen else self._base
