"""Clients that stall or vanish, and what that may cost the others."""

import contextlib
import socket
import struct
import time
from pathlib import Path

import numpy as np
import pytest

import wire
from test_regions import ATTACH, memfd, open_files, try_attach
from traffic import HELLO, MIB, PATIENCE_S, await_stats, filled, framed

CROWD = 200
BUDGET = 32 * MIB
RESERVE = 256 << 10
NOTHING_HELD = {
    "connections": 1,
    "pending_requests": 0,
    "input_bytes": 0,
    "reply_bytes": 0,
    "regions": 0,
    "shared_bytes": 0,
}

transports = pytest.mark.parametrize("transport", ["tcp_url", "ipc_url"])


def begin_upload(client, size):
    """Announce 12 MiB, and send SIZE bytes of it or as many as the socket takes."""
    client.sock.setblocking(False)
    client.sock.send(client.prefix + struct.pack(">QI", 12 * MIB, wire.LAST_WORD) + bytes(size))


def never_read(client):
    request = {"op": "get", "tensor": filled(1, 3 * MIB)}
    client.sock.sendall(framed(client, request, 0) + framed(client, request, 1))


def assert_echoes(client, size):
    values = np.arange(size // 4, dtype="<f4")
    reply = client.call({"op": "get", "tensor": wire.tensor(values)})
    assert np.array_equal(wire.array(reply["tensor"]), values)


@pytest.mark.parametrize(
    ("transport", "stall"),
    [
        ("tcp_url", lambda client: begin_upload(client, 70_000)),
        ("ipc_url", lambda client: begin_upload(client, MIB)),
        ("ipc_url", never_read),
    ],
    ids=["fallen silent", "socket full", "never reading"],
)
def test_a_stalled_crowd_starves_nobody(capped, transport, stall):
    daemon = capped("--max-buffered", str(BUDGET), "--stall-timeout", "600")
    url = getattr(daemon, transport)
    with daemon.connect(url) as honest:
        with contextlib.ExitStack() as stack:
            for _ in range(CROWD):
                stall(stack.enter_context(daemon.connect(url)))
            for size in (64, 12 * MIB):
                assert_echoes(honest, size)
                stats = honest.call({"op": "stats"})
                assert max(stats["input_bytes"], stats["reply_bytes"]) <= BUDGET + CROWD * RESERVE
            # It was served long before the crowd had had their turns.
            assert 0 < stats["connections_stalled"] < CROWD // 8
        await_stats(honest, **NOTHING_HELD)


def test_a_slow_client_is_left_alone_while_nobody_waits(start_daemon):
    daemon = start_daemon("--max-buffered", "8M", "--crowded-timeout", "0.02")
    with daemon.connect(daemon.ipc_url) as client:
        for _ in range(2):
            client.send({"op": "get", "tensor": filled(1, 3 * MIB)})
        time.sleep(0.2)
        assert all(client.receive()[1]["ok"] for _ in range(2))


def test_a_late_reader_is_left_alone_if_the_budget_is_in_honest_use(start_daemon):
    daemon = start_daemon("--max-buffered", "128M", "--crowded-timeout", "0.02")
    with contextlib.ExitStack() as stack:
        late, observer, busy, waiting = (stack.enter_context(daemon.connect()) for _ in range(4))
        late.send({"op": "get", "tensor": filled(1, 4 * MIB)})
        late.sock.recv(1, socket.MSG_PEEK)
        # The random tensors of either take 64 MiB of the budget for as long as it runs.
        a = {"dtype": "f32", "shape": [64, 131072], "random": {"seed": 1}}
        for client in busy, waiting:
            for name in "xy":
                out = {"name": f"{name}{id(client)}"}
                client.send({"op": "gemm", "a": a, "b": {**a, "transpose": True}, "out": out})
        for client in busy, waiting, busy, waiting:
            assert client.receive()[1]["ok"]
        assert observer.call({"op": "stats"})["connections_stalled"] == 0
        assert late.receive()[1]["ok"]


def test_a_steady_reader_of_a_full_socket_has_not_stalled(start_daemon):
    daemon = start_daemon("--stall-timeout", "1")
    with daemon.connect(daemon.tcp_url) as client, daemon.connect() as observer:
        client.send({"op": "get", "tensor": filled(1, 8 * MIB)})
        for _ in range(25):
            client.read(64 << 10)
            time.sleep(0.1)
        assert observer.call({"op": "stats"})["connections_stalled"] == 0


def await_files(daemon, count):
    """Wait until the daemon has COUNT descriptors and has unmapped every region."""
    deadline = time.monotonic() + PATIENCE_S
    maps = Path(f"/proc/{daemon.pid}/maps")
    while open_files(daemon) != count or "memfd:test" in maps.read_text():
        assert time.monotonic() < deadline, "a descriptor or a mapping has leaked"
        time.sleep(0.005)


def test_an_attach_may_end_at_any_byte(start_daemon):
    daemon = start_daemon()
    with daemon.connect(daemon.ipc_url) as observer, memfd(MIB) as fd:
        assert observer.call(HELLO)["ok"]
        files = open_files(daemon)
        stream = wire.REQ_HANDSHAKE + framed(observer, ATTACH)
        for cut in range(1, len(stream) + 1):
            with wire.open_socket(daemon.ipc_url) as sock:
                socket.send_fds(sock, [stream[:cut]], [fd])
        await_stats(observer, connections_total=len(stream) + 1, **NOTHING_HELD)
        await_files(daemon, files)


@transports
def test_a_client_may_vanish_at_any_byte_of_its_reply(start_daemon, transport):
    daemon = start_daemon()
    url = getattr(daemon, transport)
    request = {"op": "get", "tensor": filled(1, 4)}
    with daemon.connect(url) as observer:
        observer.send(request)
        size = len(observer.frame(observer.receive_frame()))
        files = open_files(daemon)
        for taken in range(size + 1):
            with daemon.connect(url) as client:
                if transport == "ipc_url":
                    assert try_attach(client, MIB)["ok"]
                client.send(request)
                client.read(taken)
        await_stats(observer, **NOTHING_HELD)
        await_files(daemon, files)


@transports
def test_queued_work_goes_with_its_client(start_daemon, transport):
    daemon = start_daemon("--threads", "1", "--crowded-timeout", "0.02")
    product = {"op": "gemm", "a": filled(1, 512, 512), "b": filled(1, 512, 512)}
    count = 250
    with daemon.connect() as observer:
        with daemon.connect(getattr(daemon, transport)) as client:
            for number in range(count):
                client.send({**product, "out": {"name": f"d{number}", "dtype": "i8"}})
            assert client.receive()[1]["ok"]
        assert await_stats(observer, **NOTHING_HELD)["gemms"] < count // 2
