"""Programs for test_blas_lapack.py: `python lapack_jobs.py JOB [ARGUMENT...]`.

Each call is made twice on equal arguments: by the name that the preload exports, and straight into
the LAPACK that is behind it. All that LAPACK must leave alone is NaN.
"""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import threading
from concurrent import futures

import numpy as np

import blas_jobs
import level3_jobs
import wire

TYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
PADDING = 3


class Lapack:
    def __init__(self, path="liblapack.so.3", form="{}_", bits="32"):
        self.own, self.preloaded = ctypes.CDLL(path), ctypes.CDLL(None)
        self.form, self.integer = form, np.dtype(f"int{bits}")

    def call(self, library, name, arguments):
        """Copies of the arguments as the call leaves them, and then info."""
        arrays = [
            np.array(each, self.integer if isinstance(each, int) else None, order="F")
            for each in (*arguments, -77)
        ]
        lengths = [ctypes.c_size_t(1) for each in arguments if isinstance(each, bytes)]
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]
        with contextlib.suppress(SystemError):  # Debian's NumPy has an xerbla that raises.
            library[self.form.format(name)](*pointers, *lengths)
        return arrays

    def compare(self, name, *arguments, info=0, view=lambda position, array: array):
        """VIEW picks what of each argument is specified."""
        ours, own = (self.call(each, name, arguments) for each in (self.preloaded, self.own))
        assert own[-1] == info, (name, own[-1])
        tolerance = 1e3 * np.finfo(TYPES[name[0]]).eps
        for position, pair in enumerate(zip(ours, own, strict=True), 1):
            found, expected = (view(position, array) for array in pair)
            message = f"argument {position} of {name}"
            if found.dtype.kind in "fc":
                np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=message)
            else:
                np.testing.assert_array_equal(found, expected, message)
        return own

    def pivots(self, count):
        return np.full(count + 1, -5, self.integer)


def matrix(letter, m, n, uplo=None, diagonal=0):
    """With padding below it, and NaN in the triangle that UPLO does not name."""
    real, imaginary = np.random.default_rng(m * n).uniform(-1, 1, (2, m, n))
    np.fill_diagonal(imaginary, 0)
    a = real + 1j * imaginary if letter in "cz" else real
    np.fill_diagonal(a, a.diagonal() + diagonal)
    if uplo:
        a[~np.tri(n, dtype=bool) if uplo in b"Ll" else np.tri(n, k=-1, dtype=bool)] = np.nan
    return np.vstack([a, np.full((PADDING, n), np.nan)]).astype(TYPES[letter])


def unset(count, dtype):
    return np.full(count + 1, np.nan, dtype)


def lu(lapack, letter):
    for m, n in [(1, 1), (7, 4), (4, 7)]:
        a = matrix(letter, m, n)
        lapack.compare(f"{letter}getrf", m, n, a, len(a), lapack.pivots(min(m, n)))
    a, b = matrix(letter, 6, 6), matrix(letter, 7, 2)
    for info in (0, 4):
        lapack.compare(f"{letter}getrf", 6, 6, a, len(a), lapack.pivots(6), info=info)
        lapack.compare(f"{letter}gesv", 6, 2, a, len(a), lapack.pivots(6), b, len(b), info=info)
        a[:6, 3] = 0


def cholesky(lapack, letter):
    def leading(_, array):
        return array[:3, :3] if array.shape == (6 + PADDING, 6) else array

    for uplo in (b"U", b"l"):
        a, b = matrix(letter, 6, 6, uplo, 9), matrix(letter, 7, 2)
        for options in ({}, {"info": 4, "view": leading}):
            lapack.compare(f"{letter}potrf", uplo, 6, a, len(a), **options)
            lapack.compare(f"{letter}posv", uplo, 6, 2, a, len(a), b, len(b), **options)
            a[3, 3] = -1


