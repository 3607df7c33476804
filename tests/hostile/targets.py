"""What the fuzzer feeds. Each target prepares, and returns a function that tries one spoiled input.

That function raises one of the product's own errors to refuse the input, and takes what it accepts through
the later stages too, since those trust it.
"""

import bz2
import gzip
import io
import json
import lzma
import struct
import tempfile
from dataclasses import replace
from pathlib import Path

import lz4.frame
import numpy as np
from pyarrow import csv, parquet
from scapy.layers.inet import ICMP, TCP, fragment
from scapy.layers.inet6 import IPv6ExtHdrFragment, IPv6ExtHdrHopByHop, IPv6ExtHdrRouting
from scapy.layers.sctp import SCTP
from support import block, captures_of, flows_of, pcap, pcapng
from wrappings import INNER, LINK, OUTER, OUTER6, WRAPPINGS

from flowsight.capture import ring
from flowsight.capture.errors import InputError
from flowsight.capture.flow_reader import permute, read_flow_file
from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.recording import Recording
from flowsight.capture.records import INTERFACE, walk_pcap
from flowsight.capture.schema import FLOW
from flowsight.capture.slices import sliced
from flowsight.capture.streams import zstd
from flowsight.capture.tables import to_table
from flowsight.models.features import COLUMNS_READ, are_possible, to_rows
from flowsight.models.runtime import load_model
from flowsight.models.views import shard_bits
from flowsight.models.windows import Windows
from flowsight.service import demo as office
from flowsight.service.api.json_flows import read_json_flows
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.incidents.cases import Case
from flowsight.service.incidents.findings import Detector
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.packing import CASE, FINDINGS, pack_case, pack_findings, unpack_case
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.inference.functions import Version
from flowsight.service.inference.protocol import DATATYPES, read_message, write_message
from flowsight.service.live.batches import BATCH, Batch, unpack_batch
from flowsight.service.live.watch import SNAPSHOT, Watch
from flowsight.service.transport.collector import read_findings

from .mutations import spoil_array, spoil_bytes, spoil_value

PACKERS = [
    gzip.compress,
    zstd.compress,
    lz4.frame.compress,
    bz2.compress,
    lambda data: lzma.compress(data, preset=0),
]
LINK_TYPES = [0, 1, 9, 12, 50, 101, 108, 113, 228, 229, 276, 105]
CELLS = [
    "",
    " ",
    "NaN",
    "inf",
    "-Infinity",
    "1e999",
    "-1",
    "1,5",
    "1.234,5",
    "1e18",
    "65536",
    "0x1F",
    '"',
    "#",
]
CELLS += ["::", "1.2.3.4.5", "fe80::1%eth0", "0000-00-00 00:00", "31/02/2020 1:00 PM", "9999-12-31T23:59:59Z"]
CELLS += [
    "1970-01-01 00:00:00+14:00",
    "2255-03-14 15:59:59",
    "1 jan 2020 0:00",
    "٣",
    "\ufeff",
    "\r",
    "4294967296",
]


def _frames():
    """With little payload, so that most changes fall on headers."""
    extended = OUTER6 / IPv6ExtHdrHopByHop() / IPv6ExtHdrRouting() / IPv6ExtHdrFragment(m=1) / TCP()
    others = [
        extended,
        OUTER6 / IPv6ExtHdrFragment(nh=6, offset=1) / bytes(8),
        OUTER / ICMP(),
        OUTER / SCTP(),
    ]
    others += fragment(OUTER / TCP(), 8)
    frames = [(link_type, bytes(frame)[:-296]) for link_type, frame in WRAPPINGS.values()]
    return [
        *frames,
        (9, b"\xff\x03\x00\x21" + bytes(INNER)[:44]),
        *((1, bytes(LINK / each)) for each in others),
    ]


