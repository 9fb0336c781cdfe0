"""Each source of a tensor and each destination of a result, seen through put and get."""

import itertools
import math

import numpy as np
import pytest

from wire import DTYPES, array, tensor

WIDTHS = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "e5m2": 1, "i8": 1, "u8": 1, "i32": 4}
X = np.arange(60, dtype=np.float32).reshape(5, 3, 4)


def call(client, op, **fields):
    reply = client.call({"op": op, **fields})
    assert reply["ok"], reply
    return reply


def get(client, described, **out):
    return call(client, "get", tensor=described, out=out)["tensor"]


def check(client, described, expected, **out):
    actual = array(get(client, described, **out))
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def random(shape, dtype="f32", **spec):
    return {"dtype": dtype, "shape": shape, "random": spec}


@pytest.fixture(autouse=True)
def _free_new_residents(client):
    def names():
        return {described["name"] for described in call(client, "list")["tensors"]}

    before = names()
    yield
    for name in names() - before:
        call(client, "free", name=name)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_any_bytes_come_back_bit_for_bit(client, dtype):
    data = np.arange(65536, dtype="<u2").tobytes()
    described = {"dtype": dtype, "shape": [len(data) // WIDTHS[dtype] // 64, 64]}
    reply = call(client, "put", name="x", tensor={**described, "data": data})
    assert reply["tensor"] == {**described, "name": "x"}
    assert get(client, reply["tensor"]) == {**described, "data": data}


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name[0] != "c"])
def test_lists_hold_what_bytes_do(client, dtype):
    if dtype[0] == "f":
        numbers = [0.1, -1 / 3, 2049, 1e-7, math.inf, -0.0]
    else:
        numbers = [int(np.iinfo(DTYPES[dtype]).min), 1.0, int(np.iinfo(DTYPES[dtype]).max)]
    packed = tensor(numbers, dtype)
    assert get(client, {**packed, "data": numbers}) == packed
    assert repr(get(client, packed, **{"as": "list"})["data"]) == repr(array(packed).tolist())


@pytest.mark.parametrize("strides", [[12, 4, 1], [1, 5, 15], [0, 7, 2], [0, 0, 0], [1, 1, 1]])
def test_strides_index_the_data(client, strides):
    expected = np.lib.stride_tricks.as_strided(X, X.shape, [4 * stride for stride in strides])
    just_enough = X.ravel()[: int(expected.max()) + 1]
    for data in [X.tobytes(), just_enough.tobytes(), just_enough.tolist()]:
        check(client, tensor(X, strides=strides, data=data), expected)
    check(client, tensor(X, strides=strides, transpose=True), expected.swapaxes(1, 2))


@pytest.mark.parametrize("shape", [[], [7], [3, 0], [2, 3, 4, 5]])
def test_fill_is_rounded_to_its_type(client, shape):
    filled = {"dtype": "f16", "shape": shape, "fill": 0.1}
    check(client, filled, np.full(shape, np.float16(0.1), np.float64), dtype="f64")


def test_out_layout_orders_the_data(client):
    assert get(client, tensor(X), layout="col") == tensor(
        X.swapaxes(1, 2), shape=list(X.shape), layout="col"
    )


def test_empty_tensors_may_have_vast_axes(client):
    empty = {"dtype": "f32", "shape": [2**29, 2**29, 0, 3], "data": b""}
    call(client, "put", name="x", tensor=empty)
    assert get(client, {"name": "x"}, **{"as": "list"}) == {**empty, "data": []}
    d = call(client, "gemm", a={"name": "x"}, b=tensor(X[0, :, :1]))["d"]
    assert d == {**empty, "shape": [2**29, 2**29, 0, 1]}


