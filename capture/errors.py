"""The errors that users see. Each message is one line that names the cause."""


class FlowsightError(Exception):
    """Something that the user can put right."""


class InputError(FlowsightError):
    """A file or request that cannot be read."""


class LimitError(InputError):
    """An input past a stated limit."""


class ModelError(FlowsightError):
    """A checkpoint that cannot be used."""


class BusyError(FlowsightError):
    """A request that there is no room for now."""
