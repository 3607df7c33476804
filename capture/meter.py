"""The meter: batches of packets in, batches of flows out."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

import numpy as np

from flowsight.capture.clock import advance_first
from flowsight.capture.flow_table import NEVER, meter_packets, new_flow_table
from flowsight.capture.jit import Array
from flowsight.capture.packets import PACKET
from flowsight.capture.schema import FLOW

Expiry: TypeAlias = Literal["cicflowmeter", "live"]

MAX_FLOWS = 1 << 19  # connections, open or remembered: 350 MB when every one is open
BATCH_FLOWS = 2048
COUNTERS = (
    "doubled_packets",
    "orphan_fragments",
    "late_packets",
    "unread_tunnels",
    "early_exports",
    "forgotten_connections",
)

_NO_PACKETS = np.empty(0, PACKET)


class Meter:
    """Flows come out in the order of their ``clock``, the same for any division of the packets into batches."""

    def __init__(self, expiry: Expiry, max_flows: int = MAX_FLOWS, batch: int = BATCH_FLOWS) -> None:
        self._table = new_flow_table(max_flows, expiry == "live")
        self._out, self._count = np.empty(batch, FLOW), 0

    def flows(self, batches: Iterable[Array]) -> Iterator[Array]:
        """Meters a whole stream."""
        for packets in batches:
            yield from self.add(packets)
        yield from self.finish()

    def add(self, packets: Array) -> Iterator[Array]:
        """Yields full batches only; ``drain`` gives the rest."""
        return self._run(packets, 0)

    def advance(self, time: int) -> Iterator[Array]:
        """Moves the clock as a packet at this time would."""
        advance_first(self._table.state["clock"], time)
        return self._run(_NO_PACKETS, self.now)

    def finish(self) -> Iterator[Array]:
        """Lets every flow leave, as if the link had gone silent."""
        yield from self._run(_NO_PACKETS, NEVER)
        yield from self.drain()

    @property
    def now(self) -> int:
        """No flow that is still in the table will leave with an earlier clock."""
        return int(self._table.state[0]["clock"]["now"])

    @property
    def counters(self) -> dict[str, int]:
        state = self._table.state[0]
        return {name: int(state[name]) for name in COUNTERS} | {
            "clock_steps_back": int(state["clock"]["steps_back"])
        }

    def _run(self, packets: Array, until: int) -> Iterator[Array]:
        at = 0
        while True:
            at, self._count = meter_packets(self._table, packets, at, until, self._out, self._count)
            if self._count < len(self._out):
                return
            yield from self.drain()

    def drain(self) -> Iterator[Array]:
        if self._count:
            flows = self._out[: self._count]
            self._out, self._count = np.empty_like(self._out), 0
            yield flows
