"""An ordinary SciPy or CuPy program, which times and checks the calls that solvers.py asks for.

It speaks as blas_worker.py does. With PEER=cupy in the environment it computes by CuPy, from host
arrays to host arrays. Results are checked against one vector, by routines that are never sent.
"""

import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from blas_worker import Array, spread_blas_threads

linalg: Any = importlib.import_module("scipy.linalg")
blas, lapack = linalg.blas, linalg.lapack
BY_CUPY = os.environ.get("PEER") == "cupy"
cupy: Any = BY_CUPY and importlib.import_module("cupy")
cupyx: Any = BY_CUPY and importlib.import_module("cupyx.scipy.linalg")

TOLERANCE = 1e-9
Sides = tuple[Array, Array]


@functools.lru_cache(maxsize=6)
def matrix(n: int, kind: str) -> Array:
    """In Fortran's order. Either triangle of a `definite` one stands for a definite matrix."""
    if kind == "general":
        values = np.random.default_rng(0).random((n, n)).T
        values -= 0.5
        return values
    if kind == "complex":
        return matrix(n, "general") + 1j * matrix(n, "general")[::-1]
    values = matrix(n, "general").copy("F")
    values[np.diag_indices(n)] += n
    return values


def lower_times(a: Array, x: Array, transposed: bool = False, symmetric: bool = False) -> Any:
    """The lower triangle of A, in either order, times X."""
    lower = a.flags.f_contiguous
    a = a if lower else a.T
    if symmetric:
        return blas.dsymv(1, a, x, lower=lower)
    return blas.dtrmv(a, x, lower=lower, trans=transposed == lower)


def lu_sides(x: Array, a: Array, lu: Array, pivots: Array) -> Sides:
    expected = lapack.dlaswp((a @ x)[:, None], pivots)[:, 0]
    return blas.dtrmv(lu, blas.dtrmv(lu, x), lower=True, diag=True), expected


def cholesky_sides(x: Array, a: Array, factor: Array) -> Sides:
    return lower_times(factor, lower_times(factor, x, True)), lower_times(a, x, symmetric=True)


def reflector_sides(x: Array, a: Array, packed: Array, tau: Array) -> Sides:
    product = lapack.dormqr("L", "N", packed, tau, blas.dtrmv(packed, x)[:, None], 1)[0]
    return product[:, 0], a @ x


def q_sides(x: Array, a: Array, q: Array, *_: Array) -> Sides:
    """The first half of Q's columns is a basis for the first half of A's."""
    half = len(x) // 2
    y = a[:, :half] @ x[:half]
    return q[:, :half] @ (y @ q[:, :half]), y


def eigen_sides(x: Array, a: Array, values: Array, vectors: Array) -> Sides:
    return vectors @ (values * (x @ vectors)), lower_times(a, x, symmetric=True)


def triangular_sides(x: Array, a: Array, b: Array, solution: Array) -> Sides:
    return lower_times(a, solution @ x), b @ x


def product_sides(x: Array, a: Array, b: Array, product: Array) -> Sides:
    return product @ x, a @ (b @ x)


def geqrf(a: Array) -> Any:
    return lapack.dgeqrf(a, lwork=64 * len(a), overwrite_a=True)[:2]


def geqrf_by_cupy(a: Any) -> Any:
    transposed, tau = cupy.linalg.qr(a, mode="raw")
    return transposed.T, tau


class Work(NamedTuple):
    operands: str  # kinds of matrix
    host: Callable[..., Any]
    device: Callable[..., Any]
    sides: Callable[..., Sides]  # of a vector, the operands and the results: two that must agree


