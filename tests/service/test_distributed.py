"""Agent, Redis, workers, inference and serve as real processes, against what ``scan`` gives."""

import json
import shutil
import signal
import struct
import subprocess
import time

import pytest
import redis
from services import free_port, is_drained, program, until
from support import FLOWSIGHT, run, split_pcap

from flowsight.capture.recording import Recording
from flowsight.models.checkpoint import SHIPPED
from flowsight.service import demo as office
from flowsight.service.transport.layout import key

LIVE_ONLY = ("status", "updated", "notified", "triage")


def comparable(incidents):
    text = json.dumps(
        [{name: value for name, value in each.items() if name not in LIVE_ONLY} for each in incidents]
    )
    return {incident["id"]: incident for incident in json.loads(text.replace('+00:00"', 'Z"'))}


def scanned(*files):
    return comparable(json.loads(run("scan", *files, "--json").stdout)["incidents"])


def settled(server, client):
    until(lambda: is_drained(client))
    return comparable(server.incidents())


def shares(workers):
    return sorted(worker.metric("owned_shards") for worker in workers)


@pytest.fixture(scope="module")
def long_capture(tmp_path_factory):
    """Scans that last the whole capture, so that any window that a failure loses or repeats shows in a count."""
    recording = Recording(1)
    for number in range(24):
        office.browse(recording, f"192.168.2.{number + 1}")
        for round_ in range(6):
            office.scan_ports(
                recording, 100 * round_ + number, f"192.168.3.{number + 1}", f"192.168.4.{round_ + 1}"
            )
    office.guess_passwords(recording, 250)
    office.tunnel(recording, 200)
    office.flood(recording, 300)
    path = tmp_path_factory.mktemp("long") / "long.pcap"
    path.write_bytes(recording.pcap())
    return path, scanned(path)


@pytest.mark.parametrize("count", [1, 3])
def test_real_captures_give_the_same_incidents_embedded_and_through_redis(services, data, count):
    store = services.redis()
    server = services.flowsight("serve", "--redis", store.url)
    workers = [services.flowsight("worker", "--redis", store.url) for _ in range(count)]
    until(lambda: shares(workers) == ([16] if count == 1 else [5, 5, 6]))
    assert run("agent", "-r", data / "captures", "--redis", store.url).returncode == 0
    expected = scanned(data / "captures")
    assert settled(server.ready(), store.client) == expected
    assert len(expected) > 30


def test_a_replay_waits_for_workers_within_its_cap_and_loses_nothing(services, long_capture):
    store = services.redis()
    server = services.flowsight("serve", "--redis", store.url).ready()
    agent = services.flowsight("agent", "-r", long_capture[0], "--redis", store.url, "--stream-size", 3)
    until(lambda: "waiting for workers" in agent.log)
    assert sum(store.client.memory_usage(key(shard, "flows"), 0) or 0 for shard in range(16)) < 3.5 * 2**20
    until(lambda: server.metric("backlog_flows") and server.metric("unowned_shards") == 16)
    services.flowsight("worker", "--redis", store.url)
    assert agent.process.wait(120) == 0
    assert settled(server, store.client) == long_capture[1]
    assert server.metric("stream_losses_total") == 0


