"""A checkpoint's provenance: what made it, and the data that it saw."""

import itertools
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from flowsight.training.manifest import Labelled


def _origin(capture: Labelled) -> tuple[str, str, str]:
    return capture.source, capture.credit, capture.licence


def provenance_of(recipe: str, captures: Sequence[Labelled], **facts: Any) -> dict[str, Any]:
    tested = sorted((capture for capture in captures if capture.is_tested), key=_origin)
    return {
        "recipe": recipe,
        **{name: version(name) for name in ("flowsight", "torch")},
        **facts,
        "sources": [
            {"source": source, "from": credit, "licence": licence, "captures": len(list(group))}
            for (source, credit, licence), group in itertools.groupby(tested, _origin)
        ],
        "trained_only": sorted({capture.source for capture in captures if not capture.is_tested}),
    }
