"""The Python client while another writes its resident tensors: reads, updates, proofs and rows."""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmd
import wire
from conftest import Daemon
from gemmd._connection import Connection
from test_python_products import assert_same, whole

WIRE_TYPES = {"f4": "f32", "i4": "i32", "i1": "i8", "u1": "u8"}


@pytest.fixture(scope="module")
def small(daemon):
    """A daemon whose messages hold about 4 KiB of data."""
    with Daemon("--max-message", "8K", "--max-reply", "4K", backend=daemon.backend) as started:
        yield started


@pytest.fixture
def g(small):
    with gemmd.connect(small.url) as client:
        yield client
        left = client.names()
        for name in left:
            client.free(name)
        assert [name for name in left if name.startswith("python-")] == []


@pytest.fixture
def rival(small, monkeypatch):
    """Within `with rival(requests)`, another client gets one of those in before each of ours."""
    real = Connection.request

    @contextlib.contextmanager
    def interleave(requests):
        sent, pending = [], iter(requests)

        def request(self, message, *rest, **more):
            assert len(sent) < 3000, "the call makes no progress"
            if theirs := next(pending, None):
                assert other.call(theirs)["ok"]
            sent.append(message["op"])
            return real(self, message, *rest, **more)

        with monkeypatch.context() as patch:
            patch.setattr(Connection, "request", request)
            yield sent

    with small.connect() as other:
        yield interleave


def filled(name, shape, dtype, value):
    tensor = {"dtype": WIRE_TYPES.get(dtype, "f64"), "shape": shape, "fill": value}
    return {"op": "put", "name": name, "tensor": tensor}


def rebinding(name, shape, dtype="f4"):
    return (filled(name, shape, dtype, value) for value in itertools.count(1))


def adding(tensor):
    """Requests that each add 1 to every element."""
    ones, name = {"dtype": "f64", "fill": 1}, {"name": tensor.name}
    a, b = {**ones, "shape": [len(tensor), 1]}, {**ones, "shape": [1, tensor.shape[1]]}
    out = {**name, "dtype": WIRE_TYPES.get(tensor.dtype.str[1:], "f64")}
    return itertools.repeat({"op": "gemm", "a": a, "b": b, "c": name, "out": out})


READS = {
    "get": lambda g, w: g.get(w),
    "get by name": lambda g, w: g.get(w.name),
    "get turned": lambda g, w: g.get(w.T),
    "split rows": lambda g, w: g.matmul(np.ones((200, 60), w.dtype), w),
    "twice": lambda g, w: g.matmul(np.eye(60, dtype=w.dtype), w, c=w, beta=-1),
    "fetched": lambda g, w: g.matmul(np.ones((60, 1), w.dtype), np.ones((1, 40), w.dtype), c=w),
    "top_k": lambda g, w: g.matmul(np.ones((200, 40), w.dtype), w.T, top_k=9)[0],
    "conv2d": lambda g, w: g.conv2d(
        np.ones((9, 1, 60, 2), "i1"), np.ones((40, 1, 1, 2), "i1"), c=w
    ),
}


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8"])
@pytest.mark.parametrize("read", READS)
def test_a_call_sees_one_version_of_a_name_that_never_rests(g, rival, read, dtype):
    w = g.put(np.zeros((60, 40), dtype), "w")
    with rival(rebinding("w", w.shape, dtype)) as sent:
        result = READS[read](g, w)
    assert len(sent) > 3
    assert len(np.unique(result)) == 1
    assert result.any() == (read != "twice")


def test_get_by_name_follows_a_changing_shape(g, rival):
    with rival(filled("w", [rows, 40], "f4", rows) for rows in itertools.count(20)):
        for _ in range(3):
            values = g.get("w")
            assert (values == len(values)).all()


def test_finding_a_name_lists_nothing(g, rival):
    g.put([1.0], "w")
    with rival([]) as sent:
        assert (g.tensor("w").shape, g.get("w")) == ((1,), [1.0])
    assert sent == ["describe", "describe", "get"]


