"""Sends UDP from one lab host to another, eight packets a flow. Prints how many it sent.

sender.py OWN_ADDRESS PEER_ADDRESS RATE SECONDS. The frames carry the hosts' true addresses. They are written
to a packet socket, which is faster than a UDP one.
"""

import ctypes
import socket
import sys
import time

import numpy as np
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether, getmacbyip

BURST, PER_FLOW = 256, 8
MESSAGE_WORDS = 8  # struct mmsghdr on a 64-bit system
PORTS_AT = 34


def main(own: str, peer: str, rate: float, seconds: float) -> None:
    sendmmsg, sock = ctypes.CDLL(None).sendmmsg, socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    sock.bind(("eth0", 0))
    frame = (
        Ether(src=sock.getsockname()[4], dst=getmacbyip(peer))
        / IP(src=own, dst=peer)
        / UDP(chksum=0)
        / bytes(64)
    )
    frames = np.tile(np.frombuffer(bytes(frame), np.uint8), (BURST, 1))
    frames[:, PORTS_AT + 7] = np.arange(BURST) % PER_FLOW  # or they would pass for a mirror port's copies
    ports = frames[:, PORTS_AT : PORTS_AT + 4].view(">u2")
    vectors = np.array([[row.ctypes.data, len(row)] for row in frames], np.uint64)
    messages = np.zeros((BURST, MESSAGE_WORDS), np.uint64)
    messages[:, 2], messages[:, 3] = [row.ctypes.data for row in vectors], 1
    began, sent = time.monotonic(), 0
    while (elapsed := time.monotonic() - began) < seconds:
        if sent > elapsed * rate:
            time.sleep(0.0002)
            continue
        ports[:] = 1024 + np.column_stack(np.divmod((sent + np.arange(BURST)) // PER_FLOW, 60_000))[:, ::-1]
        sent += max(sendmmsg(sock.fileno(), ctypes.c_void_p(messages.ctypes.data), BURST, 0), 0)
    print(sent)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
