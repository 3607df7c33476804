"""What a checkpoint's provenance says of the data that it saw."""

import itertools
from collections.abc import Sequence
from typing import Any

from flowsight.training.manifest import Labelled


def _origin(capture: Labelled) -> tuple[str, str, str]:
    return capture.source, capture.credit, capture.licence


def credits_of(captures: Sequence[Labelled]) -> dict[str, Any]:
    tested = sorted((capture for capture in captures if capture.is_tested), key=_origin)
    return {
        "sources": [
            {"source": source, "from": credit, "licence": licence, "captures": len(list(group))}
            for (source, credit, licence), group in itertools.groupby(tested, _origin)
        ],
        "trained_only": sorted({capture.source for capture in captures if not capture.is_tested}),
    }
