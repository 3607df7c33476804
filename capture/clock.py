"""Packet time, made into a clock that never runs backwards.

A few late packets leave the clock where it is. When time has really stepped back (joined captures, a
corrected host clock, a run of wild timestamps), the clock goes on from where it stood, so timers still fire.
A later leap ahead uses up that lead first, or time that swings to and fro would run the clock to its end.
"""

from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.schema import SECOND

LATE = 10 * SECOND  # more than buffering between interfaces explains
STEPPED_BACK = SECOND  # late packets alone for this long mean that time has stepped back
LEAP = 7200 * SECOND  # longer than any timer, so it is all of a pause that the clock must show
MAX_CLOCK = 1 << 61

CLOCK = layout(now="i8", offset="i8", late_since="i8", is_late="?", steps_back="i8")


@inline
def advance(clock: Record, time: int) -> None:
    if time + clock.offset >= clock.now - LATE:
        if clock.offset:
            clock.offset = max(min(clock.offset, clock.now + LEAP - time), 0)
        clock.now, clock.is_late = min(max(clock.now, time + clock.offset), MAX_CLOCK), False
    elif not clock.is_late or time < clock.late_since:
        clock.late_since, clock.is_late = time, True
    elif time - clock.late_since > STEPPED_BACK:
        clock.offset, clock.is_late = clock.now - time, False
        clock.steps_back += 1


@kernel
def advance_first(clocks: Array, time: int) -> None:
    advance(clocks[0], time)
