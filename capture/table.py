"""The capped hash table and the age queues under flows, fragments, windows and graphs.

A table hands out slot numbers and its user keeps values in an array of its own. Nothing iterates in
hash order, so the random seed, which stops crafted keys from colliding, cannot change a result.
"""

import secrets
from typing import NamedTuple, TypeAlias

import numpy as np

from flowsight.capture.intrinsics import prefetch
from flowsight.capture.jit import Array, inline, kernel, layout

Key: TypeAlias = tuple[int, int, int, int, int]  # two addresses of two words each, and one word of the rest

NONE = -1
_STAGE = 8  # look-ups between asking for memory and reading it
LOOK_AHEAD = 3 * _STAGE
_LOW_32 = 0xFFFFFFFF
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TABLE_STATE = layout(
    seed=("u4", 10), touched="i8", spare="i8", hashes=("i8", _STAGE), guesses=("i8", _STAGE), turn="i8"
)
_LINK = layout(before="i4", after="i4")


class Table(NamedTuple):
    buckets: Array  # open addressing: 31 bits of hash, then slot + 1; zero when empty
    keys: Array  # [slot, 5]
    spare: Array  # a stack of released slots, so that the warmest memory is used first
    state: Array


class Queues(NamedTuple):
    """First-in, first-out queues of slots. A slot is in one queue at most."""

    links: Array  # circular lists, whose heads come after the slots
    slots: int


def new_table(capacity: int) -> Table:
    state = np.zeros(1, _TABLE_STATE)
    state["seed"] = np.frombuffer(secrets.token_bytes(state["seed"].nbytes), np.uint32)
    buckets = np.zeros(1 << (2 * capacity - 1).bit_length(), np.int64)
    return Table(buckets, np.empty((capacity, 5), np.int64), np.empty(capacity, np.int32), state)


def new_queues(slots: int, queues: int) -> Queues:
    links = np.empty(slots + queues, _LINK)
    links["before"][slots:] = links["after"][slots:] = np.arange(slots, slots + queues)
    return Queues(links, slots)


@inline
def mix(state: int, word: int) -> int:
    """Folds one word into a hash."""
    value = np.uint64(state ^ word) * _ODD_MULTIPLIER
    value = (value ^ (value >> np.uint64(32))) * _ODD_MULTIPLIER
    return int(np.int64(value ^ (value >> np.uint64(29))))


@inline
def _hash(table: Table, key: Key) -> int:
    """UMAC's NH, under which any two keys collide for one seed in 2**32, and then a mix."""
    seed, total = table.state[0].seed, np.uint64(0)
    for at in range(5):
        low, high = np.uint32(key[at] + seed[2 * at]), np.uint32((key[at] >> 32) + seed[2 * at + 1])
        total += np.uint64(low) * np.uint64(high)
    return mix(0, int(np.int64(total))) & 0x7FFFFFFF


@inline
def key_of(table: Table, slot: int) -> Key:
    keys = table.keys
    return keys[slot, 0], keys[slot, 1], keys[slot, 2], keys[slot, 3], keys[slot, 4]


@inline
def is_full(table: Table) -> bool:
    return table.state[0].touched - table.state[0].spare == len(table.keys)


@inline
def expect(table: Table, key: Key) -> int:
    """Says that the key will be looked up soon. Returns its hash."""
    hashed = _hash(table, key)
    prefetch(table.buckets, hashed & len(table.buckets) - 1)
    return hashed


@inline
def expect_key(table: Table, slot: int) -> None:
    prefetch(table.keys, 5 * slot)
    prefetch(table.keys, 5 * slot + 4)


