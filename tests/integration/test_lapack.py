"""The routines of `lapack` on each back end: their results, conventions and refusals."""

import mmap
import os

import numpy as np
import pytest

from conftest import Daemon
from test_regions import call_with, memfd, refusal
from traffic import HELLO, await_stats, pipeline
from wire import DTYPES, array, tensor

TYPES = ["f32", "f64", "c64", "c128"]
each_type = pytest.mark.parametrize("dtype", TYPES)
each_triangle = pytest.mark.parametrize("uplo", ["lower", "upper"])
N = 70  # More than one block of a library's.


@pytest.fixture(scope="module")
def solving(daemon):
    """A daemon of each back end in which OpenBLAS starts no threads that a sanitizer cannot see."""
    with Daemon(backend=daemon.backend, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}) as own:
        with own.connect() as client:
            if "lapack" not in client.call(HELLO)["features"]:
                assert os.environ.get("GEMMD_TEST_REQUIRE_GPU") != "1" or own.backend == "cpu"
                pytest.skip(f"the {own.backend} back end found no library")
        yield own


@pytest.fixture
def client(solving):
    with solving.connect(solving.ipc_url, timeout_s=90) as connection:
        yield connection


def drawn(dtype, *shape):
    parts = np.random.default_rng(shape).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0]).astype(DTYPES[dtype])


def adjoint(a):
    return a.conj().T


def definite(dtype, n):
    a = drawn(dtype, n, n)
    return (a + adjoint(a)) + 2 * n * np.eye(n, dtype=a.dtype)


def other_triangle(n, uplo):
    return np.triu_indices(n, 1) if uplo == "lower" else np.tril_indices(n, -1)


def spoilt(a, uplo, value=np.nan):
    a = a.copy()
    a[other_triangle(len(a), uplo)] = value
    return a


def request(routine, a, **keys):
    given = {"a": a, **keys}
    tensors = {key: tensor(x) for key, x in given.items() if isinstance(x, np.ndarray)}
    return {"op": "lapack", "routine": routine, **given, **tensors}


def run(client, routine, a, info=0, **keys):
    """The reply's d and vector."""
    reply = client.call(request(routine, a, **keys))
    assert reply.get("info") == info, reply.get("error")
    return array(reply["d"]), array(reply["vector"]) if "vector" in reply else None


def assert_product(x, y, expected):
    """To within what a backward stable routine leaves."""
    scale = np.linalg.norm(x) * np.linalg.norm(y)
    assert np.linalg.norm(x @ y - expected) <= 16 * np.finfo(x.dtype).eps * scale


def assert_lu(a, lu, pivots):
    k, swapped = min(a.shape), a.copy()
    assert pivots.dtype == np.int32 and pivots.shape == (k,)
    for row, pivot in enumerate(pivots - 1):
        swapped[[row, pivot]] = swapped[[pivot, row]]
    lower = np.tril(lu[:, :k], -1) + np.eye(len(a), k, dtype=a.dtype)
    assert_product(lower, np.triu(lu[:k]), swapped)


@each_type
@pytest.mark.parametrize("shape", [(1, 1), (N, N), (N, 9), (9, N)])
def test_getrf(client, dtype, shape):
    a = drawn(dtype, *shape)
    assert_lu(a, *run(client, "getrf", a))


@each_type
def test_getrs_with_resident_factors(client, dtype):
    a, b = drawn(dtype, N, N), drawn(dtype, N, 3)
    kept = client.call(request("getrf", a, out={"name": "lu"}))
    for trans, matrix in {"none": a, "transpose": a.T, "conjugate": adjoint(a)}.items():
        x, _ = run(client, "getrs", kept["d"], b=b, vector=kept["vector"], trans=trans)
        assert_product(matrix, x, b)
    assert client.call({"op": "free", "name": "lu"})["ok"]


@each_type
@pytest.mark.parametrize("layout", ["row", "col"])
def test_gesv(client, dtype, layout):
    a, b = drawn(dtype, N, N), drawn(dtype, N, 3)
    d, pivots = run(client, "gesv", a, b=b, out={"layout": layout})
    assert_lu(a, d[:, :N], pivots)
    assert_product(a, d[:, N:], b)


