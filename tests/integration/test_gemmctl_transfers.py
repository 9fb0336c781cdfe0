"""gemmctl with tensors larger than a message, and what its failures leave behind."""

import contextlib
import os
import pty
import re
import resource
import signal
import subprocess
import termios
from pathlib import Path

import numpy as np
import pytest

from ctl import PATIENCE_S, Ctl
from traffic import await_stats

SMALL = ["--max-message", "16K", "--max-reply", "16K"]
X = np.random.default_rng(1).integers(-4, 5, (300, 200)).astype(np.float32)


@pytest.fixture
def connect(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("fortran.npy", np.asfortranarray(X))
    return lambda url: Ctl(program("gemmctl"), url)


@pytest.mark.parametrize("transport", ["tcp_url", "ipc_url"])
def test_larger_than_a_message(connect, start_daemon, transport):
    ctl = connect(getattr(start_daemon(*SMALL), transport))
    ctl("matmul", "x.npy", "fortran.npy", "--transpose-b", "-o", "d.npy")
    ctl("matmul", "fortran.npy", "x.npy", "--transpose-b", "--c", "d.npy", "-o", "@d")
    ctl("get", "d[7:]", "--dtype", "f64", "-o", "d.npy")
    np.testing.assert_array_equal(np.load("d.npy"), 2 * (X @ X.T)[7:])
    for name in ["d", "new"]:
        ctl("put", name, "fortran.npy")
        ctl("get", name, "-o", "d.npy")
        np.testing.assert_array_equal(np.load("d.npy"), X)
    assert ctl.names() == ["d", "new"]


def test_large_tensors_go_whole_where_no_resident_fits(connect, start_daemon):
    ctl = connect(start_daemon("--max-resident", "1M").tcp_url)
    np.save("wide.npy", np.ones((2, 17 << 20), np.uint8))
    assert ctl("matmul", "wide.npy", f"zeros:{17 << 20}", "--bias", "1").split() == ["1", "1"]


def test_a_refusal_leaves_everything_as_it_was(connect, start_daemon):
    ctl = connect(start_daemon(*SMALL, "--max-resident", "400K").tcp_url)
    ctl("put", "w", "ones:1")
    np.save("rows.npy", np.ones((2, 8192), np.float32))
    for name in ["w", "new"]:
        assert "max_message" in ctl.fails(1, "put", name, "rows.npy")
    assert "resident" in ctl.fails(1, "matmul", "x.npy", "x.npy", "--transpose-b", "-o", "@w")
    assert (ctl.names(), ctl("get", "w")) == (["w"], "1\n")


def test_a_write_that_fails_keeps_the_old_file(connect, start_daemon):
    ctl = connect(start_daemon().tcp_url)
    before = sorted(Path().iterdir())

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "x.npy: " in ctl.fails(1, "get", "ones:99x99", "-o", "x.npy", preexec_fn=limit)
    assert sorted(Path().iterdir()) == before
    np.testing.assert_array_equal(np.load("x.npy"), X)


@contextlib.contextmanager
def held_at_first_progress(ctl, *arguments):
    """Run with standard error on a terminal that takes nothing until `release` is called."""
    screen, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    process = subprocess.Popen(
        [*ctl.command, *arguments],
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def release():
        termios.tcflow(terminal, termios.TCOON)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
        return process.wait(PATIENCE_S), shown.decode()

    try:
        while not ctl.names():
            assert process.poll() is None
        yield process, release
    finally:
        process.kill()
        process.wait()
        os.close(screen)


PRODUCT = ["matmul", "x.npy", "x.npy", "--transpose-b", "-o", "fortran.npy"]


def test_progress_on_a_terminal(connect, start_daemon):
    with held_at_first_progress(connect(start_daemon(*SMALL).tcp_url), *PRODUCT) as (_, release):
        status, shown = release()
    assert status == 0
    assert re.search(r"sending x.npy: 5\d% of 234.4 KiB", shown)
    assert "receiving the result: " in shown
    assert shown.endswith("\r\x1b[K")


@pytest.mark.parametrize("arguments", [PRODUCT, ["put", "w", "x.npy"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_nothing(connect, start_daemon, number, arguments):
    daemon = start_daemon(*SMALL)
    ctl = connect(daemon.tcp_url)
    with held_at_first_progress(ctl, *arguments) as (process, release):
        process.send_signal(number)
        assert release()[0] == -number
    with daemon.connect() as client:
        await_stats(client, resident_tensors=0)
    np.testing.assert_array_equal(np.load("fortran.npy"), X)


def test_the_daemon_dies(connect, start_daemon):
    daemon = start_daemon(*SMALL)
    with held_at_first_progress(connect(daemon.tcp_url), *PRODUCT) as (_, release):
        daemon.kill()
        status, shown = release()
    assert status == 3
    assert daemon.tcp_url in shown
    np.testing.assert_array_equal(np.load("fortran.npy"), X)
