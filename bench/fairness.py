"""What one tenant gets while another floods the daemon, and how soon long work can be stopped.

Needs gemmd in PATH and msgpack. Each row has a daemon of its own, so none inherits another's work.
With --against, it compares a lone client's rates on two daemons instead.
"""

import argparse
import collections
import contextlib
import dataclasses
import fcntl
import functools
import gc
import math
import multiprocessing
import os
import signal
import socket
import statistics
import struct
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter as now
from typing import Any

import msgpack
import numpy as np

from own_daemon import own_daemon

Map = dict[str, Any]
FLOODER, VICTIM = "the-token-of-the-flooder", "the-token-of-the-victim"
FORK = multiprocessing.get_context("fork")
HEAD = struct.Struct(">BQI")
MIB = 1 << 20
PATIENCE_S = 1.0  # for an answer that is being measured
SETUP_S = 10.0  # for any other
PACE_S = 0.001
STOP_AFTER_MS = (40, 20, 10, 5, 2)
ROUNDS = 11
TARGET_P99_MS = {"cuda": 2, "cpu": 20}
TARGET_SHARE = 0.4
TARGET_RATIO = 0.98


class Refused(Exception):
    pass


def accepted(reply: Map) -> Map:
    if not reply["ok"]:
        raise Refused("{code}: {message}".format(**reply["error"]))
    return reply


class Link(socket.socket):
    """A connection that adds little to a round trip. A wait too long is a TimeoutError."""

    def __init__(self, url: str, token: str, patience_s: float | None = SETUP_S):
        super().__init__(socket.AF_UNIX)
        self.settimeout(patience_s)
        self.last_id = 1 << 31
        self.buffer = memoryview(bytearray(MIB))
        self.connect(url.removeprefix("ipc://"))
        self.sendall(b"\0SP\0\0\x30\0\0")
        self.read(8)
        self.hello = self.call({"op": "hello", "token": token})

    def read(self, count: int) -> memoryview:
        if count > len(self.buffer):
            self.buffer = memoryview(bytearray(count))
        rest = self.buffer[:count]
        while rest:
            if not (got := self.recv_into(rest)):
                raise ConnectionError("the daemon closed the connection")
            rest = rest[got:]
        return self.buffer[:count]

    def head(self, body: bytes) -> bytes:
        self.last_id += 1
        return HEAD.pack(1, 4 + len(body), self.last_id)

    def submit(self, body: bytes) -> int:
        for part in [self.head(body) + body] if len(body) < MIB else [self.head(body), body]:
            self.sendall(part)
        return self.last_id

    def receive(self) -> tuple[int, Map]:
        _, count, word = HEAD.unpack(self.read(HEAD.size))
        return word, msgpack.unpackb(self.read(count - 4))

    def answer(self) -> Map:
        return accepted(self.receive()[1])

    def call(self, request: Map) -> Map:
        self.submit(msgpack.packb(request))
        return self.answer()

    def attach(self, size: int) -> Any:
        with open(os.memfd_create("tensors", os.MFD_ALLOW_SEALING), "wb", buffering=0) as file:
            file.write(ones(size))
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            body = msgpack.packb({"op": "attach"})
            socket.send_fds(self, [self.head(body) + body], [file.fileno()])
        return self.answer()["region"]


@dataclasses.dataclass
class Work:
    request: Map
    residents: Map = dataclasses.field(default_factory=dict)
    connections: int = 1
    depth: int = 4  # requests in flight on each
    is_long: bool = True  # enough to be worth cancelling
    reads_slowly: bool = False
    shared_bytes: int = 0  # of the one region that a, b and out are in

    def install(self, link: Link) -> None:
        for name, tensor in self.residents.items():
            link.call({"op": "put", "name": name, "tensor": tensor})
        if self.shared_bytes:
            region = link.attach(self.shared_bytes)
            for key in ("a", "b", "out"):
                self.request[key]["region"] = region

    def bodies(self, connection: int = 0) -> list[bytes]:
        """One for each request in flight. Writers of one name would take turns."""
        if "name" not in (out := self.request.get("out", {})):
            return [msgpack.packb(self.request)] * self.depth
        names = (f"d{connection}.{slot}" for slot in range(self.depth))
        return [msgpack.packb(self.request | {"out": out | {"name": name}}) for name in names]


