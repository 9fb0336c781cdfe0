"""On a GPU a long batch runs in groups of matrices, each of which must find its own operands."""

import numpy as np
import pytest

import wire


@pytest.mark.parametrize(("outer", "inner", "side"), [(2, 13, 1024), (41, 2, 640), (1, 1500, 200)])
def test_every_matrix_of_a_long_batch_is_right(daemon, client, outer, inner, side):
    if daemon.backend != "cuda":
        pytest.skip("only the CUDA back end cuts batches")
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
        pytest.skip("only the CUDA back end cuts batches")
    rng = np.random.default_rng(side)
    a, b, c = (rng.integers(-4, 5, (*batch, side, side)).astype(np.float32) for _ in range(3))
    reply = client.call(
        {"op": "gemm", "a": wire.tensor(a), "b": wire.tensor(b), "c": wire.tensor(c)}
    )
    assert np.array_equal(wire.array(reply["d"]), a @ b + c)
