"""Reads a table, block by block, from delimited text or Parquet as people save them.

    with open_table(path, is_header=lambda names: "proto" in names) as table:
        for cells in table.blocks(["proto", "duration"], numeric=["duration"]):
            cells.rows, cells.texts("proto"), cells.numbers("duration")

Text may be compressed. Rows above the header, blank rows, rows that start with ``#`` and repeats of
the header are left out. Zeek's ``#fields`` line is a header. Bytes that are not UTF-8 read as U+FFFD.
"""

import contextlib
import csv
import functools
import io
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from flowsight.capture.errors import InputError, LimitError
from flowsight.capture.flow_cells import Cells, decimal_mark, matches
from flowsight.capture.jit import Array
from flowsight.capture.streams import READ_ERRORS, Stream

IsHeader: TypeAlias = Callable[[list[str]], bool]
NamesFor: TypeAlias = Callable[[list[str]], Sequence[str] | None]

BLOCK_BYTES = 1 << 22
BLOCK_ROWS = 1 << 13  # of Parquet
HEAD_BYTES = 1 << 16  # in which the header must lie
MAX_LINES = 1 << 16  # of text in one block, since Arrow gives even an empty line a cell in every column
MAX_FILLER = 1 << 20  # blank and comment rows, beyond one for each row of data: all that a spreadsheet has
MAX_CELL_BYTES = 512  # of Parquet, on average over a large column
_SMALL_COLUMN_BYTES = 1 << 24
PARQUET_MAGIC = b"PAR1"
_SEPARATORS = ",;\t|"
_COMMENT = r"^#($|[^NDVR]|.[a-z])"  # but not a spreadsheet's #N/A, #DIV/0!, #VALUE! or #REF!


class NoHeaderError(InputError):
    """The file is not the kind of table that was asked for."""


def _distinct(names: Iterable[str]) -> list[str]:
    """Without spaces around them. A repeated name gets ``.1``, ``.2``, as pandas gives it."""
    seen, distinct = Counter[str](), []
    for name in (name.strip(" \t\ufeff") for name in names):
        distinct.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct


class Table:
    """``names`` are the headings in the file's order, stripped and made distinct."""

    names: list[str]
    stated_rows = 0  # Parquet says how many it has

    def __init__(self, max_bytes: int | None) -> None:
        self._max_bytes, self._unpacked = max_bytes, 0

    def blocks(self, columns: Iterable[str] | None = None, numeric: Collection[str] = ()) -> Iterator[Cells]:
        """Reads the table, once. No block is empty.

        ``columns`` are those wanted, all by default.
        ``numeric`` says which of them should hold numbers, which only makes text faster to read.
        """
        wanted = list(self.names if columns is None else columns)
        if missing := [name for name in wanted if name not in self.names]:
            raise InputError(f"missing {', '.join(map(repr, missing))}")
        places = {name: self.names.index(name) for name in wanted}
        return (cells for cells in self._blocks(places, numeric) if len(cells.rows))

    def _blocks(self, places: dict[str, int], numeric: Collection[str]) -> Iterator[Cells]:
        raise NotImplementedError

    def _count(self, size: int) -> None:
        self._unpacked += size
        if self._max_bytes is not None and self._unpacked > self._max_bytes:
            raise LimitError(f"it unpacks to more than {self._max_bytes:,} bytes; split this one")


def _require_short(name: str, size: int, rows: int) -> None:
    if size > _SMALL_COLUMN_BYTES + MAX_CELL_BYTES * rows:
        raise LimitError(f"the cells of {name!r} unpack to more than {MAX_CELL_BYTES} bytes each")


