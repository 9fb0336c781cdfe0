"""tests/cases.json, and the whole kind of each of its cases against NumPy."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

from wire import array, tensor

CASES = json.loads((Path(__file__).parents[1] / "cases.json").read_text())["cases"]
FLOATS = ["f64", "f32", "f16", "bf16"]
OPERAND_TYPES = [*FLOATS, "e4m3", "e5m2", "i8", "u8"]


def with_floats(value):
    """VALUE, with the floats that JSON cannot spell."""
    if isinstance(value, dict):
        return {key: with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_floats(item) for item in value]
    return float(value) if value in ("NaN", "Infinity") else value


def whole(*shape, low=-3):
    """Small whole numbers, which every type holds and whose sums are exact in any order."""
    return np.random.default_rng([*shape, -low]).integers(low, 4, shape).astype(np.float32)


def listed(values, dtype):
    return {"dtype": dtype, "shape": list(values.shape), "data": values.ravel().tolist()}


def gemm(client, **fields):
    """The reply's d. Arrays among FIELDS become tensors."""
    sent = {k: tensor(v) if isinstance(v, np.ndarray) else v for k, v in fields.items()}
    reply = client.call({"op": "gemm", **sent})
    assert reply["ok"], reply
    return reply["d"]


def check(client, expected, **fields):
    actual = array(gemm(client, **fields))
    assert actual.shape == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def epilogue_of(client, values, dtype="f32", **fields):
    """VALUES, passed through a product with 1."""
    a, one = tensor(np.reshape(values, (-1, 1)), dtype), tensor([1], dtype)
    return gemm(client, a=a, b=one, **fields)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(client, case):
    expect = with_floats(case["expect"])
    reply = client.call(with_floats(case["request"]))
    if "error" in expect:
        assert reply["error"]["code"] == expect["error"]
        assert expect.get("mentions", "") in reply["error"]["message"]
        return
    assert reply["ok"], reply
    d = reply["d"]
    assert d["shape"] == expect["shape"]
    assert "dtype" not in expect or d["dtype"] == expect["dtype"]
    np.testing.assert_allclose(d["data"], expect["data"], rtol=0, atol=expect.get("tolerance", 0))


def test_a_reply_says_what_ran_and_for_how_long(client):
    reply = client.call({"op": "gemm", "a": tensor(whole(2, 3)), "b": tensor(whole(3, 2))})
    assert reply["kernel"]
    assert set(reply["time_us"]) == {"queue", "compute", "total"}
    assert min(reply["time_us"].values()) >= 0


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 3, 5, 4)),
        ((2, 3, 4, 5), (5,)),
        ((3, 4, 5), (5, 2)),
        ((4, 5), (3, 5, 2)),
        ((2, 1, 4, 5), (3, 5, 2)),
        ((1, 3, 4, 5), (2, 1, 5, 2)),
        ((0, 5), (5, 3)),
        ((4, 5), (5, 0)),
        ((4, 0), (0, 3)),
        ((0,), (0,)),
        ((0, 4, 5), (1, 5, 2)),
        ((131, 67), (67, 259)),
    ],
)
def test_shapes_follow_matmul(client, a_shape, b_shape):
    a, b = whole(*a_shape), whole(*b_shape, low=-2)
    check(client, a @ b, a=a, b=b)


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_order_of_odd_operands_and_result(client, dtype):
    a, b = whole(2, 9, 13), whole(13, 7)

    def orders(x):
        flipped = x.swapaxes(-1, -2)
        yield tensor(x, dtype)
        yield tensor(flipped, dtype, transpose=True)
        yield tensor(flipped, dtype, shape=x.shape, layout="col")
        yield tensor(x, dtype, shape=flipped.shape, layout="col", transpose=True)

    for sent_a, sent_b, layout in itertools.product(orders(a), orders(b), ["row", "col"]):
        check(client, a @ b, a=sent_a, b=sent_b, out={"layout": layout})


@pytest.mark.parametrize("dtype", FLOATS)
def test_padded_nhwc_is_a_1x1_convolution(client, dtype):
    x, w = whole(2, 3, 4, 5), whole(5, 6)
    padded = np.pad(x, [(0, 0), (0, 1), (0, 2), (0, 3)], constant_values=np.nan)
    a = tensor(padded, dtype, shape=x.shape, layout="nhwc", strides=[192, 48, 8, 1])
    check(client, x @ w, a=a, b=tensor(w, dtype), out={"layout": "nhwc"})