@each_type
@each_triangle
@pytest.mark.parametrize("n", [N, 300])
def test_cholesky_leaves_the_other_triangle(client, dtype, uplo, n):
    a, b = definite(dtype, n), drawn(dtype, n, 2)
    for stray in (np.nan, 7):
        factor, vector = run(client, "potrf", spoilt(a, uplo, stray), uplo=uplo)
        assert vector is None
        np.testing.assert_array_equal(factor[other_triangle(n, uplo)], stray)
        lower = np.tril(factor if uplo == "lower" else adjoint(factor))
        assert_product(lower, adjoint(lower), a)
        assert_product(a, run(client, "potrs", factor, b=b, uplo=uplo)[0], b)
    d, _ = run(client, "posv", spoilt(a, uplo, 7), b=b, uplo=uplo)
    np.testing.assert_allclose(d[:, :n], factor, atol=1e-4)
    assert_product(a, d[:, n:], b)


@each_type
@pytest.mark.parametrize("shape", [(N, N), (150, N), (9, N)])
def test_qr(client, dtype, shape):
    a, k = drawn(dtype, *shape), min(shape)
    packed, tau = run(client, "geqrf", a)
    square = np.zeros((len(a), len(a)), a.dtype)
    square[:, :k] = packed[:, :k]
    for reflectors in (packed[:, :k], square):
        q, _ = run(client, "orgqr", reflectors, vector=tau)
        assert_product(adjoint(q), q, np.eye(q.shape[1]))
        assert_product(q[:, :k], np.triu(packed[:k]), a)


@each_type
@each_triangle
def test_syevd(client, dtype, uplo):
    a = definite(dtype, N)
    vectors, values = run(client, "syevd", spoilt(a, uplo), uplo=uplo)
    assert values.dtype == a.real.dtype and (np.diff(values) >= 0).all()
    assert_product(adjoint(vectors), vectors, np.eye(N))
    assert_product(a, vectors, vectors * values)
    nothing, again = run(client, "syevd", spoilt(a, uplo), uplo=uplo, values_only=True)
    assert nothing.shape == (N, 0)
    np.testing.assert_allclose(again, values, rtol=N * np.finfo(values.dtype).eps)


@each_type
def test_info_says_where_a_factorisation_failed(client, dtype):
    a, b = np.diag([1, 2, 0, 4]).astype(DTYPES[dtype]), drawn(dtype, 4, 2)
    assert_lu(a, *run(client, "getrf", a, info=3))
    run(client, "potrf", -a, info=1)
    for routine in ("gesv", "posv"):
        np.testing.assert_array_equal(run(client, routine, a, b=b, info=3)[0][:, 4:], b)


@each_type
@pytest.mark.parametrize("stray", [np.nan, np.inf])
def test_values_that_are_not_finite(client, dtype, stray):
    b, one = drawn(dtype, N, 1), definite(dtype, N)
    one[-1, -2] = stray
    for a in (one, np.full_like(one, stray)):
        for routine, keys in {"gesv": {"b": b}, "posv": {"b": b}, "geqrf": {}}.items():
            assert client.call(request(routine, a, **keys)).get("info", -1) >= 0, routine
        assert not run(client, "syevd", a, info=1)[1].any()


def test_syevd_looks_at_every_column_of_a_large_matrix(client):
    a = np.eye(750)
    a[-1, -1] = np.nan
    run(client, "syevd", a, info=1, values_only=True)


@pytest.mark.parametrize("pivot", [0, -1, 4, 2**31 - 1])
def test_pivots_are_checked(client, pivot):
    pivots = np.array([1, 2, pivot], np.int32)
    reply = client.call(request("getrs", np.eye(3), b=np.ones((3, 1)), vector=pivots))
    assert refusal(reply) == ("invalid", "vector")


def test_empty_matrices(client):
    d, pivots = run(client, "getrf", np.empty((3, 0)))
    assert (d.shape, pivots.shape) == ((3, 0), (0,))
    assert run(client, "gesv", np.empty((0, 0)), b=np.empty((0, 2)))[0].shape == (0, 2)
    np.testing.assert_array_equal(run(client, "gesv", np.eye(2), b=np.empty((2, 0)))[0], np.eye(2))
    q, _ = run(client, "orgqr", np.ones((3, 2)), vector=np.empty(0))
    np.testing.assert_array_equal(q, np.eye(3, 2))


