"""Small products against one resident B may share a launch, which must change nobody's bits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wire
from traffic import pipeline

CLIENTS, REQUESTS = 4, 60


def product(rng, dtype, k, number):
    """Requests that differ in rows, and now and then in an epilogue that must keep them apart."""
    shape = (k,) if number % 7 == 0 else (1 + number % 9, k)
    if number % 3 == 0 or dtype in ("e4m3", "i8"):
        a = {"name": "merge/x", "rows": [number, number + 1 + number % 9]}
    else:
        a = wire.tensor(rng.standard_normal(shape).astype(np.float32), dtype)
    request = {
        "op": "gemm",
        "a": a,
        "b": {"name": "merge/w", "transpose": True},
        "bias": {"name": "merge/bias"},
        "activation": "gelu",
        "out": {"dtype": "f32"},
    }
    variants = [{"alpha": 2}, {"activation": "relu"}, {"bias": None}, {"out": {"dtype": "f16"}}]
    return request | (variants[number // 10 % 4] if number % 10 == 9 else {})


@pytest.mark.parametrize(
    ("dtype", "n", "k"),
    [
        ("bf16", 1024, 1024),
        ("f16", 136, 4104),
        ("f32", 264, 1100),
        ("e4m3", 264, 4112),
        ("i8", 264, 1040),
    ],
)
def test_replies_under_load_equal_replies_alone(daemon, client, dtype, n, k):
    shapes = {"merge/w": [n, k], "merge/bias": [n], "merge/x": [REQUESTS + 9, k]}
    for seed, (name, shape) in enumerate(shapes.items()):
        tensor = {"dtype": dtype, "shape": shape, "random": {"seed": seed, "dist": "gaussian"}}
        assert client.call({"op": "put", "name": name, "tensor": tensor})["ok"]
    rng = np.random.default_rng(k)
    loads = [[product(rng, dtype, k, i) for i in range(REQUESTS)] for _ in range(CLIENTS)]
    alone = [client.call(request) for load in loads for request in load]

    def send(load):
        with daemon.connect() as own:
            return pipeline(own, load)

    with ThreadPoolExecutor(CLIENTS) as pool:
        together = [reply for replies in pool.map(send, loads) for reply in replies]
    for name in shapes:
        client.call({"op": "free", "name": name})

    assert [reply["d"] for reply in together] == [reply["d"] for reply in alone]
    assert not any("merged" in reply["kernel"] for reply in alone)
    if daemon.backend == "cuda":
        assert any("merged" in reply["kernel"] for reply in together)


def test_products_that_cannot_merge_hold_up_none_that_can(daemon, client):
    for name, shape in {"merge/w": [512, 512], "merge/x": [128, 512]}.items():
        tensor = {"dtype": "bf16", "shape": shape, "random": {"seed": 1}}
        assert client.call({"op": "put", "name": name, "tensor": tensor})["ok"]
    tall = {"op": "gemm", "a": {"name": "merge/x"}, "b": {"name": "merge/w"}}
    loading, answered = threading.Barrier(CLIENTS + 1, timeout=60), threading.Event()

    def load(_):
        with daemon.connect() as own:
            for turn in range(200):
                pipeline(own, [tall] * 20)
                if turn == 0:
                    loading.wait()
                if answered.is_set():
                    return True
        return False

    with ThreadPoolExecutor(CLIENTS) as pool:
        outlasted = pool.map(load, range(CLIENTS))
        loading.wait()
        reply = client.call(tall | {"a": {"name": "merge/x", "rows": [0, 8]}})
        answered.set()
    assert reply["ok"]
    assert all(outlasted)
    for name in ("merge/w", "merge/x"):
        client.call({"op": "free", "name": name})
