"""Windows: each host's and conversation's latest flows, and when they are worth scoring.

A frame is the last 50 flows of a window. Scoring every change would cost a frame for each flow, so a
window is scored when it has grown by half or its new flows differ in character from those last scored,
and otherwise ever more rarely. Flows that were passed over leave with the next frame, so none goes
uncounted. No decision here depends on a score or a label.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from flowsight.capture.intrinsics import prefetch
from flowsight.capture.jit import Array, Record, helper, inline, kernel, layout
from flowsight.capture.schema import SECOND
from flowsight.capture.table import (
    LOOK_AHEAD,
    NONE,
    Key,
    dequeue,
    enqueue,
    find,
    following,
    foresee,
    insert,
    key_of,
    new_queues,
    new_table,
    oldest,
)
from flowsight.models.direction import Reply
from flowsight.models.features import ROW, to_rows
from flowsight.models.notable import is_administration, is_heavy
from flowsight.models.views import SHARDS, View, peer_of, shard_of, window_key
from flowsight.models.window_store import (
    LOAD,
    QUEUES,
    RECENT,
    STATE,
    WINDOW,
    Store,
    drop_oldest_row,
    make_room,
    move,
    queue_of,
)

FRAME_ROWS = 50
WINDOWS_PER_SHARD = 1 << 14
ROWS_PER_SHARD = 1 << 16
SMALLEST_FRAME = (3, 25, 3)  # by view; the responder's is only for attacks from many sources
MAX_PATIENCE = 16 * FRAME_ROWS  # new flows of unchanged character between two scorings
TICK = SECOND
REST = 5 * SECOND  # a frame's worth of unchanged flows is scored when the last scoring is this old
REMINDER = 3600 * SECOND  # a conversation that administers a host gives a frame at least this often
BATCH_FRAMES = 1024

LONGEST_SPAN = MAX_PATIENCE + FRAME_ROWS
FRAME = layout(
    clock="i8",
    host_hi="i8",
    host_lo="i8",
    peer_hi="i8",  # of a conversation; otherwise 0
    peer_lo="i8",
    service="i4",  # of a conversation: protocol, then port
    viewpoint="i4",  # a View
    end="i4",  # the frame is rows[end - size : end]
    size="i4",
    fresh="i4",  # rows[end - fresh : end] are new; they may reach back beyond the frame
    shard="i4",
    steady="?",  # full, and of the same character as the window's frame before
)


class Frames(NamedTuple):
    heads: Array
    rows: Array


@inline
def character_of(row: Record, previous: Record, view: int) -> int:
    """Five bits: how it ended, TCP or not, and whether peer and port are those of the flow before."""
    ending = (
        0 if row.reply <= Reply.REFUSED else 1 if row.reply == Reply.NO_DATA else 2 + (row.bwd_bytes > 4096)
    )
    same_peer, same_port = peer_of(row, view) == peer_of(previous, view), row.dst_port == previous.dst_port
    return ending << 3 | (row.own.tcp != 0) << 2 | same_peer << 1 | same_port


@inline
def has_changed(window: Record) -> bool:
    if window.scored_size < FRAME_ROWS and window.fresh >= max(2, window.scored_size // 2):
        return True
    return window.novel >= max(2, window.scored_size // 4)


@inline
def has_room(store: Store, out: Frames, frames: int) -> bool:
    state = store.state[0]
    return state.frames_out + frames <= len(out.heads) and state.rows_out + frames * LONGEST_SPAN <= len(
        out.rows
    )


@helper
def emit(store: Store, slot: int, clock: int, out: Frames) -> None:
    window, state = store.windows[slot], store.state[0]
    size = min(window.held, FRAME_ROWS)
    while window.held > max(size, window.fresh):
        drop_oldest_row(store, window)
    window.expected[:] = 0
    window.arrived[:] = 0
    row = window.first
    for left in range(window.held, 0, -1):
        out.rows[state.rows_out] = store.rows[row]
        state.rows_out += 1
        window.expected[store.rows[row].character] += left <= size
        row = store.next_row[row]
    while window.held > size:
        drop_oldest_row(store, window)

    head = out.heads[state.frames_out]
    head.host_hi, head.host_lo, head.peer_hi, head.peer_lo, rest = key_of(store.table, slot)
    head.viewpoint, head.service, head.shard = rest >> 32, rest & 0xFFFFFFFF, window.shard
    head.clock, head.end, head.size, head.fresh = clock, state.rows_out, size, window.fresh
    state.frames_out += 1
    state.skipped_rows += max(window.fresh - size, 0)

    head.steady = size == FRAME_ROWS and not has_changed(window)
    window.patience = FRAME_ROWS if has_changed(window) else min(2 * window.patience, MAX_PATIENCE)
    window.scored_at, window.scored_size, window.fresh, window.novel = clock, size, 0, 0
    if window.pending:
        dequeue(store.pending, slot)
        window.pending = False


@inline
def window_for(store: Store, key: Key, shard: int) -> int:
    """Finds or makes the window, with room in its shard for one more row."""
    counts = store.shards[shard]
    slot = find(store.table, key)
    if slot != NONE:
        move(store, slot, RECENT)
    else:
        if counts.windows == store.windows_per_shard:
            make_room(store, shard, slot)
        slot = insert(store.table, key)
        enqueue(store.by_age, queue_of(shard, RECENT), slot)
        store.windows[slot] = store.windows[len(store.windows) - 1]
        store.windows[slot].shard, store.windows[slot].patience = shard, FRAME_ROWS
        counts.windows += 1
    while counts.rows >= store.rows_per_shard:
        make_room(store, shard, slot)
    return slot


@inline
def append(store: Store, window: Record, row: Record, view: int) -> None:
    state = store.state[0]
    if state.spare_row != NONE:
        place = state.spare_row
        state.spare_row = store.next_row[place]
    else:
        place = state.rows_touched
        state.rows_touched += 1
    store.rows[place] = row
    character = character_of(row, store.rows[window.last if window.held else place], view)
    store.rows[place].character = character
    if window.held:
        store.next_row[window.last] = place
    else:
        window.first = place
    window.last = place
    window.held += 1
    store.shards[window.shard].rows += 1

    if window.fresh and window.fresh % FRAME_ROWS == 0:  # each frame's worth is compared on its own
        window.arrived[:] = 0
        window.novel = 0
    window.fresh += 1
    window.arrived[character] += 1
    window.novel += window.arrived[character] > window.expected[character]


@inline
def cannot_wait(window: Record, row: Record) -> bool:
    """One such flow can be all that there is of an attack."""
    is_due = window.scored_size < FRAME_ROWS or row.clock - window.scored_at >= REMINDER
    return is_heavy(row) or (is_due and is_administration(row))


@inline
def add_to_view(store: Store, row: Record, view: int, out: Frames) -> None:
    key = window_key(row, view)
    shard = shard_of(key[0], key[1])
    if store.only_shard != NONE and shard != store.only_shard:
        return
    slot = window_for(store, key, shard)
    window = store.windows[slot]
    append(store, window, row, view)
    if view == View.CONVERSATION and cannot_wait(window, row):
        window.novel = FRAME_ROWS
    elif window.held < SMALLEST_FRAME[view]:
        return
    changed, filled = has_changed(window), window.fresh >= FRAME_ROWS
    if filled and (changed or window.fresh >= window.patience):
        emit(store, slot, row.clock, out)
    elif (changed or filled) and not window.pending:
        window.pending = True
        enqueue(store.pending, 0, slot)


@helper
def fire_ticks(store: Store, now: int, out: Frames) -> bool:
    """Looks at the pending windows on each tick up to ``now``. False when ``out`` filled first."""
    state = store.state[0]
    while state.next_tick <= now and oldest(store.pending, 0) != NONE:
        slot = oldest(store.pending, 0) if state.cursor == NONE else state.cursor
        while slot != NONE:
            state.cursor = slot
            if not has_room(store, out, 1):
                return False
            window, after = store.windows[slot], following(store.pending, slot)
            if has_changed(window) or state.next_tick - window.scored_at >= REST:
                emit(store, slot, state.next_tick, out)
            slot = after
        state.cursor = NONE
        state.next_tick += TICK
    state.next_tick = max(state.next_tick, (now // TICK + 1) * TICK)
    return True


@kernel
def add_rows(store: Store, rows: Array, at: int, until: int, out: Frames) -> int:
    """Adds ``rows[at:]`` and runs the clock to ``until``. Returns the next row, or one past the end when done."""
    while at <= len(rows):
        now = rows[at].clock if at < len(rows) else until
        if (now >= store.state[0].next_tick and not fire_ticks(store, now, out)) or not has_room(
            store, out, 3
        ):
            break
        if at < len(rows) and rows[at].own.present:
            for view in range(3):
                soon, sooner = foresee(
                    store.table, window_key(rows[min(at + LOOK_AHEAD // 3, len(rows) - 1)], view)
                )
                prefetch(store.windows, soon)
                prefetch(store.by_age.links, soon)
                prefetch(store.rows, store.windows[sooner].last)
                add_to_view(store, rows[at], view, out)
        at += 1
    return at


@kernel
def mark_unscored(store: Store) -> None:
    """Makes every window with flows that no frame has held due on the next tick, oldest first."""
    for queue in range(SHARDS * QUEUES):
        slot = oldest(store.by_age, queue)
        while slot != NONE:
            window = store.windows[slot]
            if window.fresh and window.held >= SMALLEST_FRAME[key_of(store.table, slot)[4] >> 32]:
                window.pending, window.novel = True, FRAME_ROWS
                enqueue(store.pending, 0, slot)
            slot = following(store.by_age, slot)


class Windows:
    """Rows in, frames out. The frames do not depend on how the rows were divided into batches.

    With ``shard`` it keeps that shard's windows alone, and gives the same frames for them.
    """

    def __init__(
        self,
        windows_per_shard: int = WINDOWS_PER_SHARD,
        rows_per_shard: int = ROWS_PER_SHARD,
        batch: int = BATCH_FRAMES,
        shard: int | None = None,
    ) -> None:
        shards = SHARDS if shard is None else 1
        slots, rows_per_shard = shards * windows_per_shard, max(rows_per_shard, LONGEST_SPAN + 1)
        state = np.zeros(1, STATE)
        state["cursor"] = state["spare_row"] = NONE
        windows = np.empty(slots + 1, WINDOW)
        windows[-1] = np.zeros((), WINDOW)
        self.store = Store(
            new_table(slots),
            new_queues(slots, SHARDS * QUEUES),
            new_queues(slots, 1),
            windows,
            np.empty(shards * rows_per_shard, ROW),
            np.empty(shards * rows_per_shard, np.int32),
            np.zeros(SHARDS, LOAD),
            np.zeros((SHARDS, QUEUES), LOAD),
            state,
            windows_per_shard,
            rows_per_shard,
            NONE if shard is None else shard,
        )
        self._out = Frames(np.empty(batch, FRAME), np.empty(batch * 32 + 3 * LONGEST_SPAN, ROW))

    def add(self, rows: Array, until: int = 0) -> Iterator[Frames]:
        """Yields full batches only; ``drain`` gives the rest."""
        at = 0
        while (at := add_rows(self.store, rows, at, until, self._out)) <= len(rows):
            yield from self.drain()

    def finish(self) -> Iterator[Frames]:
        """The input has ended: whatever has not been scored is."""
        nothing = np.empty(0, ROW)
        yield from self.add(nothing, self.next_tick + REST)
        mark_unscored(self.store)
        yield from self.add(nothing, self.next_tick)
        yield from self.drain()

    def drain(self) -> Iterator[Frames]:
        state = self.store.state[0]
        frames = Frames(self._out.heads[: state["frames_out"]], self._out.rows[: state["rows_out"]])
        if len(frames.heads):
            self._out = Frames(np.empty_like(self._out.heads), np.empty_like(self._out.rows))
            state["frames_out"] = state["rows_out"] = 0
            yield frames

    @property
    def next_tick(self) -> int:
        return int(self.store.state[0]["next_tick"])

    @property
    def counters(self) -> dict[str, int]:
        return {name: int(self.store.state[0][name]) for name in ("evicted_windows", "skipped_rows")}


def windows_for(most_flows: int, batch: int = BATCH_FRAMES) -> Windows:
    """Spares a small input the cost of large tables, and changes no result."""
    entries = len(View) * most_flows + 1
    return Windows(min(entries, WINDOWS_PER_SHARD), min(entries, ROWS_PER_SHARD), min(entries + 2, batch))


def frames_of(batches: Iterable[Array], most_flows: int = 1 << 62) -> Iterator[Frames]:
    """The frames of a finite stream of flows."""
    windows = windows_for(most_flows)
    for flows in batches:
        yield from windows.add(to_rows(flows))
    yield from windows.finish()
