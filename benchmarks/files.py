"""``flows`` and ``scan`` beside softflowd and NFStream: python benchmarks/files.py FOLDER_OF_CAPTURES"""

import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import FLOWSIGHT, cost, heading, row
from tiles import write_tiles

from flowsight.capture.meter import Meter
from flowsight.capture.packets import SYN
from flowsight.capture.recording import Recording
from flowsight.capture.sources import Captures
from flowsight.service.demo import browse, demo_capture

NFSTREAM = """
import sys, nfstream
for _ in nfstream.NFStreamer(sys.argv[1], n_dissections=0, statistical_analysis=True, n_meters=1): pass
"""


def commands(folder: Path, collector: str) -> dict[str, Callable[[str], list[str]]]:
    softflowd = ["softflowd", "-d", "-6", "-c", "none", "-v", "9", "-n", collector]
    return {
        "softflowd, table large enough": lambda file: [*softflowd, "-m", "2000000", "-r", file],
        "softflowd, default table of 8,192": lambda file: [*softflowd, "-r", file],
        "`flows` to Parquet": lambda file: [FLOWSIGHT, "flows", file, "-o", str(folder / "flows.parquet")],
        "`flows` to CSV": lambda file: [FLOWSIGHT, "flows", file, "-o", str(folder / "flows.csv")],
        "NFStream, metering alone": lambda file: [sys.executable, "-c", NFSTREAM, file],
        "`scan`": lambda file: [FLOWSIGHT, "scan", file],
        "`scan --eve --scores`": lambda file: [
            *(
                FLOWSIGHT,
                "scan",
                file,
                "--eve",
                str(folder / "eve.json"),
                "--scores",
                str(folder / "scores.parquet"),
            )
        ],
    }


def spoofed_flood() -> bytes:
    recording = Recording()
    for number in range(1_000_000):
        recording.send(
            number * 1e-6,
            recording.client(f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"),
            ("192.0.2.1", 80),
            flags=SYN,
        )
    return recording.pcap()


def main(captures: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, socket.socket(type=socket.SOCK_DGRAM) as collector:
        folder = Path(scratch)
        collector.bind(("127.0.0.1", 0))
        runs = commands(folder, "{}:{}".format(*collector.getsockname()))
        tiny = Recording()
        browse(tiny, "10.0.0.1", 30)
        (folder / "tiny").write_bytes(tiny.pcap())
        (folder / "demo").write_bytes(demo_capture())
        start_up = {name: cost(command(str(folder / "tiny")), 5) for name, command in runs.items()}
        heading("Command", "Start-up, CPU s", "Demo capture, wall s")
        for name, command in runs.items():
            row(name, f"{start_up[name].cpu:.2f}", f"{cost(command(str(folder / 'demo'))).wall:.2f}")

        large = folder / "large"
        shapes: dict[str, Callable[[], int]] = {
            "Real captures tiled, headers only": lambda: write_tiles(captures, 3, large),
            "Real captures, packets at full length": lambda: write_tiles(captures, 1, large, payload=True),
            "A SYN flood from a million addresses": lambda: large.write_bytes(spoofed_flood()),
        }
        for shape, write in shapes.items():
            write()
            source = Captures([large])
            flows = sum(map(len, Meter("cicflowmeter").flows(source)))
            print(
                f"\n{shape}: {source.packets:,} packets, {flows:,} flows, {source.packets / flows:.1f} packets a flow"
            )
            heading("Command", "CPU s after start-up", "M packets per CPU s", "Peak MB")
            for name, command in runs.items():
                spent = cost(command(str(large)), 1 if "NFStream" in name else 5)
                cpu = spent.cpu - start_up[name].cpu
                row(name, f"{cpu:.2f}", f"{source.packets / cpu / 1e6:.2f}", f"{spent.megabytes:.0f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
