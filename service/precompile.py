"""Compiles the kernels of every role and file command ahead: ``python -m flowsight.service.precompile``.

They go to the usual cache, which may then be made read-only. With ``NUMBA_CPU_NAME=generic``, now and later,
they serve any processor of the same architecture.
"""

import contextlib
import io
import os
import struct
import sys
import tempfile

import numpy as np

from flowsight.capture.flow_reader import permute
from flowsight.capture.jit import cache_root
from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.schema import FLOW
from flowsight.capture.sources import Captures
from flowsight.models.features import ROW, to_rows
from flowsight.models.runtime import load_model
from flowsight.models.views import shard_bits
from flowsight.service.cli import flowsight
from flowsight.service.incidents.home import Layout
from flowsight.service.live.warm_requests import warm_requests
from flowsight.service.live.warm_up import warm_up

_EMPTY_PCAPNG = struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)
_COMMANDS = (
    "demo --save demo.pcap",
    "flows demo.pcap -o flows.csv",
    "flows demo.pcap -o flows.parquet --expiry live",
    "scan demo.pcap --scores scores.parquet",
    "scan flows.csv --scores scores.csv",
    "scan flows.parquet",
)


def _file_commands() -> None:
    list(Captures([io.BytesIO(_EMPTY_PCAPNG)]))
    permute(np.empty(0, FLOW), np.empty(0, np.intp), np.empty(1, FLOW))  # only large flow files need it
    with tempfile.TemporaryDirectory() as folder:
        for command in _COMMANDS:
            try:
                with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(said):
                    flowsight([f"{folder}/{word}" if "." in word else word for word in command.split()])
            except SystemExit as end:
                if end.code:
                    sys.exit(f"flowsight {command} failed:\n{said.getvalue()}")


def _sensor() -> None:
    """What a sensor compiles as it opens its sockets, which a build may not do."""
    list(Meter("live", 16).advance(0))
    to_rows(np.empty(0, FLOW))
    shard_bits(np.empty(0, ROW))
    if sys.platform == "linux":
        from flowsight.capture.ring import BLOCK_BYTES, walk_blocks

        blocks, tally = np.zeros((2, BLOCK_BYTES), np.uint8), np.zeros(len(Outcome), np.int64)
        walk_blocks(blocks, blocks.view(np.uint32)[:, 0], 0, 0, np.empty(0, PACKET), tally)


def main() -> None:
    try:
        cache_root().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_root()).close()
    except OSError as error:
        sys.exit(
            f"Error: cannot write {cache_root()}: {error.strerror}. Choose a folder with NUMBA_CACHE_DIR"
        )
    for name in [name for name in os.environ if name.startswith("FLOWSIGHT_")]:
        del os.environ[name]  # or the demo's incidents could replace a real EVE file
    model = load_model()
    warm_up(model)
    warm_requests(model, Layout())
    _sensor()
    _file_commands()
    print(f"The kernels are in {cache_root()}")


if __name__ == "__main__":
    main()
