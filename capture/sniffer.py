"""Captures through Scapy, for systems without AF_PACKET. It costs a Python call a packet."""

import time

import numpy as np
from scapy.all import conf
from scapy.error import Scapy_Exception

from flowsight.capture.errors import FlowsightError
from flowsight.capture.jit import Array, kernel
from flowsight.capture.packets import PACKET, Outcome
from flowsight.capture.records import take

_BATCH = 1024


@kernel
def take_frame(frame: Array, link_type: int, time_ns: int, out: Array, count: int, tally: Array) -> int:
    return take(frame, 0, len(frame), len(frame), link_type, time_ns, out, count, tally)


class Sniffer:
    def __init__(self, interface: str, expression: str | None) -> None:
        self.interface = interface
        try:
            self._socket = conf.L2listen(iface=interface, filter=expression)
        except (OSError, ValueError, Scapy_Exception) as error:
            raise FlowsightError(
                f"cannot capture on {interface} ({error}); check its name, and run with sudo"
            ) from error
        self.tally = np.zeros(len(Outcome), np.int64)
        take_frame(
            np.frombuffer(b"", np.uint8), 1, 0, np.empty(2, PACKET), 0, self.tally.copy()
        )  # compiled before root is dropped

    def start(self) -> None:
        """Scapy captures from the moment that its socket opens."""

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def has_more(self) -> bool:
        return bool(type(self._socket).select([self._socket], 0))

    def read(self) -> Array:
        out, count = np.empty(_BATCH + 1, PACKET), 0
        for _ in range(_BATCH):
            if not self.has_more:
                break
            layer, frame, moment = self._socket.recv_raw()
            if layer and frame:
                link_type, time_ns = (
                    conf.l2types.layer2num.get(layer, -1),
                    round((moment or time.time()) * 1e9),
                )
                count = take_frame(np.frombuffer(frame, np.uint8), link_type, time_ns, out, count, self.tally)
        return out[:count]

    def dropped(self) -> int:
        """Known on the BSDs and macOS only."""
        return (self._socket.get_stats()[1] or 0) if hasattr(self._socket, "get_stats") else 0

    def is_up(self) -> bool:
        return True
