"""One shard's windows and graphs as plain arrays, oldest first, with nothing of the tables that held them."""

import numpy as np

from flowsight.capture.jit import Array, kernel
from flowsight.capture.table import enqueue_all, insert_all, members
from flowsight.models.features import LAST_CLOCK, ROW, is_within
from flowsight.models.graphs import NODES, Graphs, are_moderate
from flowsight.models.views import View
from flowsight.models.window_store import CHARACTERS, QUEUES, Store
from flowsight.models.windows import FRAME_ROWS, LONGEST_SPAN, MAX_PATIENCE, Windows


@kernel
def gather_rows(store: Store, slots: Array, out: Array) -> None:
    count = 0
    for slot in slots:
        row = store.windows[slot].first
        for _ in range(store.windows[slot].held):
            out[count] = store.rows[row]
            count, row = count + 1, store.next_row[row]


def save_windows(windows: Windows, shard: int) -> dict[str, Array]:
    store = windows.store
    slots = np.concatenate([members(store.by_age, shard * QUEUES + queue) for queue in range(QUEUES)])
    rows, place = np.empty(store.shards[shard]["rows"], ROW), np.empty(store.by_age.slots, np.int64)
    gather_rows(store, slots, rows)
    place[slots] = np.arange(len(slots))
    return {
        "window_keys": store.table.keys[slots],
        "windows": store.windows.take(slots),
        "rows": rows,
        "pending": place[members(store.pending, 0)],
        "next_tick": store.state["next_tick"].copy(),
    }


def _are_sound(saved: dict[str, Array], shard: int) -> bool:
    """Kernels index with these values and loop over them, so a checksum is not enough."""
    windows, rows, [next_tick] = saved["windows"], saved["rows"], saved["next_tick"]
    held, fresh, keys = windows["held"], windows["fresh"], saved["window_keys"].reshape(-1, 5)
    return bool(
        len(keys) == len(windows)
        and is_within(keys[:, 4] >> 32, len(View))
        and (windows["shard"] == shard).all()
        and is_within(next_tick, LAST_CLOCK)
        and is_within(windows["scored_at"], next_tick + 1)
        and is_within(windows["scored_size"], FRAME_ROWS + 1)
        and is_within(windows["patience"], MAX_PATIENCE + 1)
        and is_within(fresh, MAX_PATIENCE)
        and is_within(held - 1, LONGEST_SPAN)
        and is_within(held - fresh, FRAME_ROWS + 1)
        and held.sum() == len(rows)
        and is_within(rows["character"], CHARACTERS)
        and np.array_equal(np.sort(saved["pending"]), np.flatnonzero(windows["pending"]))
        and fresh[saved["pending"]].all()
    )


def restore_windows(windows: Windows, shard: int, saved: dict[str, Array]) -> None:
    """Into new windows. Raises ValueError when the arrays do not fit each other or the caps."""
    store, keys, rows, held = (
        windows.store,
        saved["window_keys"].reshape(-1, 5),
        saved["rows"],
        saved["windows"]["held"],
    )
    if (
        len(keys) > store.windows_per_shard
        or len(rows) > store.rows_per_shard
        or not _are_sound(saved, shard)
    ):
        raise ValueError("its windows are inconsistent")
    insert_all(store.table, keys)
    enqueue_all(store.pending, 0, saved["pending"])
    restored = store.windows[: len(keys)]
    restored[:] = saved["windows"]
    restored["queue"] %= QUEUES
    for queue in range(QUEUES):
        slots = np.flatnonzero(restored["queue"] == queue)
        enqueue_all(store.by_age, shard * QUEUES + queue, slots)
        store.refuges[shard, queue] = len(slots), held[slots].sum()
    restored["first"], restored["last"] = np.cumsum(held) - held, np.cumsum(held) - 1
    store.rows[: len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
    store.next_row[: len(rows)] = np.arange(1, len(rows) + 1)
    store.shards[shard] = len(keys), len(rows)
    store.state["rows_touched"], store.state["next_tick"] = len(rows), saved["next_tick"]


def save_graphs(graphs: Graphs, shard: int) -> dict[str, Array]:
    store = graphs.store
    slots = members(store.by_age, shard)
    return {
        "graph_keys": store.table.keys[slots],
        "frames_seen": store.seen[slots],
        "nodes": store.nodes.take(slots, axis=0),
        "embeddings": store.embeddings[slots],
    }


def restore_graphs(graphs: Graphs, shard: int, saved: dict[str, Array]) -> None:
    store, keys = graphs.store, saved["graph_keys"].reshape(-1, 5)
    is_sound = is_within(saved["frames_seen"], 1 << 62) and are_moderate(saved["embeddings"])
    if len(keys) > store.hosts_per_shard or not is_sound:
        raise ValueError("its graphs are inconsistent")
    store.seen[: len(keys)] = saved["frames_seen"]
    store.nodes[: len(keys)] = saved["nodes"].reshape(len(keys), NODES)
    store.embeddings[: len(keys)] = saved["embeddings"].reshape(len(keys), *store.embeddings.shape[1:])
    insert_all(store.table, keys)
    enqueue_all(store.by_age, shard, np.arange(len(keys)))
    store.shards[shard]["hosts"] = len(keys)
