"""Time a top-k search and ResNet-50's convolutions, through gemmd and PyTorch on the same device.

The contenders take turns in one run, and their results are checked. Ratios are PyTorch's time over
gemmd's. Without --url the benchmark starts the gemmd that is in PATH.
"""

import argparse
import contextlib
import importlib
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gemmd
from own_daemon import own_daemon

torch: Any = importlib.import_module("torch")
Array = NDArray[Any]
# Runs once, and returns the microseconds that count.
Timer = Callable[[], float]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
QUERIES, WIDTH, HITS = 64, 384, 10
SEARCH_TARGET, CONV_TARGET = 1.0, 0.7
# Two roundings to f16 of nearly equal sums are one place apart at most, which is under 2^-10.
TOLERANCE = 2.0**-9


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    window: int = 1
    stride: int = 1

    def __str__(self) -> str:
        return (
            f"{self.side}:{self.channels}>{self.filters} {self.window}x{self.window}/{self.stride}"
        )


def resnet50_layers() -> list[Layer]:
    """The distinct layers after the stem, with the stride on the 3x3 as in torchvision."""
    layers, side, channels = [], 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        after = side // stride
        layers += [
            Layer(side, channels, width),
            Layer(side, width, width, 3, stride),
            Layer(after, width, 4 * width),
            Layer(side, channels, 4 * width, 1, stride),
            Layer(after, 4 * width, width),
            Layer(after, width, width, 3),
        ]
        side, channels = after, 4 * width
    return list(dict.fromkeys(layers))


def ask(g: gemmd.Client, request: dict[str, Any]) -> dict[str, Any]:
    """A whole reply: the client's methods leave out the kernel's name and the daemon's times."""
    return g._call(lambda exchange: exchange.call(request))


