"""Flowsight's keys in Redis, standalone or Cluster, and the connection to them."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, RedisClusterException, RedisError
from redis.retry import Retry

from flowsight.capture.addresses import Address, parse_address
from flowsight.capture.errors import FlowsightError
from flowsight.models.views import SHARDS
from flowsight.service.lifecycle import Health, Lifecycle, log
from flowsight.service.metrics import Metrics

START = "0-0"
WORKERS_KEY = "flowsight:workers"
REDIS_ERRORS = (RedisError, RedisClusterException)
_KEYS = ("flows", "flows:meta", "findings", "findings:meta", "lease", "snapshot", "unreadable", "senders")
_SCRIPTS = Path(__file__).with_name("scripts.lua").read_text()
_LOSSES = ("flows", "findings", "batches", "unreadable")
_KEPT_BYTES = 1 << 16  # of an unreadable entry


def key(shard: int, name: str) -> str:
    return f"flowsight:{{{shard}}}:{name}"


class Entry(NamedTuple):
    id: str
    total: int  # items in the stream up to and including this entry; 0 in a foreign entry
    written: int  # likewise bytes
    body: bytes


def _count(text: bytes) -> int:
    return int(text) if text.isdigit() else 0


class Streams:
    """Connects on first use. It never retries by itself, since only its callers know what is safe to repeat."""

    def __init__(self, url: str, metrics: Metrics) -> None:
        self._url, self._metrics = url, metrics
        try:
            redis.connection.parse_url(url)  # type: ignore[no-untyped-call, unused-ignore]
        except ValueError as error:
            raise FlowsightError(
                "--redis must be redis://, rediss:// or unix://, with special characters %-encoded"
            ) from error
        parts = urlsplit(url)
        self.name = f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"  # without the password
        self.health = Health(self.name, lambda up: metrics.set("redis_up", up))
        self._client: Any = None
        self._adding: Any = None
        self._script: Any = None

    @property
    def client(self) -> Any:
        if self._client is None:
            options: dict[str, Any] = {
                "socket_timeout": 5,
                "socket_connect_timeout": 2,
                "retry": Retry(NoBackoff(), 0),
            }
            client: Any = redis.Redis.from_url(self._url, **options)
            about = client.info()
            if about.get("maxmemory") and about.get("maxmemory_policy", "noeviction") != "noeviction":
                log.warning(
                    "%s deletes keys when full, uncounted; set maxmemory-policy noeviction", self.name
                )
            if about["cluster_enabled"]:
                client.close()
                client = redis.RedisCluster.from_url(self._url, **options | {"retry": Retry(NoBackoff(), 2)})
            self._adding = client.register_script(f"#!lua\n{_SCRIPTS}")
            self._script, self._client = client.register_script(f"#!lua flags=allow-oom\n{_SCRIPTS}"), client
        return self._client

    def check(self) -> None:
        """At the start. A wrong password or certificate is final; a Redis that is not up yet is waited for."""
        try:
            self.client.ping()
            self.health.up()
        except (*REDIS_ERRORS, TypeError) as error:
            if isinstance(
                error, AuthenticationError | NoPermissionError | TypeError
            ) or "CERTIFICATE_VERIFY" in str(error):
                raise FlowsightError(f"cannot use {self.name}: {error}") from error
            self.health.down(error)

    def keep_checking(self, done: threading.Event) -> None:
        """For a role that may have nothing to send, and should still say whether it could."""
        while not done.wait(2):
            try:
                self.client.ping()
                self.health.up()
            except REDIS_ERRORS as error:
                self.health.down(error)

    @contextlib.contextmanager
    def attempt(self, life: Lifecycle, what: str) -> Iterator[None]:
        """Swallows a Redis failure, after noting it and pausing; the caller's loop then tries again."""
        try:
            yield
        except REDIS_ERRORS as error:
            self.health.down(error)
            life.pause(0.5, f"{what}: {self.name} is failing")

    def run(self, shard: int, function: str, *arguments: Any) -> Any:
        client = self.client
        script = self._adding if function == "publish" else self._script
        return script([key(shard, name) for name in _KEYS], [function, *arguments], client)

    def announce(self, worker: str, milliseconds: int) -> list[bytes]:
        """Says that a worker will be alive for so long. Returns all that are."""
        client = self.client
        return self._script([WORKERS_KEY], ["announce", worker, milliseconds], client)

    def read(self, name: str, after: dict[int, str], count: int) -> dict[int, list[Entry]]:
        """For each shard, up to ``count`` entries after the given id."""
        pipeline = self.client.pipeline(transaction=False)
        for shard, position in after.items():
            pipeline.xrange(key(shard, name), f"({position}", "+", count)
        return {
            shard: [
                Entry(
                    id_.decode(),
                    _count(fields.get(b"total", b"")),
                    _count(fields.get(b"written", b"")),
                    fields.get(b"body", b""),
                )
                for id_, fields in entries
            ]
            for shard, entries in zip(after, pipeline.execute(), strict=True)
        }

    def set_aside(self, shard: int, name: str, body: bytes, cause: Exception) -> None:
        log.error("set aside %s of shard %d in %s: %s", name, shard, key(shard, "unreadable"), cause)
        self.run(shard, "set_aside", name, str(cause), body[:_KEPT_BYTES])

    def measure(self) -> None:
        """Updates the metrics of all shards, whoever holds them."""
        backlogs, oldest, owned, *losses = zip(
            *(self.run(shard, "status") for shard in range(SHARDS)), strict=True
        )
        self._metrics.set("backlog_flows", sum(backlogs))
        self._metrics.set(
            "backlog_oldest_timestamp_seconds",
            min((int(id_.split(b"-")[0]) / 1000 for id_ in oldest if id_), default=0),
        )
        self._metrics.set("unowned_shards", SHARDS - sum(owned))
        for what, counts in zip(_LOSSES, losses, strict=True):
            self._metrics.set("stream_losses_total", sum(counts), what)

    def endpoints(self) -> list[tuple[Address, Address, int]]:
        """For each Redis node: the address that we reach it from, its own, and its port. Sends nothing."""
        parts = urlsplit(self._url)
        nodes = {(parts.hostname or "localhost", parts.port or 6379)} if parts.scheme != "unix" else set()
        if isinstance(self._client, redis.RedisCluster):
            nodes |= {(node.host, node.port) for node in self._client.get_nodes()}
        found = set()
        for host, port in nodes:
            with contextlib.suppress(OSError):
                for family, *_, place in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
                    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as route:
                        route.connect(place)
                        found.add((parse_address(route.getsockname()[0]), parse_address(str(place[0])), port))
        return sorted(found)
