"""Tokens a second and memory of worker processes that each decode with one language model.

They share its weights in gemmd, in bf16 or 4 bits; share them in host memory and compute on the
CPU; or have a copy each on the card, where as many run as fit. The weights are the same in every
case, and so must the logits be. The default shapes are Mistral 7B's.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gemmd
import gemmd.torch
from llama import GROUP, ZERO, Llama, Shapes, weights_of
from own_daemon import own_daemon

CONTENDERS = ["gemmd-bf16", "gemmd-u4", "card", "cpu"]
CORES = len(os.sched_getaffinity(0))
GIB = 1 << 30
CONTEXT_BYTES = GIB  # Room for a worker's CUDA context, cache and scratch.
TOLERANCE = 0.1  # Of the logits' norm. Rounding to bf16 in other places gives a few hundredths.

Build = Callable[[], Any]


def host_bytes(pid: int) -> int:
    """The memory of a process and its descendants, where a shared page counts once."""
    sizes = re.findall(r"(?m)^Pss: +(\d+)", Path(f"/proc/{pid}/smaps").read_text())
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, sizes)) * 1024 + sum(host_bytes(int(child)) for child in children)


def card_bytes(which: str) -> int:
    query = ["nvidia-smi", "--id=0", f"--query-gpu=memory.{which}", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query)) << 20


def with_weights(shapes: Shapes, device: str) -> Any:
    model = Llama(shapes, device)
    empty = model.state_dict()
    with ThreadPoolExecutor(CORES if device == "cpu" else 1) as pool:
        copies = pool.map(lambda x: weights_of(x.shape)[0].to(device, copy=True), empty.values())
        model.load_state_dict(dict(zip(empty, copies, strict=True)), assign=True)
    return model


def put_weights(g: gemmd.Client, shapes: Shapes, quantise: bool) -> None:
    """As in a GPTQ checkpoint, the embedding and the head are never quantised."""
    for name, empty in Llama(shapes).state_dict().items():
        value, stored, scales = weights_of(empty.shape)
        if quantise and not name.startswith(("embedding", "head")):
            zeros = np.full(scales.shape, ZERO, np.uint8)
            value = gemmd.BlockScaled(stored, scales, zeros, block=(1, GROUP), bits=4)
        g.put(value, name)


@contextlib.contextmanager
def prepared(contender: str, shapes: Shapes, backend: str) -> Iterator[Build]:
    """What gives a worker its model."""
    if contender == "card":
        yield functools.partial(with_weights, shapes, "cuda")
    elif contender == "cpu":
        model = with_weights(shapes, "cpu")
        yield lambda: model
    else:
        with own_daemon("--backend", backend) as urls:
            with gemmd.connect(urls["ipc"]) as g:
                put_weights(g, shapes, contender == "gemmd-u4")
            yield lambda: gemmd.torch.offload(Llama(shapes), gemmd.connect(urls["ipc"]))


def work(build: Build, threads: int, driver: Connection) -> None:
    """Send the first logits; decode for as long as DRIVER then says; send the rate; and wait."""
    torch.set_num_threads(threads)
    model = build()
    with torch.inference_mode():
        logits = model(1, 0)
        driver.send(logits.float().cpu().numpy())
        seconds, token = driver.recv(), int(logits.argmax())
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < seconds:
            count += 1
            token = int(model(token, count).argmax())
    driver.send(count / (time.perf_counter() - start))
    driver.recv()


@contextlib.contextmanager
def workers(build: Build, count: int, threads: int) -> Iterator[list[Connection]]:
    with contextlib.ExitStack() as stack:
        pipes = []
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                fork = multiprocessing.get_context("fork")
                process = fork.Process(target=work, args=(build, threads, theirs))
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            pipes.append(ours)
        yield pipes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 12])
    parser.add_argument("--seconds", type=float, default=2, help="of decoding, for each line")
    parser.add_argument("--limit", type=int, default=120, help="seconds until it gives up")
    parser.add_argument("--backend", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--shapes",
        type=int,
        nargs=6,
        default=[32, 4096, 14336, 8, 32000, 256],
        metavar=tuple(name.upper() for name in Shapes.__annotations__),
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("out of time: see --limit"))
    signal.alarm(arguments.limit)
    torch.set_num_threads(1)  # A pool of threads would not survive the forks.
    shapes, has_card = Shapes(*arguments.shapes), arguments.backend == "cuda"
    size = sum(weights_of(x.shape)[0].nbytes for x in Llama(shapes).state_dict().values())
    idle_host, idle_card = host_bytes(os.getpid()), has_card and card_bytes("used")
    copies = has_card and card_bytes("free") // (size + CONTEXT_BYTES)
    print(f"{shapes}: {size / GIB:.2f} GiB in bf16; {CORES} cores; torch {torch.__version__}")
    print("contender   workers  tokens/s     each  host GiB  card GiB  logits off by")

    expected, errors = None, []
    for contender in arguments.contenders:
        counts = arguments.workers
        if contender == "card":
            print(f"(copies that fit on the card: {copies:d})")
            counts = sorted({min(count, copies) for count in counts} - {0})
        with prepared(contender, shapes, arguments.backend) as build:
            for count in counts:
                threads = max(CORES // count, 1) if contender == "cpu" else 1
                with workers(build, count, threads) as pipes:
                    logits = np.array([pipe.recv() for pipe in pipes])
                    for pipe in pipes:
                        pipe.send(arguments.seconds)
                    rate = sum(pipe.recv() for pipe in pipes)
                    host = host_bytes(os.getpid()) - idle_host
                    card = has_card and card_bytes("used") - idle_card
                expected = logits[0] if expected is None else expected
                error = np.linalg.norm(logits - expected, axis=1).max() / np.linalg.norm(expected)
                errors.append(error)
                print(
                    f"{contender:<11} {count:7} {rate:9.1f} {rate / count:8.1f} {host / GIB:9.2f} "
                    f"{card / GIB:9.2f} {error:14.3f}",
                    flush=True,
                )
        del build  # It may hold the weights.
    if not all(error < TOLERANCE for error in errors):
        sys.exit("the contenders' logits differ")


if __name__ == "__main__":
    main()
