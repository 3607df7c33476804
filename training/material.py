"""What there is to train and test on: captures, flow files and simulations, each with its label."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.flow_reader import FlowFile, read_flow_file
from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET
from flowsight.capture.slices import sliced
from flowsight.capture.sources import Captures, is_flow_file
from flowsight.training.labelled_flows import training_runs
from flowsight.training.manifest import EVERY_FOLD, Labelled, is_manifest, read_manifests
from flowsight.training.mixing import joined
from flowsight.training.scenarios import Scenario, simulated_captures
from flowsight.training.variations import Traffic

Origin: TypeAlias = Traffic | Scenario | Array  # packets, a simulation, or flows


class Material(NamedTuple):
    capture: Labelled
    origin: Origin


def _checked(captures: Captures, found: int, path: Path) -> None:
    if captures.errors or not found:
        raise InputError(captures.errors[0] if captures.errors else f"{path} holds no IP packets")


def placed_flow_file(path: Path) -> FlowFile:
    if (file := read_flow_file(path)).lacks:
        raise InputError(f"{path} has no {file.lacks}, which the detector's frames are built by")
    return file


def flows_in(path: Path) -> Array:
    """As the detector's meter gives them, or as ``scan`` takes them from a flow file."""
    if is_flow_file(path):
        if not len(flows := placed_flow_file(path).flows):
            raise InputError(f"{path} holds no flows")
        return sliced(flows).flows
    captures = Captures([path])
    flows = joined(Meter("live").flows(captures))
    _checked(captures, len(flows), path)
    return flows


def _origin(path: Path) -> Origin:
    if is_flow_file(path):
        return flows_in(path)
    captures = Captures([path])
    batches = list(captures)
    _checked(captures, len(batches), path)
    return Traffic.of(np.concatenate(batches, dtype=PACKET))


def _runs(path: Path, captures: Sequence[Labelled]) -> Iterator[Material]:
    """They only train. A file that shares an attacker and victim with a capture is left out with that one's fold."""
    runs = training_runs(placed_flow_file(path))
    if not runs:
        raise InputError(f"{path} has no flows that are labelled with a known kind of attack")
    pairs = {(run.attacker, victim) for run in runs for victim in run.victims}
    folds = {
        each.fold for each in captures if any((a, v) in pairs for a in each.attackers for v in each.victims)
    }
    if len(folds) > 1:
        raise InputError(f"{path} overlaps captures of several folds; give those captures one source")
    fold = min(folds, default=EVERY_FOLD)
    for run in runs:
        name, hosts = f"{path.name}: {run.label}", ((run.attacker,), run.victims)
        yield Material(Labelled(path, name, path.stem, fold, run.kinds, *hosts, is_tested=False), run.flows)


def read_material(data: Sequence[Path]) -> list[Material]:
    """Each path is a manifest, its folder, or a file of labelled flows."""
    captures = read_manifests([path for path in data if is_manifest(path)])
    if len({bool(capture.kinds) for capture in captures}) < 2:
        raise InputError("the manifest must list both attack and benign captures")
    return [
        *(Material(capture, _origin(capture.path)) for capture in captures),
        *(run for path in data if not is_manifest(path) for run in _runs(path, captures)),
        *(Material(*each) for each in simulated_captures()),
    ]
