"""The Python client against numpy.matmul: shapes, types, layouts, residents and splitting."""

import gc
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import gemmd
from conftest import PYTHON_CLIENT_DIR, Daemon

# Hypothesis would leave its caches in the current folder.
CACHES = tempfile.TemporaryDirectory()
set_hypothesis_home_dir(CACHES.name)

seeded = settings(
    max_examples=120,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
LAYOUTS = {
    "packed": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "gapped": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}
layouts = st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get)
dtypes = st.sampled_from(["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u1", "u4", "?", "c8", "c16"])


def shapes(**bounds):
    return hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, **bounds)


def whole(shape, dtype="f4", seed=0):
    """Small whole numbers, whose products are exact in every type."""
    low = 0 if np.dtype(dtype).kind in "ub" else -3
    draw = np.random.default_rng(seed).integers
    real = draw(low, 4, shape)
    return (real + 1j * draw(low, 4, shape) if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(actual, expected)


@pytest.fixture(scope="module", params=["tcp_url", "ipc_url"])
def g(request, daemon):
    with gemmd.connect(getattr(daemon, request.param)) as client:
        yield client


@pytest.fixture(scope="module")
def narrow(daemon):
    """A client whose messages hold about 4 KiB of data."""
    flags = ["--max-message", "8K", "--max-reply", "4K"]
    with Daemon(*flags, backend=daemon.backend) as small, gemmd.connect(small.ipc_url) as client:
        yield client


@seeded
@given(shapes(min_side=0, max_side=4, max_dims=3), dtypes, dtypes, layouts, layouts)
def test_follows_numpy(g, shapes, a_type, b_type, a_layout, b_layout):
    a = a_layout(whole(shapes.input_shapes[0], a_type, 1))
    b = b_layout(whole(shapes.input_shapes[1], b_type, 2))
    if a.itemsize == b.itemsize == 1 and not a.dtype == b.dtype == bool:
        expected = a.astype("i4") @ b.astype("i4")
    else:
        expected = a @ b
    assert_same(g.matmul(a, b), np.asarray(expected))


@seeded
@given(shapes(max_side=5, max_dims=1), st.data())
def test_pieces_and_residents_give_the_whole_epilogue(narrow, shapes, data):
    stretch = {4: 37, 5: 70}
    stretched = [(*s[:-2], *(stretch.get(n, n) for n in s[-2:])) for s in shapes.input_shapes]
    a, b = whole(stretched[0], seed=1), whole(stretched[1], seed=2)
    product = np.asarray(a @ b)
    c, bias = whole(product.shape, seed=3), whole(product.shape[-1:], seed=4)
    expected = np.asarray(np.maximum(2 * product - c + bias + 1, 0), "f4")
    a, b, c = (narrow.put(x) if x.ndim < 3 and data.draw(st.booleans()) else x for x in (a, b, c))
    keep = product.ndim < 3 and data.draw(st.booleans())
    options = {"alpha": 2, "beta": -1, "uniform": 1, "activation": "relu", "keep": keep}
    assert_same(np.asarray(narrow.matmul(a, b, c=c, bias=bias, **options)), expected)


@pytest.mark.parametrize("resident", ["", "a", "b", "ab"])
def test_every_axis_is_cut(narrow, resident):
    a, b, scale = whole((2, 40, 30)), whole((30, 1100)), whole((40, 1))
    x = narrow.put(a[0]) if "a" in resident else a
    y = narrow.put(b.T).T if "b" in resident else b
    before = narrow.stats()["gemms"]
    assert_same(narrow.matmul(x, y, scale_a=scale), scale * (np.asarray(x) @ b))
    assert narrow.stats()["gemms"] - before > 40


@pytest.mark.parametrize("dtype", ["f4", "i8", "i1"])
@pytest.mark.parametrize(
    ("a", "b"), [((9000,), (9000,)), ((3, 5000), (5000, 2)), ((2, 2, 3000), (3000,))]
)
def test_a_long_k_gets_the_epilogue_once(narrow, a, b, dtype):
    a, b = whole(a, dtype, 1), whole(b, dtype, 2)
    d = narrow.matmul(a, b, alpha=3, scale_b=2, bias=7, activation="relu", threshold=-50)
    assert_array_equal(d, np.maximum(6 * (a.astype("f8") @ b.astype("f8")) + 7, -50))


@pytest.mark.parametrize("shape", [(5000,), (70, 50), (3, 4000), (40, 9, 9)])
def test_large_tensors_go_there_and_back(narrow, shape):
    x = whole(shape)
    assert_same(np.asarray(narrow.put(x)), x)
    assert_same(narrow.get(narrow.put(x, "large").mT), x.swapaxes(-1, -2) if x.ndim > 1 else x)


def test_out_may_be_an_operand_of_a_split_product(narrow):
    x = whole((60, 60))
    expected = x @ x + x
    assert narrow.matmul(x, x, c=x, out=x) is x
    assert_same(x, expected)


def test_a_term_follows_the_result_when_an_operand_is_a_vector(g):
    a, b, bias = whole((3, 3, 4)), whole(4), np.float32([[1], [20], [300]])
    for term in (bias, g.put(bias)):
        assert_same(g.matmul(a, b, bias=term), a @ b + bias)


def test_bulk_results_outlive_later_calls(g):
    a, b = whole((1500, 8)), whole((8, 1500))
    first, second = g.matmul(a, b), g.matmul(a, b, alpha=2)
    out = np.zeros((1500, 3000), ">f8")
    g.matmul(a, b, out=out[:, ::2])
    assert_same(first, a @ b)
    assert_same(second, 2 * first)
    assert_array_equal(out[:, ::2], first)
    assert not out[:, 1::2].any()
    assert_same(g.matmul(first.T, a), first.T @ a)


def test_shared_memory_is_reused_and_bounded(start_daemon):
    with gemmd.connect(start_daemon().ipc_url, shared_bytes=4 << 20) as g:
        b = whole((64, 64))
        for _ in range(3):
            g.matmul(whole((1000, 64)), b)
        assert g.stats()["regions"] == 1
        tall = [whole((rows, 64), seed=rows) for rows in (3000, 20000, 500, 7000, 5000)]
        for a, future in [(a, g.submit(a, b)) for a in tall]:
            assert_same(future.result(), a @ b)
        assert 0 < g.stats()["shared_bytes"] <= 4 << 20


def test_the_socket_serves_when_shared_memory_is_used_up(start_daemon):
    url, x = start_daemon("--max-shared", "1M").ipc_url, whole((200, 200))
    with gemmd.connect(url) as first, gemmd.connect(url) as second:
        assert_same(first.matmul(x, x), x @ x)
        assert_same(second.matmul(x, x), x @ x)
        assert second.stats()["regions"] == 1


def test_integers_are_exact_or_refused(g):
    big = 2**26 + 1
    assert_same(g.matmul([[big]], [[big]]), np.array([[big * big]]))
    kept = g.matmul([[big]], g.put(g.put([[big]])), keep=True)
    assert_same(np.asarray(kept), np.array([[big * big]]))
    for a, b in [([2**53 + 1], [1.0]), ([2**30 + 1], [2**30 + 1]), (kept, [[3]])]:
        with pytest.raises(gemmd.UnsupportedError, match=r"2\*\*53"):
            g.matmul(a, b)
    for keep in (False, True):
        with pytest.raises(gemmd.UnsupportedError, match="overflows int32"):
            g.matmul(np.int32([big]), np.int32([big]), keep=keep)
    assert_same(g.matmul([[1]], [[3]], alpha=0.5), np.array([[1.5]]))
    assert g.matmul([2**30], [2**30], dtype="float64") == 2.0**60
    assert_same(g.put(np.int32([[big]])) @ np.int32([[2]]), np.int32([[2 * big]]))


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"a": np.ones((1, 1), "G")}, gemmd.UnsupportedError, "a: .*complex"),
        ({"alpha": 1j, "dtype": "f32"}, gemmd.InvalidError, "dtype: float32 cannot hold a complex"),
        ({"bias": 1j, "activation": "relu"}, gemmd.InvalidError, "activation: .*complex"),
        ({"bias": 1j, "top_k": 1}, gemmd.InvalidError, "top_k: .*no order"),
        ({"uniform": 1j}, gemmd.InvalidError, "uniform: .*complex"),
        ({"b": [["x"]]}, gemmd.UnsupportedError, "b: .*str"),
        ({"a": np.ma.masked_all((1, 1))}, gemmd.UnsupportedError, "masked"),
        ({"a": [[1], [2, 3]]}, gemmd.InvalidError, "a: "),
        ({"a": 1.0}, gemmd.InvalidError, "one axis"),
        ({"a": [[1.0, 2.0]]}, ValueError, "inner sizes"),
        ({"bias": [1.0, 2.0]}, gemmd.InvalidError, "bias.shape"),
        ({"out": [[0.0]]}, gemmd.InvalidError, "writable"),
        ({"out": np.zeros(3)}, gemmd.InvalidError, "out.shape"),
        ({"activation": "tanh"}, gemmd.InvalidError, "activation"),
        ({"split_k": 2**70}, gemmd.InvalidError, "split_k"),
        ({"dtype": "int64"}, gemmd.UnsupportedError, "integers"),
        ({"dtype": "i8"}, gemmd.InvalidError, "'int8' or 'int64'"),
        ({"dtype": "u8"}, gemmd.InvalidError, "'uint8' or 'uint64'"),
        ({"out": np.int32([[0]])}, gemmd.InvalidError, "out: int32 cannot hold fractions"),
        ({"bais": 1}, TypeError, "bais"),
    ],
)
def test_refusals(g, arguments, kind, words):
    with pytest.raises(kind, match=words):
        g.matmul(**{"a": [[1.0]], "b": [[1.0]], **arguments})
    assert g.matmul([2.0], [3.0]) == 6