@inline
def foresee(table: Table, key: Key) -> tuple[int, int]:
    """Call it for each look-up, with the key that is LOOK_AHEAD later. Returns two slots worth prefetching.

    The first is a guess for an earlier key, whose bucket has arrived by now. The second is an earlier guess,
    whose value has arrived, so what that points to can be asked for. Slot 0 stands in for a new key, since
    memory that was never touched is slow to prefetch.
    """
    state = table.state[0]
    turn = state.turn = state.turn + 1 & _STAGE - 1
    hashed, earlier = state.hashes[turn], state.guesses[turn]
    bucket = table.buckets[np.uint64(hashed & len(table.buckets) - 1)]
    guess = max((bucket & _LOW_32) - 1, 0) * (bucket >> 32 == hashed)
    expect_key(table, guess)
    state.hashes[turn], state.guesses[turn] = expect(table, key), guess
    return guess, earlier


@inline
def find(table: Table, key: Key) -> int:
    """The key's slot, or NONE."""
    hashed, mask = _hash(table, key), len(table.buckets) - 1
    at = hashed & mask
    while table.buckets[at] != 0:
        slot = (table.buckets[at] & _LOW_32) - 1
        if table.buckets[at] >> 32 == hashed and key_of(table, slot) == key:
            return slot
        at = (at + 1) & mask
    return NONE


@inline
def insert(table: Table, key: Key) -> int:
    """Gives a slot to a key that has none. The table must not be full."""
    state = table.state[0]
    if state.spare:
        state.spare -= 1
        slot = int(np.int64(table.spare[state.spare]))
    else:
        slot = state.touched
        state.touched += 1
    for word in range(5):
        table.keys[slot, word] = key[word]
    hashed, mask = _hash(table, key), len(table.buckets) - 1
    at = hashed & mask
    while table.buckets[at] != 0:
        at = (at + 1) & mask
    table.buckets[at] = hashed << 32 | slot + 1
    return slot


@inline
def remove(table: Table, slot: int) -> None:
    """Releases a slot, moving later buckets back so that no tombstone is left."""
    buckets, mask = table.buckets, len(table.buckets) - 1
    hole = _hash(table, key_of(table, slot)) & mask
    while buckets[hole] & _LOW_32 != slot + 1:
        hole = (hole + 1) & mask
    at = (hole + 1) & mask
    while buckets[at] != 0:
        distance_from_home = (at - (buckets[at] >> 32)) & mask
        if distance_from_home >= (at - hole) & mask:
            buckets[hole] = buckets[at]
            hole = at
        at = (at + 1) & mask
    buckets[hole] = 0
    state = table.state[0]
    table.spare[state.spare] = slot
    state.spare += 1


@inline
def following(queues: Queues, slot: int) -> int:
    """The slot that joined its queue after this one, or NONE."""
    after = queues.links[slot].after
    return after if after < queues.slots else NONE


@inline
def oldest(queues: Queues, queue: int) -> int:
    return following(queues, queues.slots + queue)


@inline
def enqueue(queues: Queues, queue: int, slot: int) -> None:
    links, head = queues.links, queues.slots + queue
    newest = links[head].before
    links[slot].before, links[slot].after = newest, head
    links[newest].after = links[head].before = slot


@inline
def dequeue(queues: Queues, slot: int) -> None:
    links = queues.links
    before, after = links[slot].before, links[slot].after
    links[before].after, links[after].before = after, before


@inline
def requeue(queues: Queues, queue: int, slot: int) -> None:
    dequeue(queues, slot)
    enqueue(queues, queue, slot)


@kernel
def _list_queue(queues: Queues, queue: int, out: Array) -> int:
    count, slot = 0, oldest(queues, queue)
    while slot != NONE:
        out[count] = slot
        count, slot = count + 1, following(queues, slot)
    return count


def members(queues: Queues, queue: int) -> Array:
    """The slots in a queue, oldest first."""
    out = np.empty(queues.slots, np.int64)
    return out[: _list_queue(queues, queue, out)]


@kernel
def enqueue_all(queues: Queues, queue: int, slots: Array) -> None:
    for slot in slots:
        enqueue(queues, queue, slot)


@kernel
def insert_all(table: Table, keys: Array) -> None:
    """Fills a new table that has room, so that ``keys[n]`` gets slot n."""
    for words in keys:
        insert(table, (words[0], words[1], words[2], words[3], words[4]))
