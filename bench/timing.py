"""Timing gemmd's requests and PyTorch's calls in turns, on one device."""

import argparse
import contextlib
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import gemmd
from own_daemon import own_daemon

torch: Any = importlib.import_module("torch")
# Runs once, and returns the microseconds that count.
Timer = Callable[[], float]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TURN_RUNS = 12
# A new task may wait about a thousand runs for a place in a full graph cache.
MOST_UNREPLAYED_RUNS = 1200


def parse_workloads(parser: argparse.ArgumentParser, *names: str) -> argparse.Namespace:
    """PARSER's arguments, with a daemon's `url` and the `workloads` to run among NAMES."""
    parser.add_argument("workloads", nargs="*", metavar="|".join(names), help="by default all")
    parser.add_argument("--url", help="a running daemon")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    arguments.workloads = arguments.workloads or names
    return arguments


@contextlib.contextmanager
def connect(url: str | None) -> Iterator[gemmd.Client]:
    with contextlib.ExitStack() as stack:
        url = url or stack.enter_context(own_daemon())["ipc"]
        yield stack.enter_context(gemmd.connect(url))


def ask(g: gemmd.Client, request: dict[str, Any]) -> dict[str, Any]:
    """A whole reply: the client's methods leave out the kernel's name and the daemon's times."""
    return g._call(lambda exchange: exchange.call(request))


def wall_us(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def device_timer(run: Callable[[], object], repeats: int) -> Timer:
    """The time of REPEATS of RUN in PyTorch: on a GPU, from replaying a graph of them."""
    for _ in range(3):
        run()
    if DEVICE == "cpu":
        return lambda: sum(wall_us(run) for _ in range(repeats))
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # The context torch.cuda.graph would also collect garbage, which takes longer than a layer.
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        for _ in range(repeats):
            run()
        graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def replay() -> float:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    return replay


class NotReplayedError(Exception):
    pass


def batch_timer(g: gemmd.Client, steps: list[dict[str, Any]]) -> Timer:
    """The daemon's time for a batch of STEPS: on a GPU, of a run that it replayed."""
    batch = {"op": "batch", "requests": steps}
    on_gpu = g.info()["backend"] == "cuda"

    def replay() -> float:
        before = g.stats()["replays"]
        for _ in range(MOST_UNREPLAYED_RUNS):
            us = ask(g, batch)["time_us"]["compute"]
            if not on_gpu or g.stats()["replays"] > before:
                return float(us)
        raise NotReplayedError

    return replay


def steady(timer: Timer) -> Timer:
    """The mean of the middle half of several runs in a row. That leaves out the first, which takes
    the card from the other side, and resolves less than the daemon's whole microseconds."""
    quarter = TURN_RUNS // 4
    return lambda: statistics.fmean(sorted(timer() for _ in range(TURN_RUNS))[quarter:-quarter])


def added_us(timer_of: Callable[[int], Timer], few: int, many: int) -> Timer:
    """What one more adds to a series, which leaves out the cost of starting it."""
    short, long = steady(timer_of(few)), steady(timer_of(many))
    return lambda: (long() - short()) / (many - few)


def medians(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Of ROUNDS turns each, after one that is not counted."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in timers}
