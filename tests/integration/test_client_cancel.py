"""The clients stop the daemon's work when their user gives up on it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent import futures
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
from conftest import PATIENCE_S, PYTHON_CLIENT_DIR
from gemmd import _runner
from test_python_connection import interrupted_after
from test_python_lifetimes import eventually
from traffic import await_stats

# A convolution of these takes many minutes, in little memory.
IMAGES, FILTERS, RESULT = (1, 1024, 1024, 16), (32, 512, 512, 16), (1, 513, 513, 32)
FLAGS = "--threads", "1", "--max-flops", "1e16"


def operands(g):
    return g.random(IMAGES, "f2", seed=1), g.random(FILTERS, "f2", seed=2)


def submit_search(g, queries=None):
    """As long, and writes nothing."""
    queries = g.random((1 << 18, 64), seed=1) if queries is None else queries
    return g.submit(queries, g.random((64, 1 << 20), seed=2), top_k=1)


def submit_write(g, **terms):
    steps = g.batch()
    steps.put([2.0], "w")
    steps.conv2d(*operands(g), keep="result")
    return steps.submit(**terms)


@pytest.fixture
def slow(start_daemon):
    return start_daemon(*FLAGS)


@pytest.fixture(params=["tcp_url", "ipc_url"])
def url(request, slow):
    return getattr(slow, request.param)


@pytest.fixture
def pending(slow):
    """Waits until the daemon has so many requests."""
    with slow.connect() as watcher:
        yield lambda count: await_stats(watcher, pending_requests=count)


@pytest.fixture
def g(url):
    with gemmd.connect(url) as client:
        client.put([1.0], "w")
        yield client
        client._session.abort()


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(_runner, "CANCEL_PATIENCE_S", PATIENCE_S)


def await_sleep(pid):
    """CPython overlooks a signal that comes just before its main thread blocks on a lock."""
    eventually(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "S")


@contextlib.contextmanager
def interrupted_when(ready):
    """The block gets a real SIGINT once READY has returned."""
    previous, main = signal.signal(signal.SIGINT, signal.default_int_handler), threading.get_ident()
    with futures.ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
        waiting = pool.submit(lambda: (ready(), await_sleep(os.getpid())))
        waiting.add_done_callback(lambda _: signal.pthread_kill(main, signal.SIGINT))
        yield
    signal.signal(signal.SIGINT, previous)
    waiting.result()


def assert_untouched(g, pending):
    assert g.get("w") == 1
    eventually(lambda: g.names() == ["w"])
    pending(0)


@pytest.mark.parametrize("place", ["new", "out", "name", "unnamed", "batch"])
def test_ctrl_c_stops_a_blocking_call(g, pending, place):
    out, steps = np.zeros(RESULT, "f2"), g.batch()
    steps.put([2.0], "w")
    steps.conv2d(*operands(g), keep=True)
    terms = {"out": {"out": out}, "name": {"keep": "w"}, "unnamed": {"keep": True}}.get(place, {})
    with interrupted_when(lambda: pending(1)):
        steps.run() if place == "batch" else g.conv2d(*operands(g), **terms)
    assert_untouched(g, pending)
    assert not out.any()


def test_ctrl_c_stops_a_split_call_and_frees_its_scratch(start_daemon):
    daemon = start_daemon(*FLAGS, "--max-reply", "10M")
    with gemmd.connect(daemon.tcp_url) as g, daemon.connect() as watcher:
        x, w = (g.put(tensor) for tensor in operands(g))
        with interrupted_when(lambda: await_stats(watcher, pending_requests=1, resident_tensors=4)):
            g.conv2d(x, w)
        assert await_stats(watcher, pending_requests=0, resident_tensors=2)["gemms"] == 0


@pytest.mark.parametrize("limit", ["16M", "64M"], ids=["split", "whole"])
def test_an_upload_that_is_interrupted_stores_nothing(start_daemon, limit):
    daemon = start_daemon("--max-message", limit)
    with gemmd.connect(daemon.ipc_url, shared_bytes=0) as g:
        g.put([1.0], "w")
        large = np.zeros((4000, 1000))
        with daemon.frozen(), interrupted_after(0.2):
            g.put(large, "w", once="key")
        assert (g.get("w"), g.names()) == (1, ["w"])
        g.put([3.0], "w", once="key")
        assert g.get("w") == 3


def test_ctrl_c_in_result_leaves_the_future(g, pending):
    future = submit_search(g)
    with interrupted_when(lambda: pending(1)):
        future.result()
    assert future.running()
    assert future.cancel()
    pending(0)


@pytest.mark.parametrize("submit", [submit_search, submit_write])
def test_cancel_stops_a_running_future(g, pending, patient, submit):
    future, told = submit(g), []
    future.add_done_callback(told.append)
    pending(1)
    assert future.running()
    assert future.cancel() and future.cancel()
    assert future.cancelled() and not future.running()
    assert futures.wait([future], PATIENCE_S).done == {future}
    with pytest.raises(futures.CancelledError):
        future.result()
    assert_untouched(g, pending)
    assert told == [future]


def test_cancel_spares_other_calls_and_the_once_key(g, pending, patient):
    first = submit_write(g, once="key")
    skipped, later = g.submit([5.0], [[1.0]], keep="w"), g.submit([3.0], [[1.0]], keep="result")
    pending(1)
    assert skipped.cancel() and first.cancel()
    assert np.asarray(later.result(PATIENCE_S)) == 3
    assert not later.cancel()
    assert g.get("w") == 1
    g.put([4.0], "w", once="key")
    assert g.get("w") == 4


def test_cancel_tells_the_truth_at_any_moment(g, patient):
    x, total, expected = np.ones((200, 200)), g.put(np.zeros((200, 200))), 0
    for i in range(150):
        out, steps = np.zeros_like(x), g.batch()
        wanted = steps.matmul(x, x, c=total, keep=total.name)
        submit = [
            lambda out=out: g.submit(x, x, out=out),
            lambda: g.submit(x, x, c=total, out=total),
            lambda steps=steps, wanted=wanted: steps.submit(wanted),
        ]
        future = submit[i % 3]()
        futures.wait([future], i * 2e-5)
        done = not future.cancel()
        assert future.done()
        expected += 200 * (done and i % 3 > 0)
        assert_array_equal(g.get(total), expected)
        assert_array_equal(out, 200 * (done and i % 3 == 0))


def test_cancel_does_not_hang_on_a_silent_daemon(g, slow, pending):
    future = submit_write(g)
    pending(1)
    with slow.frozen():
        assert not future.cancel()
    futures.wait([future], PATIENCE_S)
    assert future.cancelled()
    assert_untouched(g, pending)


def test_cancel_ends_a_wait_for_shared_memory(slow, pending, patient):
    with gemmd.connect(slow.ipc_url, shared_bytes=32 << 20) as g:
        queries = np.ones((100_000, 64), "f4")
        holder = submit_search(g, queries)
        pending(1)
        waiter = g.submit(queries, queries[0], keep="w")
        eventually(waiter.running)
        assert waiter.cancel() and holder.running() and holder.cancel()


def test_cancelling_a_task_stops_its_product(g, pending):
    async def main():
        waiting = asyncio.wrap_future(submit_write(g))
        await asyncio.to_thread(pending, 1)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(waiting, 0.01)

    asyncio.run(main())
    assert_untouched(g, pending)


def test_a_deadline_ends_running_work(g, pending):
    with pytest.raises(gemmd.DeadlineError):
        g.conv2d(*operands(g), keep="w", deadline_ms=200)
    assert_untouched(g, pending)


def test_an_exception_that_leaves_with_cancels_everything(g, url, pending, monkeypatch):
    monkeypatch.setattr("gemmd._session.CANCEL_PATIENCE_S", PATIENCE_S)
    with futures.ThreadPoolExecutor(1) as pool, pytest.raises(KeyError), gemmd.connect(url) as own:
        unnamed = own.put([1.0])
        blocked = pool.submit(own.conv2d, *operands(own))
        pending(1)
        calls = [submit_write(own)] + [own.submit(unnamed, [[7.0]], keep="w") for _ in range(40)]
        pending(2)
        raise KeyError
    assert isinstance(blocked.exception(), gemmd.CancelledError)
    assert not futures.wait(calls, PATIENCE_S).not_done
    assert all(call.cancelled() for call in calls)
    assert_untouched(g, pending)


def test_leaving_with_hangs_up_on_a_silent_daemon(g, url, slow, pending):
    with contextlib.ExitStack() as thaw:
        with pytest.raises(KeyError), gemmd.connect(url) as own:
            future = submit_write(own)
            pending(1)
            thaw.enter_context(slow.frozen())
            raise KeyError
        assert isinstance(future.exception(PATIENCE_S), gemmd.DisconnectedError)
    pending(0)
    assert_untouched(g, pending)


def interrupt(command, ready, **options):
    """Standard error of COMMAND, which must die of the SIGINT that follows READY."""
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    ) as process:
        try:
            ready()
            await_sleep(process.pid)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=PATIENCE_S)[1].decode()
        finally:
            process.kill()
    assert process.returncode == -signal.SIGINT, errors
    return errors


@pytest.mark.parametrize(
    "body",
    ["with g: steps.run()", "with g: steps.submit()", "steps.submit().result()"],
    ids=["call", "close", "exit"],
)
def test_ctrl_c_ends_a_program(g, url, pending, body):
    script = f"""if True:
        import gemmd
        gemmd._session._PATIENCE_AT_EXIT_S = None
        g = gemmd.connect({url!r})
        steps = g.batch()
        x, w = g.random({IMAGES}, "f2", seed=1), g.random({FILTERS}, "f2", seed=2)
        steps.conv2d(x, w, keep="w")
        {body}
    """
    command = [sys.executable, "-B", "-c", script]
    errors = interrupt(command, lambda: pending(1), cwd=PYTHON_CLIENT_DIR)
    assert errors.count("Traceback") == 1
    pending(0)
    assert_untouched(g, pending)


def test_ctrl_c_in_gemmctl(g, url, pending, program):
    side = "ones:16384x16384,dtype=f16"
    command = [program("gemmctl"), "--url", url, "matmul", side, side, "-o", "@w"]
    assert interrupt(command, lambda: pending(1)) == ""
    assert pending(0)["gemms"] == 0
    assert_untouched(g, pending)
