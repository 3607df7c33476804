import csv
import gzip
import io

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from flowsight.capture import table_file
from flowsight.capture.errors import InputError
from flowsight.capture.table_file import NoHeaderError, open_table


def read(content, **options):
    """Each row as its number in the file, its name and its size."""
    with open_table(io.BytesIO(content), lambda names: "size" in names, **options) as table:
        return [
            row
            for cells in table.blocks(["name", "size"], numeric=["size"])
            for row in zip(cells.rows, cells.labels("name"), cells.numbers("size"), strict=True)
        ]


@given(
    lines=st.lists(st.sampled_from(["data", "data", "", "# note", "#a,1", "name,size", ","]), max_size=60),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    block=st.integers(8, 200),
    packed=st.booleans(),
)
def test_rows_keep_their_numbers_whatever_lies_between_and_wherever_blocks_end(
    lines, line_end, block, packed
):
    lines = ["A title", "name,size", *lines]
    expected = [(at, f"n{at}", at / 2) for at, line in enumerate(lines, 1) if line == "data"]
    text = line_end.join(f"n{at},{at / 2}" if line == "data" else line for at, line in enumerate(lines, 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_file, "BLOCK_BYTES", block)
        patch.setattr(table_file, "HEAD_BYTES", 24)
        assert read(gzip.compress(text.encode()) if packed else text.encode()) == expected


def test_a_line_break_between_quotes_stays_in_its_cell(monkeypatch):
    monkeypatch.setattr(table_file, "BLOCK_BYTES", 32)
    monkeypatch.setattr(table_file, "HEAD_BYTES", 16)
    text = io.StringIO()
    csv.writer(text).writerows([("name", "size"), *((f"a\nb{at}", at) for at in range(30))])
    assert [row[1:] for row in read(text.getvalue().encode())] == [(f"a\nb{at}", at) for at in range(30)]


def test_the_decimal_mark_is_taken_from_columns_that_are_not_read_too():
    assert read(b"name;size;share\na;48.516;0,25\n") == [(2, "a", 48516)]
    assert read(b"name;size;share\na;48.516;0.25\n") == [(2, "a", 48.516)]


def test_zeeks_fields_line_is_a_header():
    log = b"#separator \\x09\n#fields\tname\tsize\n#types\tstring\tcount\na\t3\n#close\t2019\n"
    assert read(log) == [(4, "a", 3)]


def test_a_file_without_a_header_takes_the_names_that_it_is_given():
    assert read(b"a,1\nb,2\n", names_for=lambda cells: ["name", "size"]) == [(1, "a", 1), (2, "b", 2)]
    with pytest.raises(NoHeaderError):
        read(b"a,1\nb,2\n")


@pytest.mark.parametrize("dash", [b"\x96", *(text.encode() for text in ("\x96", "\ufffd", "ï¿½", "\u2013"))])
def test_a_dash_reads_the_same_however_it_was_misread(dash):
    assert read(b"name,size\nWeb " + dash + b" XSS,1") == [(2, "Web - XSS", 1)]


def test_a_repeated_heading_gets_a_number_in_text_and_parquet():
    stored = io.BytesIO()
    parquet.write_table(pa.table([[1], [2]], names=["size", " size"]), stored)
    for content in (b"size, size\n1,2", stored.getvalue()):
        with open_table(io.BytesIO(content), lambda names: True) as table:
            assert [cells.numbers("size.1").tolist() for cells in table.blocks()] == [[2]]


def test_a_missing_column_and_a_cut_archive_are_named():
    with pytest.raises(InputError, match="missing 'name'"):
        read(b"kind,size\na,1")
    with pytest.raises(InputError, match="cut off"):
        read(gzip.compress(b"name,size\n" + b"a,1\n" * 1000)[:-12])
