"""From the labels that files hold to classes and stages, each with one spelling."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from flowsight.capture.flow_cells import Cells
from flowsight.capture.jit import Array
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.training.datasets.dataset import BENIGN
from flowsight.training.datasets.formats import Format, key
from flowsight.training.labelled_flows import BENIGN_LABEL, kinds_of_label

UNLABELLED = ""
ATTACK = "attack"  # of a file that does not say which
ATTEMPTED = "attempted"  # benign in the end, as the authors of the corrected CIC sets advise
STAGES = [BENIGN, *dict.fromkeys(entry.stage for entry in CATALOGUE.values())]

_MEANINGS = {
    "|unknown|unlabell?ed|needmanuallabel|nolabel|na|nan|null": UNLABELLED,
    BENIGN_LABEL: BENIGN,
    "attack|malicious|true": ATTACK,
    ".*attempted": ATTEMPTED,
}
_STAGE_OF_KEY = {key(stage): stage for stage in STAGES} | {
    "normal": BENIGN,
    "establishfoothold": "foothold",
    "dataexfiltration": "exfiltration",
}


class Codes(dict[str, int]):
    """Numbers names as they come."""

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))


def class_name(label: str, form: Format) -> str:
    name = " ".join(label.split())
    for pattern, replacement in form.rewrites.items():
        name = re.sub(pattern, replacement, name, flags=re.I)
    if re.fullmatch("1([.,]0+)?", name):
        return ATTACK
    return next((meant for pattern, meant in _MEANINGS.items() if re.fullmatch(pattern, key(name))), name)


def _believed(names: Sequence[str]) -> str:
    """A class's name says more than a number or a bare verdict, and those more than nothing."""
    return min(names, key=lambda name: (name == UNLABELLED, name == ATTACK, key(name).isdigit()))


def row_classes(
    cells: Cells, form: Format, headings: Sequence[str], details: Sequence[str], codes: Codes
) -> Array:
    """Each distinct label is read once."""
    texts = [cells.texts(heading) for heading in [*headings, *details]]
    distinct = pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string())).dictionary_encode()
    _, first, inverse = np.unique(distinct.indices.to_numpy(), return_index=True, return_inverse=True)
    some = cells.only(np.isin(np.arange(len(inverse)), first))
    more = some.labels(details[0]) if details else np.full(len(first), "")
    named = [
        [class_name(f"{label} {rest}", form) for label, rest in zip(some.labels(heading), more, strict=True)]
        for heading in headings
    ]
    names = list(map(_believed, zip(*named, strict=True)))
    for heading, own in zip(headings, named, strict=True):
        is_number = np.array(
            [name == each and key(name).isdigit() for name, each in zip(names, own, strict=True)]
        )
        some.require(
            heading, ~is_number, "a number, but only 0 and 1 have a known meaning; write the class's name"
        )
    return np.array([codes[name] for name in names], np.int32)[inverse]


def stage_number(label: str) -> int:
    """The place in STAGES, or -1."""
    return STAGES.index(_STAGE_OF_KEY[key(label)]) if key(label) in _STAGE_OF_KEY else -1


def stage_by_rule(name: str) -> int:
    kinds = kinds_of_label(name)
    return STAGES.index(CATALOGUE[kinds[0]].stage if kinds else BENIGN)


def merged_classes(names: Sequence[str]) -> tuple[list[str], Array]:
    """The classes, and each name's place among them. Names that differ in case or punctuation are one."""
    names = [BENIGN if name == ATTEMPTED else name for name in names]
    spelling = {key(name): name for name in sorted(names, reverse=True)}
    classes = [BENIGN, *sorted(set(spelling.values()) - {BENIGN})]
    return classes, np.array([classes.index(spelling[key(name)]) for name in names], np.int64)
