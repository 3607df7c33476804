import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import flows_of

from flowsight.capture.addresses import parse_address
from flowsight.capture.packets import ACK, RST, SYN
from flowsight.capture.recording import START, Recording
from flowsight.capture.schema import SECOND
from flowsight.models.features import FEATURES, PIXELS, to_rows
from flowsight.models.frames import NODE, paint
from flowsight.models.graphs import RECENT, Graphs
from flowsight.models.kinds import Kind
from flowsight.models.levels import log_level
from flowsight.models.views import SHARDS, View
from flowsight.models.windows import FRAME, Windows

HOST, SERVER = "10.0.0.1", "10.0.0.2"


def probes(times, port=lambda number: number + 1, host=lambda number: HOST):
    recording = Recording()
    for number, time in enumerate(times):
        recording.send(time, recording.client(host(number)), (SERVER, port(number)), flags=SYN)
    return to_rows(flows_of(recording.pcap()))


def all_frames(windows, *batches):
    return [frames for rows in batches for frames in windows.add(rows)] + list(windows.finish())


def listed(batches):
    return [
        (
            head[["clock", "host_lo", "viewpoint", "size", "fresh"]].item(),
            frames.rows[head["end"] - max(head["size"], head["fresh"]) : head["end"]].tobytes(),
        )
        for frames in batches
        for head in frames.heads
    ]


def originator_heads(rows):
    [frames] = all_frames(Windows(), rows)
    return frames.heads[frames.heads["viewpoint"] == View.ORIGINATOR]


def test_a_frame_is_50_by_50():
    [frames] = all_frames(Windows(), probes(np.arange(60) / 1000))
    assert paint(frames, 1 << Kind.PORT_SCAN).pixels.shape[1:] == (50, len(FEATURES)) == (50, 50)


def test_a_partial_frame_is_scored_within_a_second_and_goes_on_filling():
    heads = originator_heads(probes([*np.arange(10) / 100, *(60 + np.arange(10) / 100)]))
    assert heads["size"].tolist() == [10, 20]
    assert (heads["clock"] / SECOND - START).tolist() == [3, 63]  # the flows left the meter after 2 s


def test_a_sweep_that_takes_three_days_still_fills_a_frame():
    assert originator_heads(probes(np.arange(50) * 5200.0))["size"].max() == 50


def test_unchanged_traffic_is_scored_ever_more_rarely_and_no_flow_goes_uncounted():
    heads = originator_heads(probes(np.arange(5000) / 1e5))
    assert heads["fresh"].tolist()[:7] == [50, 50, 100, 200, 400, 800, 800]
    assert heads["fresh"].sum() == 5000


def test_a_change_of_character_ends_the_back_off():
    rows = probes(np.arange(1100) / 1e5, port=lambda number: 80 if number < 1000 else number)
    assert 1000 < min(total for total in np.cumsum(originator_heads(rows)["fresh"]) if total > 1000) <= 1050


def test_state_is_capped_and_the_oldest_windows_go_first():
    windows = Windows(windows_per_shard=8)
    rows = probes(
        np.arange(3000) / 1000,
        host=lambda number: HOST if number % 2 else f"10.1.{number >> 8}.{number & 255}",
        port=lambda _: 80,
    )
    heads = np.concatenate([frames.heads for frames in all_frames(windows, rows)])
    own = heads[(heads["host_lo"] == parse_address(HOST)[1]) & (heads["viewpoint"] == View.ORIGINATOR)]
    assert own["fresh"].sum() == (rows["src_lo"] == parse_address(HOST)[1]).sum(
        where=rows["own"]["present"] > 0
    )
    assert windows.counters["evicted_windows"] == 2 * 1500 + 3 - 8 * SHARDS


@given(st.lists(st.integers(0, 4600), max_size=12), st.integers(3, 40))
def test_frames_do_not_depend_on_batches(demo_rows, cuts, batch):
    whole = all_frames(Windows(64, 1000), demo_rows)
    assert listed(all_frames(Windows(64, 1000, batch), *np.split(demo_rows, sorted(cuts)))) == listed(whole)


