"""Unmodified NumPy and SciPy under libgemmd_blas.so. The programs are in blas_jobs.py."""

import functools
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import blas_jobs
import preload
from blas_jobs import gemms
from conftest import PATIENCE_S
from tenancy import ALICE, login, write_tokens

SYSTEM_PYTHON = "/usr/bin/python3"


def is_wheel(package):
    """Whether this interpreter's PACKAGE brings a BLAS of its own."""
    spec = importlib.util.find_spec(package)
    return spec and Path(spec.origin).parent.with_suffix(".libs").is_dir()


@functools.cache
def has_debians_numpy():
    probe = [SYSTEM_PYTHON, "-c", "import msgpack, numpy; print(numpy.__file__)"]
    found = Path(SYSTEM_PYTHON).exists() and subprocess.run(probe, capture_output=True).stdout
    return found and found.startswith(b"/usr/lib/python3/dist-packages/")


@pytest.fixture(params=["debian", "wheel"])
def python(request):
    if not (has_debians_numpy() if request.param == "debian" else is_wheel("numpy")):
        pytest.skip(f"needs the {request.param} NumPy")
    return SYSTEM_PYTHON if request.param == "debian" else sys.executable


def job(python, url, *words, **variables):
    """The lines of standard error."""
    command = [python, "-B", "-W", "ignore", blas_jobs.__file__, *words]
    return preload.run(command, preload.environment(url, **variables)).stderr.splitlines()


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_numpy_in_every_layout(python, daemon, transport):
    assert job(python, getattr(daemon, transport), "numpy_layouts") == []


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_floating_point_exceptions(python, daemon, transport):
    assert job(python, getattr(daemon, transport), "exceptions", "1") == []


def test_those_exceptions_are_the_local_ones(python, daemon):
    assert job(python, daemon.ipc_url, "exceptions", "0", LD_PRELOAD=None) == []


def test_complex_products_and_their_exceptions(python, daemon):
    assert job(python, daemon.ipc_url, "complex_products") == []


def test_scipy(daemon):
    if not is_wheel("scipy"):
        pytest.skip("needs the wheel of SciPy")
    assert job(sys.executable, daemon.ipc_url, "scipy_blas") == []


@pytest.mark.parametrize("name", ["threads", "forks"])
def test_concurrent_callers(python, daemon, name):
    assert job(python, daemon.ipc_url, name) == []


def test_a_program_may_close_the_library_s_descriptors(python, daemon):
    assert job(python, daemon.ipc_url, "close_descriptors") == []


def test_small_calls_stay_local(python, daemon):
    before = gemms(daemon.url)
    assert job(python, daemon.ipc_url, "several", GEMMD_BLAS_MIN_FLOPS=None) == []
    assert gemms(daemon.url) == before


def without_processes(lines):
    return [re.sub(r"^gemmd-blas: process \d+ \(python.*?\): ", "", line) for line in lines]


def test_verbose_tells_what_went_where(python, daemon):
    before = gemms(daemon.url)
    variables = {"GEMMD_BLAS_MIN_FLOPS": "1000000", "GEMMD_BLAS_VERBOSE": "1"}
    assert without_processes(job(python, daemon.ipc_url, "several", "100", **variables)) == [
        "loaded",
        "first call sent to the daemon",
        "first call local, below the threshold",
        f"gemmd-blas: sent to the daemon: 3 calls, {3 * 2 * 100 * 101 * 102:.3g} flops",
        f"gemmd-blas: local, below the threshold: 4 calls, {2 * 37 * 45 * (2 * 29 + 37):.3g} flops",
    ]
    assert gemms(daemon.url) - before == 3


def test_verbose_speaks_in_a_program_that_makes_no_call(tmp_path):
    env = preload.environment(f"ipc://{tmp_path}/none", GEMMD_BLAS_VERBOSE="1")
    lines = preload.run([sys.executable, "-c", ""], env).stderr.splitlines()
    assert without_processes(lines) == ["loaded", "no call reached this library"]


