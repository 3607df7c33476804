"""Parsed, JSON of tiny values takes thirty times its size, so its parts are counted first."""

from flowsight.capture.errors import LimitError

MAX_CONTAINERS = 500_000  # the largest request of flows has a third as many, and of tensors half


def require_few_parts(text: bytes, most_values: int) -> None:
    """Brackets and commas within strings count too."""
    if len(text) > MAX_CONTAINERS and (
        text.count(b"{") + text.count(b"[") > MAX_CONTAINERS or text.count(b",") > most_values
    ):
        raise LimitError(
            f"JSON is limited to {MAX_CONTAINERS:,} lists and objects, and {most_values:,} values"
        )
