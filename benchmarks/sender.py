"""Sends UDP from one lab host to another, eight packets a flow: sender.py ADDRESS RATE SECONDS. Prints the count."""

import ctypes
import socket
import sys
import time

import numpy as np

BURST, PER_FLOW, SOCKETS = 64, 8, 256
MESSAGE_WORDS = 8  # struct mmsghdr on a 64-bit system


def main(address: str, rate: float, seconds: float) -> None:
    sendmmsg = ctypes.CDLL(None, use_errno=True).sendmmsg
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(SOCKETS)]
    payload = np.zeros(64, np.uint8)
    vector = np.array([payload.ctypes.data, len(payload)], np.uint64)
    names = np.zeros(BURST, [("family", "u2"), ("port", ">u2"), ("address", "S4"), ("zero", "u8")])
    names["family"], names["address"] = socket.AF_INET, socket.inet_aton(address)
    messages = np.zeros((BURST, MESSAGE_WORDS), np.uint64)
    messages[:, :4] = [
        [names.ctypes.data + at * names.itemsize, names.itemsize, vector.ctypes.data, 1]
        for at in range(BURST)
    ]
    ports, pointer = np.arange(BURST) // PER_FLOW, ctypes.c_void_p(messages.ctypes.data)
    began, sent, bursts = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - began) < seconds:
        if sent > elapsed * rate:
            time.sleep(0.0002)
            continue
        names["port"] = 1024 + (bursts // SOCKETS * (BURST // PER_FLOW) + ports) % 60_000
        sent += max(sendmmsg(sockets[bursts % SOCKETS].fileno(), pointer, BURST, 0), 0)
        bursts += 1
    print(sent)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), float(sys.argv[3]))