@pytest.mark.parametrize("dtype", ["f4", "i4", "i8", "u2", "u1", "i1"])
@pytest.mark.parametrize(
    ("m", "k", "n"), [(2, 3, 2), (2, 3000, 2), (70, 70, 70)], ids=["small", "deep", "wide"]
)
def test_an_addition_outlasts_a_client_that_keeps_adding(g, rival, m, k, n, dtype):
    a, b = np.zeros((m, k), "i1"), np.ones((k, n), "i1")
    a[:, [0, -1]] = 1
    c = g.put(np.zeros((m, n), dtype), "c")
    with rival(adding(c)) as sent:
        g.matmul(a, b, c=c, out=c)
    assert_same(np.asarray(c), np.full((m, n), len(sent) + 2, dtype))


def test_a_large_update_of_an_operand_is_one_request(g, rival):
    x = g.put(np.zeros((2, 70), "f4"), "x")
    with rival(adding(x)) as sent:
        g.matmul(x, 2 * np.eye(70, dtype="f4"), out=x)
    assert sent.count("gemm") == 1
    before = sent.index("gemm") + 1
    assert (np.asarray(x) == 2 * before + len(sent) - before).all()


@pytest.mark.parametrize("dtype", ["i4", "i1", "u1"])
@pytest.mark.parametrize("role", ["a", "b", "bias", "scale_a"])
def test_an_update_of_any_input_outlasts_a_client_that_keeps_adding(g, rival, role, dtype):
    x, eye = g.put(np.zeros((2, 2), dtype), "x"), np.eye(2, dtype="i1")
    inputs = {"a": eye, "b": eye * 0 + 1 if role == "scale_a" else eye * (role != "bias"), role: x}
    with rival(adding(x)) as sent:
        g.matmul(**inputs, uniform=7, out=x, deadline_ms=60_000)
    assert_same(np.asarray(x), np.full((2, 2), len(sent) + 7, dtype))
    with pytest.raises(gemmd.UnsupportedError, match="overflows"):
        g.matmul(**inputs, uniform=int(np.iinfo(dtype).max), out=x)
    assert (np.asarray(x) == len(sent) + 7).all()


def test_an_update_that_needs_a_measure_starts_again(g, rival):
    x = g.put(np.zeros((2, 2), "i8"), "x")
    with rival(itertools.islice(adding(x), 9)):
        g.matmul(x, 2 * np.eye(2, dtype="i8"), out=x)
    assert_same(np.asarray(x), np.full((2, 2), 18, "i8"))


@pytest.mark.parametrize("way", ["operand", "once", "batch"])
def test_an_update_that_always_conflicts_gives_up(g, rival, way):
    x, ones, steps = g.put(np.zeros((2, 2), "i8"), "x"), np.ones((2, 2), "i8"), g.batch()
    steps.matmul(ones, ones, c=x, keep="x")
    update = {
        "operand": lambda: g.matmul(x, ones, out=x),
        "once": lambda: g.matmul(ones, ones, c=x, out=x, once=os.urandom(16)),
        "batch": steps.run,
    }[way]
    with rival(adding(x)) as sent, pytest.raises(gemmd.ConflictError, match="nothing was done"):
        update()
    assert (np.asarray(x) == len(sent)).all()


def test_clients_without_room_for_their_operands_lose_no_update(start_daemon):
    url = start_daemon("--max-message", "8K", "--max-resident", "16K").url

    def double(_):
        with gemmd.connect(url) as g:
            x = g.tensor("x")
            for _ in range(4):
                g.matmul(x, 2 * np.eye(70, dtype="f4"), out=x)

    with gemmd.connect(url) as g, ThreadPoolExecutor() as pool:
        x = g.put(np.ones((1, 70), "f4"), "x")
        list(pool.map(double, range(3)))
        assert (np.asarray(x) == 2**12).all()


