"""The running detector, its snapshots, and what is sent to it."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import HOUR, calls, hours_of_work, login, recorded, upload
from services import until
from support import captures_of, flows_of, run

from flowsight.capture.schema import SECOND
from flowsight.models.features import ROW, to_rows
from flowsight.models.views import SHARDS, shard_bits
from flowsight.service.incidents.casebook import Casebook
from flowsight.service.incidents.home import Layout
from flowsight.service.lifecycle import Lifecycle
from flowsight.service.live.batches import Batch, unpack_batch
from flowsight.service.live.buffer import Buffer
from flowsight.service.live.watch import Watch
from flowsight.service.metrics import Metrics
from flowsight.service.normal.review import Review
from flowsight.service.parcels import ParcelError
from flowsight.service.pipeline import Analysis
from flowsight.service.scanning import scan_captures
from flowsight.service.transport.layout import Streams, key
from flowsight.service.transport.publisher import Publisher
from flowsight.service.transport.worker import FencedError, Shard


@pytest.fixture(scope="module")
def rows(demo):
    return to_rows(flows_of(demo))


@pytest.fixture(scope="module")
def expected(model, demo):
    return scan_captures(captures_of(demo), Analysis(model)).incidents


def batches(rows, cuts, source="a"):
    parts = [part for part in np.split(rows, sorted(cuts)) if len(part)]
    return [
        Batch(part.copy(), int(part["clock"][-1]), part is parts[-1], source, at + 1)
        for at, part in enumerate(parts)
    ]


def incidents_of(findings):
    book = Casebook(Review(Layout()))
    for finding in findings:
        book.add(finding)
    return book.incidents()


def watched(watch, batches):
    for batch in batches:
        watch.add(batch)
    return watch.take()


@settings(max_examples=10)
@given(st.lists(st.integers(0, 4600), max_size=5), st.permutations(range(SHARDS)))
def test_shards_restored_from_snapshots_at_any_point_and_merged_in_any_order_give_scan_s_incidents(
    model, rows, expected, cuts, order
):
    found = []
    for shard in order:
        watch = Watch(model, shard)
        for batch in batches(rows, cuts):
            own = batch._replace(rows=batch.rows[shard_bits(batch.rows) >> shard & 1 == 1])
            found += watched(watch, [unpack_batch(own.pack())])[0]
            snapshot, watch = watch.snapshot("here"), Watch(model, shard)
            assert watch.restore(snapshot) == "here"
    assert incidents_of(found) == expected


def test_a_batch_sent_twice_counts_once_and_a_missing_one_is_counted(model, rows, expected):
    twice = [
        batch
        for pair in zip(batches(rows, [99, 900]), batches(rows, [99, 900]), strict=True)
        for batch in pair
    ]
    assert incidents_of(watched(Watch(model), twice)[0]) == expected
    assert watched(Watch(model), batches(rows, [99, 900])[::2])[1]["missing_batches"] == 1


def test_an_old_capture_after_live_traffic_gives_its_own_incidents(model, rows, expected):
    live = Batch(np.empty(0, ROW), int(rows["clock"][-1]) + 10**8 * SECOND + 17, source="live", sequence=1)
    found, counts = watched(Watch(model), [live, *batches(rows, [500])])
    assert (incidents_of(found), counts["late_flows"]) == (expected, 0)


def test_flows_of_a_sensor_that_fell_behind_are_counted_late_and_still_scored(model, rows, expected):
    first, second = batches(rows, [10])
    ahead = Batch(np.empty(0, ROW), int(rows["clock"][-1]) + 60 * SECOND, source="b", sequence=1)
    found, counts = watched(Watch(model), [first, ahead, second])
    assert counts["late_flows"] == len(rows) - 10
    assert {each.id for each in incidents_of(found)} == {each.id for each in expected}


@given(st.lists(st.integers(0, 400_000), min_size=2, max_size=4), st.integers(0, SECOND))
def test_live_sensors_that_are_nearly_in_step_are_never_late(model, rows, lags, start):
    watch = Watch(model, 0)
    for step in range(1, 40):
        for sensor, lag in enumerate(lags):
            now = 10**15 + start + step * SECOND // 10 - lag
            one = rows[:1].copy()
            one["clock"] = now - SECOND // 10
            watch.add(Batch(one, now, False, str(sensor), step))
    assert watch.take()[1]["late_flows"] == 0


@given(st.data())
def test_a_damaged_batch_is_refused_and_never_misread(rows, data):
    parcel = bytearray(Batch(rows[:20], 5).pack())
    parcel[data.draw(st.integers(0, len(parcel) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        batch = unpack_batch(bytes(parcel[: data.draw(st.none() | st.integers(0, len(parcel)))]))
    except ParcelError:
        return
    assert (batch.rows == rows[:20]).all() and batch.watermark == 5


def test_a_full_buffer_drops_a_sensor_s_oldest_flows_and_refuses_posted_ones(rows):
    metrics, sent, done = Metrics("agent"), [], threading.Event()
    buffer = Buffer(1, metrics)
    for _ in range(10):
        buffer.put(rows[:1000], 7)
    assert not buffer.offer(rows[:1000].copy())
    done.set()
    buffer.feed(sent.append, done)
    assert (metrics.get("overflowed_flows_total"), [(len(each.rows), each.ended) for each in sent]) == (
        2000,
        [(8000, False), (0, True)],
    )


def test_a_full_stream_stays_within_its_bytes_and_counts_exactly_what_it_lost(services, model, rows):
    store, metrics = services.redis(), Metrics("worker")
    streams = Streams(store.url, metrics)
    publisher = Publisher(streams, 1, False, metrics, Lifecycle())
    for _ in range(10):
        for batch in batches(rows, range(0, len(rows), 300)):
            publisher.send(batch)
    assert (
        max(
            sum(len(fields[b"body"]) for _, fields in store.client.xrange(key(shard, "flows")))
            for shard in range(SHARDS)
        )
        <= 2**20 / SHARDS
    )

    for number in range(SHARDS):
        streams.run(number, "hold", "me", 60_000)
        Shard(number, "me", streams, model, metrics).consume(
            streams.read("flows", {number: "0-0"}, 10_000)[number]
        )
    streams.measure()
    lost = metrics.get("stream_losses_total", "flows")
    assert (
        lost + metrics.get("windowed_flows_total") == 10 * np.bitwise_count(shard_bits(rows)).sum() > lost > 0
    )
    assert metrics.get("backlog_flows") == 0


def test_a_worker_that_lost_its_lease_cannot_commit(services, model, rows):
    store, metrics = services.redis(), Metrics("worker")
    streams, number = Streams(store.url, metrics), int(shard_bits(rows)[0]).bit_length() - 1
    Publisher(streams, 64, False, metrics, Lifecycle()).send(batches(rows, [])[0])
    streams.run(number, "hold", "old", 60_000)
    shard = Shard(number, "old", streams, model, metrics)
    assert streams.run(number, "hold", "new", 60_000) is None
    store.client.set(key(number, "lease"), "new")
    with pytest.raises(FencedError):
        shard.consume(streams.read("flows", {number: "0-0"}, 100)[number])
    assert not store.client.hexists(key(number, "flows:meta"), "cursor") and not store.client.exists(
        key(number, "findings")
    )


def test_nothing_is_compiled_or_imported_after_the_warm_up(tmp_path):
    """After root is dropped the compiler, its cache and the libraries may be out of reach."""
    script = """