def triangular(lapack, letter):
    for uplo, trans, diag in [(b"U", b"N", b"N"), (b"L", b"C", b"N"), (b"L", b"T", b"U")]:
        a, b = matrix(letter, 6, 6, uplo, 9), matrix(letter, 7, 2)
        for info in (0, 0 if diag == b"U" else 4):
            lapack.compare(
                f"{letter}trtrs", uplo, trans, diag, 6, 2, a, len(a), b, len(b), info=info
            )
            a[3, 3] = 0


def qr(lapack, letter):
    def view(_, array):
        """Libraries differ on the best length of a workspace."""
        return array[:1].real >= 4 if array.shape == work.shape else array

    work = unset(99, TYPES[letter])
    for m, n in [(4, 7), (7, 4)]:
        a, tau = matrix(letter, m, n), unset(4, TYPES[letter])
        done = lapack.compare(f"{letter}geqrf", m, n, a, len(a), tau, work, n, view=view)
    name = f"{letter}{'ungqr' if letter in 'cz' else 'orgqr'}"
    for k in (2, 4):
        lapack.compare(name, 7, 4, k, done[2], len(a), done[4], work, 4, view=view)
    lapack.compare(name, 7, 4, 4, done[2], len(a), done[4], work, -1)


def eigen_arguments(lapack, letter, jobz, uplo, n=5):
    """With the least workspaces."""
    dtype, real = TYPES[letter], TYPES[letter](0).real.dtype
    if letter in "cz":
        lengths = [2 * n + n * n, 1 + 5 * n + 2 * n * n] if jobz == b"V" else [n + 1, n]
    else:
        lengths = [1 + 6 * n + 2 * n * n if jobz == b"V" else 2 * n + 1]
    a = matrix(letter, n, n, uplo)
    arguments = [jobz, uplo, n, a, len(a), unset(n, real)]
    for length, kind in zip(lengths, (dtype, real), strict=False):
        arguments += [unset(length, kind), length]
    integers = 3 + 5 * n if jobz == b"V" else 1
    name = f"{letter}{'heevd' if letter in 'cz' else 'syevd'}"
    return name, [*arguments, lapack.pivots(integers), integers]


def eigen(lapack, letter):
    def view(position, array):
        if position == 4:  # An eigenvector's sign is free, and without them A is destroyed.
            return abs(array) if jobz == b"V" else np.isnan(array)
        return array[:1] if position > 6 and array.ndim else array

    for jobz, uplo in itertools.product((b"V", b"n"), (b"u", b"L")):
        name, arguments = eigen_arguments(lapack, letter, jobz, uplo)
        lapack.compare(name, *arguments, view=view)


def conventions(*library):
    lapack = Lapack(*library)
    for family, letter in itertools.product((lu, cholesky, triangular, qr, eigen), TYPES):
        family(lapack, letter)


def illegal():
    """Each call has one integer that is too small by one, or a wrong option."""
    lapack = Lapack()
    a, b, vector = matrix("d", 4, 4, diagonal=9), matrix("d", 4, 2), unset(4, np.float64)
    calls = [
        ("dgetrf", [4, 4, a, 4, lapack.pivots(4)], {1: -1, 2: -1, 4: 3}),
        ("dgesv", [4, 2, a, 4, lapack.pivots(4), b, 4], {1: -1, 2: -1, 4: 3, 7: 3}),
        ("dpotrf", [b"U", 4, a, 4], {1: b"5", 2: -1, 4: 3}),
        ("dposv", [b"U", 4, 2, a, 4, b, 4], {1: b"X", 3: -1, 5: 3, 7: 3}),
        ("dtrtrs", [b"U", b"N", b"N", 4, 2, a, 4, b, 4], {3: b"X", 5: -1, 7: 3, 9: 3}),
        ("dgeqrf", [4, 4, a, 4, vector, vector, 4], {4: 3, 7: 3}),
        ("dorgqr", [4, 3, 3, a, 4, vector, vector, 3], {2: 5, 3: 4, 5: 3, 8: 2}),
    ]
    for letter, jobz in itertools.product("dz", (b"V", b"N")):
        name, arguments = eigen_arguments(lapack, letter, jobz, b"U")
        short = {at + 1: arguments[at] - 1 for at in range(7, len(arguments), 2)}
        calls.append((name, arguments, {1: b"U", 2: b"V", 5: 4, **short}))
    for name, arguments, faults in calls:
        for at, value in faults.items():
            lapack.compare(name, *arguments[: at - 1], value, *arguments[at:], info=-at)