@pytest.mark.parametrize("dtype", ["i4", "i8", "u1"])
@pytest.mark.parametrize("k", [2, 5000])
def test_once_adds_once_despite_conflicts(g, rival, dtype, k):
    c, key, a = g.put(np.zeros((1, 1), dtype), "c"), os.urandom(16), np.eye(1, k, dtype="i1")
    with rival(itertools.islice(adding(c), 4)):
        for _ in range(4):
            g.matmul(a, 100 * a.T, c=c, out=c, once=key)
    assert np.asarray(c) == 104


def test_a_repeat_does_not_overflow(g):
    c, x, key = g.put(np.uint8([[0]]), "c"), np.uint8([[15]]), os.urandom(16)
    for _ in range(2):
        g.matmul(x, x, c=c, out=c, once=key)
    with pytest.raises(gemmd.UnsupportedError, match="overflows uint8"):
        g.matmul(x, x, c=c, out=c, once=os.urandom(16))
    assert np.asarray(c) == 225


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 1, 2, 3)])
@pytest.mark.parametrize("dtype", ["i4", "i1", "u1", "i2", "u4"])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_accumulator_reaches_its_limit_and_is_then_left_alone(g, rival, shape, dtype, sign):
    limit = np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    values = np.full(shape, 50, dtype)
    values.flat[-1] = limit - 2 * sign
    a, b = np.full((*shape[:-1], 1), sign, "i1"), np.ones((1, *shape[-1:]), "i1")
    c = g.put(values, "c")
    with rival([]) as sent:
        for _ in range(2):
            g.matmul(a, b, c=c, out=c)
    assert len(sent) == 2
    with pytest.raises(gemmd.UnsupportedError, match="overflows"):
        g.matmul(a, b, c=c, out=c)
    assert_array_equal(np.asarray(c), values.astype("i8") + 2 * sign)


def test_an_int64_accumulator_is_never_rounded(g):
    c = g.put([[2**53 - 3]], "c")
    g.matmul([[1]], [[2]], c=c, out=c)
    with pytest.raises(gemmd.UnsupportedError, match=r"2\*\*53"):
        g.matmul([[1]], [[2]], c=c, out=c)
    assert np.asarray(c) == 2**53 - 1


def test_a_loop_of_additions_is_one_request_each(g, rival):
    x, w = np.ones((2, 1000), "i1"), g.put(np.ones((1000, 2), "i1"), "w")
    c = g.put(np.zeros((2, 2), "i4"), "c")
    with rival([]) as sent:
        for _ in range(200):  # Past where the worst case would overflow.
            g.matmul(x, w, c=c, out=c)
    assert len(sent) == 200
    assert (np.asarray(c) == 200_000).all()


def test_a_batch_adds_exactly_or_not_at_all(g, rival):
    c, x, steps = g.put(np.int32([[0]]), "c"), np.int8([[100]]), g.batch()
    steps.matmul(x, x, c=steps.matmul(x, x, c=c, keep="c"), keep="c")
    with rival([]) as sent:
        steps.run()
        steps.run()
    assert sent == ["batch"] * 2
    with rival(itertools.islice(adding(c), 5)):
        steps.run()
    assert np.asarray(c) == 60005
    with (
        rival([filled("c", [1, 1], "i4", 2**31 - 15000)]),
        pytest.raises(gemmd.UnsupportedError, match="could overflow int32"),
    ):
        steps.run()
    assert np.asarray(c) == 2**31 - 15000


@pytest.mark.parametrize("batched", [False, True])
def test_the_proof_follows_another_clients_values(g, rival, batched):
    w, steps = g.put([[1]], "w"), g.batch()
    square = steps.matmul(w, w)
    product = (lambda: steps.run(square)) if batched else (lambda: w @ w)
    with (
        rival([filled("w", [1, 1], "i8", 2**30 + 1)]),
        pytest.raises(gemmd.UnsupportedError, match="could pass"),
    ):
        product()
    with rival([filled("w", [1, 1], "i8", 2**26 + 1)]):
        assert product() == (2**26 + 1) ** 2
    with rival([]) as sent:
        assert product() == (2**26 + 1) ** 2
    assert len(sent) == 1
    with (
        rival([filled("w", [1, 1], "i8", 2**0.5)]),
        pytest.raises(gemmd.UnsupportedError, match="rebound"),
    ):
        product()


