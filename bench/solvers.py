"""Time the dense solvers in f64, host to host on ipc: with libgemmd_blas.so, without, and by CuPy.

Each contender is a process of its own, and every result is checked. The gemmd and gemmctl are those
in PATH. Parts: routines (LAPACK and BLAS themselves, in Fortran's order), calls (whole NumPy and
SciPy calls on row-major arrays) and sweep (sizes around the thresholds). A row that fails, or finds
its part's time spent, says so, and the rest go on.
"""

import argparse
import contextlib
import io
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import gemmd
from blas_preload import MOST_SLOWDOWN, Worker, calls_per_turn, verdict
from own_daemon import own_daemon

SCRIPT = str(Path(__file__).with_name("solver_worker.py"))
SHARES = {"routines": 0.5, "calls": 0.22, "sweep": 0.28}  # of the time
ROUTINES = {"getrf": 8000, "potrf": 8000, "trsm": 8000, "geqrf": 4000, "geqrf+orgqr": 4000}
ROUTINES |= {"syevd": 4000, "zgemm": 4096}
CALLS = {"complex @": 4096, "qr": 3000, "eigh": 3000}
CALLS |= dict.fromkeys(["solve", "solve_triangular", "cholesky", "inv"], 6000)
# The first sizes that are sent by default come first, then smaller ones.
SWEEP = [("getrf", 2750), ("potrf", 2750), ("geqrf", 1700), ("syevd", 1100)]
SWEEP += [(name, n) for n in (8, 128) for name in ("getrf", "potrf", "syevd")]
SWEEP += [("getrf", 2000), ("potrf", 2000), ("geqrf", 1200), ("syevd", 750)]
LEAST_SPEED_UP = 2.5
TURN_LIMIT_S = 20
SWEEP_ROW_S, SWEEP_ROUNDS = 0.3, 7


class Row(NamedTuple):
    name: str
    n: int

    def __str__(self) -> str:
        return f"{self.name} {self.n}"


def time_out(*_: object) -> None:
    raise TimeoutError


class Contenders:
    """A worker that fails is replaced for the next row."""

    def __init__(self, url: str, client: gemmd.Client, seconds: float) -> None:
        self.starters: dict[str, Callable[[], Worker]] = {
            "cores": lambda: Worker(None, SCRIPT),
            "gemmd": lambda: Worker(url, SCRIPT),
            "cupy": lambda: Worker(None, SCRIPT, PEER="cupy"),
            "all": lambda: Worker(url, SCRIPT, GEMMD_BLAS_MIN_FLOPS="0"),
        }
        self.workers = {name: starter() for name, starter in self.starters.items()}
        self.client = client
        self.deadline = time.monotonic() + seconds
        self.failed: set[tuple[str, Row]] = set()
        self.was_sent = False  # the latest turn of "gemmd"

    def _requests(self) -> int:
        return int(self.client.stats()["requests"])

    def time(self, name: str, row: Row, calls: int = 1) -> float:
        """NaN on failure."""
        left_s = min(self.deadline - time.monotonic(), TURN_LIMIT_S)
        if left_s <= 0 or (name, row) in self.failed:
            return math.nan
        try:
            signal.setitimer(signal.ITIMER_REAL, left_s)
            before = self._requests()
            seconds = self.workers[name].time(row, calls)
            if name == "gemmd":  # Asking for the count is a request too.
                self.was_sent = self._requests() > before + 1
            return seconds
        except (SystemExit, OSError, gemmd.Error) as error:
            signal.setitimer(signal.ITIMER_REAL, 0)
            print(f"{name} failed on {row}: {error!r}")
            self.failed.add((name, row))
            self.workers[name].kill()
            self.workers[name] = self.starters[name]()
            return math.nan
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.kill()


def in_time(rows: list[Row], deadline: float) -> Iterator[Row]:
    for row in rows:
        if time.monotonic() < deadline:
            yield row
        else:
            print(f"{row!s:<24}no time left")


