"""Spoiled inputs for every parser, with bounds checks on. FLOWSIGHT_FUZZ passes options for a longer run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from flowsight.capture import decoder
from flowsight.models import features


def fuzz(*arguments, **variables):
    """The counts of each target, and the faults' tracebacks."""
    done = subprocess.run(
        [sys.executable, "-m", "hostile.fuzz", *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    lines = map(str.split, done.stdout.splitlines())
    return {
        name: dict(zip(rest[::2], map(int, rest[1::2]), strict=True)) for name, *rest in lines
    }, done.stderr


def test_no_parser_crashes_hangs_or_reads_out_of_bounds():
    counts, faults = fuzz(*os.environ.get("FLOWSIGHT_FUZZ", "").split())
    assert len(counts) == 10
    assert not any(each["faults"] for each in counts.values()), faults
    assert all(each["accepted"] >= 10 and each["refused"] >= 10 for each in counts.values())


def test_the_fuzzer_sees_a_read_of_one_byte_too_many(tmp_path):
    folder = shutil.copytree(Path(decoder.__file__).parent, tmp_path / "flowsight/capture")
    folder.with_name("models").symlink_to(Path(features.__file__).parent)  # kernels' caches read both
    source = (folder / "decoder.py").read_text()
    (folder / "decoder.py").write_text(source.replace("if at + 20 > end:", "if at + 19 > end:"))
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    counts, faults = fuzz("packets", "--cases", "10", PYTHONPATH=paths, NUMBA_CACHE_DIR=str(tmp_path))
    assert counts["packets"]["faults"] and "IndexError" in faults
