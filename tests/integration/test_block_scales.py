"""Block-scaled tensors through the wire, against NumPy.

Unless a test says otherwise, its values and sums are exact in every type that they pass through.
"""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from conftest import StartError
from growing import held, run
from residents import free, get, names, put
from test_regions import Region, refusal
from traffic import HELLO, filled, pipeline
from wire import array, tensor

STORED = ["u4", "i8", "u8", "e4m3", "e5m2"]
FP8_FRACTION_BITS = {"e4m3": 3, "e5m2": 2}
PARTS = ["stored", "scales", "zeros"]


def encoded(values, dtype):
    """Whole numbers that DTYPE holds, as a tensor."""
    if dtype == "u4":
        even = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)])
        codes = even[..., ::2] | even[..., 1::2] << 4
    elif dtype in FP8_FRACTION_BITS:
        bits = FP8_FRACTION_BITS[dtype]
        fraction, exponent = np.frexp(abs(values))
        codes = (exponent + 2 ** (6 - bits) - 3 + 2 * fraction) * 2**bits
        codes = np.where(values == 0, 0, codes) + 128 * (values < 0)
    else:
        return tensor(values, dtype)
    return {"dtype": dtype, "shape": list(values.shape), "data": codes.astype("u1").tobytes()}


class Scaled:
    """Random parts, as `parts` and as one `tensor`, and the `values` for which they stand."""

    def __init__(self, dtype, shape, block, scales="f16", zeros="u8", seed=0):
        rng = np.random.default_rng([seed, *shape])
        low, high = {"u4": (0, 16), "u8": (0, 40), "i8": (-20, 20)}.get(dtype, (-7, 8))
        stored = rng.integers(low, high, shape)
        blocks = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
        factors = rng.choice([-0.5, 0.25, 1, 1.5], blocks)
        offsets = rng.integers(0, 9, blocks) * bool(zeros)
        rows, columns = np.arange(shape[-2]) // block[0], np.arange(shape[-1]) // block[1]
        spread = np.s_[..., rows[:, None], columns]
        self.values = (stored - offsets[spread]) * factors[spread]
        self.parts = {"stored": encoded(stored, dtype), "scales": tensor(factors, scales)}
        self.parts |= {"zeros": tensor(offsets, zeros)} if zeros else {}
        self.block = list(block)
        self.tensor = self.joined(self.parts)

    def joined(self, parts):
        others = {key: part for key, part in parts.items() if key != "stored"}
        return {**parts["stored"], **others, "block": self.block}


