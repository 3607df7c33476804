"""One SQLite connection for all threads, kept open so that it still works after root is dropped."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any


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

    def query(self, sql: str, /, *values: Any, **named: Any) -> list[Any]:
        with self._lock:
            return self._db.execute(sql, named or values).fetchall()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def content(self) -> bytes:
        with self._lock:
            return self._db.serialize()