def test_a_large_put_needs_room_for_one_copy(start_daemon):
    x = whole((100, 200))
    with gemmd.connect(start_daemon("--max-message", "8K", "--max-resident", "100K").url) as g:
        assert_same(np.asarray(g.put(x, "x")), x)
        assert g.names() == ["x"]


@pytest.mark.parametrize("columns", [3, 600, 1500])
def test_rows_are_written_at_once(g, small, monkeypatch, columns):
    x, real, seen = whole((6, columns)), Connection.request, set()
    corpus = g.put(np.zeros_like(x), "corpus")

    def request(*arguments, **more):
        sums = {"op": "gemm", "a": {"name": "corpus"}, "b": wire.tensor(np.ones(columns, "f4"))}
        seen.add(tuple(wire.array(other.call(sums)["d"])))
        return real(*arguments, **more)

    with small.connect() as other, monkeypatch.context() as patch:
        patch.setattr(Connection, "request", request)
        view = corpus[1:][1:4]
        assert g.put(x[2:5], view) is view
        g.info()
    assert seen == {(0,) * 6, (0, 0, *x[2:5].sum(1), 0)}

    corpus[5:] = 7
    corpus[:1] = corpus[2:3]
    g.matmul(np.float32([[0, 1], [2, 0]]), x[:2], c=corpus[1:3], out=corpus[1:3])
    expected = [x[2], x[1], 2 * x[0] + x[2], x[3], x[4], np.full(columns, 7)]
    assert_array_equal(np.asarray(corpus), expected)
    assert g.names() == ["corpus"]


def test_rows_of_integers_stay_exact(g, rival):
    c, x = g.put(np.zeros((3, 1), "i4"), "c"), np.int8([[100]])
    with rival(adding(c)) as sent:
        g.matmul(x, x, c=c[1:2], out=c[1:2])
    assert_array_equal(np.asarray(c) - len(sent), [[0], [10000], [0]])
    c[:1] = 2**31 - 1
    with pytest.raises(gemmd.UnsupportedError, match="overflows int32"):
        g.matmul(np.ones((3, 1), "i1"), x, c=c, out=c)


@pytest.mark.parametrize(
    ("dtype", "value"), [("e4m3", 1e3), ("e4m3", -np.inf), ("e5m2", 10**6), ("f16", -1e5)]
)
def test_rows_of_floats_refuse_an_overflow(g, dtype, value):
    pytest.importorskip("ml_dtypes")
    x = g.put(g.random((2, 2), dtype, seed=0), "x")
    x[:] = [np.nan, 1.5]
    with pytest.raises(gemmd.UnsupportedError, match="overflows"):
        x[1:] = [1, value]
    assert_array_equal(np.asarray(x).astype("f4"), [[np.nan, 1.5]] * 2)


def test_rows_refuse_what_they_cannot_hold(g):
    c = g.put(np.zeros((3, 2), "i1"), "c")
    for write, words in [
        (lambda: g.put([[0.5, 1]], c[:1]), "expected int8"),
        (lambda: g.put([[300, 1]], c[:1]), "overflows int8"),
        (lambda: g.put([1, 2, 3], c[:1]), "does not broadcast"),
        (lambda: g.put(c[:1], c[1:]), r"expected int8 \(2, 2\)"),
        (lambda: g.put(1, c.T), "transposed"),
        (lambda: g.matmul([[1]], [[1, 1]], keep=c[:1]), "goes in out"),
        (lambda: g.batch().put([[1, 1]], c[:1]), "expected a string"),
    ]:
        with pytest.raises(gemmd.Error, match=words):
            write()
    g.put([1.0], "c[0:1]")
    assert (g.names(), np.asarray(c).any()) == (["c", "c[0:1]"], False)
