"""A daemon whose library for `lapack` is missing, broken or slow."""

import contextlib
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from test_lapack import request
from test_regions import refusal
from traffic import HELLO, PATIENCE_S, filled

# potrf returns when the pipe that the test writes is closed. geqrf complains as the reference does.
STAND_IN = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int linger(void)
{
    char byte;
    int fd = open(getenv("GATE"), O_RDONLY);
    return read(fd, &byte, 1) | close(fd);
}

void xerbla_(const char *name, const int *position, size_t bytes) { exit(3); }
void dpotrf_(void) { linger(); }
void dgetrf_(int *m, int *n, double *a, int *lda, int *pivots) { *pivots = *m + 1; }
void dgeqrf_(int *m, int *n, void *a, int *lda, void *tau, void *work, int *lwork, int *info)
{
    xerbla_("DGEQRF", m, 6);
    *info = -4;
}

int cusolverDnCreate(void **handle) { *handle = handle; return 0; }
int cusolverDnSetStream(void) { return 0; }
int cusolverDnDpotrf_bufferSize(void) { return 0; }
int cusolverDnDpotrf(void) { return linger(); }
"""
PRODUCT = {"op": "gemm", "a": filled(1, 4, 4), "b": filled(1, 4, 4)}


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    path = tmp_path_factory.mktemp("lapack") / "libstand_in.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=STAND_IN.encode(), check=True)
    return path


def opened_once_read(pipe):
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")
        time.sleep(0.005)
    pytest.fail("the routine never began")


def test_without_a_library_all_else_works(daemon, start_daemon, tmp_path):
    own = start_daemon("--lapack-library", tmp_path / "none.so", backend=daemon.backend)
    with own.connect() as client:
        assert {"lapack", "gemm", "lease"} & set(client.call(HELLO)["features"]) == {
            "gemm",
            "lease",
        }
        assert refusal(client.call(request("getrf", np.eye(2)))) == ("unsupported", "op")
        assert client.call(PRODUCT)["ok"]


def test_it_is_loaded_only_when_asked_for(start_daemon, stand_in, tmp_path):
    path = Path(shutil.copy(stand_in, tmp_path))
    with start_daemon("--lapack-library", path).connect() as client:
        assert "lapack" in client.call(HELLO)["features"]
        path.unlink()
        assert refusal(client.call(request("getrf", np.eye(2)))) == ("unsupported", "op")


def test_its_faults_are_answered(start_daemon, stand_in):
    with start_daemon("--lapack-library", stand_in, "--max-lapack", "4").connect() as client:
        assert refusal(client.call(request("geqrf", np.eye(2)))) == ("internal", None)
        assert refusal(client.call(request("getrf", np.eye(2)))) == ("internal", "vector")
        assert refusal(client.call(request("syevd", np.eye(2)))) == ("unsupported", "routine")
        assert refusal(client.call(request("getrf", np.ones((1, 5))))) == ("too_large", "a")


def test_short_work_flows_beside_a_routine_that_cannot_be_stopped(
    daemon, start_daemon, stand_in, tmp_path
):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    flags = "--lapack-library", stand_in, "--threads", "1"
    own = start_daemon(*flags, backend=daemon.backend, env={**os.environ, "GATE": str(gate)})
    large = request("potrf", {"dtype": "f64", "shape": [400, 400], "fill": 1}, out={"name": "l"})
    with own.connect() as client, own.connect() as other:
        running = client.send(large)
        with opened_once_read(gate):
            waiting = other.send({**large, "out": {"name": "m"}, "deadline_ms": 50})
            number, late = other.receive()
            assert (number, refusal(late)) == (waiting, ("deadline", "deadline_ms"))
            assert client.call({"op": "cancel", "id": running})["cancelled"] == 1
            assert client.call(PRODUCT)["ok"] and other.call(PRODUCT)["ok"]
        assert refusal(client.receive()[1]) == ("cancelled", None)
        assert client.call({"op": "list"})["tensors"] == []


def test_long_products_pass_any_number_of_routines(daemon, start_daemon, stand_in, tmp_path):
    gate = tmp_path / "gate"
    os.mkfifo(gate)
    flags = "--lapack-library", stand_in, "--threads", "2"
    own = start_daemon(*flags, backend=daemon.backend, env={**os.environ, "GATE": str(gate)})
    large = request("potrf", {"dtype": "f64", "shape": [2000, 2000], "fill": 1}, out={"name": "l"})
    square = filled(1, 1500, 1500)
    with contextlib.ExitStack() as stack:
        *solvers, other = (stack.enter_context(own.connect()) for _ in range(6))
        numbers = [each.send(large | {"out": {"name": f"l{i}"}}) for i, each in enumerate(solvers)]
        with opened_once_read(gate):
            product = {"op": "gemm", "a": square, "b": square, "out": {"name": "d"}}
            assert other.call(product | {"precision": "ieee", "split_k": 1})["ok"]
            for each, number in zip(solvers, numbers, strict=True):
                asked = each.send({"op": "cancel", "id": number})
                while each.receive()[0] != asked:
                    pass
