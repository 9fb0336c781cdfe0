"""Helpers for tests that load a daemon or watch its state."""

import contextlib
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack

import wire

MIB = 1 << 20
HELLO = {"op": "hello"}
PATIENCE_S = 30


def filled(value, *shape):
    return {"dtype": "f32", "shape": list(shape), "fill": value}


def framed(client, request, number=0):
    """All the bytes of REQUEST, a dict or a body, on CLIENT's transport."""
    body = request if isinstance(request, bytes) else msgpack.packb(request)
    return client.frame(struct.pack(">I", wire.LAST_WORD | number) + body)


def pipeline(client, requests):
    """Send all REQUESTS in one write while reading, and return their replies in the same order."""
    stream = b"".join(framed(client, request, number) for number, request in enumerate(requests))
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(client.sock.sendall, stream)
        replies = dict(client.receive() for _ in requests)
        sending.result()
    return [replies[wire.LAST_WORD | number] for number in range(len(requests))]


def drain(sock):
    """What is left to read before the daemon closes SOCK."""
    data = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := sock.recv(MIB):
            data += chunk
    return data


def await_stats(client, **expected):
    """Wait until the daemon's counters have the EXPECTED values, and return them all."""
    deadline = time.monotonic() + PATIENCE_S
    while not (stats := client.call({"op": "stats"})).items() >= expected.items():
        assert time.monotonic() < deadline, f"expected {expected}, but have {stats}"
        time.sleep(0.005)
    return stats
