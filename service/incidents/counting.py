"""Counts the distinct addresses or services of a finding's flows, with no Python object for each flow."""

import numpy as np

from flowsight.capture.jit import Array, kernel
from flowsight.capture.table import NONE, mix

FIRST, SECOND, FLOWS, HASH = range(4)  # the columns of counts: a value's two words, and what is known of it
NO_COUNTS = np.empty((0, HASH), np.int64)


@kernel
def count_values(counts: Array, buckets: Array) -> int:
    """Folds rows of equal value into the first of them, and closes the gaps. Returns how many are left."""
    size, mask = 0, len(buckets) - 1
    buckets[:] = NONE
    for row in range(len(counts)):
        first, second, flows = counts[row, FIRST], counts[row, SECOND], counts[row, FLOWS]
        hashed = mix(mix(1, first), second)
        at = hashed & mask
        while buckets[at] != NONE and (counts[buckets[at], FIRST], counts[buckets[at], SECOND]) != (
            first,
            second,
        ):
            at = (at + 1) & mask
        if buckets[at] == NONE:
            counts[size, FIRST], counts[size, SECOND], counts[size, FLOWS], counts[size, HASH] = (
                first,
                second,
                0,
                hashed,
            )
            buckets[at], size = size, size + 1
        counts[buckets[at], FLOWS] += flows
    return size


def counted(first: Array, second: Array, known: Array = NO_COUNTS) -> Array:
    """The ``known`` counts with these flows added, and then new values in the order that they came."""
    counts, size = np.empty((len(known) + len(first), HASH + 1), np.int64), len(known)
    counts[:size, :HASH], counts[size:, FIRST], counts[size:, SECOND], counts[size:, FLOWS] = (
        known,
        first,
        second,
        1,
    )
    return counts[: count_values(counts, np.empty(2 << len(counts).bit_length(), np.int32))]