def wall_us(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def device_timer(run: Callable[[], object], repeats: int) -> Timer:
    """The time of RUN in PyTorch: on a GPU, from replaying a graph of REPEATS of them."""
    for _ in range(3):
        run()
    if DEVICE == "cpu":
        return lambda: wall_us(run)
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
        return float(start.elapsed_time(end)) * 1e3 / repeats

    return replay


def medians(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """Of ROUNDS turns each, after one that is not counted."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in timers}


def check_hits(name: str, scores: Any, values: Array, indices: Array) -> None:
    """Hits must be distinct, have their true SCORES, and equal the best that there are."""
    rows = torch.tensor(indices.astype(np.int64), device=DEVICE)
    truths = {"own scores": scores.gather(1, rows), "best scores": scores.topk(HITS).values}
    for what, truth in truths.items():
        if not np.allclose(values.astype(np.float32), truth.cpu().numpy(), TOLERANCE, 0):
            sys.exit(f"{name}: the hits differ from their {what}")
    if any(len(set(row)) != HITS for row in indices):
        sys.exit(f"{name}: a hit is repeated")


def exact_scores(queries: Array, blocks: Any) -> Any:
    left = torch.from_numpy(queries).to(DEVICE).float()
    return torch.cat([left @ block.to(DEVICE).float().T for block in blocks], 1)


def search(g: gemmd.Client, arguments: argparse.Namespace) -> None:
    rows = arguments.rows
    queries = np.random.default_rng(0).standard_normal((QUERIES, WIDTH)).astype(np.float16)
    resident = g.put(g.random((rows, WIDTH), "float16", seed=1, dist="gaussian"))
    # PyTorch gets a copy of the daemon's corpus, so that both are held to the same scores.
    corpus = torch.empty((rows, WIDTH), dtype=torch.float16, device=DEVICE)
    step = 1 << 18
    for begin in range(0, rows, step):
        corpus[begin : begin + step] = torch.from_numpy(g.get(resident[begin : begin + step]))

    pin = {"pin_memory": DEVICE == "cuda"}
    pinned = torch.empty(queries.shape, dtype=torch.float16, **pin).copy_(torch.from_numpy(queries))
    results = [torch.empty((QUERIES, HITS), dtype=t, **pin) for t in (torch.float16, torch.int64)]
    on_device = pinned.to(DEVICE)

    def theirs() -> list[Array]:
        best = (pinned.to(DEVICE, non_blocking=True) @ corpus.T).topk(HITS)
        for result, found in zip(results, best, strict=True):
            result.copy_(found, non_blocking=True)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return [result.numpy() for result in results]

    request = {
        "op": "gemm",
        "a": {"dtype": "f16", "shape": queries.shape, "data": queries.tobytes()},
        "b": {"name": resident.name, "transpose": True},
        "top_k": HITS,
    }

    def ours() -> tuple[Array, Array]:
        return g.matmul(queries, resident.T, top_k=HITS)

    scores = exact_scores(queries, corpus.split(step))
    check_hits("torch", scores, *theirs())
    check_hits("gemmd", scores, *ours())
    del scores
    timers: dict[str, Timer] = {
        "torch call": lambda: wall_us(theirs),
        "gemmd call": lambda: wall_us(ours),
        "torch device": device_timer(lambda: (on_device @ corpus.T).topk(HITS), 1),
        "gemmd device": lambda: ask(g, request)["time_us"]["compute"],
    }
    us = medians(timers, 3 * arguments.rounds)
    print(f"\n{QUERIES} queries, {rows} x {WIDTH} f16, top {HITS}: {ask(g, request)['kernel']}")
    print(
        f"{'us':<8}{'torch':>10}{'gemmd':>10}{'ratio':>8}   (target {SEARCH_TARGET} for the call)"
    )
    for span in ("call", "device"):
        peer, own = us[f"torch {span}"], us[f"gemmd {span}"]
        print(f"{span:<8}{peer:10.0f}{own:10.0f}{peer / own:8.2f}", flush=True)


def convolve(g: gemmd.Client, layer: Layer, arguments: argparse.Namespace) -> float:
    """Print the layer's line, and return its ratio."""
    side, channels, filters, window, stride = layer
    depth, repeats = window * window * channels, arguments.repeats
    x = torch.randn((arguments.images, side, side, channels), device=DEVICE).half()
    w = (torch.randn((filters, window, window, channels), device=DEVICE) / depth**0.5).half()
    held = {"x": g.put(x.cpu()), "w": g.put(w.cpu())}
    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)  # These views are channels_last.
    geometry = {"stride": stride, "padding": window // 2}
    step = {"op": "conv2d", **{key: {"name": t.name} for key, t in held.items()}, **geometry}
    batch = {"op": "batch", "requests": [{**step, "out": {"name": "$d"}}] * repeats}

    def theirs() -> Any:
        return torch.nn.functional.conv2d(x, w, **geometry)

    expected = theirs().permute(0, 2, 3, 1).float()
    reply = ask(g, {**step, "out": {"name": "bench-workloads"}})
    error = (torch.from_numpy(g.get("bench-workloads")).to(DEVICE) - expected).abs().max()
    g.free("bench-workloads")
    if not error <= TOLERANCE * expected.abs().max():
        sys.exit(f"{layer}: {reply['kernel']} is off by {error:.1e}")

    timers: dict[str, Timer] = {
        "torch": device_timer(theirs, repeats),
        "gemmd": lambda: ask(g, batch)["time_us"]["compute"] / repeats,
    }
    peer, own = medians(timers, arguments.rounds).values()
    tflops = 2e-6 * expected.numel() * depth / own
    cells = f"{peer:10.1f}{own:10.1f}{peer / own:8.2f}{tflops:9.1f}"
    print(f"{layer!s:<22}{cells}  {reply['kernel']}", flush=True)
    return peer / own


def conv(g: gemmd.Client, arguments: argparse.Namespace) -> None:
    torch.backends.cudnn.benchmark = True
    print(f"\nResNet-50, {arguments.images} images, f16; cuDNN {torch.backends.cudnn.version()}")
    print(
        f"{'side:c>k window/stride':<22}{'torch us':>10}{'gemmd us':>10}{'ratio':>8}{'TFLOP/s':>9}"
    )
    layers = [layer for layer in resnet50_layers() if re.search(arguments.only, str(layer))]
    if not layers:
        sys.exit(f"no layer matches {arguments.only}")
    mean = statistics.geometric_mean([convolve(g, layer, arguments) for layer in layers])
    print(f"geometric mean of {len(layers)} layers: {mean:.2f} (target {CONV_TARGET})")


def main() -> None:
    workloads = {"search": search, "conv": conv}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="search|conv", help="by default both")
    parser.add_argument("--url", help="a running daemon")
    parser.add_argument("--rows", type=int, default=4_000_000, help="of the corpus")
    parser.add_argument("--images", type=int, default=32, help="in each convolution")
    parser.add_argument("--repeats", type=int, default=100, help="convolutions in a batch or graph")
    parser.add_argument("--rounds", type=int, default=7, help="turns; the search takes thrice that")
    parser.add_argument("--only", default="", metavar="REGEX", help="the layers to time")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - workloads.keys():
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")

    torch.manual_seed(0)
    with contextlib.ExitStack() as stack:
        url = arguments.url or stack.enter_context(own_daemon())["ipc"]
        g = stack.enter_context(gemmd.connect(url))
        print(f"torch {torch.__version__} on {DEVICE}; gemmd on {g.info()['devices'][0]['name']}")
        for name in arguments.workloads or workloads:
            workloads[name](g, arguments)


if __name__ == "__main__":
    main()
