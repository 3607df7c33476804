"""Why the desk cannot do as asked."""

from flowsight.capture.errors import FlowsightError


class MissingError(FlowsightError):
    """There is no such incident or entry."""


class ConflictError(FlowsightError):
    """The entry belongs to the config file."""
