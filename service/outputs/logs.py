"""Delivers the store's events, in order, to an EVE file and to syslog. Each keeps its own place."""

import contextlib
import os
import socket
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from flowsight.capture.errors import FlowsightError
from flowsight.service.incidents.catalogue import Severity
from flowsight.service.incidents.store import Store

BATCH_EVENTS = 200
_TAIL_BYTES = 1 << 20  # more than one batch
_SYSLOG_LEVELS = {Severity.CRITICAL: 2, Severity.HIGH: 3, Severity.MEDIUM: 4, Severity.LOW: 5}
_LOCAL0 = 16


class Log(Protocol):
    name: str

    def write(self, events: Sequence[tuple[Severity, str]]) -> None: ...


class EveFile:
    """Appends, and follows the name when the file is rotated. No signal is needed."""

    name = "eve"

    def __init__(self, path: Path, owner: tuple[int, int] | None = None) -> None:
        self._name = path.name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._folder = os.open(path.parent, os.O_RDONLY)  # works where the folders above are closed to us
            is_new = not path.exists()
            self._file = self._open()
            if owner and is_new:
                os.fchown(self._file, *owner)  # logrotate gives the next file the same owner
        except OSError as error:
            raise FlowsightError(f"cannot write {path}: {error.strerror}") from error
        self._tail = b""
        with contextlib.suppress(OSError):  # a pipe or a terminal has no past
            self._tail = os.pread(self._file, _TAIL_BYTES, max(os.fstat(self._file).st_size - _TAIL_BYTES, 0))

    def _open(self) -> int:
        return os.open(self._name, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o640, dir_fd=self._folder)

    def _is_rotated(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._file), os.stat(self._name, dir_fd=self._folder))
        except FileNotFoundError:
            return True
        except PermissionError:
            return False

    def write(self, events: Sequence[tuple[Severity, str]]) -> None:
        if self._is_rotated():
            old, self._file = self._file, self._open()
            os.close(old)
        # A crash, or a full disk, can come between writing events and noting that they were written.
        lines = [line for _, text in events if (line := text.encode()) not in self._tail]
        data = b"\n" * (self._tail[-1:] not in (b"", b"\n")) + b"".join(lines)
        while data:
            written = os.write(self._file, data)
            self._tail, data = self._tail + data[:written], data[written:]
        self._tail = b""


class Syslog:
    """RFC 5424 messages that hold the EVE event, to ``udp://HOST:PORT``, ``tcp://HOST:PORT`` or a socket's path."""

    name = "syslog"

    def __init__(self, address: str) -> None:
        self._url = urlsplit(address)
        try:
            self._port = self._url.port or 514
            if not address.startswith("/") and not (
                self._url.scheme in ("udp", "tcp") and self._url.hostname
            ):
                raise ValueError
        except ValueError:
            raise FlowsightError(
                f"{address!r} is not udp://HOST:PORT, tcp://HOST:PORT or a path such as /dev/log"
            ) from None

    def _connect(self) -> socket.socket:
        if self._url.scheme == "tcp":
            return socket.create_connection((self._url.hostname, self._port), timeout=5)
        family, place = socket.AF_UNIX, self._url.path
        if self._url.scheme == "udp":
            family, *_, place = socket.getaddrinfo(self._url.hostname, self._port, type=socket.SOCK_DGRAM)[0]  # type: ignore[assignment]
        connection = socket.socket(family, socket.SOCK_DGRAM)
        connection.settimeout(5)
        try:
            connection.connect(place)
        except OSError:
            connection.close()
            raise
        return connection

    def write(self, events: Sequence[tuple[Severity, str]]) -> None:
        """Connects each time: events are rare, and a kept connection loses one when the server restarts."""
        now = datetime.now(UTC).isoformat()
        with self._connect() as connection:
            for severity, line in events:
                priority = 8 * _LOCAL0 + _SYSLOG_LEVELS[severity]
                # Local sockets take the short form; journald does not parse the long one.
                header = (
                    f"1 {now} {socket.gethostname()} flowsight - - - " if self._url.scheme else "flowsight: "
                )
                connection.sendall(f"<{priority}>{header}{line}".encode())


def deliver(store: Store, log: Log) -> None:
    after = "coalesce((SELECT last_event FROM outputs WHERE name = ?), 0)"
    while events := store.query(
        f"SELECT number, severity, eve FROM events WHERE number > {after} ORDER BY number LIMIT ?",
        log.name,
        BATCH_EVENTS,
    ):
        log.write([(Severity(severity), line) for _, severity, line in events])
        store.query("REPLACE INTO outputs VALUES (?, ?)", log.name, events[-1][0])