def test_verbose_speaks_in_a_pool_s_workers(python, daemon):
    """They are killed, so they have no totals."""
    lines = job(python, daemon.ipc_url, "forks", GEMMD_BLAS_VERBOSE="1")
    workers = {line.removesuffix("forked") for line in lines if line.endswith("forked")}
    assert len(workers) == 3
    assert any(worker + "first call sent to the daemon" in lines for worker in workers)


SENT, TOO_SLOW = "local, the daemon was unavailable", "local, the daemon's GPU is too slow"


@pytest.mark.parametrize(
    ("rates", "dtype", "min_flops", "outcome"),
    [
        ("1e9 1e9 1e13", "float64", None, TOO_SLOW),
        ("1e9 1e9 1e13", "float32", None, SENT),
        ("1e9 1e9 1e13", "float64", "1e9", SENT),
        ("1e13 1e9 1e9", "float64", None, SENT),
        ("1e13 1e9 1e9", "float32", None, TOO_SLOW),
        ("", "float64", None, SENT),
    ],
)
def test_a_slow_gpu_is_not_used(start_daemon, program, rates, dtype, min_flops, outcome):
    """The fake engine fails whatever reaches it, and that ends the daemon."""
    if not is_wheel("numpy"):
        pytest.skip("needs the wheel NumPy")
    fake = {**os.environ, "FAKE_ENGINE_LOST": "1", "FAKE_ENGINE_RATES": rates}
    daemon = start_daemon(executable=program("gemmd-fake"), env=fake)
    variables = {"GEMMD_BLAS_MIN_FLOPS": min_flops, "GEMMD_BLAS_VERBOSE": "1"}
    lines = job(sys.executable, daemon.ipc_url, "large", dtype, **variables)
    assert lines[-1].startswith(f"gemmd-blas: {outcome}: 1 call,")
    if outcome == SENT:
        assert daemon.process.wait(PATIENCE_S) == 3
        daemon.kill()


def test_a_daemon_under_the_preload_does_not_call_itself(python, start_daemon):
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        url = f"ipc://{folder}/socket"
        with start_daemon(listen=[url], env=preload.environment(url)):
            assert job(python, url, "multiply") == []
            assert gemms(url) == 1


def test_no_daemon_is_one_warning(python, tmp_path):
    (warning,) = job(python, f"ipc://{tmp_path}/none", "several")
    assert warning.startswith("gemmd-blas: computing locally: ")


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_a_daemon_killed_in_mid_call_is_one_warning(python, start_daemon, transport):
    daemon = start_daemon()
    try:
        (warning,) = job(python, getattr(daemon, transport), "lose_the_daemon", str(daemon.pid))
    finally:
        daemon.kill()
    assert warning.startswith("gemmd-blas: computing locally: ")


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_sides_past_a_message(python, start_daemon, transport):
    daemon = start_daemon("--max-message", "64K", "--max-reply", "64K")
    assert job(python, getattr(daemon, transport), "long_sides") == []


def test_a_refusal_is_one_warning_and_a_pause(python, start_daemon):
    (warning,) = job(python, start_daemon("--max-flops", "1000000").ipc_url, "recover")
    assert "--max-flops" in warning


def test_without_room_for_a_region_products_go_in_messages(python, start_daemon):
    daemon = start_daemon("--max-shared", "1M")
    assert job(python, daemon.ipc_url, "several") == []
    assert gemms(daemon.url) == 7


def test_a_token_is_needed_and_used(python, start_daemon, tmp_path):
    daemon = start_daemon("--token-file", write_tokens(tmp_path))
    (warning,) = job(python, daemon.ipc_url, "several")
    assert "token" in warning
    assert job(python, daemon.ipc_url, "several", GEMMD_TOKEN=ALICE) == []
    with login(daemon, ALICE) as client:
        assert client.call({"op": "stats"})["gemms"] == 7


def test_a_restart_between_calls_goes_unnoticed(python, start_daemon):
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        url = f"ipc://{folder}/socket"
        first = start_daemon(listen=[url])
        command = [python, "-B", "-W", "ignore", blas_jobs.__file__, "outlive_a_restart"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, env=preload.environment(url), **pipes) as program:
            program.stdout.readline()
            first.stop()
            with start_daemon(listen=[url]):
                assert program.communicate(b"\n", PATIENCE_S) == (b"", b"")
        assert program.returncode == 0
