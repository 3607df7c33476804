"""Local graphs: a frame, and its host's recent frames, with edges from past to present.

The paper joins frames that share a label, which nobody knows at detection time. Here an edge comes from
time order, a shared peer or shared flows. Embeddings are kept, so that each frame is encoded once.
"""

from typing import NamedTuple

import numpy as np

from flowsight.capture.jit import Array, Record, inline, kernel, layout
from flowsight.capture.schema import SECOND
from flowsight.capture.table import (
    NONE,
    Queues,
    Table,
    dequeue,
    enqueue,
    find,
    insert,
    new_queues,
    new_table,
    oldest,
    remove,
    requeue,
)
from flowsight.models.frames import NODE
from flowsight.models.views import SHARDS, View

NODES = 8  # node 0 is the frame being scored, and the others grow older
RECENT = 3600 * SECOND
HOSTS_PER_SHARD = 1 << 11

_SHARD = layout(hosts="i8", evicted="i8")


class Store(NamedTuple):
    table: Table
    by_age: Queues
    seen: Array  # [host]: frames so far; frame n is at n % NODES
    nodes: Array  # [host, NODES]
    embeddings: Array  # [host, NODES, width]
    shards: Array
    hosts_per_shard: int


@inline
def are_related(later: Record, earlier: Record) -> bool:
    if (later.peer_hi, later.peer_lo) == (earlier.peer_hi, earlier.peer_lo):
        return True
    if later.viewpoint == earlier.viewpoint:
        return later.viewpoint != View.CONVERSATION  # the same window
    if View.RESPONDER.value in (later.viewpoint, earlier.viewpoint):
        return False
    # An originator's frame holds every flow that the host's conversations had in its time.
    whole, part = (later, earlier) if later.viewpoint == View.ORIGINATOR else (earlier, later)
    return whole.first_clock <= part.last_clock <= whole.last_clock


@inline
def host_slot(store: Store, head: Record) -> int:
    key, counts = (head.host_hi, head.host_lo, 0, 0, 0), store.shards[head.shard]
    slot = find(store.table, key)
    if slot != NONE:
        requeue(store.by_age, head.shard, slot)
        return slot
    if counts.hosts == store.hosts_per_shard:
        evicted = oldest(store.by_age, head.shard)
        dequeue(store.by_age, evicted)
        remove(store.table, evicted)
        counts.hosts -= 1
        counts.evicted += 1
    slot = insert(store.table, key)
    enqueue(store.by_age, head.shard, slot)
    counts.hosts += 1
    store.seen[slot] = 0
    return slot


@kernel
def link_frames(
    store: Store, heads: Array, nodes: Array, embeddings: Array, gathered: Array, adjacency: Array
) -> None:
    for frame in range(len(heads)):
        slot = host_slot(store, heads[frame])
        newest, history, remembered = store.seen[slot], store.nodes[slot], store.embeddings[slot]
        store.seen[slot] += 1
        history[newest % NODES] = nodes[frame]
        for column in range(embeddings.shape[1]):
            remembered[newest % NODES, column] = embeddings[frame, column]
        for age in range(min(newest + 1, NODES)):
            place = (newest - age) % NODES
            if nodes[frame].clock - history[place].clock > RECENT:
                break
            for column in range(embeddings.shape[1]):
                gathered[frame, age, column] = remembered[place, column]
            for later in range(age + 1):
                follows = age - later <= 1  # itself, or the frame just before it
                adjacency[frame, later, age] = follows or are_related(
                    history[(newest - later) % NODES], history[place]
                )


def are_moderate(embeddings: Array) -> bool:
    """For embeddings that were stored or sent: numbers, and too small to overflow what is made of them."""
    return bool((np.abs(embeddings) < 1e9).all())


class Graphs:
    def __init__(
        self,
        width: int,
        hosts_per_shard: int = HOSTS_PER_SHARD,
        shard: int | None = None,
        most_hosts: int = 1 << 62,
    ) -> None:
        """``most_hosts``, when known, spares a small input the cost of large tables."""
        hosts = min((SHARDS if shard is None else 1) * hosts_per_shard, most_hosts)
        self.store = Store(
            new_table(hosts),
            new_queues(hosts, SHARDS),
            np.empty(hosts, np.int64),
            np.zeros((hosts, NODES), NODE),
            np.zeros((hosts, NODES, width), np.float32),
            np.zeros(SHARDS, _SHARD),
            hosts_per_shard,
        )

    def link(self, heads: Array, nodes: Array, embeddings: Array) -> tuple[Array, Array]:
        """Adds frames in order, and gives each one's graph.

        Returns embeddings ``[frame, node, width]`` and ``adjacency[frame, to, from]`` with self-loops.
        Unused nodes are zeros in both.
        """
        gathered = np.zeros((len(heads), NODES, embeddings.shape[1]), np.float32)
        adjacency = np.zeros((len(heads), NODES, NODES), np.float32)
        link_frames(self.store, heads, nodes, embeddings, gathered, adjacency)
        return gathered, adjacency

    @property
    def counters(self) -> dict[str, int]:
        return {"evicted_graphs": int(self.store.shards["evicted"].sum())}