def test_bytes_saturate_only_when_quantising(g, narrow):
    x, long = np.int8([[127]]), np.full(140000, 127, np.int8)
    for options in ({"out": x.copy()}, {"dtype": "int8"}, {"alpha": 10**6}, {"bias": 2**40}):
        with pytest.raises(gemmd.UnsupportedError, match="overflows"):
            g.matmul(x, x, **options)
    with pytest.raises(gemmd.UnsupportedError, match="overflow"):
        narrow.matmul(long, long)
    assert_same(g.matmul(x, np.int8([[-1]]), dtype="int8"), -x)
    assert_same(g.matmul(x, x, alpha=0.5, dtype="int8", out=-x), x)
    assert g.tensor((kept := g.put(x)).name).dtype == kept.dtype == np.int8


def test_clients_lose_no_additions_to_an_int32_resident(g, daemon):
    x, total = np.int8([[1]]), g.put(np.int32([[0]]), "total")
    with gemmd.connect(daemon.url) as other:
        adders = [(g, total), (other, other.tensor("total"))] * 40
        for future in [client.submit(x, x, c=t, out=t) for client, t in adders]:
            future.result()
    assert_same(np.asarray(total), np.int32([[80]]))
    g.free(total)


def test_a_handle_never_stands_for_other_values(g, narrow):
    foreign, old = narrow.put([[2.0]], "twin"), g.put([[1]], "twin")
    g.put([[1.5]], "twin")
    for use in (g.get, g.put, g.free, lambda t: g.matmul([[1.0]], [[1.0]], bias=t)):
        with pytest.raises(gemmd.InvalidError, match="another client's"):
            use(foreign)
    with pytest.raises(gemmd.UnsupportedError, match="rebound"):
        np.asarray(old)
    g.free("twin")


