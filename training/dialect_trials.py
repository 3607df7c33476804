"""What is lost when traffic comes as a flow file rather than as a capture."""

from collections import Counter
from collections.abc import Sequence

from numpy.random import Generator

from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.schema import SECOND
from flowsight.capture.slices import sliced
from flowsight.models.runtime import Model
from flowsight.training.dialects import MASKS, flows_through, packets_through
from flowsight.training.evaluation import Outcome, outcome_of, replay, summarise, trace
from flowsight.training.manifest import Labelled
from flowsight.training.mixing import joined
from flowsight.training.variations import Traffic


def scanned(model: Model, capture: Labelled, flows: Array) -> tuple[Outcome, set[str]]:
    """The outcome, and the ids of the incidents."""
    if not len(flows):
        expected = [kind.label for kind in capture.kinds]
        return Outcome(capture.name, capture.fold, expected, model.threshold, 0, 0), set()
    found = trace(model, capture, flows)
    incidents, raised = replay(found, model.threshold)
    return outcome_of(found, model.threshold, incidents, raised), {incident.id for incident in incidents}


def dialect_trials(
    model: Model, tests: Sequence[tuple[Labelled, Traffic | Array]], random: Generator
) -> dict[str, Counter[str]]:
    """Under ``dialect_NAME`` for each of MASKS: the counts of ``summarise``, the ``incidents`` that the
    captures themselves give, and the ``same_incidents`` that their flow files give too.

    ``dialect_corrected`` is what ``flowsight flows`` writes.
    """
    totals = {name: Counter[str]() for name in MASKS}
    for capture, origin in tests:
        if isinstance(origin, Traffic):
            own, packets = joined(Meter("live").flows([origin.packets])), origin.packets.copy()
            packets["time_ns"] += random.integers(60) * SECOND * 1000  # where a minute ends is chance
            files = (packets_through(mask, packets) for mask in MASKS.values())
        else:
            own, files = origin, (flows_through(mask, origin) for mask in MASKS.values())
        _, expected = scanned(model, capture, own)
        for counts, flows in zip(totals.values(), files, strict=True):
            outcome, ids = scanned(model, capture, sliced(flows).flows)
            counts.update(summarise([outcome]), incidents=len(expected), same_incidents=len(expected & ids))
    return {f"dialect_{name}": counts for name, counts in totals.items()}