def _traffic():
    recording = Recording(1)
    for number in range(40):
        recording.connection(
            number, office.SCANNER, ("192.168.1.10", 22 + number // 30), 0.01, [(900, 900, 0)]
        )
        recording.exchange(number / 9, (office.SCANNER, 999), ("192.168.1.10", 1 + number), 9, 0, 0)
    return flows_of(recording.pcap())


def _watched():
    """The model, the scanner's shard, its rows, and a watch that has had the first half of them."""
    model, rows = load_model(), to_rows(_traffic())
    own = rows[:1].copy()
    own["dst_lo"] = own["src_lo"]
    watch = Watch(model, shard := int(shard_bits(own)[0]).bit_length() - 1)
    watch.add(Batch(rows[:40], int(rows["clock"][39]), source="a", sequence=1))
    return model, shard, rows, watch


def _spoil_parcel(random, format_, parcel):
    """Mostly under a checksum that fits."""
    if random.random() < 0.05:
        return spoil_bytes(random, parcel)
    if random.random() < 0.1:
        content = spoil_bytes(random, lz4.frame.decompress(parcel[6:]))
        return parcel[:6] + lz4.frame.compress(content, content_checksum=True)
    with format_.unpack(parcel) as (header, arrays):
        pass
    if random.random() < 0.3:
        return format_.pack(spoil_value(random, header), arrays)
    for name in random.choices(list(arrays), k=random.randint(1, 2)):
        arrays[name] = spoil_array(random, arrays[name])
    return format_.pack(header, arrays)


def _conclude(watch):
    for finding in watch.take()[0]:
        assert 0 <= finding.confidence <= 1
        case = Case(finding.subject)
        case.add(finding)
        if finding.detector not in (Detector.SUMMARY, Detector.SERVING):
            case.describe(Layout().home)


def packets():
    """The frame ends where its array does, so a read past its end cannot land in a next record, unseen."""
    frames, out, tally = _frames(), np.empty(2, PACKET), np.zeros(len(Outcome), np.int64)

    def attempt(random):
        link_type, frame = random.choice(frames)
        link_type, frame = (
            link_type if random.random() < 0.9 else random.choice(LINK_TYPES),
            spoil_bytes(random, frame),
        )
        interfaces = np.array([(link_type, 10**6, 0, 0)], INTERFACE)
        for size in range(len(frame) + 1):
            record = np.frombuffer(bytearray(struct.pack("<8x2I", size, len(frame)) + frame[:size]), np.uint8)
            _, at, count = walk_pcap(record, 0, False, 16, interfaces, out, 0, tally)
            assert at == len(record) and (not count or out[0]["payload"] >= 0)
        if not count:
            raise InputError

    return attempt


def captures():
    frames = [frame for link_type, frame in _frames() if link_type == 1]
    classic, options = pcap(enumerate(frames)), struct.pack("<HHB3xHHq4x", 9, 1, 9, 14, 8, 5)
    simple, obsolete = (
        struct.pack("<I", len(frames[0])),
        struct.pack("<2H4I", 0, 0, 0, 9, *[len(frames[0])] * 2),
    )
    modern = pcapng([(at % 2, at * 10**9, frame) for at, frame in enumerate(frames[:6])], (1, 1), options)
    modern += block(3, simple + frames[0]) + block(2, obsolete + frames[0]) + block(5, bytes(12))
    big = struct.pack(">I2H4I", 0xA1B23C4D, 2, 4, 0, 0, 99, 1) + struct.pack(">4I", 1, 1, 58, 58) + frames[0]
    patched = b"\x34\xcd" + classic[2:40] + bytes(8) + frames[0]
    files = [classic, modern, modern + modern, pcapng([]) + block(3, simple + frames[0]), big, patched]
    packed = [pack(modern) * 2 for pack in PACKERS]
    meters = [Meter(expiry, 8, 4) for expiry in ("live", "cicflowmeter")]

    def attempt(random):
        file = spoil_bytes(random, random.choice(packed if random.random() < 0.15 else files), 6)
        inputs = captures_of(
            random.choice(PACKERS)(file) if random.random() < 0.1 else file, batch=random.randint(1, 9)
        )
        batches = list(inputs)
        assert sum(map(len, batches)) + inputs.skipped.total() <= inputs.packets
        for flows in random.choice(meters).flows(batches):
            assert are_possible(to_rows(flows))
        if error := inputs.sources[0].error:
            raise error

    return attempt


def ring_blocks():
    """Blocks as long as their packets and no longer, for the reason above."""
    frames = [frame for link_type, frame in _frames() if link_type == 1]
    out, tally = np.empty(2 * ring.BLOCK_BYTES // 60, PACKET), np.zeros(len(Outcome), np.int64)

    def attempt(random):
        chosen = random.choices(frames, k=3)
        content = struct.pack("=12x2I28x", len(chosen), 48) + b"".join(
            struct.pack("=6I2H40x", 68 + len(frame), 1, 1, len(frame), len(frame), 1, 68, 82) + frame
            for frame in chosen
        )
        content = spoil_bytes(random, content, 8)
        blocks = np.frombuffer(
            bytearray(content[: random.choice((None, random.randint(48, len(content))))]), np.uint8
        )
        statuses, hardware = np.ones(1, np.uint32), random.choice((1, 772, 65534))
        _, count = ring.walk_blocks(blocks[None], statuses, 0, hardware, out, tally)
        assert not statuses[0]
        if not count:
            raise InputError

    return attempt


def _check_flows(file):
    assert all(np.isfinite(file.flows[name]).all() for name in COLUMNS_READ)
    assert are_possible(to_rows(sliced(file.flows).flows))
    to_table(file.flows)
    permuted = file.flows.copy()
    permute(permuted, file.order.copy(), np.empty(1, FLOW))
    assert permuted["start"].tolist() == file.flows["start"][file.order].tolist()


def flow_files():
    table, text, stored = to_table(_traffic()[:4]), io.BytesIO(), io.BytesIO()
    csv.write_csv(table, text, csv.WriteOptions(quoting_style="none"))
    parquet.write_table(table, stored, compression="none", write_statistics=False, store_schema=False)
    rows = [line.split(",") for line in text.getvalue().decode().splitlines()]

    def attempt(random):
        if (chance := random.random()) < 0.3:
            content = spoil_bytes(random, random.choice((text, stored)).getvalue(), 2)
        else:
            cells, kept = [row.copy() for row in rows], random.choice((89, 89, 82))
            for _ in range(random.randint(1, 3)):
                column, cell = random.randrange(random.choice((12, 89))), random.choice(CELLS)
                for row in random.choice((cells[1:], [random.choice(cells)])):
                    row[column] = (
                        cell
                        if chance < 0.8
                        else spoil_bytes(random, row[column].encode(), 1).decode("latin-1")
                    )
            content = "\n".join(";".join(row[:kept]) for row in cells).encode()
        _check_flows(read_flow_file(io.BytesIO(content), every_column=random.random() < 0.3))

    return attempt


def json_flows():
    own = json.loads(json.dumps(to_table(_traffic()[:2]).to_pylist(), default=str))
    other = [{name: value for name, value in flow.items() if name != "Bwd Act Data Pkts"} for flow in own]

    def attempt(random):
        body = json.dumps({"flows": spoil_value(random, random.choice((own, other)))}).encode()
        _check_flows(
            read_json_flows(io.BytesIO(body if random.random() < 0.8 else spoil_bytes(random, body)))
        )

    return attempt


def batches():
    model, shard, rows, watch = _watched()
    parcel, cramped = Batch(rows, int(rows["clock"][-1]), True, "b").pack(), Windows(12, 0)

    def attempt(random):
        nonlocal watch
        watch.add(batch := unpack_batch(_spoil_parcel(random, BATCH, parcel)))
        list(cramped.add(batch.rows))  # which evicts all the time
        _conclude(watch)
        snapshot, watch = watch.snapshot("0-0"), Watch(model, shard)
        try:
            watch.restore(snapshot if random.random() < 0.9 else watch.snapshot("0-0"))
        except Exception as error:
            raise AssertionError("a batch that was accepted made a snapshot that is not") from error

    return attempt


def snapshots():
    model, shard, rows, watch = _watched()
    watch.take()
    parcel = watch.snapshot("0-0")

    def attempt(random):
        watch = Watch(model, shard)
        watch.restore(_spoil_parcel(random, SNAPSHOT, parcel))
        watch.add(Batch(rows[40:].copy(), int(rows["clock"][-1]), True, "a", 2))
        _conclude(watch)
        watch.snapshot("0-0")

    return attempt


def findings():
    _, _, rows, watch = _watched()
    watch.add(Batch(rows[40:], int(rows["clock"][-1]), True))
    found, folder = watch.take()[0], tempfile.TemporaryDirectory()
    store = Store(Path(folder.name), Policy(Layout()))
    kinds = {(each.detector, each.view): each for each in found}
    some = next(each for each in found if each.confidence)
    kinds |= {detector: replace(some, detector=detector, embedding=np.ones(32)) for detector in Detector}

    def attempt(random, folder=folder):
        store.query("DELETE FROM findings")
        parcel = pack_findings([random.choice(list(kinds.values()))])
        store.apply(read_findings(_spoil_parcel(random, FINDINGS, parcel)))
        outlook = Outlook(store)
        assert 0 <= outlook.posture.value <= 1 and all(map(outlook.describe, outlook.ranking))

    return attempt


def cases():
    found = next(each for each in _watched()[3].take()[0] if each.confidence)
    case = Case(found.subject)
    case.add(found)
    parcel = pack_case(case)
    return lambda random: unpack_case(_spoil_parcel(random, CASE, parcel))


def tensors():
    version = Version(load_model())

    def attempt(random):
        name = random.choice(list(version.functions))
        declared = version.signatures[name].inputs
        arrays = {each.name: np.ones((1, *each.shape), DATATYPES[each.datatype]) for each in declared}
        body, headers = write_message({}, "inputs", arrays, random.choice((arrays, arrays, ())))
        length = int(headers.get("Inference-Header-Content-Length", len(body)))
        header, raw = body[:length], body[length:]
        if random.random() < 0.7:
            header = json.dumps(spoil_value(random, json.loads(header))).encode()
        else:
            raw = spoil_bytes(random, raw)
        length = random.choice((len(header),) * 9 + (-1, 0, 2**70, "", "1.5"))
        _, inputs = read_message(header + raw, str(length), "inputs", declared)
        for tensor, array in zip(declared, inputs, strict=True):
            assert array.shape == (1, *tensor.shape) and np.isfinite(array).all()
        version.functions[name](*inputs)

    return attempt


TARGETS = [
    packets,
    captures,
    ring_blocks,
    flow_files,
    json_flows,
    batches,
    snapshots,
    findings,
    cases,
    tensors,
]
