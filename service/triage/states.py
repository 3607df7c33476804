"""Where an incident stands with the analysts."""

from enum import StrEnum


class Triage(StrEnum):
    NEW = "new"
    ACKNOWLEDGED = "acknowledged"
    CLOSED = "closed"  # it was real, and is over
    FALSE = "false"  # it was no attack; the only verdict that trains
    AUTHORISED = "authorised"  # it was an attack, and one of ours
    ALLOWED = "allowed"  # an entry of the allow-list covered it


WAITING = (Triage.NEW, Triage.ACKNOWLEDGED)
DISMISSED = (Triage.FALSE, Triage.AUTHORISED, Triage.ALLOWED)
WAITING_SQL, DISMISSED_SQL = (str(tuple(state.value for state in each)) for each in (WAITING, DISMISSED))
