"""On a GPU a long batch runs in groups of matrices, each of which must find its own operands."""

import numpy as np
import pytest

import wire


@pytest.mark.parametrize(("outer", "inner", "side"), [(2, 13, 1024), (41, 2, 640), (1, 1500, 200)])
def test_every_matrix_of_a_long_batch_is_right(daemon, client, outer, inner, side):
    if daemon.backend != "cuda":
        pytest.skip("no GPU: only the CUDA back end cuts batches")
    rng = np.random.default_rng(side)
    a, b, bias = (
        rng.integers(-4, 5, shape).astype(np.float32)
        for shape in ((outer, 1, side, side), (inner, side, side), (outer, inner, 1, side))
    )
    tensors = {"a": wire.tensor(a), "b": wire.tensor(b), "bias": wire.tensor(bias)}
    reply = client.call({"op": "gemm", "precision": "ieee"} | tensors)
    assert np.array_equal(wire.array(reply["d"]), a @ b + bias)


@pytest.mark.parametrize(("batch", "side"), [((3, 70), 100), ((2, 1), 2049)])
def test_a_batch_that_streams_is_right(daemon, client, batch, side):
    if daemon.backend != "cuda":
        pytest.skip("no GPU: only the CUDA back end cuts batches")
    rng = np.random.default_rng(side)
    a, b, c = (rng.integers(-4, 5, (*batch, side, side)).astype(np.float32) for _ in range(3))
    reply = client.call(
        {"op": "gemm", "a": wire.tensor(a), "b": wire.tensor(b), "c": wire.tensor(c)}
    )
    assert np.array_equal(wire.array(reply["d"]), a @ b + c)


def test_long_steps_follow_each_other(daemon, client):
    """Each is queued while the last still runs, and reuses its scratch and its temporary."""
    if daemon.backend != "cuda":
        pytest.skip("no GPU: only the CUDA back end overlaps steps")
    side = 2304
    rng = np.random.default_rng(side)
    expected = rng.integers(-99, 100, (side, side)).astype(np.float32)
    a, steps = wire.tensor(expected), []
    for _ in range(5):
        order = rng.permutation(side)
        b = wire.tensor(np.eye(side, dtype=np.float32)[:, order])
        steps.append({"op": "gemm", "a": a, "b": b, "uniform": 1, "out": {"name": "$x"}})
        a, expected = {"name": "$x"}, expected[:, order] + 1
    reply = client.call({"op": "batch", "requests": [*steps, {"op": "get", "tensor": a}]})
    assert np.array_equal(wire.array(reply["replies"][-1]["tensor"]), expected)
