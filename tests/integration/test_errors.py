"""Each bad request gets its code, field and cause, and harms neither connection nor tensors."""

import math

import msgpack
import numpy as np
import pytest

from wire import array, tensor

W = np.arange(6, dtype=np.float32).reshape(2, 3)
NAME = "errors/w"


def fill(*shape, dtype="f32", **fields):
    return {"dtype": dtype, "shape": shape, "fill": 1, **fields}


def gemm(**fields):
    """A product that would replace the resident tensor, were it not for FIELDS."""
    return {"op": "gemm", "a": tensor(W), "b": fill(3, 4), "out": {"name": NAME}, **fields}


def with_a(**fields):
    return gemm(a={**tensor(W), **fields})


def named(**fields):
    return gemm(a={"name": NAME, **fields})


def random(**spec):
    return with_a(data=None, random={"seed": 1, **spec})


def put(**fields):
    return {"op": "put", "name": NAME, "tensor": fill(1, 3), **fields}


def pairs(*items):
    """A map that may repeat a key."""
    return msgpack.Packer().pack_map_pairs(items)


# Rows of (request, field, words of the message).
INVALID = [
    (b"", None, "empty"),
    (b'{"op": "hello"}', None, "not a MessagePack map"),
    (b"\xdd\xff\xff\xff\xff", None, "not a MessagePack map"),
    (b"\xdf\xff\xff\xff\xff", None, "ends in the middle"),
    (b"\x81\xa1a\xdd\xff\xff\xff\xff", "a", "ends in the middle"),
    (b"\x81\xa1a" + b"\x91" * 1000 + b"\x00", "a", "too deeply"),
    (msgpack.packb({"op": "hello"}) * 2, None, "after its map"),
    (with_a(data=msgpack.ExtType(1, b"x")), "a.data", "extension"),
    ({}, "op", "missing"),
    ({"OP": "hello"}, "op", "missing"),
    ({"op": 1}, "op", "must be a string"),
    ({"op": "matmul"}, "op", '"matmul" is not one of hello, gemm'),
    ({"op": "hello", 1: 2}, None, "key that is a number"),
    ({"op": "stats", "name": "x"}, "name", "unknown key"),
    (pairs(("op", "hello"), ("op", "stats")), "op", "twice"),
    (pairs(*gemm(alpha=None).items(), ("alpha", 2)), "alpha", "twice"),
    (gemm(aplha=None), "aplha", "unknown key; known here: a, b"),
    (gemm(Alpha=2), "Alpha", "unknown key"),
    (gemm(**{"é" * 1000: 2}), "é" * 20 + "...", "unknown key"),
    (b"\x82\xa2op\xa5hello\xa3\x1b\xff\n\x00", r"\x1b\xff\x0a", "unknown key"),
    (with_a(shaep=[1]), "a.shaep", "unknown key"),
    (random(sede=1), "a.random.sede", "unknown key"),
    (gemm(out={"type": "f32"}), "out.type", "unknown key"),
    (gemm(b=None), "b", "missing"),
    (gemm(a=[[1]]), "a", "must be a map, not a list"),
    (gemm(bias=1), "bias", "must be a map, not a number"),
    (with_a(dtype=None), "a.dtype", "missing"),
    (with_a(dtype="int64"), "a.dtype", '"int64" is not one of f64, f32'),
    (with_a(dtype="f32\0"), "a.dtype", r'"f32\x00" is not'),
    (with_a(shape=None), "a.shape", "missing"),
    (with_a(shape=6), "a.shape", "must be a list"),
    (with_a(shape=[2, -3]), "a.shape", "-3"),
    (with_a(shape=[2, 3.5]), "a.shape", "3.5"),
    (with_a(shape=[2, math.nan]), "a.shape", "nan"),
    (with_a(shape=[2, True]), "a.shape", "a boolean"),
    (with_a(layout="nchw"), "a.layout", "row, col, nhwc"),
    (with_a(layout="nhwc"), "a.layout", "needs 4 axes"),
    (with_a(transpose="no"), "a.transpose", "true or false"),
    (with_a(strides=[1]), "a.strides", "2 axes"),
    (with_a(strides=[-3, 1]), "a.strides", "-3"),
    (with_a(strides=[4, 1]), "a.data", "with these strides needs 28"),
    (with_a(strides=[2**62, 2**63]), "a.data", "with these strides"),
    (with_a(data=bytes(23)), "a.data", "23 bytes, but 2x3 f32 needs 24"),
    (with_a(data=bytes(28)), "a.data", "28 bytes"),
    (with_a(data=[1] * 7), "a.data", "7 numbers, but 2x3 f32 needs 6"),
    (with_a(data="x" * 24), "a.data", "not a string"),
    (with_a(data=W.tolist()), "a.data", "flat list"),
    (with_a(data=[1, 2, 3, 4, 5, None]), "a.data", "item 5 is nil"),
    (with_a(dtype="i8", data=[1, 2, 3, 4, 5, 128]), "a.data", "128 as item 5"),
    (with_a(dtype="u8", data=None, fill=0.5), "a.fill", "u8 cannot hold"),
    (with_a(data=None), "a", "needs one of data"),
    (with_a(fill=1), "a", "both data and fill"),
    (with_a(rows=[0, 1]), "a.rows", "only to a named tensor"),
    (random(seed=None), "a.random.seed", "missing"),
    (random(seed=-1), "a.random.seed", "-1"),
    (random(dist="poisson"), "a.random.dist", "uniform, gaussian"),
    (random(mean=1), "a.random.mean", 'dist "uniform"'),
    (random(dist="gaussian", max=1), "a.random.max", 'dist "gaussian"'),
    (random(min=2), "a.random.max", "less than min"),
    (random(max=math.inf), "a.random.max", "finite"),
    (random(dist="gaussian", stddev=-1), "a.random.stddev", "negative"),
    (random(min=-3e38, max=3e38), "a.random", "too wide for f32"),
    (random(min=1e39, max=1e39), "a.random", "too wide for f32"),
    (random(dist="gaussian", mean=-1e39), "a.random", "too wide for f32"),
    (random(dist="gaussian", stddev=1e39), "a.random", "too wide for f32"),
    (
        with_a(dtype="f64", data=None, random={"seed": 1, "min": -1e308, "max": 1e308}),
        "a.random",
        "too wide for f64",
    ),
    (random(int_scale=2**32), "a.random.int_scale", "at most 64"),
    (named(name=""), "a.name", "1 to 255 bytes"),
    (named(name="n" * 256), "a.name", "1 to 255 bytes"),
    (named(name=NAME + "\0"), "a.name", "control characters"),
    (named(name="$t"), "a.name", "batches"),
    (named(dtype="f16"), "a.dtype", "resident tensor is f32"),
    (named(shape=[3, 2]), "a.shape", "resident tensor is 2x3"),
    (named(shape=[]), "a.shape", "resident tensor is 2x3"),
    (named(layout="row"), "a.layout", "named tensor"),
    (named(strides=[3, 1]), "a.strides", "named tensor"),
    (named(rows=[1]), "a.rows", "[begin, end]"),
    (named(rows=[2, 1]), "a.rows", "[begin, end]"),
    (named(rows=[1, 3]), "a.rows", "has 2 rows"),
    (gemm(a=fill()), "a.shape", "scalar"),
    (gemm(b=fill(4, 5)), "b.shape", "a is 2x3 but b is 4x5"),
    (gemm(a=fill(2, 2, 3), b=fill(3, 3, 4)), "b.shape", "batch sizes"),
    (gemm(bias=fill(2)), "bias.shape", "does not broadcast"),
    (gemm(c=fill(2, 2, 4)), "c.shape", "does not broadcast"),
    (gemm(alpha="2"), "alpha", "a number, [real, imaginary] or a one-element tensor"),
    (gemm(alpha=fill(2)), "alpha.shape", "one element"),
    (gemm(beta=1), "beta", "not given"),
    (gemm(beta=fill(1)), "beta", "not given"),
    (gemm(uniform=True), "uniform", "not a boolean"),
    (gemm(threshold=0), "threshold", "relu"),
    (gemm(activation="relu", threshold=math.nan), "threshold", "NaN"),
    (gemm(activation="tanh"), "activation", "none, relu, gelu, gelu_tanh, silu"),
    (gemm(round="even"), "round", "nearest, zero, up, down"),
    (gemm(precision="half"), "precision", "full, ieee, tf32"),
    (gemm(split_k=0), "split_k", "at least 1"),
    (gemm(out="list"), "out", "must be a map"),
    (gemm(out={"as": "json"}), "out.as", "bytes, list"),
    (gemm(out={"as": "list", "name": NAME}), "out.as", "out.name"),
    (gemm(out={"layout": "nhwc"}), "out.layout", "needs 4 axes"),
    (put(name=None), "name", "missing"),
    (put(tensor=None), "tensor", "missing"),
    (put(row=-1), "row", "-1"),
    (put(row=2), "row", "has 2 rows"),
    (put(row=2**64 - 1), "row", "has 2 rows"),
    (put(row=0, tensor=fill(1, 3, dtype="f16")), "tensor.dtype", "resident tensor is f32"),
    (put(row=0, tensor=fill(1, 2)), "tensor.shape", "resident tensor is 2x3"),
    (put(row=0, tensor=fill(3)), "tensor.shape", "resident tensor is 2x3"),
    ({"op": "free"}, "name", "missing"),
    ({"op": "detach"}, "region", "missing"),
    ({"op": "hello", "deadline_ms": -1}, "deadline_ms", "-1"),
    (with_a(offset=0), "a.offset", "only to a region"),
    (with_a(region=1), "a", "both data and region"),
    (gemm(out={"strides": [4, 1]}), "out.strides", "only with out.region"),
    (gemm(out={"shape": [7]}), "out.shape", "is 7, but the result is"),
    (gemm(out={"offset": 0}), "out.offset", "only with out.region"),
    (gemm(out={"region": 1, "name": "d"}), "out.name", "not apply with out.region"),
    (gemm(out={"region": 1, "as": "list"}), "out.as", "not apply with out.region"),
]