# These overwrite their operands, which are in Fortran's order.
ROUTINES = {
    "getrf": Work(
        "general",
        lambda a: lapack.dgetrf(a, overwrite_a=True)[:2],
        lambda a: cupyx.lu_factor(a, overwrite_a=True, check_finite=False),
        lu_sides,
    ),
    "potrf": Work(
        "definite",
        lambda a: lapack.dpotrf(a, lower=True, clean=False, overwrite_a=True)[0],
        lambda a: cupy.linalg.cholesky(a),
        cholesky_sides,
    ),
    "trsm": Work(
        "definite general",
        lambda a, b: blas.dtrsm(1, a, b, lower=True, overwrite_b=True),
        lambda a, b: cupyx.solve_triangular(a, b, lower=True, overwrite_b=True),
        triangular_sides,
    ),
    "geqrf": Work("general", geqrf, geqrf_by_cupy, reflector_sides),
    "geqrf+orgqr": Work(
        "general",
        lambda a: lapack.dorgqr(*geqrf(a), lwork=64 * len(a), overwrite_a=True)[0],
        lambda a: cupy.linalg.qr(a)[0],
        q_sides,
    ),
    "syevd": Work(
        "general",
        lambda a: lapack.dsyevd(a, lower=True, overwrite_a=True)[:2],
        lambda a: cupy.linalg.eigh(a),
        eigen_sides,
    ),
    "zgemm": Work(
        "complex complex complex",
        lambda a, b, c: blas.zgemm(1, a, b, c=c, overwrite_c=True),
        lambda a, b: a @ b,
        lambda x, a, b, _, product: product_sides(x, a, b, product),
    ),
}

# These take row-major operands and return new arrays.
CALLS = {
    "solve": Work(
        "definite",
        lambda a: np.linalg.solve(a, a[0]),
        lambda a: cupy.linalg.solve(a, a[0]),
        lambda _, a, solution: (a @ solution, a[0]),
    ),
    "inv": Work(
        "definite",
        np.linalg.inv,
        lambda a: cupy.linalg.inv(a),
        lambda x, a, inverse: (a @ (inverse @ x), x),
    ),
    "cholesky": ROUTINES["potrf"]._replace(host=np.linalg.cholesky),
    "solve_triangular": ROUTINES["trsm"]._replace(
        host=lambda a, b: linalg.solve_triangular(a, b, lower=True)
    ),
    "qr": Work("general", np.linalg.qr, lambda a: cupy.linalg.qr(a), q_sides),
    "eigh": ROUTINES["syevd"]._replace(host=np.linalg.eigh),
    "complex @": Work("complex complex", np.matmul, lambda a, b: a @ b, product_sides),
}


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def by_cupy(work: Work, in_place: bool, *operands: Array) -> tuple[Array, ...]:
    """A routine's matrix lands in its last operand, as LAPACK's does. A third is only that."""
    results = as_list(work.device(*map(cupy.asarray, operands[:2])))
    return tuple(
        result.get(out=operands[-1] if in_place and result.ndim == 2 else None)
        for result in results
    )


@functools.lru_cache(maxsize=1)
def scratch(n: int, dtype: str, calls: int) -> Array:
    return np.empty((n, n, calls), dtype, "F")


def fresh_copies(operands: list[Array], calls: int) -> list[list[Array]]:
    """For each call. Only the last operand is ever written."""
    last = operands[-1]
    copies = scratch(len(last), last.dtype.name, calls)
    copies[...] = last[..., None]
    return [[*operands[:-1], copies[..., call]] for call in range(calls)]


def time_work(name: str, n: int, calls: int) -> float:
    in_place = name in ROUTINES
    work = (ROUTINES | CALLS)[name]
    operands = [
        matrix(n, kind) if in_place else matrix(n, kind).T for kind in work.operands.split()
    ]
    if name in ("zgemm", "complex @"):  # Or a library might see that A is B.
        operands[1] = operands[1].copy("K")
    arguments = fresh_copies(operands, calls) if in_place else [operands] * calls
    function = functools.partial(by_cupy, work, in_place) if BY_CUPY else work.host
    start = time.perf_counter()
    for each in arguments:
        results = function(*each)
    seconds = time.perf_counter() - start
    found, expected = work.sides(np.cos(np.arange(n)), *operands, *as_list(results))
    error = np.abs(found - expected).max() / np.abs(expected).max()
    if not error < TOLERANCE:
        sys.exit(f"{name} at {n} is off by {error:.1e}")
    return seconds / calls


if __name__ == "__main__":
    spread_blas_threads()
    for line in sys.stdin:
        print(time_work(*json.loads(line)), flush=True)
