"""Kinds and severities as the words that users give."""

from enum import StrEnum

from flowsight.models.kinds import KINDS
from flowsight.service.incidents.catalogue import Severity

KindName = StrEnum("KindName", list(KINDS))  # type: ignore[misc]
SeverityName = StrEnum("SeverityName", [severity.label for severity in Severity])  # type: ignore[misc]