@pytest.mark.parametrize(
    "victim", ["worker", "inference", "serve", "redis", "worker, gently", "a paused worker"]
)
def test_a_failure_in_mid_run_changes_no_incident_and_counts_none_twice(services, long_capture, victim):
    path, expected = long_capture
    store, eve = (
        services.redis("--appendonly", "yes"),
        services.folder / "eve.json",
    )
    inference = services.flowsight("inference", "--device", "cpu")
    server = services.flowsight("serve", "--redis", store.url, "--eve", eve)
    workers = [
        services.flowsight("worker", "--redis", store.url, "--inference", inference.url) for _ in range(2)
    ]
    until(lambda: shares(workers) == [8, 8])
    server.ready()

    header, records = split_pcap(path.read_bytes())
    with subprocess.Popen(
        [*FLOWSIGHT, "agent", "-r", "-", "--redis", store.url], stdin=subprocess.PIPE
    ) as agent:
        agent.stdin.write(header + b"".join(records[: len(records) // 3]))
        until(server.incidents)
        agent.stdin.write(b"".join(records[len(records) // 3 : len(records) // 2]))
        target = {"inference": inference, "serve": server, "redis": store}.get(victim, workers[0])
        if victim == "a paused worker":  # it wakes with leases that are now another's
            target.process.send_signal(signal.SIGSTOP)
            until(lambda: shares(workers[1:]) == [16])
            target.process.send_signal(signal.SIGCONT)
        elif victim == "worker, gently":
            assert target.stop() == 0
        else:
            target.stop(signal.SIGKILL)
            time.sleep(1)
            if victim != "worker":
                target.start()
        agent.stdin.write(b"".join(records[len(records) // 2 :]))
    assert agent.returncode == 0

    assert settled(server.ready(), store.client) == expected
    assert server.metric("incidents_total") == len(expected) >= 27
    assert server.stop() == 0
    assert sorted(json.loads(line)["alert"]["metadata"]["incident_id"][0] for line in eve.open()) == sorted(
        expected
    )


def test_a_full_redis_is_named_and_emptied_by_workers_and_loses_nothing(services, long_capture):
    store = services.redis()
    server = services.flowsight("serve", "--redis", store.url).ready()
    store.client.config_set("maxmemory", store.client.info("memory")["used_memory"] + (3 << 20))
    agent = services.flowsight("agent", "-r", long_capture[0], "--redis", store.url)
    until(lambda: agent.metric("redis_full") and "is full, so flows wait here" in agent.log)
    store.client.config_set("maxmemory", 1)
    worker = services.flowsight("worker", "--redis", store.url)
    until(lambda: not any(store.client.xlen(key(shard, "flows")) for shard in range(16)))
    until(server.incidents)
    assert (agent.metric("redis_full"), agent.metric("redis_up"), worker.metric("redis_up")) == (1, 1, 1)
    store.client.config_set("maxmemory", 0)
    assert agent.process.wait(120) == 0
    assert settled(server, store.client) == long_capture[1]
    assert server.metric("stream_losses_total") == 0


def test_flows_wait_out_a_corrupt_checkpoint_in_a_worker_or_its_inference_server(services, demo_file):
    store, folder = services.redis(), shutil.copytree(SHIPPED, services.folder / "model")
    (folder / "weights.safetensors").write_bytes(b"cut off")
    server, inference = (
        services.flowsight("serve", "--redis", store.url),
        services.flowsight("inference", "--model", folder),
    )
    alone = services.flowsight("worker", "--redis", store.url, "--model", folder)
    worker = services.flowsight("worker", "--redis", store.url, "--inference", inference.url)
    assert run("agent", "-r", demo_file, "--redis", store.url).returncode == 0
    for role in (alone, inference):
        assert role.process.wait(120) == 1
        assert (
            role.log.endswith("weights.safetensors does not match its checksum\n")
            and role.log.count("\n") == 1
        )
    until(lambda: "Inference failed" in worker.log and worker.metric("inference_up") == 0)
    until(lambda: server.metric("backlog_flows") and server.metric("unowned_shards") == 16)
    shutil.copy(SHIPPED / "weights.safetensors", folder)
    inference.start()
    assert settled(server, store.client) == scanned(demo_file)


def test_unreadable_entries_are_set_aside_and_block_nothing(services, demo_file):
    store = services.redis()
    for shard in range(16):
        store.client.xadd(key(shard, "flows"), {"hello": "world"})
        store.client.xadd(key(shard, "flows"), {"body": b"FLOW" + struct.pack("<H", 99)})
    store.client.xadd(key(3, "findings"), {"body": b"FIND\x01\x00junk"})
    store.client.set(key(4, "snapshot"), "junk")
    server = services.flowsight("serve", "--redis", store.url)
    services.flowsight("worker", "--redis", store.url)
    run("agent", "-r", demo_file, "--redis", store.url)
    assert settled(server.ready(), store.client) == scanned(demo_file)
    until(lambda: server.metric("stream_losses_total", what="unreadable") == 34)
    assert b"its version is 99" in store.client.xrange(key(0, "unreadable"))[1][1][b"cause"]


def test_a_cluster_with_a_password(services, demo_file):
    options = ("--cluster-enabled", "yes", "--requirepass", "s3cret", "--cluster-announce-ip", "127.0.0.1")
    nodes = [services.redis(*options, "--cluster-port", free_port(), password="s3cret") for _ in range(3)]
    addresses = [f"127.0.0.1:{node.port}" for node in nodes]
    subprocess.run(
        [program("redis-cli"), "-a", "s3cret", "--cluster", "create", *addresses, "--cluster-yes"],
        check=True,
        capture_output=True,
    )
    until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    url = f"redis://:s3cret@{addresses[0]}"
    server = services.flowsight("serve", "--redis", url)
    services.flowsight("worker", "--redis", url)
    assert run("agent", "-r", demo_file, "--redis", url).returncode == 0
    assert settled(server.ready(), redis.RedisCluster.from_url(url)) == scanned(demo_file)
    assert all(node.client.dbsize() for node in nodes)

    refused = run("worker", "--redis", url.replace("s3cret", "gu3ss"))
    assert refused.returncode == 1 and "cannot use Redis" in refused.stderr and "gu3ss" not in refused.stderr


def test_tls(services, demo_file):
    certificate, private = services.folder / "cert.pem", services.folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    subprocess.run(
        [program("openssl"), *request, "-out", certificate, "-keyout", private],
        check=True,
        capture_output=True,
    )
    store = services.redis(
        "--tls-cert-file",
        certificate,
        "--tls-key-file",
        private,
        "--tls-auth-clients",
        "no",
        ssl=True,
        ssl_ca_certs=certificate,
    )
    url = f"rediss://127.0.0.1:{store.port}"
    assert "certificate verify failed" in run("agent", "-r", demo_file, "--redis", url).stderr
    url += f"?ssl_ca_certs={certificate}"
    server = services.flowsight("serve", "--redis", url)
    services.flowsight("worker", "--redis", url)
    assert run("agent", "-r", demo_file, "--redis", url).returncode == 0
    assert settled(server.ready(), store.client) == scanned(demo_file)
