"""Linear systems in the Python client."""

import gc
import os

import numpy as np
import pytest

import gemmd
import test_lapack
from test_lapack import assert_product, definite, drawn, each_type, spoilt
from traffic import await_stats

solving = test_lapack.solving


@pytest.fixture
def g(solving):
    with gemmd.connect(solving.ipc_url) as client:
        yield client


@each_type
@pytest.mark.parametrize("positive", [False, True])
def test_factor_once_and_solve_often(g, dtype, positive):
    a = definite(dtype, 150) if positive else drawn(dtype, 150, 150)
    factored = g.factor(spoilt(a, "lower") if positive else a, positive=positive)
    for b in (drawn(dtype, 150), drawn(dtype, 150, 140)):
        for given in (b, np.asfortranarray(b), g.put(b)):
            x = g.solve(factored, given)
            assert (x.shape, x.dtype) == (b.shape, a.dtype)
            assert_product(a, x, b)


def test_types_follow_numpy(g):
    a, b = [[2, 0], [0, 4]], np.ones(2, "f4")
    for matrix in (a, np.float32(a), g.put(np.float32(a)), g.put(a)):
        for sides in (b, b.astype("f8"), b * 1j):
            expected = np.linalg.solve(np.asarray(matrix), sides)
            np.testing.assert_array_equal(g.solve(matrix, sides), expected, strict=True)
    with pytest.raises(gemmd.InvalidError, match="complex"):
        g.solve(g.factor(a), b * 1j)


def test_failures_and_collected_factors_leave_nothing(g, solving):
    with pytest.raises(np.linalg.LinAlgError, match="pivot 2"):
        g.solve(np.ones((2, 2)), [1, 2])
    with pytest.raises(gemmd.SingularError, match="order 1"):
        g.factor(-np.eye(2), positive=True)
    for a, b, field in [(np.ones((2, 3)), [1, 2], "a.shape"), (np.eye(2), [1], "b.shape")]:
        with pytest.raises(gemmd.InvalidError, match=field):
            g.solve(a, b)
    factored = g.factor(np.eye(2))
    assert g.names() == [factored.factors.name]
    del factored
    gc.collect()
    with solving.connect() as watcher:
        await_stats(watcher, resident_tensors=0)


def test_systems_larger_than_a_message(solving, start_daemon):
    flags = "--max-message", "16K", "--max-reply", "8K"
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    a, b = drawn("f64", 80, 80), drawn("f64", 80, 40)
    with gemmd.connect(start_daemon(*flags, backend=solving.backend, env=env).tcp_url) as g:
        assert_product(a, g.solve(a, b), b)
        assert g.names() == []
