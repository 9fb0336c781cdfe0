"""A corpus that grows beside a stream of searches, and is then saved and loaded.

Needs gemmd in PATH and the Python client. The state directory is made in --folder, whose disk is
measured. Reads start with the files dropped from the page cache.
"""

import argparse
import concurrent.futures
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gemmd
from own_daemon import own_daemon

NEVER = "86400"
QUIET = ("--log-level", "error")
MB = 1e6
FORK = multiprocessing.get_context("fork")
stop = FORK.Event()


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spread(seconds: list[float]) -> str:
    p50, p99, most = 1e3 * np.percentile(seconds, [50, 99, 100])
    return f"{len(seconds)} calls, median {p50:.3f} ms, p99 {p99:.3f} ms, most {most:.1f} ms"


def search(url: str, query: NDArray[Any], most: int | None = None) -> list[float]:
    """The time of each search of all rows so far."""
    seconds: list[float] = []
    with gemmd.connect(url) as g:
        while len(seconds) < most if most else not stop.is_set():
            seconds.append(timed(lambda: g.matmul(query, g.tensor("corpus").T, top_k=10)))
    return seconds


def grow(url: str, rows: NDArray[Any], count: int) -> None:
    with concurrent.futures.ProcessPoolExecutor(1, FORK) as pool, gemmd.connect(url) as g:
        g.put(rows, "corpus")
        searches = pool.submit(search, url, rows[:1])
        try:
            appends = [timed(lambda: g.append("corpus", rows)) for _ in range(count - 1)]
        finally:
            stop.set()
        if len(g.tensor("corpus")) != count * len(rows):
            raise SystemExit("rows are missing")
        tenth = max(count // 10, 1)
        print(f"appends: {sum(appends):.2f} s; {spread(appends)}")
        print(f"  first tenth: {spread(appends[:tenth])}\n  last tenth: {spread(appends[-tenth:])}")
        print(f"searches beside them: {spread(searches.result())}")
    print(f"searches of all rows, alone: {spread(search(url, rows[:1], 20))}")


def sizes(state: Path) -> dict[Path, int]:
    return {path: path.stat().st_size for path in state.rglob("*.safetensors")}


def save(g: gemmd.Client, state: Path, what: str) -> None:
    before, seconds = sizes(state), timed(g.save)
    written = sum(size for path, size in sizes(state).items() if path not in before)
    print(f"saving {what}: {seconds * 1e3:.1f} ms, {written / MB:.3f} MB")


def uncache(state: Path) -> None:
    for path in sizes(state):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_all(state: Path) -> None:
    chunk = bytearray(4 << 20)
    for path in sizes(state):
        with path.open("rb", buffering=0) as file:
            while file.readinto(chunk):
                pass


def time_to_ready(*flags: str) -> float:
    began = time.perf_counter()
    with own_daemon(*QUIET, *flags):
        return time.perf_counter() - began


def load(state: Path, runs: int) -> None:
    reads, loads = [], []
    for _ in range(runs):
        uncache(state)
        reads.append(timed(lambda: read_all(state)))
        uncache(state)
        loads.append(time_to_ready("--state-dir", str(state)) - time_to_ready())
    total = sum(sizes(state).values()) / MB
    for what, seconds in (("plain reads", reads), ("loading", loads)):
        rates = [total / each for each in seconds]
        print(f"{what}: {statistics.median(rates):.0f} MB/s ({min(rates):.0f} to {max(rates):.0f})")
    shares = [reads[run] / loads[run] for run in range(runs)]
    least, middle, most = np.percentile(shares, [0, 50, 100])
    print(f"loading at {middle:.0%} of the disk's rate ({least:.0%} to {most:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--step", type=int, default=100, help="rows in each append")
    parser.add_argument("--columns", type=int, default=384)
    parser.add_argument("--dtype", default="float16")
    parser.add_argument("--runs", type=int, default=5, help="of loading")
    parser.add_argument("--folder", default=".")
    given = parser.parse_args()
    rows = np.random.default_rng(0).standard_normal((given.step, given.columns)).astype(given.dtype)
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        with own_daemon(*QUIET, "--state-dir", folder, "--save-interval", NEVER) as urls:
            grow(urls["ipc"], rows, given.rows // given.step)
            with gemmd.connect(urls["ipc"]) as g:
                save(g, Path(folder), "all")
                g.append("corpus", rows)
                save(g, Path(folder), "one more append")
        load(Path(folder), given.runs)


if __name__ == "__main__":
    main()
