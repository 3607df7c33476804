import bz2
import gzip
import lzma
import os
import random
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import lz4.frame
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import block, captures_of, joined, packets_of, pcap, pcapng

from flowsight.capture.packets import PACKET
from flowsight.capture.sources import Captures
from flowsight.capture.streams import zstd

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress, lz4.frame.compress]


def frame(number):
    ip = struct.pack(">2B3H2BH2I", 0x45, 0, 28, number, 0, 64, 17, 0, 1, 2)
    return bytes(12) + b"\x08\x00" + ip + struct.pack(">4H", number, 53, 8, 0)


def write(folder, parts):
    paths = [folder / f"part{len(parts) - number}" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        path.write_bytes(pcap((time, frame(number)) for number, time in part))
    return paths


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_captures_read_like_plain_ones(demo, compress):
    assert (packets_of(compress(demo)) == packets_of(demo)).all()
    assert (packets_of(compress(demo[:999]) + compress(demo[999:])) == packets_of(demo)).all()


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, zstd.compress, lz4.frame.compress])
def test_a_cut_capture_gives_the_packets_before_the_cut_and_a_warning(demo, compress):
    whole = compress(demo)
    captures = captures_of(whole[: len(whole) * 3 // 4 + 1])
    packets = joined(captures, PACKET)
    assert len(packets) > 10_000
    assert (packets == packets_of(demo)[: len(packets)]).all()
    assert (captures.errors, len(captures.warnings)) == ([], 1)


def test_a_cut_gzip_file_gives_every_packet_that_zlib_can_recover(demo):
    cut = gzip.compress(demo)[:150_001]
    assert len(packets_of(cut)) == len(packets_of(zlib.decompressobj(31).decompress(cut)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (pcap([]), "holds no packets"),
        (pcapng([]), "holds no packets"),
        (pcap([])[:10], "cut off before its first packet"),
        (b"hello, world", "not a pcap or pcapng capture"),
        (b"PK\x03\x04....", "ZIP archive"),
        (b"\x1f\x8b" + b"\xff" * 40, "cannot be read"),
        (pcap([(1, frame(1))], link_type=127), "link type 127 (802.11 with radiotap header)"),
        (pcapng([(0, 1, frame(1))], link_types=[253]), "link type 253 (Linux netlink)"),
        (pcapng([(3, 1, frame(1))]), "is damaged after 0 packets"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    captures = captures_of(content)
    assert list(captures) == []
    assert cause in captures.errors[0]


def test_packets_before_damage_are_kept():
    captures = captures_of(pcap([(1, frame(1)), (2, frame(2))]) + b"\xff" * 40)
    assert joined(captures, PACKET)["src_port"].tolist() == [1, 2]
    assert "is damaged after 2 packets" in captures.errors[0]


def test_an_unsupported_interface_is_skipped_beside_a_supported_one():
    captures = captures_of(pcapng([(0, 1, frame(1)), (1, 2, frame(2))], link_types=[253, 1]))
    assert joined(captures, PACKET)["src_port"].tolist() == [2]
    assert (captures.errors, captures.skipped) == ([], {"unsupported_link_type": 1})


def test_pcapng_times_follow_the_interface_s_resolution_and_offset():
    options = struct.pack("<HHB3xHHq", 9, 1, 0x80 | 10, 14, 8, 100)
    captures = captures_of(pcapng([(0, 1536, frame(1)), (0, 2**63, frame(2))], options=options))
    assert joined(captures, PACKET)["time_ns"].tolist() == [101_500_000_000]
    assert captures.skipped == {"impossible_time": 1}


def test_a_packet_without_a_time_takes_its_neighbour_s():
    simple, timed = block(3, struct.pack("<I", 42) + frame(1)), pcapng([(0, 7, frame(2))])
    assert packets_of(pcapng([]) + simple + timed + simple)["time_ns"].tolist() == [7000] * 3


def test_a_packet_larger_than_the_read_buffer_is_read():
    assert len(packets_of(pcap([(1, frame(1) + bytes(2 << 20)), (2, frame(2))], snap=1 << 22))) == 2


def test_decompression_stops_at_the_limit():
    captures = captures_of(gzip.compress(pcap([]) + bytes(20 << 20)), max_bytes=1 << 20)
    list(captures)
    assert "over the limit" in captures.errors[0]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 9), st.randoms())
def test_packets_dealt_among_files_come_back_in_time_order(tmp_path_factory, owners, batch, shuffler):
    parts = [
        [(number, number) for number, owner in enumerate(owners) if owner == each] for each in set(owners)
    ]
    paths = write(tmp_path_factory.mktemp("dealt"), parts)
    shuffler.shuffle(paths)
    assert joined(Captures(paths, batch=batch), PACKET)["src_port"].tolist() == list(range(len(owners)))


@given(st.lists(st.integers(0, 1), min_size=12, max_size=40), st.integers(1, 9), st.randoms())
def test_rotated_files_keep_the_order_of_equal_times_at_their_seams(tmp_path_factory, steps, batch, shuffler):
    times = [sum(steps[:number]) + number // 3 for number in range(len(steps))]
    numbered = list(enumerate(times))
    paths = write(
        tmp_path_factory.mktemp("rotated"), [numbered[at : at + 5] for at in range(0, len(times), 5)]
    )
    shuffler.shuffle(paths)
    assert joined(Captures(paths, batch=batch), PACKET)["src_port"].tolist() == list(range(len(times)))


def test_a_folder_is_read_once_with_its_subfolders_and_without_its_notes(tmp_path):
    (tmp_path / "day/empty").mkdir(parents=True)
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "README.md").write_text("notes")
    [path] = write(tmp_path / "day", [[(1, 1)]])
    captures = Captures([tmp_path, path])
    assert sum(map(len, captures)) == captures.packets == 1
    assert (captures.errors, captures.ignored) == ([], [str(tmp_path / "README.md")])


def test_a_folder_without_captures_is_an_error(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("notes")
    assert Captures([tmp_path]).errors == [f"{tmp_path} is a folder with no captures in it"]


def test_more_rotated_files_than_may_be_open_are_read(tmp_path):
    write(tmp_path, [[(number, number)] for number in range(300)])
    script = "import resource,sys; from flowsight.capture.sources import Captures as C; c = C(sys.argv[1:]);"
    script += "resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); print(sum(map(len, c)), c.errors)"
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "300 []\n"


def mutate_and_meter(samples):
    from flowsight.capture.meter import Meter

    draw = random.Random(0)
    for _ in range(3000):
        content = bytearray(draw.choice(samples))
        for _ in range(draw.randint(1, 6)):
            content[draw.randrange(len(content))] = draw.choice(
                [0, 1, 4, 0x45, 0x60, 0xFF, draw.randrange(256)]
            )
        captures = captures_of(bytes(content[: draw.choice([None, draw.randrange(len(content))])]))
        meter = Meter(draw.choice(["live", "cicflowmeter"]), 16, 4)
        metered = sum(
            int((flows["fwd_packets"] + flows["bwd_packets"]).sum()) for flows in meter.flows(captures)
        )
        assert metered + meter.counters["doubled_packets"] + captures.skipped.total() == captures.packets


def test_damaged_captures_are_never_read_out_of_bounds_and_every_packet_is_accounted_for():
    script = """
from capture.test_decoder import WRAPPINGS
from capture.test_reading import mutate_and_meter, pcap, pcapng
frames = [(link, bytes(frame)[:-300]) for link, frame in WRAPPINGS.values()]
cuts = [pcap([(1, frame[:size])], link) for link, frame in frames for size in range(1, len(frame), 3)]
mutate_and_meter(cuts + 10 * [pcapng([(0, 1, frame), (0, 2, frame)], [link]) for link, frame in frames])
"""
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[1], env=checked, check=True)
