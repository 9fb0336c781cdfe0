"""Time unmodified NumPy with and without libgemmd_blas.so, and cuBLASXt beside them.

Each contender is a process of its own. They take turns, and every turn's result is checked. The
gemmd and gemmctl are those in PATH. Parts: large (one f64 product), xt (cuBLASXt on the same),
sweep (many sizes at the default threshold) and crossover (the same, with every call sent).
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import blas_worker
import gemmd
from cublasxt import CublasXt
from own_daemon import own_daemon

PARTS = ["large", "xt", "sweep", "crossover"]
SQUARES = [8, 16, 32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072]
SKINNY = [(2048, 2048, 16), (2048, 2048, 256), (16, 4096, 4096), (256, 2048, 2048)]
SKINNY += [(32768, 128, 128), (128, 128, 32768)]
GRAMS = [(8, 8), (256, 256), (1024, 1024), (2048, 2048), (256, 16384)]
TURN_S = 1e-3
SHORT_S = 5e-3
LEAST_ROUNDS = 3
LEAST_SPEED_UP = 8
MOST_SLOWDOWN = 1.05


class Case(NamedTuple):
    dtype: str
    m: int
    n: int
    k: int
    gram: bool = False

    def __str__(self) -> str:
        return f"f{self.dtype[-2:]} {'syrk' if self.gram else 'gemm'} {self.m}x{self.n}x{self.k}"


class Worker:
    """A blas_worker.py or a SCRIPT like it, preloaded if it has a URL.

    It is stopped between turns, or its BLAS's idle threads would spin on the next one's cores.
    """

    def __init__(
        self, url: str | None = None, script: str = blas_worker.__file__, /, **variables: str
    ) -> None:
        launcher = ["gemmctl", "run", "--url", url, "--"] if url else []
        self.process = subprocess.Popen(
            [*launcher, sys.executable, "-B", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            text=True,
        )

    def time(self, case: tuple[object, ...], calls: int = 1) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps([*case, calls]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            sys.exit(f"a worker failed on {case}")
        self.process.send_signal(signal.SIGSTOP)
        return float(answer)

    def close(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


@contextlib.contextmanager
def closing_all(workers: dict[str, Worker]) -> Iterator[dict[str, Worker]]:
    try:
        yield workers
    finally:
        for worker in workers.values():
            worker.close()


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def large(urls: dict[str, str], case: Case, rounds: int) -> float:
    """Print the table, and return the seconds on ipc."""
    workers = {"numpy": Worker()} | {name: Worker(url) for name, url in urls.items()}
    times: dict[str, list[float]] = {name: [] for name in workers}
    with closing_all(workers):
        # The others take ten times as long as ipc, which can afford more turns.
        for name in ["numpy", "ipc", "tcp"] + ["numpy", "ipc", "ipc", "ipc", "tcp"] * rounds:
            times[name].append(workers[name].time(case))
    later = {name: median(seconds[1:]) for name, seconds in times.items()}
    print(f"\n{f'{case}, ms':<30}{'first':>9}{'median':>9}{'least':>9}{'most':>9}{'speed-up':>10}")
    for name, (first, *rest) in times.items():
        cells = "".join(f"{s * 1e3:9.1f}" for s in (first, later[name], min(rest), max(rest)))
        print(f"{name:<30}{cells}{later['numpy'] / later[name]:10.2f}")
    met = later["numpy"] >= LEAST_SPEED_UP * later["ipc"]
    print(f"ipc at least {LEAST_SPEED_UP} times as fast: {verdict(met)}")
    return later["ipc"]


def cublasxt(case: Case, ours_s: float | None) -> None:
    """Try each setting on an output that is already mapped, then repeat the best."""
    with contextlib.closing(CublasXt()) as xt:
        a, b = blas_worker.operands(*case)
        reused = np.ones_like(a)

        def once(setting: tuple[int, bool], d: blas_worker.Array = reused) -> float:
            xt.configure(*setting)
            start = time.perf_counter()
            xt.square_dgemm(a, b, d)
            seconds = time.perf_counter() - start
            blas_worker.check(a, b, d)
            return seconds

        print("\ncuBLASXt, ms")
        times = {}
        for setting in itertools.product([1024, 2048, 4096, 8192], [False, True]):
            times[setting] = min(once(setting), once(setting))
            print(f"block {setting[0]}, pinning {setting[1]:d}{times[setting] * 1e3:19.1f}")
        best = min(times, key=times.__getitem__)
        for name, seconds in (
            ("reused output", median(once(best) for _ in range(3))),
            ("new output, as NumPy's", median(once(best, np.empty_like(a)) for _ in range(3))),
        ):
            ratio = f"; {seconds / ours_s:.2f} times ipc's time" if ours_s else ""
            print(f"best, median with a {name}: {seconds * 1e3:.1f}{ratio}")


def sweep_cases(pattern: str) -> list[Case]:
    shapes = [(n, n, n, False) for n in SQUARES] + [(*shape, False) for shape in SKINNY]
    shapes += [(n, n, k, True) for n, k in GRAMS]
    cases = (Case(dtype, *shape) for dtype in ("float32", "float64") for shape in shapes)
    return [case for case in cases if re.search(pattern, str(case))]


def calls_per_turn(seconds: float) -> int:
    """A short call is repeated, which also has the worker warm up first."""
    return max(2, int(TURN_S / seconds)) if seconds < SHORT_S else 1


def take_turns(workers: dict[str, Worker], case: Case, budget_s: float) -> dict[str, list[float]]:
    """Each round starts with another worker."""
    calls = {name: calls_per_turn(worker.time(case)) for name, worker in workers.items()}
    times: dict[str, list[float]] = {name: [] for name in workers}
    order = list(workers)
    deadline = time.monotonic() + budget_s
    while len(times["numpy"]) < LEAST_ROUNDS or time.monotonic() < deadline:
        for name in order:
            times[name].append(workers[name].time(case, calls[name]))
            calls[name] = calls_per_turn(times[name][-1])
        order = order[1:] + order[:1]
    return times


def sweep(urls: dict[str, str], client: gemmd.Client, arguments: argparse.Namespace) -> None:
    workers = {"numpy": Worker(), "control": Worker()}
    judged = list(urls) if "sweep" in arguments.parts else []
    workers |= {name: Worker(urls[name]) for name in judged}
    if "crossover" in arguments.parts:
        workers |= {f"{name} all": Worker(urls[name], GEMMD_BLAS_MIN_FLOPS="0") for name in urls}
    others = list(workers)[1:]

    def is_sent(name: str, case: Case) -> bool:
        before = client.stats()["gemms"]
        workers[name].time(case)
        return bool(client.stats()["gemms"] > before)

    print("\nMedian of time over plain NumPy's. The control is plain NumPy again; * was sent.")
    print(f"{'':<26}{'rounds':>6}{'numpy us':>11}" + "".join(f"{name:>9} " for name in others))
    worst = dict.fromkeys(["control", *judged], (0.0, ""))
    with closing_all(workers):
        for case in sweep_cases(arguments.only):
            times = take_turns(workers, case, arguments.case_seconds)
            sent = {name for name in others[1:] if is_sent(name, case)}
            row = f"{case!s:<26}{len(times['numpy']):6}{median(times['numpy']) * 1e6:11.2f}"
            for name in others:
                ratio = median(
                    t / base for t, base in zip(times[name], times["numpy"], strict=True)
                )
                row += f"{ratio:9.2f}{'*' if name in sent else ' '}"
                if name in worst:
                    worst[name] = max(worst[name], (ratio, str(case)))
            print(row, flush=True)
    for name, (ratio, where) in worst.items():
        target = f"; at most {MOST_SLOWDOWN}: {verdict(ratio <= MOST_SLOWDOWN)}"
        print(f"worst for {name}: {ratio:.3f} at {where}{target if name in judged else ''}")


def main() -> None:
    parser = argparse.ArgumentParser(prog=Path(__file__).name, description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help="default: all")
    parser.add_argument("--size", type=int, default=8192, help="m, n and k for large and xt")
    parser.add_argument("--rounds", type=int, default=2, help="for large, after the first calls")
    parser.add_argument("--only", default="", metavar="REGEX", help="such as 'f64 gemm (8|16)x'")
    parser.add_argument("--case-seconds", type=float, default=0.25, help="for each row of a sweep")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"'{unknown.pop()}' is not one of {' '.join(PARTS)}")
    if min(arguments.size - 1, arguments.rounds) < 1 or not sweep_cases(arguments.only):
        parser.error("--size, --rounds or --only leaves nothing to time")

    case = Case("float64", arguments.size, arguments.size, arguments.size)
    with own_daemon() as urls, gemmd.connect(urls["ipc"]) as client:
        device = client.info()["devices"][0]["name"]
        print(f"NumPy {np.__version__} on {len(os.sched_getaffinity(0))} cores; gemmd on {device}")
        ours_s = large(urls, case, arguments.rounds) if "large" in arguments.parts else None
        if {"sweep", "crossover"} & set(arguments.parts):
            sweep(urls, client, arguments)
    if "xt" in arguments.parts:
        try:
            cublasxt(case, ours_s)
        except OSError as error:
            sys.exit(f"cuBLASXt cannot run: {error}")


if __name__ == "__main__":
    main()
