"""LAPACK's routines under libgemmd_blas.so, against the LAPACK behind it. See lapack_jobs.py."""

import ctypes.util
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import lapack_jobs
import preload
from conftest import PATIENCE_S

pytestmark = pytest.mark.skipif(not ctypes.util.find_library("lapack"), reason="needs liblapack3")
# Any other loads the system's LAPACK, which a call through a pointer would then reach.
needs_wheel = pytest.mark.skipif(
    not Path(np.__file__).parent.with_suffix(".libs").exists(), reason="needs the wheel of numpy"
)

SENT, FAILED = "sent to the daemon", "local, the daemon was unavailable"
NO_WORK = "local, a query or illegal, empty or singular"
UNKNOWN = "local, too little is known of the program's LAPACK"
CONVENTIONS = len(lapack_jobs.TYPES) * (7 + 8 + 4 + 4 + 4)  # the calls that it sends


def job(url, *words, **variables):
    """How many calls went where. What the local LAPACK calls in turn counts too."""
    command = [sys.executable, "-B", "-W", "ignore", lapack_jobs.__file__, *map(str, words)]
    env = preload.environment(url, GEMMD_BLAS_VERBOSE="1", **variables)
    return preload.destinations(preload.run(command, env).stderr)


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_conventions(daemon, transport):
    counts = job(getattr(daemon, transport), "conventions")
    assert counts[SENT] >= CONVENTIONS
    assert FAILED not in counts


@pytest.mark.parametrize(
    ("package", "form", "bits"), [("numpy", "scipy_{}_64_", 64), ("scipy", "scipy_{}_", 32)]
)
def test_conventions_of_a_wheel(daemon, package, form, bits):
    spec = importlib.util.find_spec(package)
    found = spec and [*Path(spec.origin).parent.with_suffix(".libs").glob("libscipy_openblas*")]
    if not found:
        pytest.skip(f"needs the wheel of {package}")
    counts = job(daemon.ipc_url, "conventions", found[0], form, bits)
    assert counts == {SENT: CONVENTIONS, NO_WORK: len(lapack_jobs.TYPES) * (2 + 1)}


@needs_wheel
def test_conventions_with_64_bit_integers_under_the_usual_names(daemon):
    if not ctypes.util.find_library("lapack64"):
        pytest.skip("needs liblapack64-3")
    counts = job(daemon.ipc_url, "conventions", "liblapack64.so.3", "{}_", 64)
    assert counts[SENT] >= CONVENTIONS
    assert FAILED not in counts


def test_numpy(daemon):
    assert job(daemon.ipc_url, "linalg") == {SENT: 6, NO_WORK: 3}


def test_illegal_arguments_go_to_the_local_lapack(daemon):
    assert job(daemon.ipc_url, "illegal").keys() == {NO_WORK}


def test_nan_is_left_to_the_local_lapack(daemon):
    assert job(daemon.ipc_url, "not_finite")["local, a solver's input is not finite"]


@pytest.mark.parametrize("transport", ["ipc_url", "tcp_url"])
def test_a_daemon_killed_in_mid_call(start_daemon, transport):
    daemon = start_daemon()
    try:
        counts = job(getattr(daemon, transport), "lose_the_daemon", daemon.pid)
    finally:
        daemon.kill()
    assert counts[SENT] and counts[FAILED]


@pytest.mark.parametrize(
    ("flags", "transport"),
    [
        (["--max-lapack", "10000"], "ipc_url"),
        (["--max-message", "100K"], "tcp_url"),
        (["--max-shared", "1M", "--max-reply", "100K"], "ipc_url"),
    ],
)
def test_a_call_past_a_limit_does_not_hold_back_the_next(start_daemon, flags, transport):
    url = getattr(start_daemon(*flags), transport)
    counts = job(url, "solve", 120, 100, GEMMD_BLAS_MIN_FLOPS="6.8e5")
    assert counts["local, too large for the daemon"] and counts[SENT] and FAILED not in counts


def test_a_refusal(start_daemon):
    assert job(start_daemon("--max-flops", "1000").ipc_url, "solve", 50)[FAILED]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("dgesv", ["--max-flops", "10000000"]),
        ("dtrsm", ["--max-resident", "64K"]),
        ("dtrmm", ["--max-resident", "64K"]),
        ("dtrsm", ["--max-flops", "3000000"]),
    ],
)
def test_a_refusal_pauses_only_its_kind(start_daemon, name, flags):
    assert job(start_daemon(*flags).ipc_url, "refused", name)[FAILED]


def test_a_daemon_without_solvers(start_daemon, tmp_path):
    daemon = start_daemon("--lapack-library", tmp_path / "none.so")
    counts = job(daemon.ipc_url, "solve", 5)
    assert counts["local, the daemon has no solvers"] and FAILED not in counts


