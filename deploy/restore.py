"""Replaces the incident database with the backup on standard input. The one that it replaces is kept beside it.

python3 -c "$(cat deploy/restore.py)" [STATE_FOLDER] < incidents.sqlite
"""

import contextlib
import shutil
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

state = Path(sys.argv[1] if sys.argv[1:] else "/var/lib/flowsight")
live = state / "incidents.sqlite"
try:
    with tempfile.TemporaryDirectory(dir=state) as folder:
        (draft := Path(folder, "draft")).touch(0o600)
        with draft.open("wb") as file:
            shutil.copyfileobj(sys.stdin.buffer, file)
        with contextlib.closing(sqlite3.connect(draft)) as backup:
            backup.execute("SELECT count(*) FROM incidents")
            if backup.execute("PRAGMA quick_check").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("the backup is damaged")
        with contextlib.closing(sqlite3.connect(live, timeout=1)) as old:
            try:
                old.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            except sqlite3.DatabaseError as error:  # a damaged one is to be replaced
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise sqlite3.DatabaseError("it is in use; stop Flowsight first") from error
        kept = Path(tempfile.mkdtemp(dir=state, prefix=time.strftime("replaced-%Y%m%d-")))
        for path in state.glob("incidents.sqlite*"):
            path.rename(kept / path.name)
        draft.rename(live)
except (OSError, sqlite3.Error) as error:
    sys.exit(f"Error: cannot restore {live}: {error}")
print(f"Restored {live}. What it replaced is in {kept}.")
