"""Per-flow scores as a table. A flow's score is final only at the end, so flows wait in a temporary file."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator

import pyarrow as pa

from flowsight.capture.jit import Array
from flowsight.capture.meter import BATCH_FLOWS
from flowsight.capture.schema import COLUMNS
from flowsight.capture.tables import GROUP_ROWS, SCHEMA, to_table
from flowsight.service.pipeline import Analysis

_KEPT = COLUMNS[:12]  # up to the payload sums
_FLOWS = pa.schema(SCHEMA.field(column.heading).with_nullable(True) for column in _KEPT)
SCORES = pa.schema([*_FLOWS, ("Score", pa.float64()), ("Kind", pa.string()), ("Attack", pa.bool_())])


class ScoreTable:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the groups have been read
        self._writer = pa.ipc.new_stream(self._file, _FLOWS)

    def tap(self, batches: Iterable[Array]) -> Iterator[Array]:
        for flows in batches:
            table = pa.Table.from_arrays(to_table(flows, _KEPT).columns, schema=_FLOWS)
            self._writer.write_table(table, GROUP_ROWS)
            yield flows

    def groups(self, analysis: Analysis) -> Iterator[pa.RecordBatch]:
        self._writer.close()
        self._file.seek(0)
        first = 0
        with self._file:
            batches = iter(pa.ipc.open_stream(self._file))
            while some := list(itertools.islice(batches, GROUP_ROWS // BATCH_FLOWS)):
                group = pa.concat_batches(some)
                verdicts = analysis.scores.columns(analysis.model.threshold, first, first + len(group))
                first += len(group)
                yield pa.RecordBatch.from_arrays([*group.columns, *verdicts.values()], schema=SCORES)