def philox_words(seed, count):
    """The first COUNT outputs of Philox4x32-10, with the call's number as its counter."""
    words = []
    for number in range(-(-count // 4)):
        state, key = [number, 0, 0, 0], [seed % 2**32, seed >> 32]
        for _ in range(10):
            high0, low0 = divmod(0xD2511F53 * state[0], 2**32)
            high1, low1 = divmod(0xCD9E8D57 * state[2], 2**32)
            state = [high1 ^ state[1] ^ key[0], low1, high0 ^ state[3] ^ key[1], low0]
            key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
        words += state
    return np.array(words[:count], np.uint32)


@pytest.mark.parametrize("seed", [0, 1, 2**64 - 1])
def test_uniform_is_philox(client, seed):
    u = philox_words(seed, 105).astype(np.float32) * np.float32(2**-32) + np.float32(2**-33)
    check(client, random([3, 5, 7], seed=seed), u.reshape(3, 5, 7))
    check(client, random([105], "f16", seed=seed), u.astype(np.float16))
    x = (8 * u.astype(np.float64) - 3).astype(np.float32)
    check(client, random([105], seed=seed, min=-3, max=5), x)
    check(client, random([105], seed=seed, min=-3, max=5, int_scale=2), np.trunc(x * 4) / 4)


@pytest.mark.parametrize(("dtype", "reach"), [("f32", 1.7e38), ("f64", 8.9e307)])
def test_the_widest_uniform_range_stays_finite(client, dtype, reach):
    x = array(get(client, random([1000], dtype, seed=3, min=-reach, max=reach))) / reach
    assert -1.001 < x.min() < -0.9
    assert 0.9 < x.max() < 1.001


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_gaussian_has_its_moments(client, dtype):
    x = array(get(client, random([40000], dtype, seed=3, dist="gaussian", mean=5, stddev=2)))
    assert x.mean() == pytest.approx(5, abs=0.05)
    assert x.std() == pytest.approx(2, abs=0.04)
    assert np.mean(abs(x - 5) < 2) == pytest.approx(0.6827, abs=0.01)


@pytest.mark.parametrize("dist", ["uniform", "gaussian"])
def test_random_depends_on_seed_and_index_alone(client, dist):
    x = array(get(client, random([35], seed=9, dist=dist))).reshape(5, 7)
    matrix = random([5, 7], seed=9, dist=dist)
    check(client, {**matrix, "layout": "col"}, x)
    check(client, {**matrix, "strides": [16, 2]}, x)
    check(client, {**matrix, "transpose": True}, x.T)
    d = call(client, "gemm", a=matrix, b=tensor(np.eye(7), "f32"))["d"]
    np.testing.assert_array_equal(array(d), x)


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("x", [X, X.reshape(5, 12)], ids=["batch", "matrix"])
def test_rows_are_read_and_written(client, x, layout):
    zeros = {"dtype": "f32", "shape": x.shape, "fill": 0, "layout": layout}
    call(client, "put", name="x", tensor=zeros)
    for begin, end in [(3, 5), (0, 1), (5, 5), (1, 3)]:
        reply = call(client, "put", name="x", row=begin, tensor=tensor(x[begin:end]))
        assert reply["tensor"]["shape"] == list(x.shape)
    for begin, end in itertools.combinations_with_replacement(range(6), 2):
        rows = {"name": "x", "rows": [begin, end]}
        check(client, rows, x[begin:end])
        check(client, {**rows, "transpose": True}, x[begin:end].swapaxes(-1, -2))


def test_rows_may_come_from_the_tensor_that_they_overwrite(client):
    x = np.arange(300 * 257, dtype=np.float32).reshape(300, 257)
    call(client, "put", name="x", tensor=tensor(x))
    call(client, "put", name="x", row=1, tensor={"name": "x", "rows": [0, 299]})
    check(client, {"name": "x"}, np.vstack([x[:1], x[:299]]))


def test_a_copy_is_independent_of_its_source(client):
    call(client, "put", name="x", tensor=tensor(X))
    call(client, "put", name="copy", tensor={"name": "x"})
    half = get(client, {"name": "x"}, name="half", dtype="f16")
    assert half == {"name": "half", "dtype": "f16", "shape": [5, 3, 4]}
    call(client, "put", name="x", row=0, tensor=tensor(-X))
    check(client, {"name": "x"}, -X)
    check(client, {"name": "copy"}, X)
    check(client, half, X)


def test_inputs_are_read_as_they_were_before_the_request(client):
    x = np.arange(16, dtype=np.float32).reshape(4, 4) % 3
    named = {"name": "x"}
    call(client, "put", name="x", tensor=tensor(x))
    for _ in range(2):
        flipped = {**named, "transpose": True}
        assert "data" not in call(client, "gemm", a=named, b=named, c=flipped, out=named)["d"]
        x = x @ x + x.T
    check(client, named, x)


def test_names_are_listed_rebound_and_freed(client):
    names = ["w", "W", "layer 0/é.weight", "n" * 255]
    for name in names:
        call(client, "put", name=name, tensor=tensor(X))
    call(client, "put", name="W", tensor=tensor([1], "u8"))
    call(client, "free", name="w")
    listed = {item.pop("name"): item for item in call(client, "list")["tensors"]}
    assert "w" not in listed
    assert listed["W"] == {"dtype": "u8", "shape": [1]}
    assert listed[names[2]] == listed[names[3]] == {"dtype": "f32", "shape": [5, 3, 4]}