def test_by_default_only_a_gpu_gets_only_large_calls(start_daemon):
    assert job(
        start_daemon().ipc_url, "factor", 9, 2600, 2650, 2750, GEMMD_BLAS_MIN_FLOPS=None
    ) == {
        "local, below the threshold": 2,
        "local, not worth moving": 1,
        "local, the daemon has no GPU": 1,
    }


@pytest.mark.parametrize(
    ("rate", "calls", "outcome"),
    [
        ("1e9", 1, "local, the daemon's GPU is too slow"),
        ("1e13", 1, "local, not worth moving"),
        ("1e13", 40, FAILED),
    ],
)
def test_by_default_a_call_must_gain(start_daemon, program, rate, calls, outcome):
    """One call does not repay shared memory. The fake engine fails what reaches it, and ends."""
    fake = {**os.environ, "FAKE_ENGINE_LOST": "1", "FAKE_ENGINE_RATES": f"{rate} {rate} {rate}"}
    daemon = start_daemon(executable=program("gemmd-fake"), env=fake)
    counts = job(daemon.ipc_url, "factor", *[2750] * calls, GEMMD_BLAS_MIN_FLOPS=None)
    assert counts[outcome]
    if outcome == FAILED:
        assert daemon.process.wait(PATIENCE_S) == 3
        daemon.kill()


@pytest.mark.parametrize("min_flops", ["0", None])
def test_a_program_without_lapack_gets_the_system_s(daemon, min_flops):
    call = """if True:
        import ctypes as c
        one, a, pivot, info = map(c.pointer, (c.c_int(1), c.c_double(2), c.c_int(7), c.c_int(7)))
        c.CDLL(None).dgetrf_(one, one, a, one, pivot, info)
        assert (pivot[0], info[0]) == (1, 0)"""
    env = preload.environment(daemon.ipc_url, GEMMD_BLAS_MIN_FLOPS=min_flops)
    preload.run([sys.executable, "-c", call], env)


def test_a_name_that_no_lapack_has_ends_the_program(tmp_path):
    call = "import ctypes as c; c.CDLL(None).scipy_dgetrf_(*[c.byref(c.c_int(1))] * 6)"
    env = preload.environment(f"ipc://{tmp_path}/none")
    result = subprocess.run([sys.executable, "-c", call], env=env, capture_output=True, text=True)
    assert result.returncode == 127
    assert "dgetrf_ was called, but the program has no LAPACK" in result.stderr


@needs_wheel
@pytest.mark.parametrize("has_copy", [False, True], ids=["no dcopy", "one of two"])
def test_integers_of_unknown_width_are_not_written(daemon, tmp_path, has_copy):
    """A LAPACK with 64-bit integers. One that has a dcopy is loaded before one with 32."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = "void dgetrf_(T *m, T *n, void *a, T *ld, T *p, T *info) { *p = 1, *info = 0; }"
    source += "void dcopy_(T *n, double *x, T *d, double *y) { if (*n > 0) *y = *x; }" * has_copy
    paths = [tmp_path / name for name in ["long"] + ["int"] * has_copy]
    for path in paths:
        command = ["cc", "-shared", "-fPIC", f"-DT={path.name}", "-xc", "-", "-o", path]
        subprocess.run(command, input=source, text=True, check=True)
    assert job(daemon.ipc_url, "one_pivot", *paths) == {UNKNOWN: 1}


def test_by_default_a_call_does_not_wait_behind_a_long_one(start_daemon, program):
    fake = {**os.environ, "FAKE_ENGINE_RATES": "1e13 1e13 1e13"}
    daemon = start_daemon(executable=program("gemmd-fake"), env=fake)
    command = [sys.executable, "-B", lapack_jobs.__file__, "beside_a_call_that_hangs"]
    env = preload.environment(daemon.ipc_url, GEMMD_BLAS_VERBOSE="1", GEMMD_BLAS_MIN_FLOPS=None)
    try:
        assert "local, another thread has the connection" in preload.run(command, env).stderr
    finally:
        daemon.kill()


def test_a_refused_region_leaves_products_theirs(start_daemon):
    url = start_daemon("--max-shared", "3M").ipc_url
    assert job(url, "multiply_after_factoring") == {SENT: 2}


@pytest.mark.parametrize("name", ["dtrtrs", "dgeqrf", "dgemm"])
def test_verbose_counts_a_call_without_work(daemon, name):
    assert job(daemon.ipc_url, "no_work", name) == {NO_WORK: 1}


def test_a_daemon_under_the_preload_does_not_call_itself(start_daemon):
    """Its LAPACK's routines call each other, and the BLAS, by the names that the preload takes."""
    with tempfile.TemporaryDirectory(prefix="gemmd-") as folder:
        url = f"ipc://{folder}/socket"
        with start_daemon(listen=[url], env=preload.environment(url)) as daemon:
            assert job(url, "linalg") == {SENT: 6, NO_WORK: 3}
            with daemon.connect() as client:
                assert client.call({"op": "stats"})["connections_total"] == 2
