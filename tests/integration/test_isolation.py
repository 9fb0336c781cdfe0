"""One tenant fills the daemon's recycled memory with poison, and another looks for it.

The poison is NaN in every floating type, so it also shows where a kernel multiplies padding by 0.
"""

import numpy as np
import pytest

from tenancy import ALICE, BOB, code, login, write_tokens
from test_regions import Region
from traffic import await_stats, pipeline
from wire import array, tensor

SHAPES = [(1, 1, 1), (3, 5, 7), (1, 131, 67), (67, 33, 129), (130, 257, 35), (5, 9, 0), (0, 4, 3)]
POISON = b"\xff"


@pytest.fixture(scope="module")
def guarded(daemon, tmp_path_factory):
    path = write_tokens(tmp_path_factory.mktemp("isolation"))
    with type(daemon)("--token-file", path, backend=daemon.backend) as started:
        yield started


@pytest.fixture
def spy(guarded):
    """Bob's connection, on which every call follows a round of Alice's poison."""
    requests = []
    for power in range(6, 20):
        blob = {"dtype": "u8", "shape": [3 << power >> 1], "data": POISON * (3 << power >> 1)}
        requests += [{"op": "put", "name": str(power), "tensor": blob}]
        requests += [{"op": "get", "tensor": {"name": str(power)}}]
    nans = {"dtype": "f32", "shape": [260, 260], "data": POISON * (4 * 260 * 260)}
    requests += [{"op": "gemm", "a": nans, "b": nans, "split_k": 4}]
    requests += [{"op": "free", "name": str(power)} for power in range(6, 20)]
    with login(guarded, ALICE) as alice, login(guarded, BOB) as bob:
        plain_call = bob.call

        def call(request):
            assert all(reply["ok"] for reply in pipeline(alice, requests))
            return plain_call(request)

        bob.call = call
        yield bob


def operands(m, n, k):
    random = np.random.default_rng(0)
    return [random.integers(0, 3, shape).astype("f4") for shape in ((m, k), (k, n))]


@pytest.mark.parametrize("dtype", ["f32", "f16", "i8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_ragged_and_empty_products(spy, shape, dtype):
    a, b = operands(*shape)
    product = {"op": "gemm", "a": tensor(a, dtype), "b": tensor(b, dtype)}
    np.testing.assert_array_equal(array(spy.call(product)["d"]), a @ b)
    assert spy.call({**product, "split_k": 3, "out": {"name": "d", "layout": "col"}})["ok"]
    kept = spy.call({"op": "get", "tensor": {"name": "d"}})["tensor"]
    np.testing.assert_array_equal(array(kept), a @ b)


@pytest.mark.parametrize("out", [{}, {"as": "list"}, {"layout": "col"}])
def test_a_cancelled_product_is_zero(spy, out):
    a, b = operands(67, 33, 129)
    reply = spy.call({"op": "gemm", "a": tensor(a), "b": tensor(b), "alpha": 0, "out": out})
    np.testing.assert_array_equal(array(reply["d"]), np.zeros((67, 33)))


def test_gaps_and_failed_writes_of_a_resident(spy):
    values = np.arange(40 * 50, dtype="f4").reshape(40, 50)
    padded = {**tensor(values), "shape": [40, 33], "strides": [50, 1]}
    assert spy.call({"op": "put", "name": "w", "tensor": padded})["ok"]
    short = {**padded, "data": padded["data"][:100]}
    assert code(spy.call({"op": "put", "name": "w", "tensor": short})) == "invalid"
    assert not spy.call({"op": "put", "name": "w", "row": 1, "tensor": padded})["ok"]
    assert code(spy.call({"op": "put", "name": "v", "tensor": padded, "deadline_ms": 0})) != "ok"
    assert code(spy.call({"op": "get", "tensor": {"name": "v"}})) == "not_found"
    kept = spy.call({"op": "get", "tensor": {"name": "w"}})["tensor"]
    np.testing.assert_array_equal(array(kept), values[:, :33])


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("k", [0, 129])
def test_gaps_of_a_result_in_a_region(spy, k, step):
    region = Region(spy)
    a, b = operands(67, 33, k)
    expected = region.floats.copy()
    expected[: 67 * 80].reshape(67, 80)[:, : 33 * step : step] = a @ b
    out = region.out(region.matrix(0, 67, 80)[:, : 33 * step : step])
    assert spy.call({"op": "gemm", "a": tensor(a), "b": tensor(b), "out": out})["ok"]
    np.testing.assert_array_equal(region.floats, expected)


def test_a_tenant_has_its_share_of_connections(start_daemon, tmp_path):
    daemon = start_daemon("--token-file", write_tokens(tmp_path), "--max-connections", "5")
    hello = {"op": "hello", "token": ALICE}
    with login(daemon, ALICE) as first, login(daemon, ALICE), daemon.connect() as third:
        assert code(third.call(hello)) == "busy"
        with login(daemon, BOB) as bob:
            first.close()
            await_stats(bob, connections=3)
        assert code(third.call(hello)) == "ok"