def ones(size: int) -> bytes:
    """About 1 in both bf16 and f32."""
    return b"\x80\x3f" * (size // 2)


class Catalogue:
    """The kinds of work, sized for a daemon. Each is made when it is asked for."""

    def __init__(self, hello: Map):
        self.backend, self.limits = hello["backend"], hello["limits"]
        self.dtype, self.itemsize = self.pick(("bf16", 2), ("f32", 4))
        long, short = self.pick((16384, 131072), (2048, 16384)), self.pick((4096, 2048), (256, 256))
        deep, side = self.pick((256, 1 << 23), (64, 1 << 20)), self.pick(8192, 1024)
        vector = {"dtype": self.dtype, "shape": [1 << 30], "fill": 1}
        self.floods: dict[str, Callable[[], Work]] = {
            "long": lambda: self.product(*long, depth=16),
            "connections": lambda: self.product(*long, connections=32, depth=1, is_long=False),
            "short": lambda: self.product(*short, connections=32, is_long=False),
            "slow-reader": self.slow_reader,
            "random": lambda: self.random(int(self.limits["max_random"] * self.pick(0.25, 0.9))),
            "dot": lambda: Work(self.kept(vector, vector)),
            "deep": lambda: self.product(*deep),
            "unsplit": lambda: self.product(*deep, options={"split_k": 1}),
            "k0": self.empty_products,
            "uploads": self.uploads,
            "search": self.search,
            "f64": lambda: self.product(*self.pick((16384, 16384), (2048, 8192)), dtype="f64"),
        }
        self.lone: dict[str, Callable[[], Work]] = {
            "small": lambda: self.inline(64, 64, 64),
            "large": lambda: self.product(side, side, depth=2),
            "inline": lambda: self.inline(*[self.pick(4096, 1024)] * 3),
            "shared": lambda: self.shared(side),
            "long": lambda: self.product(side, long[1], depth=1),
            "deep": lambda: self.product(*deep, depth=1),
            "dot": lambda: self.product(1, self.pick(1 << 28, 1 << 26), depth=1),
            "steps": self.steps,
            "random": lambda: self.random(self.pick(1024, 16) * MIB, depth=1),
        }

    def pick(self, on_gpu: Any, on_cpu: Any) -> Any:
        return on_gpu if self.backend == "cuda" else on_cpu

    def drawn(self, *shape: int, seed: int = 1) -> Map:
        return {"dtype": self.dtype, "shape": shape, "random": {"seed": seed, "min": -1}}

    def sent(self, *shape: int) -> Map:
        return {"dtype": self.dtype, "shape": shape, "data": ones(math.prod(shape) * self.itemsize)}

    def kept(self, a: Map, b: Map, dtype: str = "") -> Map:
        return {"op": "gemm", "a": a, "b": b, "out": {"name": "d", "dtype": dtype or self.dtype}}

    def product(
        self, side: int, k: int, *, dtype: str = "", options: Map | None = None, **how: Any
    ) -> Work:
        request = self.kept({"name": "a"}, {"name": "a", "transpose": True}, dtype)
        a = self.drawn(side, k) | {"dtype": dtype or self.dtype}
        return Work(request | (options or {}), {"a": a}, **how)

    def inline(self, m: int, n: int, k: int) -> Work:
        a, b = self.sent(m, k), self.sent(k, n)
        return Work({"op": "gemm", "a": a, "b": b, "out": {"dtype": self.dtype}}, depth=1)

    def shared(self, side: int) -> Work:
        size = side * side * self.itemsize
        a, b, d = ({"dtype": self.dtype, "shape": [side] * 2, "offset": i * size} for i in range(3))
        return Work({"op": "gemm", "a": a, "b": b, "out": d}, depth=1, shared_bytes=3 * size)

    def steps(self) -> Work:
        steps = [
            self.kept({"name": f"${i}" if i else "x"}, {"name": "w"})
            | {"out": {"name": f"${i + 1}", "dtype": self.dtype}}
            for i in range(200)
        ]
        w = {"dtype": self.dtype, "shape": [128, 128], "fill": 1 / 128}
        return Work({"op": "batch", "requests": steps}, {"x": self.drawn(8, 128), "w": w}, depth=1)

    def random(self, size: int, **how: Any) -> Work:
        side = math.isqrt(size // self.itemsize) // 256 * 256
        return Work(self.kept(self.drawn(64, side), self.drawn(side, side, seed=2)), **how)

    def empty_products(self) -> Work:
        count = self.pick(1 << 26, 1 << 22)
        return Work(self.kept(self.sent(count, 4, 0), self.sent(count, 0, 4)))

    def search(self) -> Work:
        queries, rows = self.pick((4096, 4_000_000), (1024, 100_000))
        request = self.kept({"name": "queries"}, {"name": "corpus", "transpose": True})
        residents = {"queries": self.drawn(queries, 384), "corpus": self.drawn(rows, 384, seed=2)}
        return Work(request | {"top_k": 10}, residents)

    def slow_reader(self) -> Work:
        """Together its connections ask for more than any default budget."""
        size = min(self.limits["max_reply"], 256 * MIB)
        a = {"dtype": "u8", "shape": [size // 1024, 1024], "fill": 1}
        request = {"op": "get", "tensor": {"name": "a"}}
        return Work(request, {"a": a}, connections=8, depth=16, is_long=False, reads_slowly=True)

    def uploads(self) -> Work:
        size = min(self.limits["max_message"] // 2, self.pick(256, 64) * MIB)
        request = {"op": "put", "name": "a", "tensor": self.sent(size // self.itemsize)}
        return Work(request, connections=4, depth=2, is_long=False)


class Flood:
    """Processes that keep WORK in flight, one for each connection."""

    def __init__(self, url: str, work: Work):
        self.url, self.work = url, work
        self.done = FORK.RawArray("q", work.connections)
        self.failed = FORK.RawArray("q", work.connections)
        self.failure = FORK.RawArray("c", 160)
        self.ready = FORK.Barrier(work.connections + 1)

    def keep_busy(self, index: int) -> None:
        link, bodies = Link(self.url, FLOODER, None), self.work.bodies(index)
        self.ready.wait(SETUP_S)
        flying = {link.submit(body): body for body in bodies}
        while self.work.reads_slowly:
            self.done[index] += len(link.read(MIB // 16))
            time.sleep(0.05)
        while True:
            word, reply = link.receive()
            try:
                accepted(reply)
                self.done[index] += 1
            except Refused as error:
                self.fail(index, error)
            body = flying.pop(word)
            flying[link.submit(body)] = body

    def fail(self, index: int, error: Exception) -> None:
        self.failed[index] += 1
        self.failure.value = str(error).encode()[: len(self.failure)]

    def run(self, index: int) -> None:
        try:
            self.keep_busy(index)
        except (OSError, Refused) as error:
            self.fail(index, error)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for index in range(self.work.connections):
                process = FORK.Process(target=self.run, args=[index])
                process.start()
                stack.callback(process.kill)
            self.ready.wait(SETUP_S)
            self.began = now()
            time.sleep(0.2)
            yield

    def summary(self) -> str:
        done = f"{sum(self.done) / MIB:.1f} MiB" if self.work.reads_slowly else sum(self.done)
        text = f"{done} in {now() - self.began:.1f} s"
        if any(self.failed):
            text += f", {sum(self.failed)} FAILED, {self.failure.value.decode(errors='replace')}"
        return text


def round_trips(link: Link, body: bytes, seconds: float, most: float = math.inf) -> list[float]:
    """Milliseconds. One that is not answered is the last, and is infinite."""
    times: list[float] = []
    end = now() + seconds
    try:
        while (began := now()) < end and len(times) < most:
            link.submit(body)
            link.answer()
            times.append(1e3 * (now() - began))
            time.sleep(max(began + PACE_S - now(), 0))
    except TimeoutError:
        times.append(math.inf)
    return times


def rate(link: Link, bodies: Sequence[bytes], seconds: float) -> float:
    """Answers per second. Those still in flight after SECONDS are waited for, and count."""
    began, count = now(), 0
    with contextlib.suppress(TimeoutError):
        flying = {link.submit(body): body for body in bodies}
        while flying:
            word, reply = link.receive()
            accepted(reply)
            body, count = flying.pop(word), count + 1
            if now() - began < seconds:
                flying[link.submit(body)] = body
    return count / (now() - began)


def cancel(link: Link, request: Map, after_ms: int) -> tuple[float, Map]:
    """When the answer was due, and what it was."""
    target = link.submit(msgpack.packb(request))
    time.sleep(after_ms / 1e3)
    due = now()
    link.submit(msgpack.packb({"op": "cancel", "id": target}))
    while (answer := link.receive())[0] != target:
        accepted(answer[1])
    return due, answer[1]


def expire(link: Link, request: Map, after_ms: int) -> tuple[float, Map]:
    due = now() + after_ms / 1e3
    target = link.submit(msgpack.packb(request | {"deadline_ms": after_ms}))
    while (answer := link.receive())[0] != target:
        pass
    return due, answer[1]


def lateness(url: str, work: Work, stop: Callable[[Link, Map, int], tuple[float, Map]]) -> str:
    """An outcome of `ok` means that the work ended before it was stopped."""
    late_ms, outcomes = [], collections.Counter[str]()
    try:
        for after_ms in STOP_AFTER_MS:
            with Link(url, FLOODER, PATIENCE_S) as link:
                due, reply = stop(link, work.request, after_ms)
                late_ms.append(max(1e3 * (now() - due), 0))
            outcomes[reply.get("error", {}).get("code", "ok")] += 1
            if sum(late_ms) > 1e3 * PATIENCE_S:
                break
    except TimeoutError:
        return f"no answer in {PATIENCE_S:.0f} s"
    except (Refused, ValueError) as error:
        return f"FAILED: {error}"[:44]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    return f"{statistics.median(late_ms):7.2f} {max(late_ms):7.2f}  {counts}"


def mark(is_met: bool) -> str:
    return " " if is_met else "!"


class Bench:
    def __init__(self, backend: str, seconds: float, token_file: str):
        self.flags = ("--backend", backend, "--token-file", token_file, "--log-level", "error")
        self.seconds, self.rate_alone = seconds, math.nan
        with self.daemon() as url, Link(url, VICTIM) as link:
            self.works = Catalogue(link.hello)
            print(link.hello["devices"][0]["name"])

    @contextlib.contextmanager
    def daemon(self, program: str = "gemmd") -> Iterator[str]:
        with own_daemon(*self.flags, program=program, stop=signal.SIGKILL) as urls:
            yield urls["ipc"]

    def beside(self, name: str) -> str:
        small, large = self.works.lone["small"](), self.works.lone["large"]()
        bulky = self.works.inline(4 * MIB // 64 // self.works.itemsize, 64, 64)
        with self.daemon() as url, contextlib.ExitStack() as stack:
            links = [stack.enter_context(Link(url, VICTIM)) for _ in range(3)]
            for link, work in zip(links, (small, bulky, large), strict=True):
                work.install(link)
                rate(link, work.bodies(), 0.05)
                link.settimeout(PATIENCE_S)
            flood = Flood(url, self.works.floods[name]()) if name != "none" else None
            if flood:
                flood.work.install(stack.enter_context(Link(url, FLOODER)))
                stack.enter_context(flood.running())
            times = sorted(round_trips(links[0], small.bodies()[0], self.seconds))
            bulky_ms = max(round_trips(links[1], bulky.bodies()[0], self.seconds / 6, 5))
            large_rate = rate(links[2], large.bodies(), self.seconds * 2 / 3)
            flooded = flood.summary() if flood else ""
        if not flood:
            self.rate_alone = large_rate
        p50, p99 = (times[int(part * len(times))] for part in (0.5, 0.99))
        is_quick = p99 < TARGET_P99_MS[self.works.backend] and times[-1] < math.inf
        share = large_rate / self.rate_alone
        return (
            f"{len(times):6} {p50:7.2f} {p99:7.2f}{mark(is_quick)}{times[-1]:7.1f} "
            f"{large_rate:8.1f} {share:5.0%}{mark(share >= TARGET_SHARE)} "
            f"{bulky_ms:7.1f}{mark(bulky_ms < math.inf)} {flooded}"
        )

    def stopping(self, work: Work) -> str:
        with self.daemon() as url, Link(url, FLOODER) as link:
            work.install(link)
            return f"{lateness(url, work, expire):44} {lateness(url, work, cancel)}"

    def against(self, name: str, other: str) -> str:
        work = self.works.lone[name]()
        with contextlib.ExitStack() as stack:
            sides = []
            for program in ("gemmd", other):
                link = stack.enter_context(Link(stack.enter_context(self.daemon(program)), VICTIM))
                work.install(link)
                sides.append(functools.partial(rate, link, work.bodies(), self.seconds / 12))
                sides[-1]()
            rates = np.empty((ROUNDS, 2))
            for turn in range(ROUNDS):
                for side in (turn % 2, 1 - turn % 2):
                    rates[turn, side] = sides[side]()
        ours, theirs = np.median(rates, axis=0)
        low, ratio, high = np.percentile(rates[:, 0] / rates[:, 1], [25, 50, 75])
        is_met = ratio >= TARGET_RATIO
        return f"{ours:9.1f} {theirs:9.1f} {ratio:6.3f}{mark(is_met)} {low:.3f} to {high:.3f}"

    def row(self, name: str, measure: Callable[..., str], *arguments: Any) -> None:
        signal.alarm(int(2 * SETUP_S + 4 * self.seconds))
        try:
            text = measure(*arguments)
        except (Exception, SystemExit) as error:
            text = f"FAILED: {error!r}"
        signal.alarm(0)
        print(f"{name:12}{text}".rstrip(), flush=True)


def give_up(*_: object) -> None:
    raise RuntimeError("the row took too long")


def report_floods(bench: Bench, names: list[str]) -> None:
    print(f"Times are in ms, inf is no answer in {PATIENCE_S:.0f} s, and ! is a missed target.\n")
    print("             64^3 inline                    large resident   4 MiB  the flooder")
    print("flood        count     p50     p99    most      a s  share    most  completed")
    for name in ("none", *names):
        bench.row(name, bench.beside, name)
    print(f"\n{'':13}{'an answer after its deadline':45}after its cancel")
    print(f"{'work':13}{'median    most  outcomes':45}median    most  outcomes")
    for name in names:
        if (work := bench.works.floods[name]()).is_long:
            bench.row(name, bench.stopping, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--seconds", type=float, default=1.5, help="of small products in a row")
    parser.add_argument("--against", metavar="GEMMD", help="another daemon's program")
    parser.add_argument("rows", nargs="*", metavar="ROW", help="only these floods or kinds of work")
    given = parser.parse_args()
    gc.disable()
    signal.signal(signal.SIGALRM, give_up)
    with tempfile.NamedTemporaryFile("w") as tokens:
        print(f"flooder {FLOODER}\nvictim {VICTIM}", file=tokens, flush=True)
        bench = Bench(given.backend, given.seconds, tokens.name)
        known = list(bench.works.lone) if given.against else ["none", *bench.works.floods]
        if not set(given.rows) <= set(known):
            parser.error(f"the rows are {', '.join(known)}")
        names = [name for name in given.rows or known if name != "none"]
        if given.against:
            print("requests a s     ours    theirs  ratio  quartiles")
            for name in names:
                bench.row(name, bench.against, name, given.against)
        else:
            report_floods(bench, names)


if __name__ == "__main__":
    main()
