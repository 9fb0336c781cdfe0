"""`conv2d` and `top_k` on the wire: their keys, replies and refusals."""

import numpy as np
import pytest

from convolution import convolve
from test_batch import fetch, gemm, run, whole
from wire import array, tensor

X, W, BIAS = whole(2, 9, 11, 5), whole(7, 3, 2, 5), whole(7)
QUERIES, CORPUS = whole(3, 6), whole(6, 301)


def conv(**keys):
    return {"op": "conv2d", "x": tensor(X), "w": tensor(W), **keys}


def check_ranks(values, indices, scores, count):
    order = np.argsort(-scores, axis=-1, kind="stable")[..., :count]
    assert indices["dtype"] == "i32"
    np.testing.assert_array_equal(array(indices), order)
    np.testing.assert_array_equal(values, np.take_along_axis(scores, order, -1))


@pytest.mark.parametrize(
    "keys",
    [{}, {"stride": 2, "padding": 1}, {"stride": [1, 3], "padding": [2, 0], "dilation": [2, 3]}],
)
def test_conv2d_with_an_epilogue(client, keys):
    before = client.call({"op": "stats"})["flops"]
    reply = client.call(conv(bias=tensor(BIAS), activation="relu", **keys))
    expected = np.maximum(convolve(X, W, **keys) + BIAS, 0)
    np.testing.assert_array_equal(array(reply["d"]), expected)
    assert client.call({"op": "stats"})["flops"] - before == 2 * expected.size * W[0].size


@pytest.mark.parametrize("out", [{}, {"as": "list"}, {"layout": "col"}, {"dtype": "f16"}])
def test_top_k_follows_out(client, out):
    reply = client.call(gemm(QUERIES, CORPUS, out or None, top_k=4))
    check_ranks(array(reply["d"]), reply["indices"], QUERIES @ CORPUS, 4)
    assert isinstance(reply["indices"]["data"], list) == ("as" in out)


@pytest.fixture(params=["gemm", "conv2d"])
def search(request, client):
    """Rank a corpus's rows for each query. Returns the values, the indices and the values' type."""

    def call(queries, corpus, dtype, **keys):
        if request.param == "gemm":
            operands = {"a": tensor(queries, dtype), "b": tensor(corpus, dtype, transpose=True)}
        else:
            x, w = (rows.reshape(len(rows), 2, 2, -1) for rows in (queries, corpus))
            operands = {"x": tensor(x, dtype), "w": tensor(w, dtype)}
        reply = client.call({"op": request.param, **operands, **keys})
        assert reply["ok"], reply["error"]
        values, indices = (array(reply[key]).reshape(len(queries), -1) for key in ("d", "indices"))
        return values, indices, reply["d"]["dtype"]

    return call


@pytest.mark.parametrize(
    ("keys", "dtype", "converted"),
    [
        ({}, "f32", None),
        ({"c": tensor(np.zeros(1, "f2"))}, "f32", None),
        ({"out": {"dtype": "f16"}}, "f16", np.inf),
        ({"out": {"dtype": "f16"}, "round": "zero"}, "f16", 65504),
        ({"out": {"dtype": "u8"}}, "u8", 255),
    ],
)
def test_scores_past_the_range_of_f16(search, keys, dtype, converted):
    corpus = np.random.default_rng(1).integers(0, 128, (20000, 128))
    scores = corpus @ corpus[777]
    best = np.argsort(-scores, kind="stable")[:3]
    values, indices, given = search(corpus[777:778], corpus, "f16", top_k=3, **keys)
    assert given == dtype
    np.testing.assert_array_equal(indices[0], best)
    np.testing.assert_array_equal(values[0], converted or scores[best])


@pytest.mark.parametrize("out", [None, {"dtype": "bf16"}])
def test_recall_among_close_bf16_vectors(search, out):
    rng = np.random.default_rng(2)
    points = np.tile(rng.normal(size=(10, 128)), (500, 1)) + 0.2 * rng.normal(size=(5000, 128))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    # Multiples of 2^-9 below 1/2 are bf16 numbers, and f32 holds the sums of their products.
    corpus = np.round(points * 512) / 512
    assert np.abs(corpus).max() < 0.5
    scores = corpus[:50] @ corpus.T
    best = np.argsort(-scores, kind="stable")[:, :10]
    expected = tensor(np.take_along_axis(scores, best, -1), "bf16" if out else "f32")
    values, indices, dtype = search(corpus[:50], corpus, "bf16", top_k=10, out=out)
    assert dtype == expected["dtype"]
    np.testing.assert_array_equal(indices, best)
    np.testing.assert_array_equal(values, array(expected))


@pytest.mark.parametrize(
    ("keys", "factor", "dtype"),
    [
        ({}, 1, "i32"),
        ({"out": {"dtype": "f32"}}, 1, "f32"),
        ({"alpha": 1024}, 1024, "f64"),
        ({"alpha": 1 / 1024}, 1 / 1024, "f64"),
        ({"scale_b": tensor(np.float32([0.25]))}, 0.25, "f64"),
    ],
)
def test_integer_sums_that_differ_by_one(search, keys, factor, dtype):
    query, corpus = np.full((1, 4096), 255), np.full((8, 4096), 255)
    query[0, 0], corpus[:, 0] = 1, np.arange(8)
    values, indices, given = search(query, corpus, "u8", top_k=3, **keys)
    assert (given, indices.tolist()) == (dtype, [[7, 6, 5]])
    np.testing.assert_array_equal(
        values, (query @ corpus[[7, 6, 5]].T * factor).astype(values.dtype)
    )


def test_indices_come_back_when_values_stay(client):
    ranked, _ = run(client, conv(top_k=2, out={"name": "best"}), gemm(QUERIES, CORPUS))
    check_ranks(fetch(client, "best"), ranked["indices"], convolve(X, W), 2)
    client.call({"op": "free", "name": "best"})


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        (conv(stride=0), "stride"),
        (conv(stride=[1, 1, 1]), "stride"),
        (conv(padding=-1), "padding"),
        (conv(padding=2**40), "padding"),
        (conv(dilation="wide"), "dilation"),
        (conv(dilation=20), "w.shape"),
        (conv(x=tensor(X[0])), "x.shape"),
        (conv(w=tensor(W[..., :4])), "w.shape"),
        (conv(w={"name": "$w"}), "w.name"),
        (conv(a=tensor(X)), "a"),
        (gemm(QUERIES, CORPUS, stride=1), "stride"),
        *((gemm(QUERIES, CORPUS, top_k=count), "top_k") for count in [0, -1, 302]),
        (gemm(QUERIES, CORPUS[:, 0], top_k=1), "top_k"),
        (gemm(QUERIES, CORPUS, "d", top_k=1, once="key"), "once"),
    ],
)
def test_invalid(client, request_, field):
    error = client.call(request_)["error"]
    assert (error["code"], error["field"]) == ("invalid", field)


def test_limits_on_top_k(start_daemon):
    def rank(side, count):
        shapes = [side, 0], [0, side]
        a, b = ({"dtype": "f32", "shape": shape, "fill": 1} for shape in shapes)
        return client.call(gemm(a, b, "d", top_k=count))

    flags = "--max-elements", "5000", "--max-flops", str(128 * 100**2), "--max-reply", "8000"
    with start_daemon(*flags).connect() as client:
        assert rank(100, 20)["ok"]
        assert "max_flops" in rank(101, 1)["error"]["message"]
        assert "max_reply" in rank(100, 21)["error"]["message"]