@pytest.mark.parametrize("keep", [0, np.False_, None])
def test_any_false_keep_gives_an_array(g, keep):
    assert isinstance(g.matmul([[1.0]], [[1.0]], keep=keep), np.ndarray)


def test_views_of_a_resident(g):
    x, v = whole((6, 4)), whole(4)
    w = g.put(x)
    assert_same(w @ v, x @ v)
    assert_same(v @ w.T, v @ x.T)
    assert_same(w[1:][-3:].T @ w[:3], x[3:].T @ x[:3])
    assert_same(np.asarray(w[4:2]), x[4:2])
    with pytest.raises(gemmd.UnsupportedError):
        w.T[1:]


def test_unnamed_residents_end_with_their_handles(daemon):
    with gemmd.connect(daemon.url) as watcher:
        with gemmd.connect(daemon.url) as g:
            view, held = g.put(whole((4, 4)))[1:], g.put([1.0])
            g.put([2.0], "python named")
            name = view.name
            assert np.asarray(view).shape == (3, 4)
            del view
            gc.collect()
            with pytest.raises(gemmd.NotFoundError):
                g.tensor(name)
        assert held.name not in watcher.names()
        assert watcher.get("python named") == [2.0]
        watcher.free("python named")
        assert "python named" not in watcher.names()


def test_futures_that_share_a_tensor_run_in_order(g):
    step, power = np.float64([[1, 1], [1, 0]]), g.put(np.eye(2))
    futures = [g.submit(power, step, out=power) for _ in range(40)]
    assert_same(np.asarray(power), np.linalg.matrix_power(step, 40))
    assert all(future.result() is power for future in futures)


def test_once_applies_a_repeated_product_once(g):
    total, key = g.put([[1.0]]), os.urandom(16)
    for _ in range(2):
        g.matmul([[2.0]], [[3.0]], c=total, out=total, once=key)
    assert np.asarray(total) == 7


