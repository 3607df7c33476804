"""More frames of the rare kinds, from MF-CGAN's flows."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from flowsight.models.kinds import Kind
from flowsight.training.evaluation import in_attack
from flowsight.training.examples import Examples, examples_of, varied_flows
from flowsight.training.fitting import Schedule
from flowsight.training.material import Material
from flowsight.training.mf_cgan import FlowGan
from flowsight.training.mixing import joined


def generated_examples(
    materials: Sequence[Material],
    without: frozenset[int],
    kinds: Sequence[Kind],
    schedule: Schedule,
    seed: int,
) -> Iterator[Examples]:
    """The GAN learns from the recorded attacks outside ``without``, and adds to the rarer half of the kinds.

    A generated run keeps a real one's hosts, ports and pace, since the GAN draws each flow on its own.
    """
    random, runs = np.random.default_rng(seed), []
    for number, material in enumerate(materials):
        capture = material.capture
        if capture.kinds and capture.fold not in without and not callable(material.origin):
            for _ in range(schedule.variations):
                flows = varied_flows(material, "live", random)
                flows = flows[in_attack(flows, capture)]
                runs += [(number, capture, flows)] * bool(len(flows))
    if not runs:
        return
    labels = [np.full(len(flows), capture.kinds[0]) for _, capture, flows in runs]
    gan = FlowGan.fit(joined(flows for *_, flows in runs), np.concatenate(labels), seed, schedule.gan_steps)
    counts = Counter(np.concatenate(labels).tolist())
    for (number, capture, flows), label in zip(runs, labels, strict=True):
        if counts[capture.kinds[0]] <= np.median(list(counts.values())):
            yield from examples_of(gan.regenerate(flows, label, random), capture, number, capture.fold, kinds)