import contextlib, io, itertools, pathlib, sys
from numba.core import event
from flowsight.service.live.warm_up import *
from flowsight.service.live.warm_requests import FlowsightError, warm_requests
from flowsight.models.runtime import load_model
from flowsight.service.demo import demo_capture
from flowsight.service.hosts.networks import site_networks
from flowsight.service.hosts.outlook import Outlook
from flowsight.service.incidents.home import Layout
from flowsight.service.incidents.store import Policy, Store
from flowsight.service.api.score import score_body
hours = itertools.count()
model = load_model().judging((part, "network") for part in ("hosts", "stage", "posture"))
store = Store(pathlib.Path(sys.argv[1]), Policy(Layout()), lambda: 3600 * next(hours), site_networks(model))
outlook = Outlook(store)
warm_up(model)
warm_requests(model, Layout())
modules, news = set(sys.modules), []
with event.install_recorder("numba:compiler_lock") as compiled:
    for size, capture in ((1, demo_capture()), (2, demo_capture()), (5000, sys.stdin.buffer.read())):
        watch = Watch(model)
        for flows in Meter("live", batch=size).flows(Captures([io.BytesIO(capture)], batch=size)):
            watch.add(Batch(to_rows(flows), int(flows["clock"][-1])))
            news += store.apply(watch.take()[0])
            if news and not outlook.ranking:
                outlook.refresh()
        outlook.refresh()
        list(map(outlook.describe, outlook.ranking))
    for body in (b"[]", demo_capture()[:100], demo_capture()[:900]):
        score_body(io.BytesIO(body), model, Layout())
    for name in sys.argv[2:]:
        with contextlib.suppress(FlowsightError), open(name, "rb") as file:
            score_body(file, model, Layout())
assert {"port_scan", "command_and_control", "lateral_movement"} <= {each.kind for each in news}
assert not compiled.buffer and not set(sys.modules) - modules, set(sys.modules) - modules
"""
    day = recorded(hours_of_work(0, 28), calls(), upload(60), login(start=26 * HOUR))
    files = [tmp_path / name for name in ("day.csv", "day.parquet", "day.pcap", "junk")]
    files[2].write_bytes(day)
    files[3].write_bytes(b"\xffjunk")
    for file in files[:2]:
        assert run("flows", files[2], "-o", file).returncode == 0
    subprocess.run([sys.executable, "-c", script, tmp_path, *files], input=day, check=True)


def test_a_sender_fills_the_gap_when_redis_comes_back_without_its_last_writes(services, rows):
    store, metrics = services.redis(), Metrics("agent")
    streams = Streams(store.url, metrics)
    publisher, parts = Publisher(streams, 64, False, metrics, Lifecycle()), batches(rows, [1000, 2000, 3000])
    publisher.send(parts[0])
    store.client.save()
    publisher.send(parts[1])
    publisher.send(parts[2])
    store.stop(signal.SIGKILL)
    until(store.start().client.ping)
    publisher.send(parts[3])
    for shard, entries in streams.read("flows", dict.fromkeys(range(SHARDS), "0-0"), 100).items():
        held = np.concatenate([unpack_batch(entry.body).rows["serial"] for entry in entries])
        assert held.tolist() == rows["serial"][shard_bits(rows) >> shard & 1 == 1].tolist()
