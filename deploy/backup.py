"""Writes a consistent copy of the incident database to standard output, while Flowsight runs.

python3 deploy/backup.py [STATE_FOLDER] > incidents.sqlite
"""

import contextlib
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

state = Path(sys.argv[1] if sys.argv[1:] else "/var/lib/flowsight").resolve()
try:
    # Beside the database: in a container /tmp is small, and may be memory.
    with tempfile.TemporaryDirectory(dir=state) as folder:
        with (
            contextlib.closing(
                sqlite3.connect(f"{state.as_uri()}/incidents.sqlite?mode=ro", uri=True)
            ) as live,
            contextlib.closing(sqlite3.connect(copy := Path(folder, "copy"))) as backup,
        ):
            live.backup(backup)
        with copy.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
except (OSError, sqlite3.Error) as error:
    sys.exit(f"Error: cannot copy {state}/incidents.sqlite: {error}")
