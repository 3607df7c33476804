"""Labelled flows, whatever they were read from."""

from dataclasses import dataclass
from typing import NamedTuple

from flowsight.capture.jit import Array
from flowsight.models.kinds import Kind
from flowsight.training.manifest import Labelled

BENIGN = "benign"


class Table(NamedTuple):
    """The files' own columns, less row numbers, addresses, times and labels."""

    names: list[str]
    values: Array  # [row, column] of float32, NaN and infinity kept; a nominal column holds codes from 0
    is_nominal: Array  # [column]


@dataclass(frozen=True)
class Dataset:
    """Rows are in the order of their sources, and within a source by time or else as in the file."""

    name: str
    sources: list[Labelled]  # a capture, or a flow file with no kinds and hosts of its own
    source: Array  # [row]: index into sources
    flows: Array  # [row] of FLOW: what the meter could have supplied, and 0 where the files do not say
    classes: list[str]  # BENIGN first, even if no row is
    kinds: list[tuple[Kind, ...]]  # for each class; any of them is right
    labels: Array  # [row]: index into classes
    stages: list[str]  # BENIGN first, then those of the catalogue's stages that occur
    stage_labels: Array  # [row]: index into stages
    stages_by_rule: bool  # they follow from the classes, as the files name none
    has_addresses: bool
    has_times: bool
    table: Table | None  # only when asked for
    notes: list[str]  # what the report should tell of the reading

    def __len__(self) -> int:
        return len(self.labels)
