"""What a fine-tuned model no longer finds, and the verdicts that are to blame."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from flowsight.capture.jit import Array
from flowsight.models.graphs import NODES
from flowsight.models.kinds import Kind
from flowsight.models.runtime import Model
from flowsight.service.triage.verdicts import Verdict
from flowsight.training.evaluation import Trace, judge
from flowsight.training.examples import Examples
from flowsight.training.rehearsal import Linked

MOST_LOST = 5.0  # points of one kind's recall on the simulated attacks
# Daily work seldom resembles these, so a smaller loss already points to a wrong verdict.
STRICT_KINDS, STRICT_SHARE = (Kind.PORT_SCAN, Kind.HOST_SWEEP, Kind.FLOOD, Kind.SLOW_DOS), 0.6
_AS_NEAR = 1.2  # times the nearest verdict's distance
_BLAMED_FROM = 0.05  # of a loss's frames


class Loss(NamedTuple):
    what: str
    kind: Kind
    pixels: Array  # frames that were found, and no longer are


class Comparison(NamedTuple):
    rows: list[dict[str, Any]]
    losses: list[Loss]


def pixels_of(verdicts: Sequence[Verdict]) -> Array:
    return np.stack([exhibit.pixels for verdict in verdicts for exhibit in verdict.exhibits])


def _firsts(verdicts: Sequence[Verdict]) -> Array:
    return np.cumsum([0, *(len(verdict.exhibits) for verdict in verdicts[:-1])])


def scores_of(model: Model, verdicts: Sequence[Verdict]) -> Array:
    """Each one's highest, of its frames both alone and after others like them."""
    if not verdicts:
        return np.empty(0)
    pixels = pixels_of(verdicts)
    open_kinds = np.array([each.open_kinds for verdict in verdicts for each in verdict.exhibits], np.uint16)
    graphs, scores = np.arange(len(pixels)).repeat(NODES).reshape(-1, NODES), []
    for nodes in (1, NODES):
        adjacency = np.zeros((len(pixels), NODES, NODES), bool)
        adjacency[:, :nodes, :nodes] = np.triu(np.ones((nodes, nodes)))
        scores.append(Linked(pixels, open_kinds, graphs, adjacency).probabilities(model))
    return np.maximum.reduceat(np.maximum(*scores), _firsts(verdicts))


def recall(examples: Examples, is_flagged: Array, kind: Kind | None = None) -> float:
    """The percentage of attack frames that are flagged, as a mean over captures or runs."""
    chosen = examples.right_kinds & (0xFFFF if kind is None else 1 << kind) > 0
    runs = np.unique(examples.capture[chosen], return_inverse=True)[1]
    return 100 * float((np.bincount(runs, is_flagged[chosen]) / np.bincount(runs)).mean())


def on_simulations(
    examples: Examples, current: Model, tuned: Model, original: Model | None
) -> tuple[Comparison, dict[str, int]]:
    """Also how many runs of work have a finding. ``original`` keeps small losses from adding up over the rounds."""
    frames, rows, losses = Linked.of(examples), [], []
    models = {"original": original, "before": current, "after": tuned}
    flags = {name: frames.probabilities(each) >= each.threshold for name, each in models.items() if each}
    for kind in current.kinds:
        if not (is_kind := examples.right_kinds >> kind & 1 > 0).any():
            continue
        recalls = {name: round(recall(examples, each, kind), 1) for name, each in flags.items()}
        rows.append({"kind": kind.label, **recalls})
        best = max(recalls, key=recalls.__getitem__)
        if recalls[best] - recalls["after"] > MOST_LOST * (STRICT_SHARE if kind in STRICT_KINDS else 1):
            what = f"{kind.label}, whose recall on simulated attacks falls from {recalls[best]}% to {recalls['after']}%"
            losses.append(Loss(what, kind, examples.pixels[is_kind & flags[best] & ~flags["after"]]))
    is_work = ~np.isin(examples.capture, examples.capture[examples.attack_rows.any(1)])
    work = {"runs": is_work} | {name: is_work & flags[name] for name in ("before", "after")}
    return Comparison(rows, losses), {name: len(set(examples.capture[each])) for name, each in work.items()}


def by_kind(found: Sequence[tuple[str, bool, bool]]) -> list[dict[str, Any]]:
    """From each attack's kind, and whether it is found before and after."""
    rows: dict[str, dict[str, Any]] = {}
    for kind, before, after in sorted(found):
        row = rows.setdefault(kind, {"kind": kind, "of": 0, "before": 0, "after": 0})
        row.update(of=row["of"] + 1, before=row["before"] + before, after=row["after"] + after)
    return list(rows.values())


def on_verdicts(attacks: Sequence[Verdict], current: Model, tuned: Model) -> Comparison:
    before, after = ((scores_of(each, attacks) >= each.threshold).tolist() for each in (current, tuned))
    outcomes = list(zip(attacks, before, after, strict=True))
    losses = [
        Loss(
            f"the {each.kind.label} of incident {each.incident}, which was marked {each.state}",
            each.kind,
            pixels_of([each]),
        )
        for each, was_found, is_found in outcomes
        if was_found and not is_found
    ]
    return Comparison(by_kind([(each.kind.label, was, now) for each, was, now in outcomes]), losses)


def on_labelled(before: Sequence[Trace], after: Sequence[Trace], threshold: float) -> Comparison:
    """Benign captures count as found when they raise an incident."""
    found, losses = [], []
    for traces in zip(before, after, strict=True):
        old, new = (judge(each, threshold) for each in traces)
        if not old.expected:
            found.append(("benign", old.incidents > 0, new.incidents > 0))
            continue
        found.append((old.expected[0], old.found, new.found))
        if old.found and not new.found:
            pixels = [each.exhibit.pixels for each in traces[0].findings if each.exhibit]
            losses.append(
                Loss(f"the {old.expected[0]} in {old.file}", traces[0].capture.kinds[0], np.array(pixels))
            )
    return Comparison(by_kind(found), losses)


def blame(
    losses: Sequence[Loss], alarms: Sequence[Verdict], describe: Callable[[Array], Array]
) -> Iterator[list[Verdict]]:
    """For each loss, the alarms whose frames are nearest to its own, by ``describe``'s vectors."""
    false = describe(pixels_of(alarms))
    for loss in losses:
        if not len(loss.pixels):  # a statistical detector's incident, which another has displaced
            yield []
            continue
        lost = describe(loss.pixels[:: 1 + len(loss.pixels) // 500])
        squares = (lost**2).sum(1)[:, None] - 2 * lost @ false.T + (false**2).sum(1)
        distances = np.minimum.reduceat(np.sqrt(squares.clip(0)), _firsts(alarms), axis=1)
        if (
            is_open := np.array([any(e.open_kinds >> loss.kind & 1 for e in a.exhibits) for a in alarms])
        ).any():
            distances[:, ~is_open] = np.inf  # the others say nothing about that kind
        shares = (distances <= _AS_NEAR * distances.min(1, keepdims=True)).mean(0)
        yield [alarms[at] for at in np.argsort(-shares) if shares[at] >= min(_BLAMED_FROM, shares.max())]