@pytest.mark.parametrize("n", [N, 1100])
def test_in_place_in_a_region_with_padding(client, n):
    a, b, lda = drawn("f64", n, n), drawn("f64", n, 2), n + 3
    with memfd(8 * lda * (n + 2)) as fd:
        place = {"region": call_with(client, [fd])["region"], "strides": [1, lda]}
        memory = np.frombuffer(mmap.mmap(fd, 0)).reshape(n + 2, lda).T
    memory[:n], memory[n:] = np.hstack([a, b]), 7
    given = {"dtype": "f64", **place}
    sides = {**given, "shape": [n, 2], "offset": 8 * lda * n}
    reply = client.call(request("gesv", {**given, "shape": [n, n]}, b=sides, out=place))
    assert reply["info"] == 0 and reply["kernel"].endswith("_dgesv")
    assert_product(a, memory[:n, n:], b)
    assert (memory[n:] == 7).all()


def test_in_a_batch_between_products(client):
    x = {"dtype": "f64", "shape": [N, 2 * N], "random": {"seed": 1, "dist": "gaussian"}}
    ones = {"dtype": "f64", "shape": [N, 1], "fill": 1}
    steps = [
        {"op": "gemm", "a": x, "b": {**x, "transpose": True}, "out": {"name": "$a"}},
        request("potrf", {"name": "$a"}, out={"name": "$l"}),
        request("getrf", np.zeros((2, 2))),
        request("potrs", {"name": "$l"}, b=ones, out={"name": "$x"}),
        {"op": "gemm", "a": {"name": "$a"}, "b": {"name": "$x"}},
        request("getrs", np.eye(1), b=np.eye(1), vector=np.array([2], np.int32)),
    ]
    before = await_stats(client)
    reply = client.call({"op": "batch", "requests": steps})
    assert [step.get("info") for step in reply["replies"]] == [None, 0, 1, 0, None]
    np.testing.assert_allclose(array(reply["replies"][4]["d"]), 1)
    assert reply["error"]["index"] == 5
    await_stats(client, gemms=before["gemms"] + 2, resident_bytes=before["resident_bytes"])


def test_many_at_once(client):
    systems = [(drawn("f64", n, n), drawn("f64", n, 1)) for n in range(20, 40)]
    replies = pipeline(client, [request("gesv", a, b=b) for a, b in systems])
    for (a, b), reply in zip(systems, replies, strict=True):
        assert_product(a, array(reply["d"])[:, -1:], b)


EYE, PIVOTS = np.eye(3), np.array([1, 2, 3], np.int32)
HUGE = {"dtype": "f32", "shape": [3, 2**29], "fill": 1}


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        (request("gels", EYE), "routine"),
        (request(None, EYE), "routine"),
        (request("getrf", EYE.astype("f2")), "a.dtype"),
        (request("getrf", np.ones(3)), "a.shape"),
        (request("potrf", np.ones((3, 2))), "a.shape"),
        (request("orgqr", np.ones((2, 3)), vector=np.ones(2)), "a.shape"),
        (request("getrf", EYE, uplo="upper"), "uplo"),
        (request("getrf", EYE, b=EYE), "b"),
        (request("gesv", EYE), "b"),
        (request("gesv", EYE, b=EYE.astype("f4")), "b.dtype"),
        (request("gesv", EYE, b=np.ones((2, 3))), "b.shape"),
        (request("getrs", EYE, b=EYE), "vector"),
        (request("getrs", EYE, b=EYE, vector=np.ones(3)), "vector.dtype"),
        (request("getrs", EYE, b=EYE, vector=PIVOTS[:2]), "vector.shape"),
        (request("orgqr", EYE, vector=np.ones(4)), "vector.shape"),
        (request("getrf", EYE, out={"name": "lu"}, once="key"), "once"),
    ],
)
def test_what_is_invalid(client, wrong, field):
    assert refusal(client.call(wrong)) == ("invalid", field)


def test_sizes_are_bounded(client):
    assert client.call(HELLO)["limits"]["max_lapack"] < 2**29
    assert refusal(client.call(request("getrf", HUGE))) == ("too_large", "a")
    assert refusal(client.call(request("gesv", EYE.astype("f4"), b=HUGE))) == ("too_large", "b")