@pytest.mark.parametrize(("a_type", "b_type"), itertools.product(OPERAND_TYPES, repeat=2))
def test_every_pair_of_types_and_its_default_result(client, a_type, b_type):
    a, b = whole(3, 9, low=0), whole(9, 5, low=0)
    if a_type == b_type and a_type in FLOATS:
        default = a_type
    elif {a_type, b_type} <= {"i8", "u8"}:
        default = "i32"
    else:
        default = "f64" if "f64" in (a_type, b_type) else "f32"
    d = gemm(client, a=listed(a, a_type), b=listed(b, b_type))
    assert d["dtype"] == default
    np.testing.assert_array_equal(array(d), a @ b)


def test_the_result_takes_its_type_from_out_and_then_from_c(client):
    fields = {"a": whole(2, 3), "b": whole(3, 2), "c": tensor(whole(2, 2), "f16")}
    assert gemm(client, **fields)["dtype"] == "f16"
    assert gemm(client, **fields, out={"dtype": "i8"})["dtype"] == "i8"


@pytest.mark.parametrize("shape", [(), (1,), (5,), (4, 1), (4, 5), (3, 1, 1), (3, 4, 5)])
def test_every_term_broadcasts(client, shape):
    a, b, term = whole(3, 4, 6), whole(6, 5), whole(*shape, low=-5)
    check(client, a @ b * term, a=a, b=b, scale_a=term)
    check(client, a @ b * term, a=a, b=b, scale_b=term)
    check(client, a @ b + term, a=a, b=b, c=term)
    check(client, a @ b + term, a=a, b=b, bias=term)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "shape", "acts_as"),
    [
        ((4, 6), (6,), (4, 1), (4,)),
        ((4, 6), (6,), (4,), (4,)),
        ((6,), (6, 5), (1, 5), (5,)),
        ((6,), (3, 6, 5), (3, 1, 5), (3, 5)),
        ((6,), (3, 6, 5), (3, 1), (3, 1)),
        ((3, 4, 6), (6,), (3, 4), (3, 4)),
        ((3, 4, 6), (6,), (3, 1), (3, 1)),
        ((4, 4, 6), (6,), (4, 1), (4,)),  # fits both ways, so [m, 1] wins
        ((4, 4, 6), (6,), (4, 1, 1), (4, 1)),
    ],
)
def test_terms_beside_a_vector_try_m_and_n_first(client, a_shape, b_shape, shape, acts_as):
    a, b = whole(*a_shape), whole(*b_shape)
    term = np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)
    check(client, a @ b + term.reshape(acts_as), a=a, b=b, bias=term)
    check(client, a @ b * term.reshape(acts_as), a=a, b=b, scale_a=term)


@pytest.mark.parametrize("split_k", [None, 1, 2, 7, 2**63])
@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "i8"])
def test_the_whole_epilogue_applies_once(client, dtype, split_k):
    a, b, c = whole(5, 1031), whole(1031, 7), whole(5, 7)
    terms = {"c": c, "bias": whole(7), "scale_a": whole(5, 1), "scale_b": whole(1, 7)}
    x = 0.5 * terms["scale_a"] * terms["scale_b"] * (a @ b) - 2 * c + terms["bias"] + 0.25
    options = {"alpha": 0.5, "beta": -2, "uniform": 0.25, "activation": "relu", "threshold": -9}
    operands = {"a": tensor(a, dtype), "b": tensor(b, dtype), "split_k": split_k}
    check(client, np.maximum(x, -9), **operands, **terms, **options)


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_zero_in_any_form_cancels_its_operands(client, poison):
    a, b, c = whole(3, 4), whole(4, 5), whole(3, 5)
    assert client.call({"op": "put", "name": "zero", "tensor": tensor([0.0])})["ok"]
    filled = {"dtype": "f16", "shape": [], "fill": 0}
    for zero in [0, -0.0, tensor([[0]], "i8"), filled, {"name": "zero"}]:
        check(client, a @ b, a=a, b=b, c=np.full_like(c, poison), beta=zero)
        check(client, c, a=np.full_like(a, poison), b=b, c=c, alpha=zero)
    check(client, c, a=a[:, :0], b=b[:0], c=c, alpha=poison)
    assert client.call({"op": "free", "name": "zero"})["ok"]


