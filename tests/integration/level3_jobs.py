"""Callers of every level 3 routine, for test_blas_level3.py: `python level3_jobs.py JOB [WORD...]`.

They call the preloaded library's Fortran names, and compare with einsum, which uses no BLAS. All
that a routine may not read is NaN, and all that it may not write must keep its bits.
"""

import ctypes
import itertools
import os
import select
import socket
import sys

import numpy as np

import wire
from blas_jobs import sending

DTYPES = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}
OPTIONS = {
    "gemm": ("NTC", "NTC"),
    "symm": ("LR", "UL"),
    "hemm": ("LR", "UL"),
    "syrk": ("UL", "NT"),
    "herk": ("UL", "NC"),
    "syr2k": ("UL", "NT"),
    "her2k": ("UL", "NC"),
    "trmm": ("LR", "UL", "NTC", "NU"),
    "trsm": ("LR", "UL", "NTC", "NU"),
}
rng = np.random.default_rng(0)


def call(name, *arguments):
    """Each matrix is followed by its leading dimension."""
    passed = []
    for x in arguments:
        if isinstance(x, str):
            passed += [letter.encode() for letter in x]
        elif isinstance(x, int):
            passed.append(ctypes.byref(ctypes.c_int(x)))
        else:
            passed.append(ctypes.c_void_p(x.ctypes.data))
            if x.ndim == 2:
                passed.append(ctypes.byref(ctypes.c_int(len(x))))
    getattr(ctypes.CDLL(None), name + "_")(*passed)


