"""Where windows and their rows are kept, and which of them leaves a full shard.

A flood of new addresses would flush a full shard that simply dropped its idlest window. So half of a full
shard is *refuges*, for idle windows that have several flows or a lucky one. Each level of luck is four times
as rare as the one before, and the refuges share the room equally, so each keeps its windows four times as
long. Whatever the flood looks like, a host that keeps sending ends up in a refuge that outlasts its pauses.
"""

from typing import NamedTuple

from flowsight.capture.intrinsics import prefetch
from flowsight.capture.jit import Array, Record, helper, inline, layout
from flowsight.capture.table import (
    NONE,
    Queues,
    Table,
    dequeue,
    expect,
    expect_key,
    following,
    key_of,
    mix,
    oldest,
    remove,
    requeue,
)

CHARACTERS = 32
LUCK_LEVELS = 5
RECENT = 0  # the queue of windows that are in no refuge
QUEUES = 2 * LUCK_LEVELS  # of a shard: by luck, for windows of one flow and then of more

WINDOW = layout(
    scored_at="i8",
    first="i4",  # its rows, oldest first, are a linked list
    last="i4",
    held="i4",
    fresh="i4",  # rows since the last scoring
    novel="i4",  # of those, rows that the last frame did not lead one to expect
    scored_size="i4",
    patience="i4",
    shard="u1",
    pending="?",
    expected=("u1", CHARACTERS),
    arrived=("u1", CHARACTERS),
    queue="u1",  # any queue is a valid place for any window, so a snapshot may hold any value here
)
LOAD = layout(windows="i8", rows="i8")
STATE = layout(
    next_tick="i8",
    cursor="i8",  # the next pending window of a tick that ran out of room
    rows_touched="i8",
    spare_row="i8",
    frames_out="i8",
    rows_out="i8",
    evicted_windows="i8",
    skipped_rows="i8",
)


class Store(NamedTuple):
    table: Table
    by_age: Queues  # QUEUES for each shard
    pending: Queues  # windows to look at on the next tick
    windows: Array
    rows: Array
    next_row: Array
    shards: Array  # the load of each
    refuges: Array  # [shard, queue]: the load of each refuge; that of RECENT is not kept
    state: Array
    windows_per_shard: int
    rows_per_shard: int
    only_shard: int  # NONE for all


@inline
def drop_oldest_row(store: Store, window: Record) -> None:
    state, row = store.state[0], window.first
    window.first = store.next_row[row]
    store.next_row[row], state.spare_row = state.spare_row, row
    window.held -= 1
    store.shards[window.shard].rows -= 1
    store.refuges[window.shard, window.queue].rows -= 1  # a pending window can be scored in a refuge


@inline
def queue_of(shard: int, queue: int) -> int:
    return shard * QUEUES + queue


@inline
def luck_of(row: Record) -> int:
    """The same in every run and mode. A sender cannot aim at it, since the sensor's microsecond goes in."""
    draw, level = mix(mix(row.start, row.src_lo), row.dst_lo + row.dst_port), 0
    while level < LUCK_LEVELS - 1 and (draw >> 2 * level) & 3 == 0:
        level += 1
    return level


@inline
def refuge_for(store: Store, window: Record) -> int:
    """RECENT for a window that has earned none."""
    luck, row = 0, window.first
    for _ in range(window.held):
        luck, row = max(luck, luck_of(store.rows[row])), store.next_row[row]
    return luck + LUCK_LEVELS * (window.held > 1)


@inline
def move(store: Store, slot: int, queue: int) -> None:
    """To the young end of a queue. A window gains no row while it is in a refuge."""
    window = store.windows[slot]
    if window.queue != queue:
        left, entered = store.refuges[window.shard, window.queue], store.refuges[window.shard, queue]
        left.windows, left.rows = left.windows - 1, left.rows - window.held
        entered.windows, entered.rows = entered.windows + 1, entered.rows + window.held
        window.queue = queue
    requeue(store.by_age, queue_of(window.shard, queue), slot)


@inline
def expect_after(store: Store, slot: int) -> None:
    """The next two in its queue will leave it soon. The first's window was asked for when it was second."""
    upcoming = following(store.by_age, slot)
    if upcoming != NONE:
        expect(store.table, key_of(store.table, upcoming))
        prefetch(store.rows, store.windows[upcoming].first)
        prefetch(store.next_row, store.windows[upcoming].first)
        later = max(following(store.by_age, upcoming), 0)
        expect_key(store.table, later)
        prefetch(store.windows, later)
        prefetch(store.by_age.links, later)


@inline
def evict(store: Store, slot: int) -> None:
    window = store.windows[slot]
    shard = window.shard
    expect_after(store, slot)
    move(store, slot, RECENT)
    while window.held:
        drop_oldest_row(store, window)
    if window.pending:
        dequeue(store.pending, slot)
    dequeue(store.by_age, slot)
    remove(store.table, slot)
    store.shards[shard].windows -= 1
    store.state[0].evicted_windows += 1


@inline
def weigh_refuges(store: Store, shard: int, by_rows: bool) -> tuple[int, bool]:
    """The fullest, and whether together they have more than their half of the shard."""
    total = most = fullest = 0
    for queue in range(RECENT + 1, QUEUES):
        load = store.refuges[shard, queue].rows if by_rows else store.refuges[shard, queue].windows
        total += load
        if load > most:
            most, fullest = load, queue
    return fullest, 2 * total > (store.rows_per_shard if by_rows else store.windows_per_shard)


@helper
def make_room(store: Store, shard: int, in_use: int) -> None:
    """Drops one window, so that ``in_use`` can have another row or, if that is NONE, can be made."""
    slot = NONE
    while slot == NONE:
        fullest, is_crowded = weigh_refuges(store, shard, in_use != NONE)
        idlest = oldest(store.by_age, queue_of(shard, RECENT))
        if is_crowded or idlest == in_use:
            slot = oldest(store.by_age, queue_of(shard, fullest))
        else:
            refuge = refuge_for(store, store.windows[idlest])
            if refuge == RECENT:
                slot = idlest
            else:
                expect_after(store, idlest)
                move(store, idlest, refuge)
    evict(store, slot)
