"""gemmd.dask: its results, its graph, and what it does when daemons fail."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmd
from conftest import PATIENCE_S, PYTHON_CLIENT_DIR

# Each test skips by itself, since a file that collects none counts as a failure.
if all(map(importlib.util.find_spec, ["dask", "distributed"])):
    import dask.array as da
    import distributed

    from gemmd.dask import matmul
else:
    pytestmark = pytest.mark.skip(reason="needs dask and distributed")


def whole(shape, dtype="f4", seed=0):
    draw = np.random.default_rng(seed).integers
    real = draw(-4, 5, shape)
    return (real + 1j * draw(-4, 5, shape) if np.dtype(dtype).kind == "c" else real).astype(dtype)


def count(daemon, key):
    with gemmd.connect(daemon.url) as g:
        return g.stats()[key]


def assert_same(lazy, expected):
    result = lazy.compute(scheduler="threads")
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert result.dtype == expected.dtype
    assert_array_equal(result, expected)


@pytest.fixture
def url(daemon):
    before = count(daemon, "resident_tensors")
    yield daemon.url
    assert count(daemon, "resident_tensors") == before


@pytest.fixture
def pair(start_daemon):
    return [start_daemon("--threads", "1") for _ in range(2)]


@pytest.mark.parametrize("k_blocks", [2, 8])
@pytest.mark.parametrize(
    ("a_shape", "a_chunks", "b_shape", "b_chunks"),
    [
        ((7, 11), (4, 3), (11, 5), (4, 2)),
        ((7, 11), ((1, 0, 6), (5, 0, 1, 5)), (11, 5), -1),
        ((7, 11), -1, (11, 5), -1),
        ((7, 11), None, (11, 5), 3),
        ((7, 11), None, (11, 5), None),
        ((11,), 3, (11, 5), 4),
        ((7, 11), 4, (11,), None),
        ((11,), 3, (11,), 5),
        ((11,), 4, (3, 11, 2), 4),
        ((2, 1, 3, 6), 2, (3, 6, 2), 2),
        ((2, 1, 2, 3, 4), 2, (4, 2), 2),
        ((3, 1), 2, (1, 3), 2),
        ((0, 6), 2, (6, 3), 4),
        ((3, 0), 2, (0, 3), None),
    ],
)
def test_shapes_and_chunks(url, a_shape, a_chunks, b_shape, b_chunks, k_blocks):
    a, b = whole(a_shape), whole(b_shape, seed=1)
    x, y = (v if c is None else da.from_array(v, c) for v, c in [(a, a_chunks), (b, b_chunks)])
    bias = whole((a @ b).shape[-1:])
    assert_same(matmul(x, y, url, bias=bias, k_blocks=k_blocks), np.asarray(a @ b + bias))


@pytest.mark.parametrize("types", ["f8 f8", "f2 f2", "i1 i1", "i1 u1", "i8 i2", "? ?", "i4 f4"])
@pytest.mark.parametrize(
    "keys", ["", "alpha beta c bias scale_a scale_b uniform activation", "scale_a", "scale_b dtype"]
)
@pytest.mark.parametrize("term_type", ["i1", "f4"])
def test_types_and_epilogue_match_one_request(url, types, keys, term_type):
    first, second = types.split()
    a, b = whole((5, 9), first), whole((9, 4), second, 1)
    shapes = {"c": (5, 4), "bias": (4,), "scale_a": (5, 1), "scale_b": (1, 4)}
    every = {key: whole(shape, term_type, 2) for key, shape in shapes.items()}
    every.update(alpha=2, beta=-3, uniform=1, activation="relu", dtype="f8")
    options = {key: every[key] for key in keys.split()}
    with gemmd.connect(url) as g:
        expected = g.matmul(a, b, **options)
    options.update({key: da.from_array(every[key], 2) for key in {"c", "scale_a"} & set(options)})
    assert_same(matmul(da.from_array(a, 3), b, url, k_blocks=2, **options), expected)


@pytest.mark.parametrize("types", ["c8 c8 f4", "i2 c16 c8", "f4 f4 c8", "i1 i1 c8"])
def test_complex_sums_and_scales(url, types):
    first, second, third = types.split()
    a, b, scale = whole((5, 9), first), whole((9, 4), second, 1), whole((5, 1), third, 2)
    lazy = matmul(da.from_array(a, 3), b, url, k_blocks=2, alpha=1j, scale_a=scale, scale_b=2)
    assert_same(lazy, (2j * scale * (a @ b)).astype(np.promote_types(second, "c8")))


def test_a_smooth_activation_applies_once(url):
    a, b = whole((5, 9)) / 4, whole((9, 4), seed=1) / 4
    result = matmul(da.from_array(a, 2), b, url, k_blocks=2, activation="silu").compute()
    assert_allclose(result, a @ b / (1 + np.exp(-a @ b)), rtol=1e-5)


@pytest.mark.parametrize("k_blocks", [1, 8])
def test_f16_is_not_rounded_between_blocks(url, k_blocks):
    a = da.from_array(np.array([[2048, 1, 1, 1, 60000, 60000, -60000, -60000, -2048]], "f2"), 1)
    assert_same(matmul(a, np.ones((9, 1), "f2"), url, k_blocks=k_blocks), np.array([[3]], "f2"))


@pytest.mark.parametrize("chunk", [30_000, -1])
def test_int8_is_exact_past_int32(url, chunk):
    a = da.full((1, 140_001), 127, dtype="i1", chunks=chunk)
    exact = np.array([[140_001 * 127 * 127]])
    assert_same(matmul(a, a.T, url, dtype="int64", k_blocks=2), exact)
    with pytest.raises(gemmd.UnsupportedError, match="int32"):
        matmul(a, a.T, url).compute()


def test_integers_that_could_round_are_refused(url):
    a = da.full(4, 1 << 26, dtype="i8", chunks=1)
    with pytest.raises(gemmd.UnsupportedError, match=r"2\*\*53"):
        matmul(a, a, url, k_blocks=1).compute()
    assert matmul(a, a, url, dtype="f8").compute() == 2.0**54


def test_a_refused_epilogue_leaves_nothing(url):
    with pytest.raises(gemmd.InvalidError, match="activation"):
        matmul(da.ones(4, chunks=1), np.ones(4), url, activation="sine").compute()


def test_blocks_may_exceed_a_message(start_daemon):
    small = start_daemon("--max-message", "64K")
    a, b = whole((200, 300)), whole((300, 200), seed=1)
    assert_same(matmul(da.from_array(a, (200, 100)), b, small.url, k_blocks=2), a @ b)
    assert count(small, "resident_tensors") == 0


def test_bad_arguments_are_refused_at_once():
    x = da.ones((4, 4), chunks=2)
    for change, message in [
        ({"a": x[x[:, 0] > 0]}, "a: .*compute_chunk_sizes"),
        ({"b": x[:3]}, "inner sizes differ"),
        ({"b": 2.0}, "at least one axis"),
        ({"b": x.astype("G")}, "b: .*complex"),
        ({"bias": da.ones(3)}, "bias.shape"),
        ({"alpha": x.sum()}, "alpha: .*compute"),
        ({"urls": []}, "urls: it is empty"),
        ({"urls": ["gpu0"]}, "urls: 'gpu0'"),
        ({"k_blocks": 0}, "k_blocks"),
        ({"timeout": 0}, "timeout"),
        ({"top_k": 1}, "top_k"),
        ({"select": [0]}, "select: it does not apply"),
    ]:
        with pytest.raises(gemmd.Error, match=message):
            matmul(**{"a": x, "b": x, **change})


def test_the_graph_is_small_and_has_no_token(monkeypatch):
    a = da.ones((4, 200), chunks=2)
    first = matmul(a, a.T)
    monkeypatch.setenv("GEMMD_TOKEN", "a-secret-token")
    product = matmul(a, a.T)
    assert product.name == first.name != matmul(a, a.T, alpha=2).name
    assert b"a-secret-token" not in pickle.dumps(product)
    keys = list(product.dask.layers[product.name])
    assert len(keys) == 4 * 13
    needs = product.dask.get_all_dependencies()
    assert max(len(needs[key]) for key in keys) == 2 * 8 + 1


def test_dask_is_optional():
    script = "import sys, gemmd; assert 'dask' not in sys.modules\n"
    script += "sys.modules['dask'] = None; import gemmd.dask"
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(PYTHON_CLIENT_DIR), *sys.path])}
    run = subprocess.run([sys.executable, "-B", "-c", script], env=env, capture_output=True)
    assert b"gemmd-client[dask]" in run.stderr.splitlines()[-1]


def test_daemons_share_the_work_over_one_client_each(pair):
    a = whole((12, 12))
    assert_same(matmul(da.from_array(a, 2), a, [daemon.url for daemon in pair]), a @ a)
    for daemon in pair:
        assert count(daemon, "connections_total") == 3  # For the work, the lease, and this query.
        assert count(daemon, "gemms") > 0


@pytest.mark.parametrize("fatal_request", [2, 4, 5])
def test_a_death_inside_a_sum_adds_nothing_twice(pair, monkeypatch, fatal_request):
    """Requests 1 to 4 add the blocks, and 5 is the epilogue."""
    requests, real = [], gemmd.Client.matmul

    def counted(*arguments, **options):
        requests.append(None)
        if len(requests) == fatal_request:
            assert count(pair[0], "resident_tensors") == 1
            pair[0].kill()
        return real(*arguments, **options)

    monkeypatch.setattr(gemmd.Client, "matmul", counted)
    a, urls = whole((4, 4)), [daemon.url for daemon in pair]
    assert_same(matmul(da.from_array(a, (4, 1)), a, urls, c=a), a @ a + a)
    assert (count(pair[1], "gemms"), count(pair[1], "resident_tensors")) == (5, 0)


def test_a_frozen_daemon_is_waited_for_once(pair):
    a, urls = whole((12, 4)), [daemon.url for daemon in pair]
    pair[0].process.send_signal(signal.SIGSTOP)
    try:
        result = matmul(da.from_array(a, (1, 2)), a.T, urls, timeout=1).compute(scheduler="sync")
    finally:
        pair[0].process.send_signal(signal.SIGCONT)
    assert_array_equal(result, a @ a.T)
    assert count(pair[0], "connections_total") <= 3  # One wait, perhaps a probe, and this query.


def test_with_all_dead_each_is_named_and_a_restart_is_used(pair, start_daemon):
    a, urls = whole((4, 4)), [daemon.url for daemon in pair]
    product = matmul(da.from_array(a, 2), a, urls)
    assert_same(product, a @ a)
    for daemon in pair:
        daemon.kill()
    with pytest.raises(gemmd.ConnectError, match="no daemon is left") as caught:
        product.compute(scheduler="sync")
    assert all(url in str(caught.value) for url in urls)
    start_daemon(listen=urls[1:])
    assert_same(product, a @ a)


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


def set_url(cluster, worker, url):
    cluster.run(lambda: os.environ.update(GEMMD_URL=url), workers=[worker])


def gated(array, gate):
    """ARRAY in blocks, of which the second half along k wait until the file GATE exists."""

    def hold(block, block_id=None):
        if block_id[1] >= 8:
            with distributed.worker_client():  # Gives up this task's thread meanwhile.
                while not gate.exists():
                    time.sleep(0.05)
        return block

    return da.from_array(array, (16, 4)).map_blocks(hold, meta=array[:0, :0])


@pytest.mark.parametrize("own_urls", [False, True], ids=["given", "own"])
def test_a_cluster_survives_a_death_in_mid_run(cluster, pair, tmp_path, own_urls):
    urls = [daemon.url for daemon in pair]
    for worker, url in zip(cluster.nthreads(), urls, strict=True):
        set_url(cluster, worker, url)
    a, b, gate = whole((64, 64), "i1"), whole((64, 32), "i1", 1), tmp_path / "gate"
    operands = gated(a, gate), da.from_array(b, (4, 16))
    product = matmul(*operands, None if own_urls else urls, uniform=7, k_blocks=4)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(product.compute, scheduler=cluster)
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not all(before := [count(daemon, "gemms") for daemon in pair]):
                assert time.monotonic() < deadline and not future.done()
                time.sleep(0.005)
            pair[0].kill()
            assert not future.done()
        finally:
            gate.touch()
        assert_array_equal(future.result(PATIENCE_S), a.astype("i4") @ b + 7)
    assert count(pair[1], "gemms") >= before[1] + 8 * 9  # Half of each sum, and its epilogue.
    assert count(pair[1], "resident_tensors") == 0


def test_a_worker_without_a_daemon_hands_its_tasks_over(cluster, pair):
    workers = list(cluster.nthreads())
    for worker, daemon in zip(workers, pair, strict=True):
        set_url(cluster, worker, daemon.url)
    a = whole((4, 4))

    def on_first_worker(alpha):
        product = matmul(da.from_array(a, 2), a, alpha=alpha, k_blocks=1)
        return cluster.compute(product, workers=workers[:1]).result(PATIENCE_S)

    assert_array_equal(on_first_worker(1), a @ a)
    assert [count(daemon, "gemms") for daemon in pair] == [6, 0]
    pair[0].kill()
    assert_array_equal(on_first_worker(2), 2 * a @ a)
    assert count(pair[1], "gemms") == 6
    pair[1].kill()
    with pytest.raises(gemmd.ConnectError, match="no daemon is left"):
        on_first_worker(3)