def draw(dtype, *shape):
    real, imaginary = rng.uniform(-1, 1, (2, *shape))
    return np.array(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def padded(x):
    return np.asfortranarray(np.vstack([x, np.full_like(x[:1], np.nan)]))


def under(option, x):
    """Each option undoes itself."""
    return {"N": x, "T": x.T, "C": x.conj().T}[option]


def times(a, b):
    return np.einsum("ik,kj->ij", a, b)


def named(triangle, n):
    return np.tri(n, dtype=bool).T if triangle == "U" else np.tri(n, dtype=bool)


def stored(square, triangle, hermitian=False):
    x = np.where(named(triangle, len(square)), square, np.nan).astype(square.dtype)
    if hermitian:
        np.fill_diagonal(x.imag, np.nan)
    return padded(x)


def general(name, options, dtype, side, other):
    a, b, c = draw(dtype, side, 3), draw(dtype, 3, other), draw(dtype, side, other)
    alpha, beta = draw(dtype), draw(dtype)
    factors = padded(under(options[0], a)), padded(under(options[1], b))
    call(name, options, side, other, 3, alpha, *factors, beta, result := padded(c))
    return result, padded(alpha * times(a, b) + beta * c)


def update(name, options, dtype, side, other):
    triangle, transpose = options
    hermitian, twice = "her" in name, "2" in name
    mirror, real = "C" if hermitian else "T", np.finfo(dtype).dtype
    a, b, c = draw(dtype, side, other), draw(dtype, side, other), draw(dtype, side, side)
    alpha = draw(real if hermitian and not twice else dtype)
    beta = draw(real if hermitian else dtype)
    factors = [padded(under(transpose, x)) for x in (a, b)[: 1 + twice]]
    result = stored(c, triangle, hermitian)
    call(name, options, side, other, alpha, *factors, beta, result)
    term = alpha * times(a, under(mirror, b if twice else a))
    expected = term + twice * under(mirror, term) + beta * c
    if hermitian:
        assert not result.imag.diagonal().any()
        np.fill_diagonal(expected.imag, 0)
    return result, stored(expected, triangle)


def symmetric(name, options, dtype, side, other):
    hermitian, left = "hemm" in name, options[0] == "L"
    shape = (side, other) if left else (other, side)
    half, b, c = draw(dtype, side, side), draw(dtype, *shape), draw(dtype, *shape)
    a = half + under("C" if hermitian else "T", half)
    alpha, beta, result = draw(dtype), draw(dtype), padded(c)
    call(name, options, *shape, alpha, stored(a, options[1], hermitian), padded(b), beta, result)
    return result, padded(alpha * (times(a, b) if left else times(b, a)) + beta * c)


def triangular(name, options, dtype, side, other):
    left, unit = options[0] == "L", options[3] == "U"
    a = draw(dtype, side, side) * named(options[1], side) / side**0.5
    np.fill_diagonal(a, 1 if unit else 2 + draw(dtype, side))
    given = stored(a, options[1])
    if unit:
        np.fill_diagonal(given, np.nan)
    x, alpha = draw(dtype, *((side, other) if left else (other, side))), draw(dtype)
    y = times(under(options[2], a), x) if left else times(x, under(options[2], a))
    before, after = (x, y) if "trmm" in name else (y, x)
    call(name, options, *x.shape, alpha, given, result := padded(before))
    return result, padded(alpha * after)


CHECKS = {"ge": general, "rk": update, "2k": update, "sy": symmetric, "he": symmetric}


def cases(letters, routines=OPTIONS):
    for letter, routine in itertools.product(letters, routines):
        if letter in "cz" or not routine.startswith("he"):
            for options in itertools.product(*OPTIONS[routine]):
                if letter in "cz" or "C" not in options:
                    yield letter + routine, "".join(options)


def check(name, options, side, other):
    dtype = DTYPES[name[0]]
    run = CHECKS.get(name[-2:]) or CHECKS.get(name[1:3], triangular)
    result, expected = run(name, options, dtype, side, other)
    tolerance = 500 * np.finfo(dtype).eps
    assert np.allclose(result, expected, 0, tolerance, equal_nan=True), (name, options)


def every_routine(letters, side, other, least_sent):
    for name, options in cases(letters):
        with sending(int(least_sent), (name, options)):
            check(name, options, int(side), int(other))
    with wire.Client(os.environ["GEMMD_URL"]) as client:
        names = [tensor["name"] for tensor in client.call({"op": "list"})["tensors"]]
    assert not any(name.startswith("gemmd-blas.") for name in names)


def updates_in_tiles():
    for name, options in cases("c", ["herk", "syr2k", "her2k"]):
        with sending(3, (name, options)):
            check(name, options, 520, 2)


def relay(listener, address, budget):
    """Pass one connection on, until BUDGET bytes of replies have come."""
    with listener.accept()[0] as near, socket.create_connection(address) as far:
        while budget > 0:
            source = select.select([near, far], [], [])[0][0]
            data = source.recv(budget if source is far else 1 << 16)
            assert data, "the call was over first"
            (near if source is far else far).sendall(data)
            budget -= len(data) * (source is far)


def cut_short(letters, *libraries):
    """The daemon is lost part way through a result. The library then pauses, so each case forks."""
    for library in libraries:
        ctypes.CDLL(library)
    host, port = os.environ["GEMMD_URL"].removeprefix("tcp://").split(":")
    listener = socket.create_server((host, 0))
    os.environ["GEMMD_URL"] = f"tcp://{host}:{listener.getsockname()[1]}"
    for name, options in cases(letters):
        side, other = (100, 4) if name.endswith("k") else (70, 100)
        budget = side * max(side, other) * DTYPES[name[0]]().itemsize * 3 // 8
        if (child := os.fork()) == 0:
            check(name, options, side, other)
            os._exit(0)
        relay(listener, (host, int(port)), budget)
        assert os.waitpid(child, 0)[1] == 0, (name, options)


def backward_error(a, x, b):
    """The largest of any equation, in units of roundoff."""
    roundoff = np.finfo(a.dtype).eps / 2
    a, x, b = (y.astype(np.clongdouble) for y in (a, x, b))
    return (abs(b - times(a, x)) / times(abs(a), abs(x))).max() / roundoff


def hard_triangle(dtype, n, condition):
    """Random, with the least constant diagonal that keeps the norm of |T||T^-1| to CONDITION."""
    a = np.tril(draw(dtype, n, n), -1)
    low, high = 0.01, 50.0
    for _ in range(12):
        middle = (low * high) ** 0.5
        t = (a + middle * np.eye(n)).astype(np.complex128)
        growth = times(abs(t), abs(inverse(t))).sum(axis=1).max()
        low, high = (middle, high) if not growth < condition else (low, middle)
    return (a + high * np.eye(n)).astype(dtype)


def inverse(lower):
    w = np.eye(len(lower), dtype=lower.dtype)
    for i, row in enumerate(lower):
        w[i] = (w[i] - np.einsum("k,kj->j", row[:i], w[:i])) / row[i]
    return w


def ill_conditioned(letter, power, grading="0"):
    """Two blocks, of which the second has the condition epsilon^-POWER. The solution is small for
    its right-hand side, which is where an inverse does worst. GRADING scales the columns."""
    dtype, n = DTYPES[letter], 128
    hard = hard_triangle(dtype, n // 2, float(np.finfo(dtype).eps) ** -float(power))
    a = np.tril(draw(dtype, n + len(hard), n + len(hard))) / n + np.eye(n + len(hard), dtype=dtype)
    a[n:, n:] = hard
    x = draw(dtype, len(a), 8)
    b = times(a, x)
    scales = np.ones(len(a), dtype)
    scales[n:] = 2.0 ** (int(grading) * np.arange(len(hard)))
    a *= scales
    assert backward_error(a, times(inverse(a), b), b) > 30, "an inverse would have done"
    call(letter + "trsm", "LLNN", *b.shape, np.array(1, dtype), stored(a, "L"), x := padded(b))
    assert backward_error(a, x[:-1], b) < 10


def not_finite():
    """An infinity reaches only the rows that depend on it. It begins a register block of the local
    OpenBLAS, which would spread it within one."""
    for name in ("dtrmm", "dtrsm"):
        a, b = np.tri(200), padded(np.ones((200, 3)))
        b[160, 1] = np.inf
        call(name, "LLNN", 200, 3, np.array(1.0), stored(a, "L"), b)
        finite = np.ones((200, 3), bool)
        finite[160:, 1] = False
        assert np.array_equal(np.isfinite(b[:-1]), finite), name
        assert np.array_equal(b[:-1, 0], np.arange(1, 201) if name == "dtrmm" else np.eye(200)[0])


def vanishing(letter):
    """The residual is small beside |T| times the largest unknown."""
    dtype, n = DTYPES[letter], 128
    for scale in (1e-20, 0):
        a = (rng.uniform(1, 2, (n, n)) * (np.eye(n) + np.eye(n, k=-1))).astype(dtype)
        x = draw(dtype, n, 4)
        x[20:] *= scale
        b = times(a, x)
        call(letter + "trsm", "LLNN", n, 4, np.array(1, dtype), stored(a, "L"), x := padded(b))
        residual = abs(b - times(a.astype(np.longdouble), x[:-1]))
        bound = np.outer(a.sum(axis=1), abs(x[:-1]).max(axis=0)) * np.finfo(dtype).eps
        assert (residual < 5 * bound).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