class _Parquet(Table):
    def __init__(self, file: BinaryIO, is_header: IsHeader, max_bytes: int | None) -> None:
        from pyarrow import parquet

        super().__init__(max_bytes)
        self._file = parquet.ParquetFile(file, pre_buffer=False)
        self._reopen = functools.partial(
            parquet.ParquetFile, file, metadata=self._file.metadata, pre_buffer=False
        )
        self.names, self.stated_rows = _distinct(self._file.schema_arrow.names), self._file.metadata.num_rows
        if not is_header(self.names):
            raise NoHeaderError("it has none of the expected columns")

    def _plan(self, wanted: list[str]) -> tuple[list[int], int]:
        """The columns to read as dictionaries, and the rows of a block. A few bytes can stand for any number
        of long cells, so their size must be known before they are spelled out.
        """
        about, coded, rows = self._file.metadata, set[int](), BLOCK_ROWS
        for field in self._file.schema_arrow:
            if field.name in wanted and (
                pa.types.is_nested(field.type) or pa.types.is_fixed_size_binary(field.type)
            ):
                raise InputError(f"the column {field.name!r} holds neither text nor numbers")
        places = [place for place in range(about.num_columns) if about.schema.column(place).path in wanted]
        for group in map(about.row_group, range(about.num_row_groups)):
            for place, chunk in zip(places, map(group.column, places), strict=True):
                size = chunk.total_uncompressed_size
                _require_short(chunk.path_in_schema, size, group.num_rows)
                if any(name.startswith("DELTA") and name.endswith("ARRAY") for name in chunk.encodings):
                    rows = min(
                        rows, max(16 * _SMALL_COLUMN_BYTES // max(size, 1), 1)
                    )  # Arrow cannot code these
                elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                    coded.add(place)
        return sorted(coded), rows

    def _spelled_out(self, name: str, cells: pa.Array) -> pa.Array:
        if not pa.types.is_dictionary(cells.type):
            return cells
        size = pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()
        _require_short(name, size, len(cells))
        return cells.dictionary_decode()

    def _blocks(self, places: dict[str, int], numeric: Collection[str]) -> Iterator[Cells]:
        stored, first = self._file.schema_arrow.names, 1
        wanted = [stored[place] for place in places.values()]
        coded, rows = self._plan(wanted)
        for batch in self._reopen(read_dictionary=coded).iter_batches(
            rows, columns=wanted, use_threads=False
        ):
            arrays = [
                self._spelled_out(
                    name, batch.column(batch.schema.get_all_field_indices(name)[stored[:place].count(name)])
                )
                for name, place in zip(wanted, places.values(), strict=True)
            ]
            self._count(sum(array.nbytes for array in arrays))
            yield Cells(pa.table(arrays, names=list(places)), np.arange(len(batch)) + first)
            first += len(batch)


def _split(line: bytes) -> tuple[str, list[str]]:
    """A line's separator and cells."""
    text = line.decode("utf-8-sig", "replace").removeprefix("#fields\t")
    separator = max(_SEPARATORS, key=text.count)
    return separator, next(csv.reader([text.rstrip("\r\n")], delimiter=separator), [])


def _last_row_end(data: bytes) -> int:
    """Where the last whole row ends. A line break between quotes ends none, unless no other does."""
    last = end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
    quotes = data.count(b'"', 0, end) if b'"' in data else 0
    while quotes % 2 and end:
        before = data.rfind(b"\n", 0, end - 1) + 1
        quotes, end = quotes - data.count(b'"', before, end), before
    return end or last


def _in_blocks(data: bytes) -> Iterator[bytes]:
    at = 0
    if np.count_nonzero(np.frombuffer(data, np.uint8) <= ord("\r")) > MAX_LINES and (
        max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES
    ):
        while len(data) - at > MAX_LINES:
            size = MAX_LINES
            while not (end := _last_row_end(data[at : at + size])) and at + size < len(data):
                size *= 2
            yield data[at : (at := at + (end or size))]
    if at < len(data):
        yield data[at:]


class _Text(Table):
    def __init__(
        self, file: BinaryIO, is_header: IsHeader, names_for: NamesFor | None, max_bytes: int | None
    ) -> None:
        super().__init__(max_bytes)
        self._stream, self._mark = Stream(file), ""
        head = self._read(HEAD_BYTES)
        if not head.strip():
            raise NoHeaderError("it is empty, without even a header")
        if b"\0" in head:
            raise NoHeaderError("this is not UTF-8 text; save it as CSV UTF-8")
        lines = head.splitlines(keepends=True)
        self._next_row, self._separator, names = self._header(lines, is_header, names_for)
        self.names, self._written = _distinct(names), [name.strip().lower() for name in names]
        self._unread = b"".join(lines[self._next_row - 1 :])

    @staticmethod
    def _header(
        lines: list[bytes], is_header: IsHeader, names_for: NamesFor | None
    ) -> tuple[int, str, Sequence[str]]:
        """The first row of data, the separator and the names."""
        for number, line in enumerate(lines, 1):
            separator, cells = _split(line)
            if is_header(_distinct(cells)):
                return number + 1, separator, cells
            if names_for and (names := names_for([cell.strip() for cell in cells])):
                return number, separator, names
        raise NoHeaderError("there is no header with the expected columns")

    def _read(self, size: int) -> bytes:
        buffer, filled = memoryview(bytearray(size)), 0
        while filled < size and (count := self._stream.read_into(buffer[filled:])):
            filled += count
        self._count(filled)
        return bytes(buffer[:filled])

    def _chunks(self) -> Iterator[bytes]:
        """Whole rows. Reads start small, which spares a small file a large buffer."""
        for size in itertools.chain([min(4 * HEAD_BYTES, BLOCK_BYTES)], itertools.repeat(BLOCK_BYTES)):
            data = self._unread + (more := self._read(size))
            end = _last_row_end(data) if len(more) == size else len(data)
            if len(data) - end > max(BLOCK_BYTES, HEAD_BYTES):
                raise InputError(f"row {self._next_row} does not end")
            data, self._unread = data[:end], data[end:]
            if data:
                yield from _in_blocks(data if data.isascii() else data.decode("utf-8", "replace").encode())
            if len(more) < size:
                return

    def _parse(self, chunk: bytes, types: dict[int, str]) -> tuple[pa.Table, list[int]]:
        """The columns, named by their places, and the rows that were skipped, counted from 1."""
        skipped: list[int] = []
        ragged: list[arrow_csv.InvalidRow] = []

        def on_other_width(row: arrow_csv.InvalidRow) -> str:
            if row.text.lstrip(f' "{_SEPARATORS}')[:1] in ("", "#"):
                skipped.append(row.number)
                return "skip"
            ragged.append(row)
            return "error"

        named = {str(place): type_ for place, type_ in types.items()}
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(chunk),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(chunk) + 1,
                    column_names=list(map(str, range(len(self.names)))),
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._separator, ignore_empty_lines=False, invalid_row_handler=on_other_width
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False, include_columns=list(named), column_types=named, null_values=[""]
                ),
            ), skipped
        except pa.ArrowInvalid as error:
            if not ragged:
                raise
            number, found = self._next_row + ragged[0].number - 1, ragged[0].actual_columns
            raise InputError(
                f"row {number} has {found} cells, but the header has {len(self.names)}"
            ) from error

    def _filler(self, table: pa.Table) -> Array:
        """Comments, blank rows and headers, of which joined files have several."""
        cells = Cells(table, np.arange(len(table)))

        def in_every_column(test: Callable[[Cells, str], pa.Array]) -> Array:
            some = cells
            for name in reversed(table.column_names):
                if len(some.rows):
                    some = some.only(test(some, name).to_numpy(zero_copy_only=False))
            return np.isin(cells.rows, some.rows, kind="table")

        def is_blank(some: Cells, name: str) -> pa.Array:
            is_text = pa.types.is_string(table[name].type)
            return pc.equal(some.texts(name), "") if is_text else some.table[name].is_null()

        def is_heading(some: Cells, name: str) -> pa.Array:
            return pc.equal(
                pc.utf8_lower(pc.utf8_trim(some.texts(name), '\ufeff" ')), self._written[int(name)]
            )

        filler = in_every_column(is_blank)
        if all(map(pa.types.is_string, table.schema.types)):
            filler |= in_every_column(is_heading) | matches(cells.texts("0"), _COMMENT)
        return filler

    def _mark_elsewhere(self, chunk: bytes) -> str:
        """The columns that were asked for may hold only whole numbers, such as 48.516 beside another's 0,25."""
        head = chunk[: _last_row_end(chunk[:HEAD_BYTES])] or chunk
        every_column = dict.fromkeys(range(len(self.names)), "string")
        return "" if self._separator == "," else decimal_mark(self._parse(head, every_column)[0])

    def _blocks(self, places: dict[str, int], numeric: Collection[str]) -> Iterator[Cells]:
        as_text = dict.fromkeys([0, *places.values()], "string")
        typed = {place: "float64" if name in numeric else "string" for name, place in places.items()}
        filler = 0
        for chunk in self._chunks():
            parsed = None
            has_points = self._mark == "." or (self._separator == "," and b'"' not in chunk)
            if "float64" in typed.values() and has_points and b"#" not in chunk:
                with contextlib.suppress(pa.ArrowInvalid):  # as text, the odd cell is read or named
                    parsed = self._parse(chunk, typed)
            table, skipped = parsed or self._parse(chunk, as_text)
            numbers = np.arange(len(table) + len(skipped)) + self._next_row
            self._next_row += len(numbers)
            rows, kept = np.delete(numbers, np.array(skipped, int) - 1), ~self._filler(table)
            filler += len(numbers) - 2 * int(np.count_nonzero(kept))
            if filler > MAX_FILLER:
                raise LimitError(f"it has more than {MAX_FILLER:,} rows that are blank or comments")
            table = pa.table([table[str(place)] for place in places.values()], names=list(places))
            self._mark = self._mark or ("" if parsed else decimal_mark(table) or self._mark_elsewhere(chunk))
            yield Cells(table, rows, self._mark).only(kept)


@contextlib.contextmanager
def open_table(
    source: Path | BinaryIO,
    is_header: IsHeader,
    names_for: NamesFor | None = None,
    max_bytes: int | None = None,
) -> Iterator[Table]:
    """A stream must be able to seek. Whatever goes wrong inside the block is an InputError that names the path.

    ``is_header`` is shown each line's cells until it agrees. ``names_for`` is shown them too, and
    gives the names of a file without a header when it knows the line for a row of data.
    ``max_bytes`` limits the size once unpacked.
    """
    try:
        with source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as file:
            is_parquet = (magic := file.read(len(PARQUET_MAGIC))) == PARQUET_MAGIC
            file.seek(-len(magic), io.SEEK_CUR)
            yield (
                _Parquet(file, is_header, max_bytes)
                if is_parquet
                else _Text(file, is_header, names_for, max_bytes)
            )
    except InputError as error:
        if not isinstance(source, Path):
            raise
        raise type(error)(f"{source}: {error}") from error
    except (*READ_ERRORS, EOFError, UnicodeDecodeError, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or "it is cut off"
        raise InputError(
            f"{source} cannot be read: {cause}" if isinstance(source, Path) else cause
        ) from error
