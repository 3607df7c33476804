"""Detection on the real ``cicflowmeter`` package's output, beside detection on the captures themselves.

    python benchmarks/python_port.py CAPTURES CHECKPOINTS [FOLDER_TO_KEEP_THE_CSV_FILES]

CHECKPOINTS holds a checkpoint for each fold that never saw it, in folders whose names end in the fold's
number; or it is one checkpoint, for all folds. Needs tcpdump and release 0.4.2 of the package.
"""

import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from cicflowmeter.sniffer import create_sniffer
from measure import heading, row
from scapy.all import IP, PcapReader, PcapWriter

from flowsight.capture.sources import Captures
from flowsight.models.checkpoint import MANIFEST
from flowsight.models.runtime import Model, load_model
from flowsight.training.dialect_trials import scanned
from flowsight.training.evaluation import summarise
from flowsight.training.manifest import Labelled, read_manifests
from flowsight.training.material import flows_in

MOST_PACKETS = 6000  # the package meters about a thousand a second


def write_at_full_length(capture: Path, path: Path) -> None:
    """The captures end after the transport header, and the package measures the bytes that are there."""
    with PcapReader(str(capture)) as reader, PcapWriter(str(path), linktype=reader.linktype) as writer:
        writer.write_header(None)
        for packet in reader:
            if IP in packet:
                frame = packet.original
                length = max(packet.wirelen, len(frame) - len(packet[IP].original) + packet[IP].len)
                seconds, microseconds = divmod(int(packet.time * 10**6), 10**6)
                writer.write_packet(frame.ljust(length, b"\0"), seconds, microseconds)


def run_package(capture: Path, output: Path) -> None:
    with tempfile.NamedTemporaryFile(suffix=".pcap") as padded:
        write_at_full_length(capture, Path(padded.name))
        sniffer, session = create_sniffer(padded.name, None, "csv", str(output))
        sniffer.start()
        sniffer.join()
        session.flush_flows()


def compare(captures: Sequence[Labelled], model_of: Callable[[int], Model], folder: Path) -> None:
    """Long captures are left out. One of which the package reads nothing, as behind VLAN tags, is a miss."""
    pairs = []
    for capture in captures:
        if not capture.kinds or sum(map(len, Captures([capture.path]))) > MOST_PACKETS:
            continue
        if not (output := folder / f"{capture.path.name}.csv").exists():
            run_package(capture.path, output)
        model, own = model_of(capture.fold), flows_in(capture.path)
        ported = flows_in(output) if output.stat().st_size else own[:0]
        pairs.append([scanned(model, capture, flows)[0] for flows in (own, ported)])
    heading("Input", "Attack captures", "Found", "With the right kind")
    for name, outcomes in zip(("The capture", "The package's CSV"), zip(*pairs, strict=True), strict=True):
        totals = summarise(outcomes)
        row(name, totals["attack_captures"], totals["found"], totals["right_kind"])
    for direct, indirect in pairs:
        if direct.found != indirect.found:
            print(f"{direct.file}: found only from {'the capture' if direct.found else 'the CSV'}")


def main(captures: Path, checkpoints: Path, kept: Path | None = None) -> None:
    def model_of(fold: int) -> Model:
        is_single = (checkpoints / MANIFEST).exists()
        return load_model(checkpoints if is_single else next(checkpoints.glob(f"*{fold}")))

    with tempfile.TemporaryDirectory() as scratch:
        (folder := kept or Path(scratch)).mkdir(parents=True, exist_ok=True)
        compare(read_manifests([captures]), model_of, folder)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
