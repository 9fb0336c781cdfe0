"""Complex tensors on the wire, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from wire import DTYPES, array, tensor

UNIT_ROUNDOFF = {"c64": 2.0**-24, "c128": 2.0**-53}


def whole(rng, shape, dtype):
    """Small whole numbers, whose sums of products are exact."""
    re, im = rng.integers(0 if dtype == "u8" else -4, 5, (2, *shape))
    return (re + 1j * im if dtype[0] == "c" else re).astype(DTYPES[dtype])


def disguised(rng, values):
    """A tensor that stands for VALUES, but is stored in some other way."""
    fields = {"conjugate": bool(rng.integers(2))}
    stored = values.conj() if fields["conjugate"] else values
    way = rng.integers(3) if values.ndim >= 2 and values.size else 0
    if way == 1:
        return tensor(stored.swapaxes(-1, -2), transpose=True, **fields)
    if way == 2:
        spread = np.zeros((*values.shape[:-1], 2 * values.shape[-1] + 1), values.dtype)
        spread[..., :-1:2] = stored
        strides = [step // values.itemsize for step in spread[..., :-1:2].strides]
        return tensor(spread, **fields) | {"shape": list(values.shape), "strides": strides}
    return tensor(stored, **fields)


def result(client, request):
    reply = client.call(request)
    assert reply["ok"], reply
    return array(reply["d" if request["op"] == "gemm" else "tensor"])


def pair(number):
    return [number.real, number.imag]


@pytest.mark.parametrize("seed", range(4))
def test_drawn_products_are_exact(client, seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        m, n, k = (
            int(rng.choice([0, 1, 1, 2, 5, 17, 70, 131], p=[0.02] + [0.14] * 7)) for _ in "mnk"
        )
        batch_a, batch_b = ([(), (), (3,), (2, 1), (2, 3)][rng.integers(5)] for _ in "ab")
        types = rng.choice(["c64", "c64", "c128", "c128", "f32", "f64", "f16", "i8"], 2)
        a = whole(rng, (*batch_a, m, k) if rng.integers(6) else (k,), types[0])
        b = whole(rng, (*batch_b, k, n) if rng.integers(6) else (k,), types[1])
        alpha = complex(rng.choice([1, 1, 2, 0, 1j, 2 - 3j]))
        sums = a.astype(complex) @ b.astype(complex)
        out = {"dtype": str(rng.choice(["c64", "c128"])), "layout": str(rng.choice(["row", "col"]))}
        request = {"op": "gemm", "a": disguised(rng, a), "b": disguised(rng, b), "out": out}
        request["alpha"] = pair(alpha) if rng.integers(2) else disguised(rng, np.array(alpha))
        want = alpha * sums
        for key in ("scale_a", "c", "bias"):
            if rng.integers(3):
                continue
            shape = sums.shape if rng.integers(2) or a.ndim < 2 or b.ndim < 2 else (1, n)
            term = whole(rng, shape, rng.choice(["c64", "c128", "f32", "u8"]))
            request[key] = disguised(rng, term)
            beta = complex(rng.choice([1, -2, 1 + 1j])) if key == "c" else 1
            request |= {"beta": pair(beta)} if key == "c" else {}
            want = want * term if key == "scale_a" else want + beta * term
        assert_array_equal(result(client, request), want)


@pytest.mark.parametrize("dtype", UNIT_ROUNDOFF)
@pytest.mark.parametrize("k", [3, 3000])
def test_each_part_keeps_the_error_bound(client, dtype, k):
    rng = np.random.default_rng(k)
    a, b = (
        (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(DTYPES[dtype])
        for shape in [(33, k), (k, 29)]
    )
    error = result(client, {"op": "gemm", "a": tensor(a), "b": tensor(b)}) - (
        a.astype(np.clongdouble) @ b.astype(np.clongdouble)
    )
    bound = (2 * k + 4) * 2 * UNIT_ROUNDOFF[dtype] * (abs(a).astype(float) @ abs(b))
    assert (np.maximum(abs(error.real), abs(error.imag)) <= bound).all()
    assert abs(error).max() > 0


@pytest.mark.parametrize(("dtype", "layout"), itertools.product(UNIT_ROUNDOFF, ["row", "col"]))
def test_long_products_in_place(client, dtype, layout):
    rng = np.random.default_rng(1)
    a, b, c = (whole(rng, shape, dtype) for shape in [(1700, 60), (60, 1500), (1700, 1500)])
    assert client.call({"op": "put", "name": "c", "tensor": tensor(c)})["ok"]
    update = {"op": "gemm", "a": tensor(a.T, transpose=True), "b": tensor(b, conjugate=True)}
    update |= {"c": {"name": "c"}, "beta": [0, 2], "out": {"name": "c", "layout": layout}}
    assert client.call(update)["ok"]
    got = result(client, {"op": "get", "tensor": {"name": "c"}})
    assert_array_equal(got, a @ b.conj() + 2j * c)
    assert client.call({"op": "free", "name": "c"})["ok"]


@pytest.mark.parametrize(
    ("a", "b", "more", "dtype"),
    [
        ("c64", "c64", {}, "c64"),
        ("c64", "f16", {}, "c64"),
        ("f64", "c64", {}, "c128"),
        ("f32", "f32", {"alpha": [0, 1]}, "c64"),
        ("f32", "f32", {"alpha": [2, 0]}, "f32"),
        ("c64", "c64", {"bias": tensor([1j])}, "c128"),
        ("c128", "c128", {"c": tensor([1j], "c64")}, "c64"),
    ],
)
def test_default_type(client, a, b, more, dtype):
    request = {"op": "gemm", "a": tensor([[1]], a), "b": tensor([[1]], b)} | more
    assert client.call(request)["d"]["dtype"] == dtype


def test_fills_lists_and_random(client):
    fill = {"dtype": "c64", "shape": [2, 3], "fill": [1, -2]}
    listed = {"dtype": "c128", "shape": [3], "data": [1, 0, 0, 1, 2, 2]}
    reply = client.call({"op": "gemm", "a": fill, "b": listed, "out": {"as": "list"}})
    assert reply["d"]["data"] == [9, -3, 9, -3]
    for dtype, part in ("c64", "f32"), ("c128", "f64"):
        drawn = {"dtype": dtype, "shape": [5, 3], "random": {"seed": 7}}
        parts = result(client, {"op": "get", "tensor": drawn | {"dtype": part, "shape": [5, 6]}})
        want = parts.view(DTYPES[dtype])
        assert_array_equal(result(client, {"op": "get", "tensor": drawn}), want)
        flipped = drawn | {"transpose": True, "conjugate": True}
        assert_array_equal(result(client, {"op": "get", "tensor": flipped}), want.conj().T)


def test_residents_are_conjugated_appended_and_saved(start_daemon, tmp_path):
    z = np.array([[1 + 2j, complex(np.inf, -0.0)], [3j, 4]])
    daemon = start_daemon("--state-dir", str(tmp_path))
    with daemon.connect() as client:
        for request in (
            {"name": "z", "tensor": tensor(z[:1])},
            {"name": "z", "tensor": tensor(z[1:]), "append": True},
            {"name": "w", "tensor": {"name": "z", "conjugate": True}},
            {"name": "v", "tensor": tensor(z, "c64")},
        ):
            assert client.call({"op": "put"} | request)["ok"]
    daemon.stop()
    with start_daemon("--state-dir", str(tmp_path)).connect() as client:
        for name, want in ("z", z), ("w", z.conj()), ("v", z.astype("c8")):
            got = result(client, {"op": "get", "tensor": {"name": name}})
            assert got.tobytes() == want.tobytes()


def test_the_steps_of_a_batch_share_their_scratch(start_daemon):
    b = {"dtype": "c128", "shape": [256, 256], "fill": [0, 1]}
    step = {"op": "gemm", "a": b, "b": b, "out": {"name": "d"}}
    with start_daemon("--max-memory", "256M").connect() as client:
        assert client.call({"op": "batch", "requests": [step] * 100})["ok"]


Z = tensor([[1j]])
X = tensor([[1.0]])


@pytest.mark.parametrize(
    ("request_", "code", "field"),
    [
        ({"a": Z, "b": Z, "activation": "relu"}, "invalid", "activation"),
        ({"a": X, "b": X, "activation": "silu", "out": {"dtype": "c64"}}, "invalid", "activation"),
        ({"a": X, "b": X, "bias": Z, "top_k": 1}, "invalid", "top_k"),
        ({"a": X, "b": X, "alpha": [0, 1], "out": {"dtype": "f64"}}, "invalid", "out.dtype"),
        ({"a": Z, "b": Z, "alpha": [1, 2, 3]}, "invalid", "alpha"),
        ({"a": Z, "b": {"dtype": "f32", "shape": [1], "fill": [1, 1]}}, "invalid", "b.fill"),
        ({"a": Z, "b": {"dtype": "c64", "shape": [1], "data": [1]}}, "invalid", "b.data"),
        ({"op": "get", "tensor": Z, "out": {"dtype": "f32"}}, "invalid", "out.dtype"),
        ({"op": "conv2d", "x": tensor([[[[1j]]]]), "w": tensor([[[[1j]]]])}, "unsupported", "op"),
    ],
)
def test_refusals(client, request_, code, field):
    error = client.call({"op": "gemm"} | request_)["error"]
    assert (error["code"], error["field"]) == (code, field)