def test_alpha_and_beta_may_be_tensors(client):
    a, b, c = whole(3, 4), whole(4, 5), whole(3, 5)
    three = {"dtype": "f32", "shape": [1], "random": {"seed": 1, "min": 3, "max": 3}}
    for scalar in [tensor(3, "bf16"), listed(np.array([3]), "u8"), three]:
        check(client, 3 * (a @ b + c), a=a, b=b, c=c, alpha=scalar, beta=scalar)


ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 2e-6), ("f64", 1e-14)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_match_their_formulas_and_keep_nan(client, activation, dtype, tolerance):
    x = np.append(np.arange(-64, 65) / 8, [-200, 200, math.nan])
    actual = array(epilogue_of(client, x, dtype, activation=activation))
    np.testing.assert_allclose(actual, ACTIVATIONS[activation](x), rtol=0, atol=tolerance)


ROUNDINGS = {"nearest": np.rint, "zero": np.trunc, "up": np.ceil, "down": np.floor}


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_results_round_as_asked_and_integers_saturate(client, rounding):
    x = np.append(np.arange(-1200, 1200) / 4, [2**40, -(2**40), math.inf, -math.inf, math.nan])
    for dtype, limits in [("i8", np.iinfo("i1")), ("u8", np.iinfo("u1")), ("i32", np.iinfo("i4"))]:
        expected = np.nan_to_num(np.clip(ROUNDINGS[rounding](x), limits.min, limits.max))
        d = epilogue_of(client, x, round=rounding, out={"dtype": dtype})
        np.testing.assert_array_equal(array(d), expected)

    # From 2^fraction_bits to twice that, a type holds exactly the whole numbers.
    for dtype, fraction_bits in [("f32", 23), ("f16", 10), ("bf16", 7), ("e4m3", 3), ("e5m2", 2)]:
        x = np.outer([1, -1], 2**fraction_bits + np.arange(16) / 4).ravel()
        d = epilogue_of(client, x, "f64", round=rounding, out={"dtype": dtype, "as": "list"})
        assert d["data"] == ROUNDINGS[rounding](x).tolist()


@pytest.mark.parametrize(("dtype", "largest"), [("e4m3", 448), ("e5m2", 57344)])
def test_fp8_results_saturate(client, dtype, largest):
    d = epilogue_of(client, [1e6, -1e6, math.nan], out={"dtype": dtype, "as": "list"})
    np.testing.assert_array_equal(d["data"], [largest, -largest, math.nan])


@pytest.mark.parametrize("split_k", [1, 3])
@pytest.mark.parametrize(("dtype", "big"), [("bf16", 256), ("f16", 2048), ("f64", 2**40)])
def test_sums_stay_in_the_accumulators_type(client, dtype, big, split_k):
    a = np.repeat([big, 1, -big], 128)
    check(client, 128, a=tensor(a, dtype), b=tensor(np.ones(384), dtype), split_k=split_k)


@pytest.mark.parametrize("precision", [None, "full", "ieee"])
def test_f32_keeps_every_bit(client, precision):
    a = np.random.default_rng(1).standard_normal((256, 256), np.float32)
    check(client, a, a=a, b=np.eye(256, dtype=np.float32), precision=precision)


@pytest.mark.parametrize(
    ("a_type", "b_type", "longest"),
    [("i8", "i8", 131071), ("i8", "u8", 65793), ("u8", "u8", 33025)],
)
def test_integer_sums_never_wrap(client, a_type, b_type, longest):
    extreme = {"i8": -128, "u8": 255}

    def operands(k):
        a, b = ({"dtype": t, "shape": [k], "fill": extreme[t]} for t in (a_type, b_type))
        return {"a": a, "b": b}

    check(client, extreme[a_type] * extreme[b_type] * longest, **operands(longest))
    assert client.call({"op": "gemm", **operands(longest + 1)})["error"]["code"] == "unsupported"


def test_requests_pass_as_scripts_send_them(client):
    a, b = whole(2, 3), whole(3, 2)
    absent = dict.fromkeys(["c", "beta", "bias", "threshold", "top_k", "once", "deadline_ms"])
    request = {
        "out": {"layout": "Row", "as": "LIST", "dtype": "Float64", "name": None},
        "b": tensor(b, strides=[2.0, 1.0], name=None, region=None, transpose=False),
        "a": {**listed(a, "INT8"), "shape": [2.0, 3]},
        **absent,
        "activation": "RELU",
        "round": "Nearest",
        "precision": "IEEE",
        "split_k": 2.0,
        "token": "ignored by a daemon that has none",
        "op": "GEMM",
    }
    np.testing.assert_array_equal(array(client.call(request)["d"]), np.maximum(a @ b, 0))
