"""Time an f32 product from ordinary NumPy arrays to a NumPy array, through gemmd and PyTorch.

The contenders take turns in one run, and every result is checked. PyTorch runs on the GPU if it has
one. Without --url the benchmark starts the gemmd that is in PATH.
"""

import argparse
import contextlib
import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gemmd
from own_daemon import own_daemon

Array = NDArray[Any]
Contenders = dict[str, Callable[[], Array]]

BASELINE = "torch pageable"
CHECKED_ROWS = 16
# Relative to the typical element. Rounding the operands to tf32 would be ten times as much.
TOLERANCE = 1e-4


def torch_contenders(a: Array, b: Array, out: Array) -> Contenders:
    torch: Any = importlib.import_module("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"torch {torch.__version__} on {device}, {torch.get_num_threads()} threads")
    ta, tb = torch.from_numpy(a), torch.from_numpy(b)
    contenders: Contenders = {BASELINE: lambda: (ta.to(device) @ tb.to(device)).cpu().numpy()}
    if device == "cpu":
        return contenders
    pa, pb, pd = (torch.empty(a.shape, pin_memory=True) for _ in range(3))

    def pinned(target: Array) -> Array:
        """Through pinned buffers that are reused, copying b while a is on the bus."""
        da = pa.copy_(ta).to(device, non_blocking=True)
        db = pb.copy_(tb).to(device, non_blocking=True)
        torch.from_numpy(target).copy_(pd.copy_(da @ db))
        return target

    contenders["torch pinned"] = lambda: pinned(np.empty_like(a))
    contenders["torch pinned, out="] = lambda: pinned(out)
    return contenders


def measure(contenders: Contenders, a: Array, b: Array, repeats: int) -> dict[str, list[float]]:
    """Milliseconds for each call, of which the first includes the setting up."""
    rows = np.linspace(0, len(a) - 1, CHECKED_ROWS).astype(int)
    expected = a[rows].astype(np.float64) @ b.astype(np.float64)
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            d = run()
            times[name].append((time.perf_counter() - start) * 1e3)
            error = np.abs(d[rows] - expected).max() / expected.std()
            if not error < TOLERANCE:
                sys.exit(f"{name}: the result is off by {error:.1e}")
            d[rows] = np.nan  # A buffer that is reused must be written again to pass.
            del d
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="a running daemon")
    parser.add_argument("--size", type=int, default=8192, help="m, n and k")
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((arguments.size,) * 2, dtype=np.float32) for _ in range(2))
    out = np.zeros_like(a)

    with contextlib.ExitStack() as stack:
        url = arguments.url or stack.enter_context(own_daemon())["ipc"]
        g = stack.enter_context(gemmd.connect(url))
        print(f"{arguments.size}^3 f32; gemmd on {g.info()['devices'][0]['name']}")
        contenders = torch_contenders(a, b, out)
        contenders["gemmd"] = lambda: g.matmul(a, b)
        contenders["gemmd, out="] = lambda: g.matmul(a, b, out=out)
        times = measure(contenders, a, b, arguments.repeats)

    baseline = statistics.median(times[BASELINE][1:])
    print(f"{'ms':<20}{'median':>9}{'least':>9}{'most':>9}{'first':>9}{'speed-up':>10}")
    for name, (first, *rest) in times.items():
        median = statistics.median(rest)
        cells = "".join(f"{ms:9.1f}" for ms in (median, min(rest), max(rest), first))
        print(f"{name:<20}{cells}{baseline / median:10.2f}")


if __name__ == "__main__":
    main()
