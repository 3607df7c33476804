"""Cat Swarm Optimization, and the random search that it is measured against. Both maximise over the unit cube."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from flowsight.capture.jit import Array

CATS = 4
MIXTURE = 0.25  # the share of cats that trace
SEEKING_MEMORY = 3  # places that a seeking cat considers, its own among them
SEEKING_RANGE = 0.2
CHANGED_SHARE = 0.8  # of the dimensions
PULL, MOST_SPEED = 2.0, 0.3


class Trial(NamedTuple):
    place: Array
    merit: float


def random_search(merit_at: Callable[[Array], float], dimensions: int, random: Generator) -> Iterator[Trial]:
    while True:
        place = random.random(dimensions)
        yield Trial(place, merit_at(place))


def cat_swarm(merit_at: Callable[[Array], float], dimensions: int, random: Generator) -> Iterator[Trial]:
    """Seeking cats try places nearby and move to one, the better the likelier. Tracing cats chase the best."""
    cats: list[Trial] = []
    for trial in islice(random_search(merit_at, dimensions, random), CATS):
        cats.append(trial)
        yield trial
    velocities, best = np.zeros((CATS, dimensions)), max(cats, key=lambda cat: cat.merit)
    while True:
        traces = random.permutation(CATS) < MIXTURE * CATS
        for at in np.argsort(
            [-cat.merit for cat in cats], kind="stable"
        ):  # a small budget goes to the best first
            cat = cats[at]
            if traces[at]:
                pull = random.random(dimensions) * PULL * (best.place - cat.place)
                velocities[at] = np.clip(velocities[at] + pull, -MOST_SPEED, MOST_SPEED)
                steps, pool = velocities[at : at + 1], []
            else:
                shape = (SEEKING_MEMORY - 1, dimensions)
                changed = random.random(shape).argsort(1) < CHANGED_SHARE * dimensions - 0.5
                steps, pool = random.uniform(-SEEKING_RANGE, SEEKING_RANGE, shape) * changed, [cat]
            for place in np.clip(cat.place + steps, 0, 1):
                pool.append(Trial(place, merit_at(place)))
                yield pool[-1]
            merits = np.array([each.merit for each in pool])
            odds = merits - merits.min() if np.ptp(merits) else np.ones(len(pool))
            cats[at] = pool[random.choice(len(pool), p=odds / odds.sum())]
            best = max(best, *pool, key=lambda each: each.merit)


SEARCHES = {"cso": cat_swarm, "random": random_search}