def solve(*sizes, first=1):
    lapack = Lapack()
    for n in map(int, sizes):
        a, b = matrix("d", n, n, diagonal=n), matrix("d", n, 1)
        a[1, 0] *= first
        lapack.compare("dgesv", n, 1, a, len(a), lapack.pivots(n), b, len(b))


def not_finite():
    solve(4, first=np.nan)


def lose_the_daemon(pid):
    """It is frozen before a call, and killed while that call waits."""
    solve(5)
    os.kill(int(pid), signal.SIGSTOP)
    threading.Timer(0.2, os.kill, [int(pid), signal.SIGKILL]).start()
    solve(6)


def factor(*sizes):
    """With one processor. The first minor is not positive, so it takes no time."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    lapack = Lapack()
    for n in map(int, sizes):
        arguments = [b"L", n, np.zeros((n, n), np.float32, "F"), n]
        assert lapack.call(lapack.preloaded, "spotrf", arguments)[-1] == 1


def linalg(n=40):
    """Large enough that syevd divides the problem, and joins the parts by gemm."""
    a = matrix("d", n, n)[:n]
    definite = np.einsum("ik,jk->ij", a, a) + np.eye(n)
    values, vectors = np.linalg.eigh(definite)
    root = np.linalg.cholesky(definite)
    for left, right, product in [
        (a, np.linalg.inv(a), np.eye(n)),
        (root, root.T, definite),
        (*np.linalg.qr(a), a),
        (vectors * values, vectors.T, definite),
    ]:
        np.testing.assert_allclose(np.einsum("ik,kj->ij", left, right), product, atol=1e-11)
    assert np.isclose(np.linalg.det(definite), values.prod())


def one_pivot(*paths):
    lapack, *_ = [Lapack(path, bits="64") for path in paths]
    lapack.compare("dgetrf", 1, 1, matrix("d", 1, 1), 1, lapack.pivots(1))


def multiply():
    with blas_jobs.sending(1, "a product"):
        level3_jobs.check("dgemm", "NN", 4, 4)


def refused(name):
    """Products go on, on the same connection, and nothing stays resident."""
    with wire.Client(os.environ["GEMMD_URL"]) as client:
        multiply()
        if name == "dgesv":
            solve(300)
        else:
            level3_jobs.check(name, "LLNN", 400, 40)
        assert shares_memory()
        multiply()
        assert not client.call({"op": "list"})["tensors"]


def shares_memory():
    with wire.Client(os.environ["GEMMD_URL"]) as client:
        return client.call({"op": "stats"})["regions"] > 0


def beside_a_call_that_hangs():
    """Each thread alone comes to send a call, which is never answered."""
    pool = futures.ThreadPoolExecutor(2)
    next(futures.as_completed([pool.submit(factor, *[2750] * 40) for _ in range(2)])).result()
    os._exit(0)


def multiply_after_factoring():
    factor(800)
    multiply()
    assert shares_memory()


def no_work(name):
    lapack, a = Lapack(), np.zeros((1, 1))
    arguments = {
        "dtrtrs": [b"U", b"N", b"N", 1, 1, a, 1, a, 1],
        "dgeqrf": [1, 1, a, 1, a, a, -1],
        "dgemm": [b"N", b"N", -1, 1, 1, a, a, 1, a, 1, a, a],
    }
    lapack.call(lapack.preloaded, name, arguments[name])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
