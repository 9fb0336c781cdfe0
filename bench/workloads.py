"""Time a top-k search and ResNet-50's convolutions, through gemmd and PyTorch on the same device.

The contenders take turns in one run, and their results are checked. Ratios are PyTorch's time over
gemmd's. Without --url the benchmark starts the gemmd that is in PATH.
"""

import argparse
import math
import re
import statistics
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gemmd
from timing import (
    DEVICE,
    MOST_UNREPLAYED_RUNS,
    NotReplayedError,
    Timer,
    added_us,
    ask,
    batch_timer,
    connect,
    device_timer,
    medians,
    parse_workloads,
    torch,
    wall_us,
)

Array = NDArray[Any]

QUERIES, WIDTH, HITS = 64, 384, 10
SEARCH_TARGET, CONV_TARGET = 1.0, 1.0
# Convolutions in a replayed unit. The daemon replays up to 0.3 ms, which six of any layer fit.
FEW_REPEATS, MANY_REPEATS = 2, 6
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
    depth = window * window * channels
    x = torch.randn((arguments.images, side, side, channels), device=DEVICE).half()
    w = (torch.randn((filters, window, window, channels), device=DEVICE) / depth**0.5).half()
    held = {"x": g.put(x.cpu()), "w": g.put(w.cpu())}
    x, w = x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2)  # These views are channels_last.
    geometry = {"stride": stride, "padding": window // 2}
    step = {"op": "conv2d", **{key: {"name": t.name} for key, t in held.items()}, **geometry}

    def theirs() -> Any:
        return torch.nn.functional.conv2d(x, w, **geometry)

    named = {**step, "out": {"name": "bench-workloads"}}

    def check(images: int) -> None:
        expected = theirs()[:images].permute(0, 2, 3, 1).float()
        result = g.get(g.tensor("bench-workloads")[:images])
        g.free("bench-workloads")
        error = (torch.from_numpy(result).to(DEVICE) - expected).abs().max()
        if not error <= TOLERANCE * expected.abs().max():
            sys.exit(f"{layer}: {reply['kernel']} is off by {error:.1e}")

    def replay_on_new_images() -> None:
        """No earlier run has left the right result behind."""
        for _ in range(MOST_UNREPLAYED_RUNS):
            x[:1].normal_()
            held["x"][:1] = x[:1].permute(0, 2, 3, 1).cpu().numpy()
            before = g.stats()["replays"]
            ask(g, {"op": "batch", "requests": [named] * FEW_REPEATS})
            if g.stats()["replays"] > before or DEVICE == "cpu":
                return
        raise NotReplayedError

    reply = ask(g, named)
    check(arguments.images)

    unnamed, counts = {**step, "out": {"name": "$d"}}, (FEW_REPEATS, MANY_REPEATS)
    timers = {
        "torch": added_us(lambda repeats: device_timer(theirs, repeats), *counts),
        "gemmd": added_us(lambda repeats: batch_timer(g, [unnamed] * repeats), *counts),
    }
    try:
        peer, own = medians(timers, arguments.rounds).values()
        replay_on_new_images()
        check(images=1)
    except NotReplayedError:
        print(f"{layer!s:<22}  NOT REPLAYED  {reply['kernel']}", flush=True)
        return math.nan
    tflops = 2e-6 * theirs().numel() * depth / own
    cells = f"{peer:10.1f}{own:10.1f}{peer / own:8.2f}{tflops:9.1f}"
    print(f"{layer!s:<22}{cells}  {reply['kernel']}", flush=True)
    return peer / own


def conv(arguments: argparse.Namespace) -> None:
    torch.backends.cudnn.benchmark = True
    print(f"\nResNet-50, {arguments.images} images, f16; cuDNN {torch.backends.cudnn.version()}")
    print(
        f"{'side:c>k window/stride':<22}{'torch us':>10}{'gemmd us':>10}{'ratio':>8}{'TFLOP/s':>9}"
        "  kernel"
    )
    layers = [layer for layer in resnet50_layers() if re.search(arguments.only, str(layer))]
    if not layers:
        sys.exit(f"no layer matches {arguments.only}")
    ratios = []
    for layer in layers:  # The graphs of earlier layers would keep a later one's out.
        with connect(arguments.url) as g:
            ratios.append(convolve(g, layer, arguments))
    mean = statistics.geometric_mean(ratios)
    if math.isnan(mean):
        sys.exit("the daemon did not replay every layer, so the sides cannot be compared")
    print(f"geometric mean of {len(layers)} layers: {mean:.2f} (target {CONV_TARGET})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help="of the corpus")
    parser.add_argument("--images", type=int, default=32, help="in each convolution")
    parser.add_argument("--rounds", type=int, default=7, help="turns; the search takes thrice that")
    parser.add_argument("--only", default="", metavar="REGEX", help="the layers to time")
    arguments = parse_workloads(parser, "search", "conv")

    torch.manual_seed(0)
    with connect(arguments.url) as g:
        print(f"torch {torch.__version__} on {DEVICE}; gemmd on {g.info()['devices'][0]['name']}")
        if "search" in arguments.workloads:
            search(g, arguments)
    if "conv" in arguments.workloads:
        conv(arguments)


if __name__ == "__main__":
    main()
