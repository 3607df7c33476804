"""SQLite connections for all threads, kept open so that they still work after root is dropped."""

import contextlib
import os
import queue
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

READERS = 4


class Database:
    def __init__(self, source: Path | bytes | None, migrations: Sequence[str]) -> None:
        """A file, a copy in memory of a file's content, or an empty one. Each script goes up one version."""
        self._lock = threading.RLock()
        if isinstance(source, Path):
            os.close(os.open(source, os.O_CREAT | os.O_RDWR, 0o600))
        place = source if isinstance(source, Path) else ":memory:"
        self._db = sqlite3.connect(place, check_same_thread=False, isolation_level=None)
        if isinstance(source, bytes):
            self._db.deserialize(source)
        # A file's log is opened by its first transaction, so it has to be chosen before that.
        self._db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY"
        )
        with self.transaction():
            [(version,)] = self.query("PRAGMA user_version")
            if version > len(migrations):
                raise sqlite3.DatabaseError(f"a later release wrote it (version {version})")
            for statement in ";".join(migrations[version:]).split(";"):
                self.query(statement)
            self.query(f"PRAGMA user_version = {len(migrations)}")
        self._readers = queue.LifoQueue[sqlite3.Connection]()
        for _ in range(READERS * isinstance(source, Path)):
            reader = sqlite3.connect(place, check_same_thread=False, isolation_level=None)
            reader.executescript("PRAGMA query_only = ON; PRAGMA temp_store = MEMORY; PRAGMA user_version")
            self._readers.put(reader)

    def query(self, sql: str, /, *values: Any, **named: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, named or values).fetchall()

    def read(self, sql: str, /, *values: Any) -> list[Any]:
        """Of a file, as last committed. It neither waits for a writer nor makes one wait."""
        reader = self._readers.get()
        try:
            return reader.execute(sql, values).fetchall()
        finally:
            self._readers.put(reader)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def content(self) -> bytes:
        with self._lock:
            return self._db.serialize()
