"""Mends a lone wild timestamp, which would otherwise end every open flow and misdate an incident."""

from collections.abc import Iterable, Iterator

import numpy as np

from flowsight.capture.errors import InputError
from flowsight.capture.jit import Array, inline, kernel, layout
from flowsight.capture.packets import PACKET

WILD_NS = 86_400 * 10**9  # from both neighbours; some published captures are shuffled by hours
WILD_AT_AN_END_NS = 3650 * WILD_NS  # a first or last packet may be from another capture, joined to this one
_UNKNOWN = -1
_STATE = layout(last="i8", mended="i8")


@inline
def is_wild(time: int, one: int, other: int, least: int) -> bool:
    """Further from each of two neighbours than they are from each other, so never between them."""
    return min(abs(time - one), abs(time - other)) > max(least, abs(one - other))


@kernel
def mend_times(packets: Array, states: Array, following: int, has_ended: bool) -> int:
    """Returns how many packets are settled. The rest need to see what follows them."""
    state, count = states[0], len(packets)
    if state.last == _UNKNOWN:
        if count < 3:
            return count * has_ended
        state.last, second = packets[0].time_ns, packets[1].time_ns
        least = WILD_NS if state.last > second else WILD_AT_AN_END_NS
        if is_wild(state.last, second, packets[2].time_ns, least):
            packets[0].time_ns = state.last = second
            state.mended += 1
    last = state.last
    for at in range(count):
        time = packets[at].time_ns
        if abs(time - last) > WILD_NS:
            after = packets[at + 1].time_ns if at + 1 < count else following
            if after == _UNKNOWN and not has_ended:
                count = at
                break
            after, least = (last, WILD_AT_AN_END_NS) if after == _UNKNOWN else (after, WILD_NS)
            if is_wild(time, last, after, least):
                packets[at].time_ns = time = last
                state.mended += 1
        last = time
    state.last = last
    return count


class Stamps:
    """Of one file or interface. A wild packet takes the time of the one before it."""

    def __init__(self) -> None:
        self._state = np.array([(_UNKNOWN, 0)], _STATE)

    @property
    def mended(self) -> int:
        return int(self._state["mended"][0])

    def of_file(self, batches: Iterable[Array]) -> Iterator[Array]:
        """The same for any division into batches. Packets before damage still come out."""
        held, damage = np.empty(0, PACKET), None
        try:
            for batch in batches:
                packets = np.concatenate([held, batch], dtype=PACKET) if len(held) else batch
                settled = mend_times(packets, self._state, _UNKNOWN, False)
                held = packets[settled:]
                if settled:
                    yield packets[:settled]
        except InputError as error:
            damage = error
        if mend_times(held, self._state, _UNKNOWN, True):
            yield held
        if damage:
            raise damage

    def of_link(self, packets: Array, now: int) -> Array:
        """Nothing waits here: the wall clock stands in for the neighbours that are missing."""
        if not len(packets) or self._state["last"][0] == _UNKNOWN:
            self._state["last"] = now
        mend_times(packets, self._state, now, False)
        return packets