def test_random_tensors(g, narrow):
    r = g.random((50, 40), seed=0)
    x = np.asarray(r)
    assert x[0, 0] == np.float32(0.39904647)
    assert_allclose(r.T @ r, x.T @ x, rtol=1e-5)
    r = narrow.random((50, 40), seed=0)
    assert_same(np.asarray(r), x)
    assert_allclose(r.T @ r, x.T @ x, rtol=1e-5)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_ml_dtypes(g, name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    x = whole((5, 5))
    w = g.put(x.astype(dtype).T)
    assert np.asarray(w).dtype == dtype
    d = x.astype(dtype) @ w
    assert d.dtype == (dtype if name == "bfloat16" else np.float32)
    assert_same(d.astype("f4"), x @ x.T)
    assert_same(x.astype("f2") @ w, x @ x.T)
    assert g.matmul(x, x, dtype=name).dtype == dtype


@pytest.mark.parametrize("key", ["alpha", "beta", "c", "bias", "scale_a", "scale_b"])
@pytest.mark.parametrize(
    ("real", "result"), [("f2", "c8"), ("f4", "c8"), ("i1", "c8"), ("f8", "c16"), ("i4", "c16")]
)
def test_one_complex_term_makes_the_result_complex(g, key, real, result):
    x = whole((3, 3), real)
    t = {"alpha": 2, "beta": -1, "c": x, "bias": 3, "scale_a": 2, "scale_b": -1}
    t[key] = np.complex64(1 - 2j)
    expected = t["alpha"] * t["scale_a"] * t["scale_b"] * (x @ x) + t["beta"] * t["c"] + t["bias"]
    assert_same(g.matmul(x, x, **t), expected.astype(result))


@pytest.mark.parametrize("types", ["c8 c8", "f4 c16", "i2 i2"])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 4, 2), (40, 30, 50), (2, 1500, 3)])
def test_complex_products_and_updates_in_pieces(narrow, types, m, k, n):
    first, second = types.split()
    a, b, c = whole((m, k), first, 1), whole((k, n), second, 2), whole((m, n), "c16", 3)
    numbers = {"alpha": 2 - 1j, "beta": 1j}
    assert_same(narrow.matmul(a, b, c=c, **numbers), (2 - 1j) * (a @ b) + 1j * c)
    total = narrow.put(c)
    narrow.matmul(a, narrow.put(b.T).H, c=total.conj(), out=total, **numbers)
    narrow.matmul(a, b, c=total, out=total)
    assert_same(np.asarray(total), (2 - 1j) * (a @ b.conj()) + 1j * c.conj() + a @ b)


@pytest.mark.parametrize("shape", [(4, 3), (50, 30), (3, 900)])
def test_conjugated_views(narrow, shape):
    x = whole(shape, "c8")
    t = narrow.put(x)
    assert_same(np.asarray(t.conj()[1:]), x[1:].conj())
    assert_same(np.asarray(t.H), x.T.conj())
    assert_same(np.asarray(t.mH.T.conj()), x)
    assert_same(t @ t.H, x @ x.T.conj())
    t[:1] = t[1:2].conj()
    assert_same(np.asarray(t[:1]), x[1:2].conj())
    for refused in (lambda: narrow.put(x, t.conj()), lambda: narrow.free(t.conj())):
        with pytest.raises(gemmd.InvalidError, match="cannot be"):
            refused()


def test_a_real_place_refuses_complex_values(g):
    x = whole((2, 2), "c8")
    with pytest.raises(gemmd.InvalidError, match="not complex64"):
        g.put(x.real)[:] = x
    for dtype in ("f4", "i4"):
        with pytest.raises(gemmd.InvalidError, match=r"out: .*complex"):
            g.matmul(x, x, out=np.empty((2, 2), dtype))


def test_conjugated_views_from_torch(g):
    torch = pytest.importorskip("torch")
    x = whole((3, 3), "c8")
    t, steps = torch.from_numpy(x), g.batch()
    product = steps.matmul(t.mH, t, alpha=torch.tensor(1j).conj())
    x += 1j
    assert_same(steps.run(product).numpy(), -1j * x.T.conj() @ x)
    assert_same(gemmd.as_array(t.conj()), x.conj())
    with pytest.raises(gemmd.InvalidError, match="conjugated"):
        g.matmul(x, x, out=t.conj())


def test_torch(g):
    torch = pytest.importorskip("torch")
    pytest.importorskip("ml_dtypes")
    x = whole((5, 5))
    t = torch.tensor(x, requires_grad=True)
    assert_same((t.T @ g.put(t)).numpy(), x.T @ x)
    assert_same(g.matmul(t.bfloat16().T, t.to(torch.float8_e4m3fn)).numpy(), x.T @ x)
    out = torch.zeros(5, 5, dtype=torch.bfloat16)
    assert g.matmul(t, t, alpha=torch.tensor(2), out=out) is out
    assert_same(out.float().numpy(), 2 * x @ x)
    device = "cuda" if torch.cuda.is_available() else "meta"
    with pytest.raises(gemmd.UnsupportedError, match=rf"{device}.*\.cpu\(\)"):
        g.matmul(t.to(device), t)


def test_example(daemon, source_dir):
    command = [sys.executable, "-B", source_dir / "examples/numpy_layers.py", daemon.ipc_url]
    environment = {**os.environ, "PYTHONPATH": str(PYTHON_CLIENT_DIR)}
    assert (
        subprocess.check_output(command, env=environment, timeout=60) == b"verified (8, 64, 10)\n"
    )
