"""Verdicts with their frames, for fine-tuning. They outlast their incidents."""

import contextlib
import sqlite3
from pathlib import Path
from typing import NamedTuple

from flowsight.capture.errors import FlowsightError
from flowsight.models.kinds import Kind
from flowsight.service.incidents.exhibits import Exhibit
from flowsight.service.incidents.packing import unpack_case
from flowsight.service.incidents.store import FILE_NAME, Store
from flowsight.service.triage.states import Triage

MAX_VERDICTS = 5000  # of each state


class Verdict(NamedTuple):
    incident: str
    kind: Kind
    state: str
    model: str
    exhibits: list[Exhibit]


def keep_verdict(store: Store, incident: str, state: Triage) -> None:
    """Replaces the verdict on the incident as it last opened. One on an earlier opening stays."""
    store.query(
        "DELETE FROM verdicts WHERE (incident, opened) = (SELECT id, opened FROM incidents WHERE id = ?)",
        incident,
    )
    if state != Triage.NEW:
        store.query(
            "INSERT INTO verdicts SELECT NULL, id, opened, ?, state FROM incidents WHERE id = ?",
            state,
            incident,
        )
        beyond_cap = "SELECT number FROM verdicts WHERE triage = ? ORDER BY number DESC LIMIT -1 OFFSET ?"
        store.query(f"DELETE FROM verdicts WHERE number IN ({beyond_cap})", state, MAX_VERDICTS)


def read_verdicts(state: Path) -> list[Verdict]:
    """Oldest first. It changes nothing, so a server may be running."""
    path = (state / FILE_NAME).absolute()
    if not path.is_file():
        raise FlowsightError(f"there are no verdicts in {state}; name the --state of serve or monitor")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            saved = database.execute("SELECT triage, state FROM verdicts ORDER BY number").fetchall()
    except sqlite3.Error as error:
        raise FlowsightError(f"cannot read the verdicts in {path}: {error}") from error
    cases = ((triage, unpack_case(parcel)) for triage, parcel in saved)
    return [Verdict(case.id, case.subject.kind, triage, case.model, case.exhibits) for triage, case in cases]
