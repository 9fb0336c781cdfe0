"""What the Python client holds ends with its process or its connection, and no sooner."""

import ctypes
import gc
import multiprocessing
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gemmd
from conftest import PATIENCE_S, PYTHON_CLIENT_DIR
from gemmd import _connection
from tenancy import ALICE, BOB, reload, write_tokens

SO_ATTACH_FILTER = 26

# The child says when it has used the parent's tensor, and tries to write it once stdin ends.
FAMILY = """
import os, sys, gemmd
g = gemmd.connect(sys.argv[1])
w = g.put([[2.0]])
if os.fork():
    os.wait()
print((w @ w).item(), flush=True)
sys.stdin.read()
try:
    g.matmul([[1.0]], [[1.0]], out=w)
except gemmd.NotFoundError as error:
    print(error.field)
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_owners_tensors_end_though_its_child_lives(start_daemon):
    url, pipe = start_daemon().url, subprocess.PIPE
    command = [sys.executable, "-B", "-W", "ignore", "-c", FAMILY, url]
    with (
        gemmd.connect(url) as watcher,
        subprocess.Popen(command, cwd=PYTHON_CLIENT_DIR, stdin=pipe, stdout=pipe) as owner,
    ):
        try:
            assert owner.stdout.readline() == b"4.0\n"
            assert len(watcher.names()) == 1
        finally:
            owner.kill()
        eventually(lambda: watcher.names() == [])
        assert owner.communicate(timeout=PATIENCE_S)[0] == b"out.lease\n"
        assert watcher.names() == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_multiprocessing_child_takes_only_its_own_tensors_along(start_daemon):
    with gemmd.connect(start_daemon().url) as g:
        w, kept = g.put([[2.0]]), []

        def child():
            steps = g.batch()
            kept.extend([g.put([1.0]), g.matmul(w, w, keep=True), steps.matmul(w, w, keep=True)])
            steps.run()
            g.matmul(w, w, out=w)
            g.put([1.0], "named")
            assert len(g.names()) == 5

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join(PATIENCE_S)
        assert process.exitcode == 0
        eventually(lambda: g.names() == ["named", w.name])
        assert np.asarray(w) == 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_batch_that_only_a_child_runs_leaves_nothing(start_daemon):
    with gemmd.connect(start_daemon().url) as g:
        steps = g.batch()
        steps.matmul([1.0], [1.0], keep=True)
        process = multiprocessing.get_context("fork").Process(target=steps.run)
        process.start()
        process.join(PATIENCE_S)
        assert (process.exitcode, g.stats()["gemms"]) == (0, 1)
        eventually(lambda: g.names() == [])


def test_a_timeout_keeps_tensors_and_leaves_no_scratch(start_daemon, monkeypatch):
    daemon, real = start_daemon("--max-reply", "4K"), _connection.Connection.request

    def request(self, message, *rest, **more):
        if message["op"] != "get":
            return real(self, message, *rest, **more)
        with daemon.frozen():
            return real(self, message, *rest, **more)

    with gemmd.connect(daemon.url, timeout=1) as g:
        w = g.put(np.ones((100, 100)))
        with monkeypatch.context() as patch, pytest.raises(gemmd.TimedOutError):
            patch.setattr(_connection.Connection, "request", request)
            g.get(w)
        eventually(lambda: g.names() == [w.name])
        assert g.get(w).all()


def test_tensors_outlast_a_change_of_token(start_daemon, tmp_path, monkeypatch):
    daemon = start_daemon("--token-file", write_tokens(tmp_path, f"alice {ALICE}\n"))
    monkeypatch.setenv("GEMMD_TOKEN", ALICE)
    with gemmd.connect(daemon.url) as g:
        old = g.put([2.0])
        monkeypatch.setenv("GEMMD_TOKEN", BOB)
        write_tokens(tmp_path, f"alice {BOB}\n")
        reload(daemon)
        with pytest.raises(gemmd.UnauthenticatedError):
            g.info()
        assert old @ g.put([3.0]) == 6


def test_a_restarted_daemon_gives_a_new_lease(start_daemon):
    first = start_daemon()
    with gemmd.connect(first.ipc_url) as g:
        g.put([1.0])
        first.kill()
        with pytest.raises(ConnectionError):
            g.info()
        start_daemon(listen=[first.ipc_url])
        assert np.asarray(g.put([2.0])) == 2


def test_a_broken_connections_memory_is_unmapped_without_gc(start_daemon):
    def mappings():
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line for line in lines if "memfd:gemmd" in line}

    daemon, x, before = start_daemon(), np.ones((300, 300)), mappings()
    gc.disable()
    try:
        with gemmd.connect(daemon.ipc_url, timeout=1) as g:
            g.matmul(x, x)
            g.matmul(np.ones((3000, 300)), x)
            assert len(mappings() - before) == 2
            with daemon.frozen(), pytest.raises(gemmd.TimedOutError) as caught:
                g.matmul(x, x)
            eventually(lambda: mappings() <= before)
            assert caught.value.__traceback__
    finally:
        gc.enable()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(_connection, "_SILENCE_S", 0.1)
    monkeypatch.setattr(_connection, "_SILENCE_CHECK_S", 0.02)


def test_a_daemon_that_only_does_not_read_is_waited_for(start_daemon, impatient):
    daemon = start_daemon()
    with gemmd.connect(daemon.tcp_url) as g:
        with daemon.frozen():
            future = g.submit(np.ones((20000, 200)), np.ones(200))
            time.sleep(1.5)
        assert (future.result(PATIENCE_S) == 200).all()


def test_a_peer_that_acknowledges_nothing_has_vanished(impatient):
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    with socket.create_server(("127.0.0.1", 0)) as server:
        near = socket.create_connection(server.getsockname())
        with near, server.accept()[0] as far:
            far.sendall(b"\0SP\0\0\x31\0\0")
            connection = _connection.Connection(near)
            connection.set_timeout(PATIENCE_S)
            far.recv(8)
            try:
                program = struct.pack("HP", 1, ctypes.addressof(drop_all))
                far.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)
                near.sendall(b"x")
                far.settimeout(0.1)
                far.recv(1)
            except TimeoutError:
                with pytest.raises(gemmd.DisconnectedError, match="stopped answering"):
                    connection.request({"op": "hello"})
            except OSError:
                pytest.skip("the kernel has no socket filters")
            else:
                pytest.skip("the kernel ignores socket filters")
