"""NumPy and SciPy programs for test_blas_numpy.py: `python blas_jobs.py JOB [ARGUMENT...]`.

Elements are small integers, so results are exact. They are compared with einsum's on integers,
which uses no BLAS.
"""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import wire

LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "padded rows": lambda x: np.hstack([x, x])[:, : x.shape[1]],
    "padded columns": lambda x: np.asfortranarray(np.vstack([x, x]))[: len(x)],
}
# BLAS cannot describe these. `dot` copies them first, as does `@` in newer releases.
ODD_LAYOUTS = {
    "every other": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


def gemms(url):
    with wire.Client(url) as client:
        return client.call({"op": "stats"})["gemms"]


@contextlib.contextmanager
def sending(least, what):
    before = gemms(os.environ["GEMMD_URL"])
    yield
    assert gemms(os.environ["GEMMD_URL"]) - before >= least, f"{what} stayed local"


def matrices(dtype=np.float64, m=37, n=29, k=45, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(-9, 10, shape).astype(dtype) for shape in ((m, k), (k, n), (m, n))]


def exact(a, b):
    return np.einsum("...ik,...kj->...ij", a.astype(np.int64), b.astype(np.int64))


def multiply(seed=0, size=64):
    a, b, _ = matrices(m=size, n=size + 1, k=size + 2, seed=seed)
    assert np.array_equal(a @ b, exact(a, b))


def numpy_layouts():
    for dtype in (np.float32, np.float64):
        a, b, c = matrices(dtype)
        for product, layouts in ((np.matmul, LAYOUTS), (np.dot, LAYOUTS | ODD_LAYOUTS)):
            for left, right in itertools.product(layouts, repeat=2):
                with sending(1, (product, dtype, left, right)):
                    d = product(layouts[left](a), layouts[right](b))
                assert np.array_equal(d, exact(a, b)), (product, dtype, left, right)
        for name, layout in LAYOUTS.items():
            x = layout(a)
            with sending(2, f"syrk of {name}"):
                assert np.array_equal(x @ x.T, exact(a, a.T)), name
                assert np.array_equal(x.T @ x, exact(a.T, a)), name

        wide = np.full((len(c), 2 * c.shape[1]), np.nan, dtype)
        with sending(4, "out= or a stack"):
            np.matmul(a, b, out=wide[:, : c.shape[1]])
            assert np.array_equal(np.stack([a, -a, a]) @ b, exact(np.stack([a, -a, a]), b))
        assert np.array_equal(wide, np.hstack([exact(a, b), c * np.nan]), equal_nan=True)


def complex_products():
    for dtype in (np.complex64, np.complex128):
        a, b, _ = matrices(dtype)
        with sending(2, dtype):
            assert np.array_equal((a * (1 + 2j)) @ b, exact(a.real, b.real) * (1 + 2j))
            assert np.array_equal((x := a * 1j) @ x.T, -exact(a.real, a.real.T))
        huge, tiny = np.finfo(dtype).max / 4, np.finfo(dtype).tiny
        for x, y, expected in [(1, 1, set()), (huge, 8, {"overflow"}), (tiny, tiny, {"underflow"})]:
            a, b = np.zeros((2, 4, 4), dtype)
            a[-1, -1], b[-1, -1] = x * 1j, y
            with sending(1, (dtype, x, y)):
                assert raised_by(functools.partial(np.matmul, a, b)) == expected, (dtype, x, y)


def scipy_blas():
    from scipy.linalg import get_blas_funcs

    for dtype in (np.float32, np.float64):
        a, b, c = matrices(dtype)
        gemm, syrk = get_blas_funcs(("gemm", "syrk"), [a])
        for ta, tb in itertools.product((0, 1, 2), repeat=2):
            with sending(1, (dtype, ta, tb)):
                d = gemm(2, a.T if ta else a, b.T if tb else b, -3, c, trans_a=ta, trans_b=tb)
            assert np.array_equal(d, 2 * exact(a, b) - 3 * c), (dtype, ta, tb)
        c = a[:, : len(a)]
        for trans, lower in itertools.product((0, 1), repeat=2):
            with sending(1, (dtype, trans, lower)):
                d = syrk(2, a.T if trans else a, -3, c, trans=trans, lower=lower)
            named = np.tri(len(c), dtype=bool)
            expected = np.where(named if lower else named.T, 2 * exact(a, a.T) - 3 * c, c)
            assert np.array_equal(d, expected), (dtype, trans, lower)


def raised_by(product):
    """The names of the floating-point exceptions that NumPy sees."""
    seen = set()
    with np.errstate(all="call", call=lambda name, _: seen.add(name)):
        product()
    return seen


def exceptions(least_sent):
    """Each case changes elements of matrices of ones that meet in the last of several tiles."""
    for dtype in (np.float32, np.float64):
        huge, tiny = np.finfo(dtype).max / 4, np.finfo(dtype).tiny
        signaling = np.array([np.inf], dtype)
        signaling.view(np.uint8)[0] = 1
        cases = [
            ([1, 1], [1, 1], set()),
            ([huge, 1], [8, 1], {"overflow"}),
            ([huge, huge], [3, 3], {"overflow"}),
            ([np.inf, 1], [0, 1], {"invalid value"}),
            ([np.inf, np.inf], [1, -1], {"invalid value"}),
            ([signaling[0], 1], [1, 1], {"invalid value"}),
            ([np.nan, 1], [1, 1], set()),
            ([tiny, 0], [tiny, 1], {"underflow"}),
            ([tiny, 0], [0, tiny], set()),
            ([tiny, 0], [0.5, 1], set()),
        ]
        if int(least_sent):  # A local kernel may multiply an infinity by its padding.
            cases.append(([np.inf, 1], [1, 1], set()))
        for (row, column, expected), order, other in itertools.product(cases, "CF", (1, np.nan)):
            a, b = np.ones((640, 2), dtype, order), np.ones((2, 576), dtype, order)
            a[-1], b[:, -1], a[0, 0] = row, column, other
            with sending(int(least_sent), "a product"):
                seen = raised_by(functools.partial(np.matmul, a, b))
            assert seen == expected, (dtype, row, column, order, other, seen)
        a = np.ones((640, 2), dtype)
        a[-1] = huge
        assert raised_by(functools.partial(np.matmul, a, a.T)) == {"overflow"}


def threads():
    with sending(64, "a thread's product"), ThreadPoolExecutor(8) as pool:
        list(pool.map(multiply, range(64)))


def forks():
    """The parent has a connection before it forks, and goes on using it beside its children."""
    with sending(1 + 32 + 32, "a process's product"):
        multiply()
        with multiprocessing.get_context("fork").Pool(3) as pool:
            children = pool.map_async(multiply, range(32), chunksize=1)
            for seed in range(32, 64):
                multiply(seed)
            children.get()


def several(size="64"):
    for seed in range(3):
        multiply(seed, int(size))
    for dtype in (np.float32, np.float64):
        a, b, _ = matrices(dtype)
        assert np.array_equal(a @ b, exact(a, b))
        assert np.array_equal(a @ a.T, exact(a, a.T))


def large(dtype):
    """Enough to be sent by default, from a program with one processor."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    a, b = np.ones((2, 2560, 2560), dtype)
    assert (a @ b == 2560).all()


def lose_the_daemon(pid):
    """It is frozen before a call, and killed while that call waits."""
    with sending(1, "the first product"):
        multiply()
    os.kill(int(pid), signal.SIGSTOP)
    threading.Timer(0.2, os.kill, [int(pid), signal.SIGKILL]).start()
    several()


def long_sides():
    """Each of m, n and k in turn is past a message of 64 KiB, and then all are."""
    for m, n, k in [(9000, 2, 3), (2, 9000, 3), (2, 3, 9000), (130, 120, 110)]:
        a, b, _ = matrices(m=m, n=n, k=k)
        for layout in LAYOUTS.values():
            with sending(1, (m, n, k)):
                assert np.array_equal(layout(a) @ layout(b), exact(a, b)), (m, n, k)
    with sending(1, "syrk"):
        assert np.array_equal(a @ a.T, exact(a, a.T))


def recover():
    """After a product that is refused, smaller ones come to be sent again."""
    multiply(size=200)
    while gemms(os.environ["GEMMD_URL"]) == 0:
        multiply()
        time.sleep(0.05)


def outlive_a_restart():
    multiply()
    print(flush=True)
    input()
    with sending(1, "the product after a restart"):
        multiply(1)


def close_descriptors():
    """As a service may when it starts. Its own sockets then get the library's numbers."""
    multiply()
    os.closerange(3, 64)
    pairs = [socket.socketpair() for _ in range(4)]
    with sending(1, "the product after closing"):
        multiply(1)
    for near, far in pairs:
        near.sendall(b"mine")
        assert far.recv(64) == b"mine"


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
