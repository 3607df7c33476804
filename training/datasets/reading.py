"""Reads labelled captures and flow files into one Dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from flowsight.capture.errors import InputError
from flowsight.capture.flow_cells import Cells
from flowsight.capture.flow_reader import read_flow_file
from flowsight.capture.jit import Array
from flowsight.capture.schema import FLOW, MEASURES, SECOND
from flowsight.models.features import to_rows
from flowsight.service.incidents.catalogue import CATALOGUE
from flowsight.training.datasets.dataset import BENIGN, Dataset, Table
from flowsight.training.evaluation import is_among
from flowsight.training.labelled_flows import kinds_of_label
from flowsight.training.manifest import FOLDS, Labelled, read_manifests
from flowsight.training.material import flows_in
from flowsight.training.mixing import joined

_FIELDS = {
    "type": {
        "src_port": "src_port",
        "dst_port": "dst_port",
        "fwd_packets": "src_pkts",
        "bwd_packets": "dst_pkts",
        "fwd_bytes": "src_bytes",
        "bwd_bytes": "dst_bytes",
    },
    "attack_cat": {
        "fwd_packets": "spkts",
        "bwd_packets": "dpkts",
        "fwd_bytes": "sbytes",
        "bwd_bytes": "dbytes",
    },
}
_NO_FEATURES = ("id", "src_ip", "dst_ip", "label", "type", "attack_cat")


def _own_table(flows: Array) -> Table:
    fields = ["src_port", "dst_port", "protocol", *(column.field for column in MEASURES)]
    values = np.column_stack([flows[field].astype(np.float32) for field in fields])
    return Table(fields, values, np.zeros(len(fields), bool))


def _file(path: Path) -> tuple[Array, Array, Table]:
    table = parquet.read_table(path)
    label = next((name for name in _FIELDS if name in table.column_names), None)
    if label is None:
        file = read_flow_file(path)
        if file.labels is None:
            raise InputError(f"{path} has no labels")
        return file.flows, file.labels, _own_table(file.flows)
    cells, flows = Cells(table, np.arange(len(table)) + 1), np.zeros(len(table), FLOW)
    for field, name in _FIELDS[label].items():
        flows[field] = cells.numbers(name)
    flows["duration"] = cells.numbers("duration" if label == "type" else "dur") * SECOND
    protocols = cells.labels("proto")
    flows["protocol"] = np.select([protocols == name for name in ("tcp", "udp", "icmp")], [6, 17, 1])
    if label == "type":
        flows["src_hi"], flows["src_lo"] = cells.addresses("src_ip")
        flows["dst_hi"], flows["dst_lo"] = cells.addresses("dst_ip")
    names = [name for name in table.column_names if name not in _NO_FEATURES]
    nominal = [pa.types.is_large_string(table[name].type) for name in names]
    columns = [
        cells.texts(name).dictionary_encode().indices.to_numpy() if coded else cells.numbers(name)
        for name, coded in zip(names, nominal, strict=True)
    ]
    return (
        flows,
        cells.labels(label),
        Table(names, np.column_stack(columns).astype(np.float32), np.array(nominal)),
    )


def _capture(capture: Labelled) -> tuple[Array, Array, Table]:
    flows = flows_in(capture.path)
    rows = to_rows(flows)
    is_attack = is_among(rows, "src", capture.attackers) & is_among(rows, "dst", capture.victims)
    return (
        flows,
        np.where(is_attack, capture.kinds[0].label if capture.kinds else BENIGN, BENIGN),
        _own_table(flows),
    )


def read_dataset(paths: Sequence[Path], with_table: bool) -> Dataset:
    """Each path is a manifest, its folder, or a file of labelled flows."""
    captures = read_manifests([path for path in paths if path.suffix != ".parquet"])
    files = [
        Labelled(path, path.name, path.stem, at % FOLDS, (), (), ())
        for at, path in enumerate(path for path in paths if path.suffix == ".parquet")
    ]
    parts = [*map(_capture, captures), *(_file(file.path) for file in files)]
    flows = joined(part[0] for part in parts)
    found, codes = np.unique(np.concatenate([part[1] for part in parts]), return_inverse=True)
    names = [name if kinds_of_label(name) else BENIGN for name in found.tolist()]
    classes = [BENIGN, *sorted(set(names) - {BENIGN})]
    kinds = list(map(kinds_of_label, classes))
    of_class = [CATALOGUE[each[0]].stage if each else BENIGN for each in kinds]
    stages = [BENIGN, *sorted(set(of_class) - {BENIGN})]
    labels = np.array(list(map(classes.index, names)))[codes]
    table = (
        parts[0][2]._replace(values=np.concatenate([part[2].values for part in parts]))
        if with_table
        else None
    )
    return Dataset(
        name=paths[0].stem,
        sources=[*captures, *files],
        source=np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts]),
        flows=flows,
        classes=classes,
        kinds=kinds,
        labels=labels,
        stages=stages,
        stage_labels=np.array(list(map(stages.index, of_class)))[labels],
        stages_by_rule=True,
        has_addresses=bool(flows["src_lo"].any()),
        has_times=bool(flows["start"].any()),
        table=table,
        notes=[],
    )
