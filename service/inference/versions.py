"""The checkpoints being served, and the watch on their folder."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from flowsight.capture.errors import ModelError
from flowsight.models.runtime import Model
from flowsight.service.inference.functions import Version
from flowsight.service.lifecycle import log
from flowsight.service.metrics import Metrics

KEPT = 3  # a worker that encoded with one version must still be able to classify with it
LOOK_SECONDS = 0.5


class Versions:
    def __init__(self, model: Model, metrics: Metrics) -> None:
        self._metrics = metrics
        self.all: dict[str, Version] = {}
        self._serve(model)

    def _serve(self, model: Model) -> None:
        version = Version(model)
        older = [item for item in self.all.items() if item[0] != model.hash]
        self.all = dict([*older, (model.hash, version)][-KEPT:])
        self.current = version
        self._metrics.set_model(model.hash)

    def follow(self, folder: Path, load: Callable[[], Model], done: threading.Event) -> None:
        """Loads the folder again once its files have changed and come to rest."""
        loaded, seen = None, _stamp(folder)
        while not done.wait(LOOK_SECONDS):
            before, seen = seen, _stamp(folder)
            if before == seen != loaded:
                loaded = seen
                try:
                    model = load()
                except ModelError as error:
                    log.error("%s; still serving %s", error, self.current.model.hash)
                    self._metrics.set("model_refused", 1)
                    continue
                self._metrics.set("model_refused", 0)
                if model.hash != self.current.model.hash:
                    log.info("now serving %s", model.hash)
                    self._serve(model)


def _stamp(folder: Path) -> list[tuple[str, int, int, int]]:
    with contextlib.suppress(OSError):
        return sorted(
            (path.name, (stat := path.stat()).st_ino, stat.st_ctime_ns, stat.st_size)
            for path in folder.iterdir()
        )
    return []