UNSUPPORTED = [
    (with_a(dtype="i32"), "a.dtype", "i8 or u8"),
]

NOT_FOUND = [
    ({"op": "detach", "region": 0}, "region", "not attached"),
    (with_a(data=None, region=1), "a.region", "not attached"),
    (gemm(out={"region": 1}), "out.region", "not attached"),
    (gemm(bias={"name": "absent"}), "bias.name", '"absent"'),
    ({"op": "get", "tensor": {"name": NAME.upper()}}, "tensor.name", NAME.upper()),
    (put(name="absent", row=0), "name", '"absent"'),
    ({"op": "free", "name": "€" * 85}, "name", "not a resident tensor"),
]

TOO_LARGE = [
    (gemm(a=fill(1, 1, 1, 2, 3)), "a.shape", "max_rank"),
    (gemm(a=fill(2**32, 2**32)), "a.shape", "max_elements"),
    (gemm(a=fill(2**64 - 1)), "a.shape", "max_elements"),
    (gemm(a=fill(0, 2**40, 2**40)), "a.shape", "max_elements"),
    (gemm(a=fill(2**18, 2**18), b=fill(2**18, 2**18)), None, "max_flops"),
    (gemm(a=fill(2**32, 1), b=fill(1, 2**32)), None, "max_flops"),
    (gemm(a=fill(2**32, 0), b=fill(0, 2**32)), None, "max_flops"),
    (gemm(a=fill(2**16, 1), b=fill(1, 2**16), out=None), "out", "max_reply"),
    ({"op": "get", "tensor": fill(2**20 + 1), "out": {"as": "list"}}, "out.as", "max_list"),
    (with_a(data=[0] * (2**20 + 1)), "a.data", "max_list"),
    (with_a(data=[[0] * 2**20] * 5), None, "values in all"),
]