def compare(
    contenders: Contenders, rows: Iterator[Row], turns: dict[str, int], judge: bool
) -> None:
    """Each contender's best turn. The first may load a library or set up shared memory."""
    titles = ["first ms", "gemmd ms", "cores ms", "CuPy ms", "cores/", "CuPy/"]
    print(f"{'* was sent':<24}" + "".join(f"{title:>10}" for title in titles))
    for row in rows:
        times = {name: [contenders.time(name, row) for _ in range(turns[name])] for name in turns}
        ours, cores, cupy = (min(times[name]) for name in ("gemmd", "cores", "cupy"))
        cells = "".join(f"{s * 1e3:10.1f}" for s in (times["gemmd"][0], ours, cores, cupy))
        cells += f"{cores / ours:10.2f}{cupy / ours:10.2f}{'*' if contenders.was_sent else ' '}"
        met = cores >= LEAST_SPEED_UP * ours and cupy > ours
        print(f"{row!s:<24}{cells} {verdict(met) if judge else ''}")


def sweep(contenders: Contenders, rows: Iterator[Row]) -> None:
    print(f"{'* was sent':<24}{'rounds':>10}{'cores us':>12}{'default':>10}{'all sent':>10}")
    names = ["cores", "gemmd", "all"]
    worst = []
    for row in rows:
        first = {name: contenders.time(name, row) for name in names}
        calls = {name: calls_per_turn(seconds) for name, seconds in first.items()}
        rounds: list[dict[str, float]] = []
        deadline = time.monotonic() + SWEEP_ROW_S
        while len(rounds) < SWEEP_ROUNDS or time.monotonic() < deadline:
            calls["gemmd"] = calls["cores"]
            rounds.append({name: contenders.time(name, row, calls[name]) for name in names})
            calls = {name: calls_per_turn(seconds) for name, seconds in rounds[-1].items()}
        cores, ours, every = (min(r[name] for r in rounds) for name in names)
        ours, every = ours / cores, every / cores
        cells = f"{len(rounds):10}{cores * 1e6:12.1f}{ours:9.2f}"
        print(f"{row!s:<24}{cells}{'*' if contenders.was_sent else ' '}{every:10.2f}")
        worst.append((math.inf if math.isnan(ours) else ours, str(row)))
    if worst:
        ratio, where = max(worst)
        met = verdict(ratio <= MOST_SLOWDOWN)
        print(f"worst by default: {ratio:.3f} at {where}; at most {MOST_SLOWDOWN}: {met}")


def run_part(contenders: Contenders, part: str, divisor: int, deadline: float) -> None:
    sizes = {"routines": list(ROUTINES.items()), "calls": list(CALLS.items()), "sweep": SWEEP}
    rows = in_time([Row(name, max(n // divisor, 4)) for name, n in sizes[part]], deadline)
    if part == "routines":
        print(f"\nThe routine itself: ahead of CuPy, and {LEAST_SPEED_UP} times the cores?")
        compare(contenders, rows, {"gemmd": 4, "cores": 2, "cupy": 4}, judge=True)
    elif part == "calls":
        print("\nWhole calls, with their own copies")
        compare(contenders, rows, {"gemmd": 2, "cores": 1, "cupy": 2}, judge=False)
    else:
        print("\nBest time over that of the cores alone")
        sweep(contenders, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog=Path(__file__).name, description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SHARES], metavar="PART", help="default: all")
    parser.add_argument("--seconds", type=float, default=100, help="for all parts together")
    parser.add_argument("--divisor", type=int, default=1, help="of every size")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(SHARES):
        parser.error(f"'{unknown.pop()}' is not one of {' '.join(SHARES)}")
    if min(arguments.seconds, arguments.divisor) <= 0:
        parser.error("--seconds and --divisor must be positive")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGALRM, time_out)
    deadline = time.monotonic()
    share_s = arguments.seconds / sum(SHARES[part] for part in arguments.parts)
    with own_daemon(stop=signal.SIGKILL) as urls, gemmd.connect(urls["ipc"]) as client:
        device = client.info()["devices"][0]["name"]
        print(f"{len(os.sched_getaffinity(0))} cores; gemmd on {device}")
        left_s = deadline + arguments.seconds - time.monotonic()
        with contextlib.closing(Contenders(urls["ipc"], client, left_s)) as contenders:
            for part in arguments.parts:
                deadline += SHARES[part] * share_s
                run_part(contenders, part, arguments.divisor, deadline)


if __name__ == "__main__":
    main()
