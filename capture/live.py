"""Meters live interfaces. On a silent link wall time moves the clock, so flows still leave."""

import select
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeAlias

import numpy as np

from flowsight.capture.addresses import Address
from flowsight.capture.errors import FlowsightError
from flowsight.capture.jit import Array
from flowsight.capture.meter import Meter
from flowsight.capture.packets import PACKET, TCP, Outcome
from flowsight.capture.stamps import Stamps

OwnTraffic: TypeAlias = Sequence[tuple[Address, Address, int]]  # our address, a server's, and its port

SETTLING_NS = 100_000_000  # a packet reaches us within this long of its timestamp
MAX_HELD = 1 << 18  # packets waiting to be put in order; beyond it the oldest go on as they are


class Tap(Protocol):
    interface: str
    tally: Array  # frames so far, by Outcome

    def start(self) -> None: ...
    def fileno(self) -> int: ...
    def read(self) -> Array: ...
    @property
    def has_more(self) -> bool: ...
    def dropped(self) -> int: ...
    def is_up(self) -> bool: ...


def open_taps(
    interfaces: Sequence[str], expression: str | None, processes: int, ring_bytes: int
) -> list[list[Tap]]:
    """For each process, a tap on each interface. Both directions of a flow go to one process."""
    Stamps().of_link(np.empty(0, PACKET), 0)  # compiles, while the cache is still within reach
    if sys.platform != "linux":
        from flowsight.capture.sniffer import Sniffer

        if processes > 1:
            raise FlowsightError("capture can be spread over processes on Linux only")
        return [[Sniffer(interface, expression) for interface in interfaces]]
    from flowsight.capture.ring import Ring

    rings = [[Ring(interface, expression, ring_bytes) for _ in range(processes)] for interface in interfaces]
    for group in rings:
        number = None
        for ring in group if processes > 1 else ():
            number = ring.join(number)
    return [list(own) for own in zip(*rings, strict=True)]


def link_counters(flows: Array) -> Counter[str]:
    """A flow that acknowledges data had a peer. Seeing none of the peer's packets means half the link is missing."""
    packets = flows["fwd_packets"] + flows["bwd_packets"]
    established = (
        (flows["protocol"] == TCP) & (flows["ack"] >= 3) & (flows["fwd_bytes"] + flows["bwd_bytes"] > 0)
    )
    one_way = established & ((flows["fwd_packets"] == packets) | (flows["bwd_packets"] == packets))
    return Counter(
        flows=len(flows), established_flows=int(established.sum()), one_way_flows=int(one_way.sum())
    )


class LiveMeter:
    def __init__(self, taps: Sequence[Tap], max_flows: int) -> None:
        self.taps, self.meter = taps, Meter("live", max_flows)
        self.excluded: OwnTraffic = ()
        self._held: Array = np.empty(0, PACKET)
        self._excluded_packets = self._settled = 0
        self._stamps = [Stamps() for _ in taps]

    def poll(self, timeout: float, last: bool = False) -> Iterator[Array]:
        """Meters what has arrived, waiting up to ``timeout`` for some."""
        select.select(self.taps, [], [], timeout)
        settled = time.time_ns() - SETTLING_NS
        batches = [
            self._without_own(stamps.of_link(tap.read(), settled))
            for tap, stamps in zip(self.taps, self._stamps, strict=True)
        ]
        behind = [
            batch["time_ns"][-1] if len(batch) else 0
            for tap, batch in zip(self.taps, batches, strict=True)
            if tap.has_more
        ]
        packets = batches[0]
        if (
            len(batches) > 1
        ):  # a tap may show each direction on its own interface, so packets wait to be put in order
            packets = np.concatenate([self._held, *batches], dtype=PACKET)
            packets = packets.take(np.argsort(packets["time_ns"], kind="stable"))
            ready = (
                len(packets)
                if last
                else np.searchsorted(packets["time_ns"], min([settled, *filter(None, behind)]), "right")
            )
            ready = max(int(ready), len(packets) - MAX_HELD)
            if settled < self._settled:  # the wall clock was set back, and may never reach what is held
                ready = len(packets)
            packets, self._held, self._settled = packets[:ready], packets[ready:], settled
        yield from self.meter.add(packets)
        if not behind:
            yield from self.meter.advance(settled // 1000)

    def _without_own(self, packets: Array) -> Array:
        for ours, server, port in self.excluded:
            own = np.zeros(len(packets), bool)
            for near, far in (("src", "dst"), ("dst", "src")):
                own |= (
                    (packets[f"{far}_port"] == port)
                    & (packets[f"{far}_lo"] == server[1]) & (packets[f"{far}_hi"] == server[0])
                    & (packets[f"{near}_lo"] == ours[1]) & (packets[f"{near}_hi"] == ours[0])
                )  # fmt: skip
            own &= packets["protocol"] == TCP
            self._excluded_packets += int(own.sum())
            packets = packets.compress(~own)
        return packets

    def counters(self) -> Counter[str]:
        """Totals so far."""
        tally = np.sum([tap.tally for tap in self.taps], axis=0)
        counters = Counter(self.meter.counters)
        counters.update(packets=int(tally.sum()), dropped_packets=sum(tap.dropped() for tap in self.taps))
        counters.update({f"skipped_packets:{why.reason}": int(tally[why]) for why in list(Outcome)[1:]})
        counters["skipped_packets:own_redis"] = self._excluded_packets
        counters["retimed_packets"] = sum(stamps.mended for stamps in self._stamps)
        return counters
