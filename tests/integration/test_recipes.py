"""The recipes of the docs, run from their text and compared with NumPy in float64."""

import asyncio
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gemmd

HITS = 10


@pytest.fixture
def recipe(daemon, source_dir):
    """Run the block of code under a page's heading on some variables, and give all of them."""
    if not (source_dir / "docs").exists():
        pytest.skip("this tree has no docs")

    def run(page, heading, **given):
        section = (source_dir / "docs" / page).read_text().split(f"\n### {heading}\n")[1]
        variables = {"g": g, "np": np, **given}
        exec(re.search(r"(?s)```python\n(.*?)```", section)[1], variables)
        return variables

    with gemmd.connect(daemon.ipc_url) as g:
        yield run


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def vectors_of_many_lengths():
    """Neither search would rank these as their plain products do."""
    return normal(300, 24) * np.linspace(0.5, 2, 300, dtype=np.float32)[:, None]


def assert_least(values, indices, expected):
    assert_array_equal(indices, np.argsort(expected)[:, :HITS])
    assert_allclose(values, np.sort(expected)[:, :HITS], rtol=1e-5)


def test_swiglu(recipe):
    x, (w_gate, w_up), w_down = normal(5, 16), normal(2, 16, 40), normal(40, 12)
    y = recipe("workloads.md", "SwiGLU", x=x, w_gate=w_gate, w_up=w_up, w_down=w_down)["y"]
    gate, up = x.astype(float) @ w_gate, x.astype(float) @ w_up
    assert_allclose(y, (gate / (1 + np.exp(-gate)) * up) @ w_down, atol=1e-3)


def test_cosine_search(recipe):
    queries, vectors = normal(7, 24), vectors_of_many_lengths()
    found = recipe("workloads.md", "Cosine search", queries=queries, vectors=vectors)
    q, v = (x / np.linalg.norm(x.astype(float), axis=1)[:, None] for x in (queries, vectors))
    assert_least(-found["cosines"], found["indices"], -q @ v.T)


def test_l2_search(recipe):
    queries, vectors = normal(7, 24), vectors_of_many_lengths()
    found = recipe("workloads.md", "L2 search", queries=queries, vectors=vectors)
    expected = np.square(queries.astype(float)[:, None] - vectors).sum(axis=2)
    assert_least(found["squared_distances"], found["indices"], expected)


def test_a_corpus_that_changes(recipe):
    queries, vectors = normal(7, 24), normal(10, 24)
    found = recipe("workloads.md", "A corpus that changes", queries=queries, vectors=vectors)
    for name in ("corpus", "mask"):
        found["g"].free(name)
    expected = [[*row[row != 3], -1] for row in np.argsort(-queries @ vectors.T)]
    assert_array_equal(found["indices"], expected)


def test_asyncio_goes_on_while_calls_wait(recipe, daemon):
    inputs, weights = normal(40, 3, 16), normal(16, 8)
    layer = recipe("python.md", "asyncio", weights=weights)["layer"]

    async def all_layers():
        with daemon.frozen():
            tasks = [asyncio.create_task(layer(x)) for x in inputs]
            await asyncio.sleep(0)
            assert not any(task.done() for task in tasks)
        return await asyncio.gather(*tasks)

    expected = np.maximum(inputs.astype(float) @ weights, 0)
    assert_allclose(asyncio.run(all_layers()), expected, atol=1e-4)


def test_a_layer_of_experts(recipe, daemon):
    x, shares = normal(9, 16), normal(9, 2)
    chosen = normal(9, 5).argsort()[:, :2]
    gate, up, down = normal(5, 24, 16), normal(5, 24, 16)[::-1], normal(5, 16, 24)
    with gemmd.connect(daemon.url) as g:
        weights = {"w_gate": g.put(gate), "w_up": g.put(up), "w_down": g.put(down)}
        given = {"g": g, "x": x, "chosen": chosen, "shares": shares, **weights}
        found = recipe("python.md", "A layer of experts", **given)["y"]
    z, u = (np.einsum("mk,mtnk->mtn", x.astype("f8"), w[chosen]) for w in (gate, up))
    expected = np.einsum("mt,mtk,mtnk->mn", shares, z / (1 + np.exp(-z)) * u, down[chosen])
    assert_allclose(found, expected, atol=1e-3)