@pytest.fixture(scope="module")
def demo_rows(demo):
    return to_rows(flows_of(demo))


def test_context_features_of_a_beacon():
    recording = Recording()
    for number in range(10):
        recording.connection(60 * number, HOST, (SERVER, 443), 0.01, [(200, 300, 0)])
    [frames] = all_frames(Windows(), to_rows(flows_of(recording.pcap())))
    painted = paint(frames, 1 << Kind.COMMAND_AND_CONTROL)
    pixels = painted.pixels[painted.heads["size"] == 10][0].view(PIXELS)[:, 0]
    assert pixels["regularity"][:11].tolist() == [0, 0, *[255] * 8, 0]
    assert pixels["same_size"][:11].tolist() == [0, *[255] * 9, 0]
    assert pixels["new_peer"][:3].tolist() == [255, 0, 0]
    assert not pixels["same_connection"].any()


@pytest.mark.parametrize(("ports", "is_open"), [(7, False), (8, True)])
def test_a_port_scan_needs_eight_ports(ports, is_open):
    [frames] = all_frames(Windows(), probes(range(30), port=lambda number: 1 + number % ports))
    assert bool(len(paint(frames, 1 << Kind.PORT_SCAN).heads)) == is_open


def test_the_originator_is_found_without_a_handshake_and_a_lone_syn_ack_is_its_sender_s():
    recording = Recording()
    recording.send(0, (SERVER, 443), (HOST, 50000), 900, ACK)
    recording.send(1, (SERVER, 80), (HOST, 50001), flags=SYN | ACK)
    rows = to_rows(flows_of(recording.pcap()))
    assert rows[["dst_port", "fwd_packets", "bwd_bytes"]].tolist() == [(443, 0, 900), (50001, 1, 0)]


@given(st.floats(), st.floats(min_value=0))
def test_levels_are_bytes_that_grow_with_their_value(value, more):
    assert 0 <= log_level(value, 8) <= 255
    assert not value >= 0 or log_level(value, 8) <= log_level(value + more, 8)


def test_edges_run_from_past_to_present_by_time_order_and_shared_peers():
    heads, nodes = np.zeros(5, FRAME), np.zeros(5, NODE)
    nodes["viewpoint"], nodes["peer_lo"] = View.CONVERSATION, [9, 1, 2, 3, 1]
    nodes["clock"] = [0, *[RECENT + 1] * 4]
    gathered, adjacency = Graphs(1).link(heads, nodes, np.arange(1, 6, dtype=np.float32)[:, None])
    assert gathered[-1, :, 0].tolist() == [5, 4, 3, 2, 0, 0, 0, 0]  # the first frame is too old
    assert adjacency[-1, :4, :4].tolist() == [[1, 1, 0, 1], [0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, 1]]
    assert adjacency[-1].sum() == 8


@pytest.mark.parametrize(("sources", "is_open"), [(2, False), (50, True)])
def test_a_victim_s_frames_speak_only_of_crowds(sources, is_open):
    [frames] = all_frames(
        Windows(), probes(np.arange(50) / 1000, host=lambda number: f"10.1.0.{number % sources}")
    )
    assert (View.RESPONDER in paint(frames, 1 << Kind.FLOOD).heads["viewpoint"]) == is_open


@pytest.mark.parametrize(("flags", "is_open"), [(RST, False), (SYN | ACK, False), (SYN, True)])
def test_a_server_s_stray_replies_are_no_scan(flags, is_open):
    recording = Recording()
    for port in range(50_000, 50_030):
        recording.send(port / 1000, (SERVER, 443), (HOST, port), flags=flags)
    [frames] = all_frames(Windows(), to_rows(flows_of(recording.pcap())))
    assert bool(len(paint(frames, 1 << Kind.PORT_SCAN).heads)) == is_open
