"""Grouped products through the wire, against NumPy. Values are exact unless a test has silu."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from grouping import grouped
from residents import put
from test_batch import batch, failure, fetch, gemm, name, run, whole  # noqa: F401
from test_block_scales import Scaled, turned
from test_regions import Region, local, refusal  # noqa: F401
from wire import array, tensor

# ruff: noqa: F811

M, T, E, K, N = 9, 2, 5, 24, 20
A, B = whole(M, K), whole(E, K, N)
SELECT = np.random.default_rng(0).integers(0, E - 1, (M, T), "i4")  # The last matrix has no rows.


def request(**keys):
    return {**gemm(A, B, select=tensor(SELECT)), **keys}


def result(client, **keys):
    (reply,) = run(client, request(**keys))
    return array(reply["d"])


def fill(*shape, dtype="f32", value=0, **keys):
    return {"dtype": dtype, "shape": shape, "fill": value, **keys}


def indices_in(region, first, values):
    """VALUES, written to REGION from its element FIRST, as a tensor."""
    region.floats.view("<i4")[first : first + values.size] = values.ravel()
    return {"dtype": "i32", "shape": values.shape, "region": region.id, "offset": 4 * first}


def test_hello_states_the_feature(client):
    assert "select" in client.call({"op": "hello"})["features"]


@pytest.mark.parametrize("dtype", ["f64", "f32", "bf16", "i8"])
@pytest.mark.parametrize(
    ("rows", "select"),
    [((M,), SELECT[:, 0]), ((M,), SELECT), ((M, 1), SELECT), ((M, T), SELECT), ((0,), SELECT[:0])],
)
def test_each_row_meets_its_matrices(client, rows, select, dtype):
    a = whole(*rows, K)
    reply = client.call(gemm(tensor(a, dtype), tensor(B, dtype), select=tensor(select)))
    assert_array_equal(array(reply["d"]), grouped(a, B, select))
    assert reply["d"]["shape"] == [*select.shape, N]


def test_select_may_have_any_source(local, name):
    random = {"dtype": "i32", "shape": [M, T], "random": {"seed": 3, "max": E - 1}}
    run(local, put(name, np.vstack([SELECT, SELECT[::-1]])))
    sources = [
        ({**tensor(SELECT), "data": SELECT.ravel().tolist()}, SELECT),
        (turned(tensor(SELECT.T)), SELECT),
        ({**tensor(SELECT), "shape": [M], "strides": [T]}, SELECT[:, 0]),
        ({"name": name, "rows": [M, 2 * M]}, SELECT[::-1]),
        (indices_in(Region(local), 3, SELECT), SELECT),
        (fill(M, T, dtype="i32", value=3), np.full((M, T), 3)),
        (random, fetch(local, random)),
    ]
    for source, values in sources:
        assert_array_equal(result(local, select=source), grouped(A, B, values))


@pytest.mark.parametrize("shape", [(N,), (T, 1), (M, T, 1), (M, 1, N), (M, T, N)])
def test_terms_broadcast_against_the_result(client, shape):
    term = whole(*shape)
    found = result(client, scale_b=tensor(term), c=tensor(term), beta=2, activation="relu")
    assert_array_equal(found, np.maximum(term * grouped(A, B, SELECT) + 2 * term, 0))


def test_a_bias_for_each_matrix_is_a_product_of_ones(client):
    biases = whole(E, 1, N)
    spread = gemm(fill(M, 1, value=1), biases, "$bias", select=tensor(SELECT))
    found = array(run(client, spread, request(bias={"name": "$bias"}))[1]["d"])
    assert_array_equal(found, grouped(A, B, SELECT) + biases[SELECT, 0])


def test_each_request_reads_select_anew(local, name):
    region = Region(local)
    run(local, put(name, B))
    for values in (SELECT, SELECT[::-1], SELECT * 0, SELECT):
        found = result(local, b={"name": name}, select=indices_in(region, 0, values))
        assert_array_equal(found, grouped(A, B, values))


def test_stats_count_only_the_matrices_that_rows_meet(client):
    before = client.call({"op": "stats"})
    result(client)
    after = client.call({"op": "stats"})
    assert [after[key] - before[key] for key in ("gemms", "flops")] == [1, 2 * M * T * N * K]


MANY = 2**20 + 1
REFUSALS = [
    ({"select": 1}, "invalid", "select"),
    ({"select": {"name": "absent"}}, "not_found", "select.name"),
    ({"select": tensor(SELECT, "f32")}, "invalid", "select.dtype"),
    ({"select": tensor(SELECT, "u8")}, "invalid", "select.dtype"),
    ({"select": fill(dtype="i32")}, "invalid", "select.shape"),
    ({"select": fill(M, T, 1, dtype="i32")}, "invalid", "select.shape"),
    ({"select": fill(MANY, dtype="i32"), "a": fill(MANY, K)}, "too_large", "select.shape"),
    (
        {"select": fill(M, T, dtype="u8", block=[M, T], scales=fill(1, 1))},
        "invalid",
        "select.block",
    ),
    ({"b": fill(K, N)}, "invalid", "b.shape"),
    ({"b": fill(1, E, K, N)}, "invalid", "b.shape"),
    ({"b": fill(E, K + 1, N)}, "invalid", "b.shape"),
    ({"b": fill(2**16 + 1, K, N)}, "too_large", "b.shape"),
    ({"b": tensor(B[:0])}, "invalid", "select"),
    ({"a": fill(K)}, "invalid", "a.shape"),
    ({"a": fill(M + 1, K)}, "invalid", "a.shape"),
    ({"a": fill(M, T + 1, K)}, "invalid", "a.shape"),
    ({"a": fill(M, 1, K), "select": tensor(SELECT[:, 0])}, "invalid", "a.shape"),
    ({"a": Scaled("i8", (M, K), (2, 8)).tensor}, "unsupported", "a.block"),
    ({"a": Scaled("u4", (M, K), (1, 8)).tensor}, "unsupported", "a.block"),
    ({"a": fill(M, K, dtype="c64")}, "unsupported", "select"),
    ({"alpha": [0, 1]}, "unsupported", "select"),
    ({"out": {"dtype": "c64"}}, "unsupported", "select"),
    ({"top_k": 1}, "unsupported", "top_k"),
    ({"bias": fill(E, 1, N)}, "invalid", "bias.shape"),
    ({"out": {"shape": [M, N]}}, "invalid", "out.shape"),
]


@pytest.mark.parametrize(("keys", "code", "field"), REFUSALS)
def test_refusals_name_their_field(client, keys, code, field):
    assert refusal(client.call(request(**keys))) == (code, field)


def test_conv2d_has_no_select(client):
    conv = {"op": "conv2d", "x": fill(1, 1, 1, 1), "w": fill(1, 1, 1, 1), "select": tensor(SELECT)}
    assert refusal(client.call(conv)) == ("invalid", "select")


def test_max_flops_counts_rows_and_not_idle_matrices(start_daemon):
    with start_daemon("--max-flops", str(2 * M * T * N * K)).connect() as client:
        assert_array_equal(result(client), grouped(A, B, SELECT))
        more = request(select=fill(M, T + 1, dtype="i32"))
        assert refusal(client.call(more)) == ("too_large", None)


def test_sorted_rows_count_against_host_memory(start_daemon):
    rows, depth = 2**12, 2**16  # 1 GiB once they are gathered, from a request of a few bytes
    with start_daemon("--max-memory", "512M").connect() as client:
        large = gemm(fill(rows, depth), fill(1, depth, 1), select=fill(rows, dtype="i32"))
        assert refusal(client.call(large))[0] == "no_memory"
        assert_array_equal(result(client), grouped(A, B, SELECT))


def test_out_may_not_overlap_select(local):
    region = Region(local)
    select = indices_in(region, M * T * N - 1, SELECT)
    overlapping = request(select=select, out={"region": region.id})
    assert refusal(local.call(overlapping)) == ("invalid", "out")


def spoilt(index):
    select = SELECT.copy()
    select[7, 1] = index
    return select


@pytest.mark.parametrize("index", [-1, E, -(2**31), 2**31 - 1])
@pytest.mark.parametrize("keys", [{}, {"alpha": 0}])
def test_an_index_out_of_range_is_named(client, index, keys):
    reply = client.call(request(select=tensor(spoilt(index)), **keys))
    assert refusal(reply) == ("invalid", "select")
    assert f"has {index} at [7, 1], but b has {E} matrices" in reply["error"]["message"]


@pytest.mark.parametrize("index", [-1, E])
@pytest.mark.parametrize("writes", ["region", "resident"])
@pytest.mark.parametrize("source", ["data", "resident", "step", "step into region"])
def test_an_index_out_of_range_stops_a_batch(local, name, source, writes, index):
    region, old, bad = Region(local), whole(M, T, N), spoilt(index)
    shared, kept = indices_in(region, 4096, SELECT), f"{name}/select"
    before = region.floats[:4096].copy()
    run(local, put(name, old), put(kept, bad if source == "resident" else SELECT))
    copy = {"op": "get", "tensor": tensor(bad)}
    first, select = {
        "data": (copy, tensor(bad)),
        "resident": (copy, {"name": kept}),
        "step": (gemm(np.eye(M), bad.astype("f8"), {"name": kept, "dtype": "i32"}), {"name": kept}),
        "step into region": ({**copy, "out": {"region": region.id, "offset": 4 * 4096}}, shared),
    }[source]
    out = {"region": region.id} if writes == "region" else {"name": name}
    later = [gemm(A, B, {"region": region.id}), put(name, old + 1, row=0), put(f"{name}/late", A)]
    reply = local.call(batch(first, request(select=select, out=out), *later))
    assert failure(reply) == ("invalid", "select", 1)
    assert_array_equal(region.floats[:4096], before)
    assert_array_equal(fetch(local, name), old)
    assert fetch(local, f"{name}/late") is None
    assert_array_equal(fetch(local, kept), bad if source in ("resident", "step") else SELECT)
    run(local, {"op": "free", "name": kept})


@pytest.mark.parametrize("place", ["$select", "region"])
def test_an_earlier_step_may_compute_select(local, place):
    select = indices_in(Region(local), 0, spoilt(-1)) if place == "region" else {"name": place}
    out = {key: value for key, value in select.items() if key != "shape"} | {"dtype": "i32"}
    for values in (SELECT, SELECT[::-1], SELECT):
        replies = run(local, gemm(np.eye(M), values.astype("f8"), out), request(select=select))
        assert_array_equal(array(replies[1]["d"]), grouped(A, B, values))


@pytest.mark.parametrize("tokens", [1, 150])
@pytest.mark.parametrize("stored", ["f16", "u4"])
def test_a_layer_of_experts_is_one_batch(client, name, stored, tokens):
    experts, width, hidden = 6, 128, 256
    shapes = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
    named, values = {}, {}
    for seed, (key, shape) in enumerate(shapes.items()):
        w = Scaled("u4", (experts, *shape), (1, 128), seed=seed)
        run(client, put(f"{name}/{key}", w.tensor if stored == "u4" else tensor(w.values, stored)))
        named[key], values[key] = turned({"name": f"{name}/{key}"}), w.values.swapaxes(1, 2)
    rng = np.random.default_rng(tokens)
    x = (rng.standard_normal((tokens, width)) / 64).astype("f2")
    chosen = rng.random((tokens, experts)).argsort()[:, :T].astype("i4")
    shares = rng.random((tokens, 1, T)).astype("f2")

    select = {"name": "$select"}
    replies = run(
        client,
        put("$x", x),
        put("$select", chosen),
        gemm("$x", named["gate"], "$gate", select=select, activation="silu"),
        gemm("$x", named["up"], "$hidden", select=select, scale_b={"name": "$gate"}),
        gemm("$hidden", named["down"], "$each", select=select),
        gemm(shares, "$each"),
        *({"op": "free", "name": w["name"]} for w in named.values()),
    )

    gate, up = (grouped(x.astype("f8"), values[key], chosen) for key in ("gate", "up"))
    expected = shares @ grouped(gate / (1 + np.exp(-gate)) * up, values["down"], chosen)
    found = array(replies[5]["d"])
    assert found.shape == (tokens, 1, width)
    assert_allclose(found, expected, rtol=0, atol=abs(expected).max() / 200)
