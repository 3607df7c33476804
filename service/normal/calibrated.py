"""The normal that a calibrated checkpoint carries."""

import functools
import sqlite3

from flowsight.capture.errors import ModelError
from flowsight.models.checkpoint import CALIBRATION
from flowsight.service.database import Database
from flowsight.service.normal.habits import SCHEMA, Habits
from flowsight.service.normal.normal import Normal


def open_calibration(content: bytes | None) -> Database:
    """A copy in memory; without content, a new one."""
    try:
        database = Database(content or None, [SCHEMA])
        if database.query("PRAGMA quick_check") != [("ok",)] or content == b"":
            raise sqlite3.DatabaseError("it is damaged")
    except sqlite3.Error as error:
        raise ModelError(f"cannot use the checkpoint's {CALIBRATION}: {error}") from error
    return database


@functools.lru_cache(maxsize=2)
def normal_of(content: bytes | None) -> Normal | None:
    """Shared between scans, which only read it."""
    return None if content is None else Normal(Habits(open_calibration(content)))
