"""Every feature is one byte. That keeps frames small, and leaves no room for NaN or infinity."""

import math

from flowsight.capture.jit import inline

ON = 255
# Levels to a doubling, so that each quantity's range fills the byte.
TIME_STEPS, COUNT_STEPS, BYTES_STEPS = 8, 16, 9
ROWS_STEPS, VOLUME_STEPS = 44, 38  # of up to one frame's rows, and of up to two frames'


@inline
def log_level(value: float, per_doubling: int) -> int:
    """A piecewise-linear log2(1 + value), which unlike libm's is the same on every machine."""
    if not value > 0:
        return 0
    mantissa, exponent = math.frexp(1.0 + min(value, 1e30))
    return min(int((exponent + 2 * mantissa - 2) * per_doubling), ON)


@inline
def time_level(microseconds: float) -> int:
    """From 100 µs to about 5 days."""
    return log_level(microseconds / 100, TIME_STEPS)


@inline
def count_level(count: float) -> int:
    """Packets, or bytes of one packet: up to 65,535."""
    return log_level(count, COUNT_STEPS)


@inline
def bytes_level(count: float) -> int:
    return log_level(count, BYTES_STEPS)


@inline
def share_level(part: float, whole: float) -> int:
    return int(ON * min(part / whole, 1.0)) if part > 0 and whole > 0 else 0