TABLES = {
    "invalid": INVALID,
    "unsupported": UNSUPPORTED,
    "not_found": NOT_FOUND,
    "too_large": TOO_LARGE,
}


@pytest.mark.parametrize(
    ("code", "sent", "field", "cause"),
    [
        pytest.param(code, *row, id=f"{code} {row[1]} {row[2]}")
        for code, table in TABLES.items()
        for row in table
    ],
)
def test_refusal(client, code, sent, field, cause):
    assert client.call(put(tensor=tensor(W)))["ok"]
    reply = client.call(sent)
    assert reply["ok"] is False
    error = reply["error"]
    assert (error["code"], error.get("field")) == (code, field), error
    assert cause in error["message"]
    assert error["message"].isprintable()
    kept = client.call({"op": "get", "tensor": {"name": NAME}})
    np.testing.assert_array_equal(array(kept["tensor"]), W)
    assert client.call({"op": "free", "name": NAME})["ok"]


def test_a_list_as_long_as_hello_allows_passes_both_ways(client):
    numbers = [7] * client.call({"op": "hello"})["limits"]["max_list"]
    described = {"dtype": "u8", "shape": [len(numbers)], "data": numbers}
    reply = client.call({"op": "get", "tensor": described, "out": {"as": "list"}})
    assert reply["tensor"] == described
