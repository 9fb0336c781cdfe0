"""Time complex products of tensors that are on the card, through gemmd and cuBLAS.

The contenders take turns in one run. Ours is a whole request; cuBLAS's is called by PyTorch.
"""

import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import gemmd
from own_daemon import own_daemon

torch: Any = importlib.import_module("torch")

SIDE, ROUNDS, CALLS = 8192, 5, 3
# The peer's routine, its type, and the most error relative to the norm of the result.
TYPES = (("CGEMM", torch.complex64, 1e-5), ("ZGEMM", torch.complex128, 1e-13))


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / CALLS


def compare(client: gemmd.Client, dtype: Any, tolerance: float) -> list[float]:
    """TFLOP/s, as 8mnk: ours, then the peer's."""
    a, b = (torch.randn(SIDE, SIDE, dtype=dtype, device="cuda") for _ in "ab")
    d = a @ b
    x, y = client.put(a.cpu().numpy()), client.put(b.cpu().numpy())
    error = torch.from_numpy(client.matmul(x, y)).cuda() - d
    if not error.norm() <= tolerance * d.norm():
        raise SystemExit(f"the results in {dtype} differ")
    calls = (lambda: client.matmul(x, y, keep="d"), lambda: torch.matmul(a, b, out=d))
    rounds = [[seconds(call) for call in calls] for _ in range(ROUNDS)]
    return [8e-12 * SIDE**3 / statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    print(f"{SIDE}^3 on {torch.cuda.get_device_name()}; TFLOP/s")
    with own_daemon("--backend", "cuda") as urls, gemmd.connect(urls["ipc"]) as client:
        for name, dtype, tolerance in TYPES:
            ours, peer = compare(client, dtype, tolerance)
            print(f"{name} {peer:5.1f}   ours {ours:5.1f}   ratio {ours / peer:.2f}")


if __name__ == "__main__":
    main()
