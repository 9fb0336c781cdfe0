"""Time 4-bit weights and grouped products, through gemmd and PyTorch on the same GPU.

The contenders take turns in one run, and their results are checked. Ratios are PyTorch's time over
gemmd's. Each time is what one more product adds to a series, in gemmd a batch.
"""

import argparse
import itertools
import sys
from collections.abc import Callable
from typing import Any

import gemmd
import gemmd.torch
from timing import (
    Timer,
    added_us,
    ask,
    batch_timer,
    connect,
    device_timer,
    medians,
    parse_workloads,
    steady,
    torch,
)

BLOCK, ZERO = 128, 8
# In each series the weights of a layer are in more copies than L2 holds.
FEW_COPIES, MANY_COPIES = 4, 8
LAYER = 14336, 4096
# Experts, their n and k, and rows. The last two were not tuned on.
MIXTURES = [
    (8, 14336, 4096, 8192),
    (128, 1536, 2048, 32768),
    (128, 1536, 2048, 512),
    (64, 1408, 2048, 12288),
    (16, 6400, 4096, 64),
]
TOLERANCE = 2.0**-6  # Of the largest value. PyTorch rounds each weight to bf16.


def named(tensor: gemmd.Tensor, *, transpose: bool = False) -> dict[str, Any]:
    return {"name": tensor.name, "transpose": transpose}


def checked_kernel(g: gemmd.Client, step: dict[str, Any], expected: Any) -> str:
    kernel = str(ask(g, {**step, "out": {"name": "bench-weights"}})["kernel"])
    result = gemmd.torch.as_tensor(g.tensor("bench-weights")).cuda().float()
    g.free("bench-weights")
    if not (result - expected).abs().max() <= TOLERANCE * expected.abs().max():
        sys.exit(f"{kernel} differs from PyTorch")
    return kernel


def int4_line(g: gemmd.Client, rows: int, copies: list[tuple[Any, ...]], rounds: int) -> None:
    x = torch.randn((rows, LAYER[1]), device="cuda").bfloat16()
    held = g.put(x.cpu())
    steps = [
        {"op": "gemm", "a": named(held), "b": named(w, transpose=True), "out": {"name": "$d"}}
        for w, *_ in copies
    ]
    turns = itertools.cycle(copies)

    def theirs() -> Any:
        _, packed, parts = next(turns)
        return torch._weight_int4pack_mm(x, packed, BLOCK, parts)

    kernel = checked_kernel(g, steps[0], theirs())
    timers = {
        "torch": added_us(lambda count: device_timer(theirs, count), FEW_COPIES, MANY_COPIES),
        "gemmd": added_us(lambda count: batch_timer(g, steps[:count]), FEW_COPIES, MANY_COPIES),
    }
    peer, own = medians(timers, rounds).values()
    print(f"{rows:>5}{peer:10.1f}{own:10.1f}{peer / own:8.2f}  {kernel}", flush=True)


def int4(g: gemmd.Client, rounds: int) -> None:
    n, k = LAYER
    codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
    scales = torch.rand((n, k // BLOCK), device="cuda").bfloat16()
    zeros = torch.full(scales.shape, ZERO, dtype=torch.uint8)
    ours = gemmd.BlockScaled(
        (codes[:, ::2] | codes[:, 1::2] << 4).cpu(), scales.cpu(), zeros, block=(1, BLOCK), bits=4
    )
    packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
    parts = torch.stack([scales.T, torch.zeros_like(scales.T)], 2).contiguous()
    copies = [(g.put(ours), packed.clone(), parts.clone()) for _ in range(MANY_COPIES)]
    print(f"\nbf16 by u4 of {n} x {k}\n rows  torch us  gemmd us   ratio  kernel")
    for rows in (1, 2, 4, 8, 16, 64):
        int4_line(g, rows, copies, rounds)


def experts_line(g: gemmd.Client, mixture: tuple[int, int, int, int], rounds: int) -> None:
    """PyTorch's rows are sorted beforehand, and ours are not."""
    experts, n, k, rows = mixture
    w = torch.randn((experts, n, k), dtype=torch.bfloat16, device="cuda")
    x = torch.randn((rows, k), device="cuda").bfloat16()
    select = torch.randint(experts, (rows,), dtype=torch.int32, device="cuda")
    order = select.argsort()
    ends = select.bincount(minlength=experts).cumsum(0).int()
    sorted_x, held_x, held_w = x[order], g.put(x.cpu()), g.put(w.cpu())

    def theirs() -> Any:
        return torch._grouped_mm(sorted_x, w.mT, offs=ends)

    step = {
        "op": "gemm",
        "a": named(held_x),
        "b": named(held_w, transpose=True),
        "select": {"dtype": "i32", "shape": [rows], "data": select.cpu().numpy().tobytes()},
        "out": {"name": "$d"},
    }
    kernel = checked_kernel(g, step, theirs()[order.argsort()])

    def series(count: int) -> Callable[[], float]:
        return lambda: ask(g, {"op": "batch", "requests": [step] * count})["time_us"]["compute"]

    timers: dict[str, Timer] = {
        "torch": added_us(lambda count: device_timer(theirs, count), 1, 4),
        "gemmd": added_us(series, 1, 4),
        "alone": steady(series(1)),
    }
    peer, own, alone = medians(timers, rounds).values()
    cells = f"{peer:10.0f}{own:10.0f}{peer / own:8.2f}{alone:10.0f}{2e-6 * rows * n * k / own:9.0f}"
    print(f"{f'{experts} x [{n}, {k}]':<20}{rows:>6}{cells}  {kernel}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns; int4 takes five times that")
    arguments = parse_workloads(parser, "int4", "experts")

    torch.manual_seed(0)
    with connect(arguments.url) as g:
        print(f"torch {torch.__version__}; gemmd on {g.info()['devices'][0]['name']}")
        if "int4" in arguments.workloads:
            int4(g, 5 * arguments.rounds)
        if "experts" in arguments.workloads:
            print("\nbf16 experts          rows  torch us  gemmd us   ratio  alone us  TFLOP/s")
            for mixture in MIXTURES:
                experts_line(g, mixture, arguments.rounds)


if __name__ == "__main__":
    main()
