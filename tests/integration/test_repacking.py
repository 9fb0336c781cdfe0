"""A resident B is repacked once, and its copy gives way to new contents and to other tensors."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wire
from traffic import MIB, await_stats, filled

# The odd width leaves rows unaligned, so that the GPU must repack too.
M, K, N = 64, 520, 301
QUOTA = 2 * MIB
STATS = {"op": "stats"}


@pytest.fixture(scope="module")
def small_daemon(daemon):
    with type(daemon)("--max-resident", str(QUOTA), backend=daemon.backend) as started:
        yield started


@pytest.fixture
def client(small_daemon):
    """A connection that frees its tensors, and with them every copy."""
    with small_daemon.connect() as connection:
        # A GPU copies any type, and the CPU only one that it need not widen.
        connection.dtype = "bf16" if small_daemon.backend == "cuda" else "f32"
        yield connection
        for tensor in connection.call({"op": "list"})["tensors"]:
            connection.call({"op": "free", "name": tensor["name"]})
        await_stats(connection, repacked_bytes=0)


def integers(seed, *shape):
    """Values whose products sum exactly."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype("f4")


def put(client, name, tensor, **fields):
    assert client.call({"op": "put", "name": name, "tensor": tensor, **fields})["ok"]


def put_b(client, values, **fields):
    put(client, "b", wire.tensor(values, client.dtype), **fields)


def multiply(client, a, **fields):
    operands = {"a": wire.tensor(a, client.dtype), "b": {"name": "b", **fields}}
    return wire.array(client.call({"op": "gemm", **operands, "out": {"dtype": "f32"}})["d"])


def assert_product(client, b, repacks, **fields):
    """Multiply twice by the resident B, which should hold those values and be copied so often."""
    before = client.call(STATS)["repacks"]
    for seed in range(2):
        a = integers(seed, M, len(b))
        assert_array_equal(multiply(client, a, **fields), a @ b)
    assert client.call(STATS)["repacks"] - before == repacks


def fill_quota(client):
    room = QUOTA - client.call(STATS)["resident_bytes"]
    put(client, "filler", filled(0, room // 4))


@pytest.fixture
def b(client):
    """The values of a resident B whose copy has been made."""
    values = integers(7, K, N)
    put_b(client, values)
    assert_product(client, values, repacks=1)
    return values


def test_the_copy_serves_other_connections_and_counts_in_the_quota(small_daemon, client, b):
    with small_daemon.connect() as other:
        other.dtype = client.dtype
        assert_product(other, b, repacks=0)
    stats = client.call(STATS)
    assert stats["resident_bytes"] <= stats["repacked_bytes"] <= QUOTA - stats["resident_bytes"]


def test_put_drops_the_copy(client, b):
    put_b(client, -b)
    await_stats(client, repacked_bytes=0)
    assert_product(client, -b, repacks=1)


def test_put_by_rows_drops_the_copy(client, b):
    b[100:103] = integers(8, 3, N)
    put_b(client, b[100:103], row=100)
    await_stats(client, repacked_bytes=0)
    assert_product(client, b, repacks=1)


def test_each_view_has_its_own_copy(client, b):
    assert_product(client, b[:260], repacks=1, rows=[0, 260])
    assert_product(client, b[260:], repacks=1, rows=[260, K])
    assert_product(client, b, repacks=0)


def test_a_tensor_evicts_the_copy_until_there_is_room_again(client, b):
    fill_quota(client)
    await_stats(client, resident_bytes=QUOTA, repacked_bytes=0)
    assert_product(client, b, repacks=0)
    client.call({"op": "free", "name": "filler"})
    assert_product(client, b, repacks=1)


def test_the_copy_changes_no_bit(client):
    random = np.random.default_rng(9)
    a = random.standard_normal((M, K))
    put_b(client, random.standard_normal((K, N)))
    making, finding = multiply(client, a), multiply(client, a)
    assert client.call(STATS)["repacked_bytes"] > 0
    fill_quota(client)
    await_stats(client, repacked_bytes=0)
    assert making.tobytes() == finding.tobytes() == multiply(client, a).tobytes()


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_the_cpu_keeps_16_bit_weights_at_their_size(small_daemon, client, dtype):
    if small_daemon.backend == "cuda":
        pytest.skip("a GPU copies what is unaligned")
    client.dtype = dtype
    weights = integers(7, N, K)
    put_b(client, weights)
    assert_product(client, weights.T, repacks=0, transpose=True)
    stats = client.call(STATS)
    assert (stats["resident_bytes"], stats["repacked_bytes"]) == (2 * N * K, 0)


def test_long_products_of_any_height_share_one_copy(daemon):
    if daemon.backend != "cuda":
        pytest.skip("no GPU: only the CUDA back end cuts products into blocks")
    with daemon.connect() as client:
        put(client, "long", filled(1, 4096, 8192))
        before = client.call(STATS)["repacks"]
        for rows in (3000, 9000):
            product = {"op": "gemm", "a": filled(2, rows, 4096), "b": {"name": "long"}}
            kernel = client.call({**product, "out": {"name": "d"}})["kernel"]
            last = client.call({"op": "get", "tensor": {"name": "d", "rows": [rows - 1, rows]}})
            assert_array_equal(wire.array(last["tensor"]), np.full((1, 8192), 2 * 4096))
        # Only Hopper's kernels want f32 split beforehand.
        assert client.call(STATS)["repacks"] - before == int(kernel.startswith("hopper"))
        for name in ("long", "d"):
            client.call({"op": "free", "name": name})
