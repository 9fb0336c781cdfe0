"""An ordinary NumPy program, which times and checks the products that blas_preload.py asks for.

Each line of standard input is a JSON list of time_product's arguments, and is answered by a line
with the seconds for one call.
"""

import functools
import itertools
import json
import mmap
import os
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CHECKED = 8
# Relative to the typical element. Rounding the operands to the next coarser type would fail.
TOLERANCE = {"float32": 1e-4, "float64": 1e-11}


def aligned(count: int, dtype: str) -> Array:
    """A small product's speed depends on its alignment, which the heap leaves to chance."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + mmap.PAGESIZE, np.uint8)
    return memory[-memory.ctypes.data % mmap.PAGESIZE :][:size].view(dtype)


@functools.lru_cache(maxsize=1)
def operands(dtype: str, m: int, n: int, k: int, gram: bool) -> tuple[Array, Array]:
    """A and B, which for a Gram matrix is A's transpose."""
    values = aligned(m * k + (0 if gram else k * n), dtype)
    np.random.default_rng(0).random(dtype=values.dtype, out=values)
    values -= 0.5
    a = values[: m * k].reshape(m, k)
    return a, a.T if gram else values[m * k :].reshape(k, n)


def check(a: Array, b: Array, d: Array) -> None:
    """Exit unless a grid of D's elements is right. No BLAS takes part."""
    rows, columns = (np.linspace(0, size - 1, CHECKED).astype(int) for size in d.shape)
    expected = np.einsum("ik,kj->ij", a[rows], b[:, columns], dtype=np.float64)
    grid = np.ix_(rows, columns)
    error = np.abs(d[grid] - expected).max() / expected.std()
    if not error < TOLERANCE[d.dtype.name]:
        sys.exit(f"{a.shape} @ {b.shape} in {d.dtype} is off by {error:.1e}")
    d[grid] = np.nan  # Memory that is reused must be written again to pass.


def time_product(dtype: str, m: int, n: int, k: int, gram: bool, calls: int) -> float:
    a, b = operands(dtype, m, n, k, gram)
    out = None
    if calls > 1:  # Wake the threads and fill the caches.
        out = np.matmul(a, b, out=aligned(m * n, dtype).reshape(m, n))
    start = time.perf_counter()
    for _ in range(calls):
        d = np.matmul(a, b, out=out)
    seconds = time.perf_counter() - start
    check(a, b, d)
    return seconds / calls


def spread_blas_threads() -> None:
    """Give each of the BLAS's threads a core. Woken together, they would share a few at first."""
    helpers = [int(task) for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
    cores = itertools.cycle(sorted(os.sched_getaffinity(0))[1:])  # SciPy has a second set.
    for helper, core in zip(helpers, cores, strict=False):
        os.sched_setaffinity(helper, {core})


if __name__ == "__main__":
    spread_blas_threads()
    for line in sys.stdin:
        print(time_product(*json.loads(line)), flush=True)
