"""The Python client among threads, forks, interrupts, restarts and tokens; and stock clients."""

import contextlib
import multiprocessing
import pickle
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from conftest import PATIENCE_S, PYTHON_CLIENT_DIR
from tenancy import ALICE, write_tokens

X = np.arange(200 * 200, dtype="f8").reshape(200, 200) % 7
SQUARE = X @ X
LISTED = {"dtype": "f32", "shape": [2, 2], "data": [1, 2, 3, 4]}
STOCK_REQUEST = msgpack.packb({"op": "gemm", "a": LISTED, "b": LISTED, "out": {"as": "list"}})


@pytest.fixture(params=["tcp_url", "ipc_url"])
def url(request, daemon):
    return getattr(daemon, request.param)


@contextlib.contextmanager
def interrupted_after(seconds):
    """The block must still be running when a real SIGINT comes."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    armed = threading.Lock()
    armed.acquire()
    timer.run = lambda run=timer.run: armed.acquire() and run()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        armed.release()
        yield
    timer.join()
    signal.signal(signal.SIGINT, previous)


def test_threads_share_a_client(url):
    with gemmd.connect(url) as g, ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda i: X @ g.put(X * i), range(32))
        for i, d in enumerate(results):
            assert_array_equal(d, SQUARE * i)


def test_close_waits_for_futures_and_is_final(url):
    with gemmd.connect(url) as g:
        futures = [g.submit(X, X, alpha=i) for i in range(40)]
    for i, future in enumerate(futures):
        assert_array_equal(future.result(PATIENCE_S), SQUARE * i)
    g.close()
    with pytest.raises(gemmd.InvalidError, match="closed"):
        g.matmul(X, X)


def test_replies_are_read_while_the_caller_is_elsewhere(start_daemon):
    tall = np.ones((2000, 1), "f4")
    with gemmd.connect(start_daemon().tcp_url) as g:
        futures = [g.submit(tall, tall.T) for _ in range(3)]
        deadline = time.monotonic() + PATIENCE_S
        while not all(future.done() for future in futures):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert all(future.result().all() for future in futures)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_connection(url):
    with gemmd.connect(url) as g:
        w = g.put(X)

        def child():
            for _ in range(5):
                assert_array_equal(-X @ w, -SQUARE)
            g.close()

        futures = [g.submit(X, w) for _ in range(20)]
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        for future in futures:
            assert_array_equal(future.result(), SQUARE)
        process.join(PATIENCE_S)
        assert process.exitcode == 0
        assert_array_equal(X @ w, SQUARE)


@pytest.mark.parametrize("transport", ["tcp_url", "ipc_url"])
@pytest.mark.parametrize("rows", [1, 20000], ids=["mid-wait", "mid-send"])
def test_ctrl_c_leaves_the_client_usable(start_daemon, transport, rows):
    daemon, out = start_daemon(), np.zeros(rows)
    with gemmd.connect(getattr(daemon, transport), shared_bytes=0) as g:
        w, a = g.put(X), np.ones((rows, 200))
        with daemon.frozen(), interrupted_after(0.1):
            g.matmul(a, X[0], out=out)
        assert_array_equal(X @ w, SQUARE)
        assert g.stats()["connections_total"] == 2  # One holds the lease.
    assert not out.any()


def test_ctrl_c_at_any_moment(url):
    moments = random.Random(0)
    with gemmd.connect(url) as g:
        w = g.put(X)
        for _ in range(60):
            with interrupted_after(moments.uniform(0, 0.004)):
                while True:
                    g.matmul(X, w)
            assert_array_equal(X @ w, SQUARE)


def test_a_restart_repeats_nothing(start_daemon):
    first = start_daemon()
    with gemmd.connect(first.ipc_url) as g:
        w = g.put(X)
        with first.frozen():
            lost = g.submit(X, X, keep="lost")
            while not lost.running():
                time.sleep(0.01)
            time.sleep(0.05)
            first.kill()
        assert isinstance(lost.exception(PATIENCE_S), ConnectionError)
        with pytest.raises(gemmd.ConnectError, match="start gemmd"):
            g.info()
        start_daemon(listen=[first.ipc_url])
        assert (g.names(), g.stats()["gemms"]) == ([], 0)
        assert_array_equal(g.matmul(X, X), SQUARE)
        with pytest.raises(gemmd.NotFoundError):
            X @ w


@pytest.mark.parametrize("rows", [1, 20000], ids=["waiting", "sending"])
def test_timeout(start_daemon, rows):
    daemon = start_daemon()
    with gemmd.connect(daemon.tcp_url, timeout=0.5) as g:
        with daemon.frozen(), pytest.raises(gemmd.TimedOutError):
            g.matmul(np.ones((rows, 200)), X[0])
        assert g.matmul([2], [3]) == 6


def test_tokens(start_daemon, tmp_path, monkeypatch):
    token, path = "0123456789abcdef0123456789abcdef", tmp_path / "tokens"
    path.write_text(f"# tenant token\r\nvision {token}  # new\r\n", encoding="utf-16")
    path.chmod(0o600)
    url = start_daemon("--token-file", path).tcp_url
    monkeypatch.delenv("GEMMD_TOKEN", raising=False)
    monkeypatch.setenv("GEMMD_TOKEN_FILE", str(path))
    monkeypatch.setenv("GEMMD_URL", url)
    with gemmd.connect() as g:
        assert_array_equal(g.matmul(X, X), SQUARE)
    monkeypatch.setenv("GEMMD_TOKEN", "wrong")
    with pytest.raises(gemmd.UnauthenticatedError):
        gemmd.connect()
    gemmd.connect(token=token).close()


def test_a_token_file_is_decoded_by_its_byte_order_mark(start_daemon, tmp_path, monkeypatch):
    url, path = start_daemon("--token-file", write_tokens(tmp_path)).url, tmp_path / "mine"
    monkeypatch.delenv("GEMMD_TOKEN", raising=False)
    monkeypatch.setenv("GEMMD_TOKEN_FILE", str(path))
    for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
        path.write_text(f"\ufeff{ALICE}\r\n", encoding)
        gemmd.connect(url).close()
    path.write_text(ALICE, "utf-16-le")
    with pytest.raises(gemmd.InvalidError, match="byte order mark"):
        gemmd.connect(url)


def test_the_default_socket_must_be_private(start_daemon, tmp_path_factory, monkeypatch):
    runtime = tmp_path_factory.mktemp("run")
    monkeypatch.delenv("GEMMD_URL", raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    start_daemon(listen=[])
    with gemmd.connect() as g:
        assert g.matmul([2], [3]) == 6
    (runtime / "gemmd").chmod(0o777)
    with pytest.raises(gemmd.ConnectError, match="other users"):
        gemmd.connect()


def test_another_service_is_not_taken_for_gemmd():
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        attempt = pool.submit(gemmd.connect, f"tcp://127.0.0.1:{server.getsockname()[1]}")
        with server.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n")
            assert isinstance(attempt.exception(PATIENCE_S), gemmd.ProtocolError)


def test_exit_frees_unnamed_residents(start_daemon):
    url = start_daemon().ipc_url
    script = f"import gemmd; w = gemmd.connect({url!r}).put([1.0]); print(w.shape)"
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, cwd=PYTHON_CLIENT_DIR, capture_output=True, timeout=PATIENCE_S)
    assert (done.stdout, done.stderr) == (b"(1,)\n", b"")
    with gemmd.connect(url) as g:
        assert g.names() == []


@pytest.mark.parametrize("kind", [gemmd.Error, *gemmd.Error.__subclasses__()])
def test_errors_survive_pickling(kind):
    error = pickle.loads(pickle.dumps(kind("cause", "a.shape")))
    assert (type(error), error.field, str(error)) == (kind, "a.shape", "a.shape: cause")


def test_pynng(url):
    pynng = pytest.importorskip("pynng")
    with pynng.Req0(dial=url, block_on_dial=True, recv_timeout=PATIENCE_S * 1000) as sock:
        sock.send(STOCK_REQUEST)
        assert msgpack.unpackb(sock.recv())["d"]["data"] == [7, 10, 15, 22]


@pytest.mark.skipif(not shutil.which("nanocat"), reason="needs nanomsg-utils")
def test_nanocat(url):
    command = ["nanocat", "--req", "--connect", url, "--file", "-", "--raw"]
    reply = subprocess.check_output(command, input=STOCK_REQUEST, timeout=PATIENCE_S)
    assert msgpack.unpackb(reply)["d"]["data"] == [7, 10, 15, 22]