def small(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("f4")


def gemm(a, b, **keys):
    return {"op": "gemm", "a": a, "b": b, "out": {"dtype": "f32"}, **keys}


def turned(described):
    return {**described, "transpose": True}


def product(client, a, b, **keys):
    return array(run(client, gemm(a, b, **keys))["d"])


def got(client, described, **keys):
    return run(client, get(described, **keys))["tensor"]


def values(client, described):
    return array(got(client, described))


def parts(client, name):
    replies = {part: client.call(get({"name": name, "part": part})) for part in PARTS}
    return {part: reply["tensor"] for part, reply in replies.items() if reply["ok"]}


def same(actual, expected):
    return actual.shape == expected.shape and np.array_equal(actual, expected)


@pytest.fixture
def client(daemon):
    """A connection that can share memory, and whose test leaves no names."""
    with daemon.connect(daemon.ipc_url) as connection:
        before = set(names(connection))
        yield connection
        for name in set(names(connection)) - before:
            run(connection, free(name))


W = {"name": "w"}
FORMS = [
    ((64, 256), (1, 128), "f16", "u8"),
    ((130, 300), (128, 128), "f32", None),
    ((7, 33), (3, 5), "bf16", "f32"),
    ((5, 1), (1, 1), "f32", "i8"),
    ((9, 11), (2**62, 2**40), "f16", "bf16"),
    ((3, 6, 9), (4, 2), "f16", "f16"),
    ((2, 3, 5, 7), (2, 7), "f32", None),
    ((0, 5), (2, 2), "f16", "u8"),
    ((3, 0), (2, 2), "f16", None),
]


def test_hello_states_the_feature(client):
    assert "block" in run(client, HELLO)["features"]


@pytest.mark.parametrize("dtype", STORED)
def test_put_keeps_the_parts_and_get_gives_the_values(client, dtype):
    for form in FORMS:
        w = Scaled(dtype, *form)
        described = {"dtype": dtype, "shape": list(form[0]), "block": w.block, "name": "w"}
        assert run(client, put("w", w.tensor))["tensor"] == described
        assert run(client, {"op": "describe", "name": "w"})["tensor"] == described
        assert described in run(client, {"op": "list"})["tensors"]
        assert parts(client, "w") == w.parts
        for source in (w.tensor, described):
            assert got(client, source)["dtype"] == "f32"
            assert same(values(client, source), w.values)
            assert same(values(client, turned(source)), w.values.swapaxes(-1, -2))
        for out in ({"dtype": "f16", "layout": "col"}, {"dtype": "f64", "as": "list"}):
            assert same(array(got(client, W, out=out)), w.values)


@pytest.mark.parametrize("dtype", STORED)
@pytest.mark.parametrize("other", ["f16", "bf16", "f32", "f64", "i8"])
def test_either_operand_may_be_scaled(client, dtype, other):
    for form in FORMS:
        w = Scaled(dtype, *form)
        run(client, put("w", w.tensor))
        n, k = form[0][-2:]
        x, y, transposed = small(3, k), small(2, n), w.values.swapaxes(-1, -2)
        for source in (W, w.tensor):
            assert same(product(client, tensor(x, other), turned(source)), x @ transposed)
            assert same(product(client, tensor(y, other), source), y @ w.values)
            assert same(product(client, source, tensor(x.T, other)), w.values @ x.T)
            assert same(product(client, turned(source), tensor(y[0], other)), transposed @ y[0])


@pytest.mark.parametrize(("a_type", "b_type"), [("e4m3", "e4m3"), ("e5m2", "u4"), ("u4", "i8")])
def test_both_operands_may_be_scaled(client, a_type, b_type):
    for m, n, k in [(5, 130, 384), (140, 256, 200)]:
        a = Scaled(a_type, (m, k), (1, 128), "f32", None)
        b = Scaled(b_type, (n, k), (128, 128), "f32", None)
        run(client, put("w", b.tensor))
        assert same(product(client, a.tensor, turned(W)), a.values @ b.values.T)
    a, b = Scaled(a_type, (2, 1, 5, 9), (2, 4)), Scaled(b_type, (3, 9, 7), (5, 3))
    assert same(product(client, a.tensor, b.tensor), a.values @ b.values)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_the_result_has_the_other_operands_type(client, dtype):
    b = Scaled("u4", (4, 6), (1, 2)).tensor
    assert run(client, gemm(tensor(small(2, 4), dtype), b, out=None))["d"]["dtype"] == dtype


def test_epilogues_and_top_k(client):
    w, x = Scaled("u4", (72, 256), (1, 64)), small(2, 5, 256)
    run(client, put("w", w.tensor))
    c, bias, rows = small(5, 72), small(72), small(5, 1)
    terms = {"c": tensor(c), "bias": tensor(bias), "scale_a": tensor(rows), "alpha": 2, "beta": -1}
    expected = 2 * rows * (x @ w.values.T) - c + bias
    a = tensor(x, "f16")
    assert same(product(client, a, turned(W), activation="relu", **terms), expected.clip(0))
    assert same(product(client, a, turned(W), **terms | {"alpha": 0}), bias - c + 0 * expected)
    reply = run(client, gemm(a, turned(W), top_k=4, **terms))
    assert same(array(reply["d"]), -np.sort(-expected)[..., :4])
    assert same(np.take_along_axis(expected, array(reply["indices"]), -1), array(reply["d"]))


def test_rows_select_from_every_part(client):
    for dtype, shape, block, ranges in [
        ("u4", (11, 7), (4, 2), [(0, 11), (4, 8), (4, 5), (8, 11), (8, 8)]),
        ("i8", (5, 6), (1, 4), [(3, 5)]),
        ("u4", (4, 5, 3), (2, 2), [(1, 4)]),
    ]:
        w = Scaled(dtype, shape, block)
        run(client, put("w", w.tensor))
        x = small(2, shape[-1])
        for begin, end in ranges:
            some, expected = W | {"rows": [begin, end]}, w.values[begin:end]
            run(client, put("some", some))
            assert same(values(client, some), expected)
            assert same(values(client, "some"), expected)
            assert same(product(client, tensor(x), turned(some)), x @ expected.swapaxes(-1, -2))
        scales = values(client, W | {"part": "scales", "rows": [1, 3]})
        assert same(scales, array(w.parts["scales"])[1:3])


def test_put_makes_every_part_row_major(client):
    w = Scaled("i8", (6, 10), (4, 3))
    by_columns = {
        key: part | {"data": array(part).T.tobytes(), "layout": "col"}
        for key, part in w.parts.items()
    }
    run(client, put("w", w.joined(by_columns)))
    assert parts(client, "w") == w.parts
    assert run(client, put("w", turned(W)))["tensor"]["block"] == [3, 4]
    assert same(values(client, W), w.values.T)


def test_parts_may_have_any_source(client):
    w, x = Scaled("u4", (6, 9), (2, 4), "f32"), small(2, 9)
    region = Region(client)
    memory, shared = region.floats.view("u1"), {}
    for offset, (key, part) in zip([3, 100, 201], w.parts.items(), strict=True):
        memory[offset : offset + len(part["data"])] = list(part["data"])
        shared[key] = part | {"data": None, "region": region.id, "offset": offset}
        run(client, put(key, part))
    run(client, put("whole", w.tensor), put("turned", turned(w.parts["scales"])))
    listed = w.parts["scales"] | {"data": array(w.parts["scales"]).ravel().tolist()}
    for sources in [
        shared,
        {key: {"name": key} for key in PARTS},
        {key: {"name": "whole", "part": key} for key in PARTS},
        {"stored": {"name": "stored"}, "scales": listed, "zeros": shared["zeros"]},
        w.parts | {"scales": turned({"name": "turned"})},
    ]:
        assert same(product(client, tensor(x), turned(w.joined(sources))), x @ w.values.T)
        run(client, put("w", w.joined(sources)))
        assert parts(client, "w") == w.parts
    d = region.matrix(64, 2, 6)
    run(client, gemm(tensor(x), turned(w.joined(shared)), out=region.out(d)))
    assert same(d, x @ w.values.T)
    run(client, get(W | {"part": "stored"}, out={"region": region.id, "offset": 1001}))
    assert memory[1001:1031].tobytes() == w.parts["stored"]["data"]

    for offset in (32, 100, 208):
        request = gemm(tensor(x[:1]), turned(w.joined(shared)))
        reply = client.call(request | {"out": {"region": region.id, "offset": offset}})
        assert refusal(reply) == ("invalid", "out")
    for key, field in [("stored", "tensor.offset"), ("zeros", "tensor.zeros.offset")]:
        late = shared[key] | {"offset": memory.size - len(w.parts[key]["data"]) + 1}
        assert refusal(client.call(get(w.joined(shared | {key: late})))) == ("invalid", field)


def test_parts_may_be_filled_or_random(client):
    scales = {"dtype": "f32", "shape": [3, 1], "random": {"seed": 1, "int_scale": 3}}
    zeros = {"dtype": "u8", "shape": [3, 1], "fill": 8}
    w = {"dtype": "u4", "shape": [3, 5], "fill": 13, "block": [1, 5]}
    w |= {"scales": scales, "zeros": zeros}
    expected = np.full((3, 5), 5) * values(client, scales)
    run(client, put("w", w))
    for source in (w, W):
        assert same(values(client, source), expected)
        assert same(product(client, tensor(small(2, 5)), turned(source)), small(2, 5) @ expected.T)


def test_a_request_waits_for_the_writer_of_a_part(client):
    region = Region(client)
    scales, slow = region.matrix(0, 1, 1), filled(1, 1, 1 << 20)
    write = gemm(slow, turned(slow))
    for out, source in [
        ({"name": "s"}, {"name": "s"}),
        (region.out(scales), region.tensor(scales)),
    ]:
        read = get({"dtype": "u4", "shape": [1, 2], "fill": 1, "block": [1, 2], "scales": source})
        replies = pipeline(client, [write | {"out": out}, read, get(source, out={"name": "t"})])
        assert array(replies[1]["tensor"]).tolist() == [[1 << 20] * 2]


def test_a_repeated_request_follows_its_name(client):
    x = small(2, 6)
    run(client, put("x", x))
    plain = small(4, 6)
    for w in [Scaled("u4", (4, 6), (1, 2)), Scaled("i8", (4, 6), (3, 3), zeros=None), None] * 2:
        expected = w.values if w else plain
        requests = [put("w", w.tensor if w else plain), *[gemm({"name": "x"}, turned(W))] * 3]
        for reply in pipeline(client, requests)[1:]:
            assert same(array(reply["d"]), x @ expected.T)


def test_a_snapshot_shares_memory_but_values_and_parts_do_not(client):
    w, before = Scaled("i8", (3, 100), (1, 50)), held(client)
    first = run(client, put("w", w.tensor, once="block scales"))
    assert run(client, put("w", w.tensor, once="block scales")) == first
    assert run(client, put("twin", W))["version"] == first["version"]
    assert held(client) - before == 512 + 256 + 6
    run(client, free("w"))
    assert parts(client, "twin") == w.parts
    run(client, put("stored", {"name": "twin", "part": "stored"}))
    assert got(client, "stored") == w.parts["stored"]
    assert "block" not in got(client, "twin", out={"name": "rounded", "dtype": "i8"})
    assert same(values(client, "rounded"), np.rint(w.values))
    run(client, put("twin", small(2, 2)), put("twin", small(1, 2), append=True))
    assert "block" not in run(client, {"op": "describe", "name": "twin"})["tensor"]


def test_batches_and_temporaries(client):
    first, second = Scaled("u4", (8, 9), (1, 4)), Scaled("e4m3", (5, 8), (2, 8), zeros=None)
    x = small(3, 9)
    steps = [
        *(put(f"${key}", part) for key, part in first.parts.items()),
        put("$w", first.joined({key: {"name": f"${key}"} for key in PARTS})),
        put("w", second.tensor),
        gemm(tensor(x), turned({"name": "$w"}), out={"name": "$h"}),
        put("kept", {"name": "$w", "rows": [2, 8]}),
        put("$w", W),
        gemm({"name": "$h"}, turned({"name": "$w", "block": [2, 8]})),
        put("w", second.parts["stored"], row=0),
    ]
    reply = client.call({"op": "batch", "requests": steps})
    assert refusal(reply) == ("unsupported", "row")
    assert reply["error"]["index"] == len(steps) - 1
    assert same(array(reply["replies"][-1]["d"]), x @ first.values.T @ second.values.T)
    assert same(values(client, "kept"), first.values[2:])
    assert parts(client, "w") == second.parts


def test_bare_u4_moves_as_it_is(client):
    codes = np.random.default_rng(0).integers(0, 16, (7, 2, 5))
    rows = [encoded(codes[begin:end], "u4") for begin, end in [(0, 2), (2, 3), (3, 7)]]
    run(client, *(put("w", each, append=True) for each in rows))
    assert got(client, W) == encoded(codes, "u4")
    assert got(client, W | {"rows": [2, 3]}, out={"dtype": "uint4"}) == rows[1]
    run(client, put("twin", W), put("w", W | {"rows": [0, 4]}, row=1))
    assert got(client, W) == encoded(codes[[0, 0, 1, 2, 3, 5, 6]], "u4")
    assert got(client, "twin") == encoded(codes, "u4")
    assert got(client, {"dtype": "u4", "shape": [2, 4], "fill": 9})["data"] == b"\x99" * 4


def test_weights_larger_than_a_message_load_in_rows(daemon, start_daemon):
    w, x = Scaled("u4", (96, 511), (1, 8)), small(2, 511)
    with start_daemon("--max-message", "8192", backend=daemon.backend).connect() as client:
        assert refusal(client.call(put("w", w.tensor)))[0] == "too_large"
        for key, part in w.parts.items():
            run(client, put(key, part | {"data": None, "fill": 0}))
            size = len(part["data"]) // 96
            for row in range(0, 96, 24):
                data = part["data"][row * size : (row + 24) * size]
                run(
                    client,
                    put(key, part | {"shape": [24, part["shape"][1]], "data": data}, row=row),
                )
        run(client, put("w", w.joined({key: {"name": key} for key in PARTS})), *map(free, PARTS))
        assert same(product(client, tensor(x, "f16"), turned(W)), x @ w.values.T)


def test_limits_count_the_parts(start_daemon):
    w = {"dtype": "u4", "shape": [32, 32], "fill": 1, "block": [1, 1], "scales": filled(1, 32, 32)}
    random = w | {"scales": w["scales"] | {"fill": None, "random": {"seed": 1}}}
    for flag, needed, request in [
        ("--max-resident", 512 + 4096, put("w", w)),
        ("--max-random", 4096, get(random)),
        ("--max-reply", 4096, get(w)),
    ]:
        with start_daemon(flag, str(needed - 1)).connect() as client:
            assert refusal(client.call(request))[0] == "too_large"
        with start_daemon(flag, str(needed)).connect() as client:
            run(client, request)


GOOD = Scaled("u4", (4, 6), (2, 3))
U4, INLINE, X = GOOD.parts["stored"], GOOD.tensor, filled(1, 2, 4)
SQUARE = Scaled("i8", (4, 4), (2, 2)).tensor
IMAGE = Scaled("i8", (1, 1, 2, 2), (1, 1)).tensor
BAD_TENSORS = [
    (INLINE | {"block": None}, "block"),
    *((INLINE | {"block": block}, "block") for block in (2, [2], [0, 3], [2, -3], [1, 2, 3])),
    (INLINE | {"scales": None}, "scales"),
    (U4 | {"block": [2, 3]}, "scales"),
    (INLINE | {"scales": 1.0}, "scales"),
    (INLINE | {"block": [2, 2]}, "scales.shape"),
    (INLINE | {"scales": filled(1, 2)}, "scales.shape"),
    (INLINE | {"zeros": filled(1, 2, 3)}, "zeros.shape"),
    (INLINE | {"scales": GOOD.parts["zeros"]}, "scales.dtype"),
    (INLINE | {"zeros": filled(1, 2, 2) | {"dtype": "u4"}}, "zeros.dtype"),
    (INLINE | {"scales": GOOD.parts["scales"] | {"data": b""}}, "scales.data"),
    (INLINE | {"scales": INLINE}, "scales.block"),
    (INLINE | {"zeros": W}, "zeros.block"),
    (INLINE | {"zeros": {"name": "$t"}}, "zeros.name"),
    (INLINE | filled(1, 4, 6) | {"data": None}, "block"),
    (INLINE | {"dtype": "i8", "shape": [12]}, "block"),
    (INLINE | {"part": "scales"}, "part"),
    (INLINE | {"shape": [24]}, "shape"),
    (INLINE | {"data": bytes(24)}, "data"),
    (INLINE | {"data": [1] * 24}, "data"),
    (INLINE | {"layout": "col"}, "layout"),
    (INLINE | {"strides": [6, 1]}, "strides"),
    (INLINE | {"data": None, "random": {"seed": 1}}, "random"),
    *((INLINE | {"data": None, "fill": fill}, "fill") for fill in (16, -1, 0.5, math.nan)),
    (W | {"block": [3, 2]}, "block"),
    (W | {"dtype": "f32"}, "dtype"),
    (W | {"rows": [1, 4]}, "rows"),
    (W | {"rows": [2, 5]}, "rows"),
    (W | {"part": "bias"}, "part"),
    (W | {"part": "scales", "rows": [0, 3]}, "rows"),
    (W | {"block": [2, 3], "scales": GOOD.parts["scales"]}, "scales"),
    (W | {"block": [2, 3], "zeros": GOOD.parts["zeros"]}, "scales"),
    ({"name": "square", "part": "zeros"}, "part"),
    ({"name": "bare", "part": "stored"}, "part"),
    ({"name": "bare", "block": [2, 3]}, "block"),
]
INVALID = [
    *((gemm(X, bad), f"b.{field}") for bad, field in BAD_TENSORS),
    *((put("w", bad), f"tensor.{field}") for bad, field in BAD_TENSORS),
    *((get(bad), f"tensor.{field}") for bad, field in BAD_TENSORS),
    *(
        (gemm(filled(1, 4, 4), filled(1, 4, 6), **{key: term}), f"{key}.{field}")
        for key in ("c", "bias", "scale_a", "scale_b", "alpha")
        for term, field in [(INLINE, "block"), (W, "block"), (U4, "dtype")]
    ),
    (gemm(X, W, alpha={"dtype": "u4", "shape": [1, 1], "data": b"\1"}), "alpha.dtype"),
    (gemm(X, U4), "b.dtype"),
    (gemm(X, W | {"part": "stored"}), "b.dtype"),
    (gemm(X, W) | {"b.scales": X}, "b.scales"),
    (gemm(X, W, out={"dtype": "u4"}), "out.dtype"),
    (get(W, out={"dtype": "u4"}), "out.dtype"),
    (get(X, out={"dtype": "u4"}), "out.dtype"),
    (get(U4, out={"dtype": "u8"}), "out.dtype"),
    (get(U4, out={"as": "list"}), "out.as"),
    (get(U4, out={"layout": "col"}), "out.layout"),
    (get(turned(U4)), "tensor.transpose"),
    (put("bare", turned({"name": "bare"}), row=0), "tensor.transpose"),
    ({"op": "lapack", "routine": "getrf", "a": SQUARE}, "a.block"),
]
OTHER_REFUSALS = [
    (put("w", turned(W)), "unsupported", "tensor.transpose"),
    (put("w", U4, row=0), "unsupported", "row"),
    (put("w", U4, append=True), "unsupported", "append"),
    (put("bare", INLINE, row=0), "unsupported", "row"),
    (put("new", W, append=True), "unsupported", "append"),
    (gemm(X | {"dtype": "c64"}, W), "unsupported", "b.block"),
    (gemm(X, W, alpha=[0, 1]), "unsupported", "b.block"),
    (gemm(X, W, out={"dtype": "c64"}), "unsupported", "out.dtype"),
    (get(W, out={"dtype": "c64"}), "unsupported", "out.dtype"),
    ({"op": "conv2d", "x": filled(1, 1, 2, 2, 2), "w": IMAGE}, "unsupported", "w.block"),
    (get(INLINE | {"zeros": {"name": "none"}}), "not_found", "tensor.zeros.name"),
    (
        get(INLINE | {"scales": filled(None, 2, 2) | {"region": 1 << 40}}),
        "not_found",
        "tensor.scales.region",
    ),
    (
        gemm(X, INLINE | {"scales": W | {"part": "scales", "if_version": 1}}),
        "conflict",
        "b.scales.if_version",
    ),
]


def test_refusals_name_their_field_and_change_nothing(client):
    run(client, put("w", INLINE), put("bare", U4), put("square", SQUARE | {"zeros": None}))
    cases = [(request, "invalid", field) for request, field in INVALID] + OTHER_REFUSALS
    if "lapack" in run(client, HELLO)["features"]:
        request = {"op": "lapack", "routine": "getrf", "a": {"name": "square"}}
        cases.append((request, "invalid", "a.block"))
    for request, code, field in cases:
        error = client.call(request).get("error", {})
        assert (error.get("code"), error.get("field")) == (code, field), (request, error)
    assert parts(client, "w") == GOOD.parts
    assert got(client, "bare") == U4


def test_refusals_do_not_mislead(client):
    w = Scaled("u4", (5, 7), (2, 4), zeros=None).tensor
    swapped = turned(w | {"scales": filled(1, 2, 3)})
    with_block = w | {"scales": w["scales"] | {"block": [1, 1]}}
    for request, words in [
        (gemm(filled(1, 1, 7), swapped), "after any transpose, b.scales is 3x2"),
        (put("w", with_block), "tensor.scales.block does not apply here"),
    ]:
        assert words in client.call(request)["error"]["message"]


@pytest.mark.parametrize(
    ("dtype", "other", "block"),
    [("u4", "bf16", (1, 128)), ("i8", "f16", (1, 64)), ("e4m3", "bf16", (128, 128))],
)
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(daemon, client, dtype, other, block):
    """These sums are not exact, so their order shows."""
    w = Scaled(dtype, (264, 1152), block, "f32", None if dtype == "e4m3" else "u8")
    rng = np.random.default_rng(0)
    scales = tensor(rng.uniform(0.5, 1, w.parts["scales"]["shape"]), "f32")
    x = array(tensor(rng.standard_normal((128, 1152)), other))
    run(client, put("w", w.tensor | {"scales": scales}))

    def request(begin, end):
        return gemm(tensor(x[begin:end], other), turned(W))

    whole, weights = array(run(client, request(0, 128))["d"]), values(client, W).astype("f8")
    # The weights may be rounded to the other type, and sums are in f32.
    rounding = 2.0 ** (-8 if other == "bf16" else -11) + 1152 * 2.0**-24
    assert np.all(abs(whole - x @ weights.T) <= rounding * (abs(x) @ abs(weights.T)))
    ranges = [(5, 5 + count) for count in (1, 2, 3, 8, 9, 16, 17, 33, 64, 65, 123)]
    for begin, end in ranges:
        some = array(run(client, request(begin, end))["d"])
        moved = array(run(client, request(begin - 1, end - 1))["d"])
        assert same(some[:-1], moved[1:])
        # The CPU merges nothing, and so is free to choose a kernel by the number of rows.
        assert daemon.backend == "cpu" or same(some, whole[begin:end])

    def send(load):
        with daemon.connect() as own:
            return [reply["d"] for reply in pipeline(own, load)]

    loads = [[request(row, row + 1 + row % 5) for row in range(i, 120, 4)] for i in range(4)]
    alone = [[run(client, each)["d"] for each in load] for load in loads]
    with ThreadPoolExecutor(len(loads)) as pool:
        assert list(pool.map(send, loads)) == alone


def test_they_survive_a_restart(daemon, start_daemon, tmp_path):
    def start():
        return start_daemon("--state-dir", tmp_path / "state", backend=daemon.backend)

    saved = {f"w{i}": Scaled(STORED[i % 5], *form) for i, form in enumerate(FORMS)}
    saved["several chunks" + "." * 241] = Scaled("u4", (1030, 8191), (1, 128))
    saved["twin"] = saved["w0"]
    first = start()
    with first.connect() as client:
        run(client, *(put(name, w.tensor) for name, w in saved.items()), put("twin", "w0"))
        run(client, put("bare", U4), {"op": "save"}, put("bare", U4, append=True))
        before = run(client, {"op": "list"}), got(client, "bare")
    first.stop()
    for _ in range(2):
        again = start()
        with again.connect() as client:
            assert (run(client, {"op": "list"}), got(client, "bare")) == before
            assert all(parts(client, name) == w.parts for name, w in saved.items())
            assert same(values(client, "w2"), saved["w2"].values)
            run(client, put("twin", "w0"))
        again.stop()


@pytest.fixture
def folder(start_daemon, tmp_path):
    """A tenant's folder with one block-scaled tensor, whose parts have three widths."""
    daemon = start_daemon("--state-dir", tmp_path / "state")
    with daemon.connect() as client:
        run(client, put("w", Scaled("u4", (3, 5), (1, 2), "f16", "f32").tensor))
    daemon.stop()
    return tmp_path / "state/tenant-1"


def test_other_tools_can_read_the_saved_parts(folder):
    load_file = pytest.importorskip("safetensors.numpy").load_file
    w = Scaled("u4", (3, 5), (1, 2), "f16", "f32")
    found = load_file(folder / "1.safetensors")
    assert {key: (each.dtype, each.shape, each.tobytes()) for key, each in found.items()} == {
        "w": ("u1", (3, 3), w.parts["stored"]["data"]),
        "w.scales": ("f2", (3, 3), w.parts["scales"]["data"]),
        "w.zeros": ("f4", (3, 3), w.parts["zeros"]["data"]),
    }


def test_a_damaged_record_stops_the_start_and_loses_nothing(start_daemon, folder):
    manifest = folder / "manifest.jsonl"
    _, tenant, record = map(json.loads, manifest.read_text().splitlines())
    plain = {key: record[key] for key in ("names", "dtype", "shape", "parts")}
    for damaged, cause in [
        (record | {"block": [0, 2]}, "block is not valid"),
        (plain | {"scales": "f16"}, "block is not valid"),
        (record | {"shape": [3]}, "shape is not valid"),
        (record | {"scales": "i8"}, "types do not suit"),
        (record | {"zeros": "f17"}, "types do not suit"),
        (record | {"dtype": "f32"}, "types do not suit"),
        (record | {"parts": record["parts"] * 2}, "several parts"),
        (record | {"names": [record["names"][0] | {"rows": 2}]}, "all its rows"),
        (plain, "its size is not"),
    ]:
        manifest.write_text("\n".join(map(json.dumps, [{"format": 1}, tenant, damaged])))
        with pytest.raises(StartError, match=cause):
            start_daemon("--state-dir", folder.parent)
        assert (folder / "1.safetensors").exists()
