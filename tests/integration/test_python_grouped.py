"""The Python client's `select`."""

import numpy as np
import pytest

import gemmd
from grouping import grouped
from test_python_products import assert_same, g, narrow, whole  # noqa: F401
from test_python_scaled import quantised

# ruff: noqa: F811

A, B = whole((7, 12), seed=1), whole((4, 12, 9), seed=2)


def indices(*shape, dtype="i8"):
    return np.random.default_rng(shape).integers(0, len(B), shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["i8", "u8", ">i4", "i2", "u1"])
@pytest.mark.parametrize(("rows", "t"), [((7,), ()), ((7,), (3,)), ((7, 1), (3,)), ((7, 3), (3,))])
def test_any_integers_select(g, rows, t, dtype):
    a, select = whole((*rows, 12)), indices(7, *t, dtype=dtype)
    expected = grouped(a, B, select)
    assert gemmd.infer(a, B, select=select) == (expected.shape, expected.dtype)
    for given in (select, np.asfortranarray(select), select.tolist(), g.put(select)):
        assert_same(g.matmul(a, B, select=given), expected)


def test_an_empty_list_selects_nothing(g):
    assert g.matmul(whole((0, 12)), B, select=[]).shape == (0, B.shape[2])


@pytest.mark.parametrize("dtype", ["?", "i1", "i4", "i8", "f2"])
def test_select_leaves_the_type_alone(g, dtype):
    a, b, select = whole((7, 12), dtype), whole(B.shape, dtype), indices(7, 2)
    expected = grouped(a.astype("f8"), b, select).astype(gemmd.infer(a, b)[1])
    assert_same(g.submit(a, b, select=g.put(select.astype("i4"))).result(), expected)


def test_pytorch_s_topk_selects(g):
    torch = pytest.importorskip("torch")
    select = torch.rand(7, 4).topk(2).indices
    found = g.matmul(torch.from_numpy(A), g.put(B), select=select)
    assert_same(found.numpy(), grouped(A, B, select.numpy()))


def test_a_batch_reads_select_at_each_run(g):
    scaled, values = quantised((4, 9, 12), (1, 4))
    w, select = g.put(scaled), indices(7, 2)
    steps = g.batch()
    up = steps.matmul(A, w.mT, select=select)
    down = steps.matmul(up, w, select=select)
    for _ in range(2):
        expected = grouped(grouped(A, values.swapaxes(1, 2), select), values, select)
        assert_same(steps.run(down), expected)
        select[:] = 3 - select


@pytest.mark.parametrize("resident", ["", "b", "select", "a b select"])
@pytest.mark.parametrize(
    ("rows", "t", "k", "n"),
    [((300,), (), 12, 9), ((2, 200), (200,), 4, 9), ((90,), (3,), 8, 9), ((5,), (4,), 3, 300),
     ((3, 1), (2,), 900, 1)],
)  # fmt: skip
def test_large_products_are_split(narrow, rows, t, k, n, resident):
    given = {"a": whole((*rows, k), seed=1), "b": whole((4, k, n), seed=2)}
    given["select"] = indices(rows[0], *t, dtype="i4")
    bias, scale = whole(n, seed=3), whole((rows[0], *t, 1), seed=4)
    expected = np.maximum(scale * grouped(**given) + bias, 0)
    given.update({key: narrow.put(given[key]) for key in resident.split()})
    assert_same(narrow.matmul(**given, bias=bias, scale_a=scale, activation="relu"), expected)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("m", [3, 200])
def test_a_resident_sum_is_updated(narrow, m, dtype):
    a, b, select = whole((m, 12), dtype), B.astype(dtype), indices(m)
    total = narrow.put(np.ones((m, 9), dtype))
    narrow.matmul(a, b, select=select, c=total, out=total)
    assert_same(np.asarray(total), grouped(a, b, select) + 1)


@pytest.mark.parametrize("index", [-1, 4, 2**32, 2**62])
@pytest.mark.parametrize("m", [3, 300])
def test_an_index_out_of_range_leaves_out_alone(narrow, m, index):
    select, out = indices(m), np.ones((m, 9), "f4")
    select[-1] = index
    residents = [narrow.put(select.astype("i4"))] if index < 2**31 else []
    residents += [narrow.put(select)] if index < 2**53 else []
    for given in (select, *residents):
        with pytest.raises(gemmd.InvalidError, match=f"has {index}\\b.*4 matrices"):
            narrow.matmul(whole((m, 12)), B, select=given, out=out)
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("keys", "error", "field"),
    [
        ({"select": np.zeros(7)}, gemmd.InvalidError, "select.dtype"),
        ({"select": np.zeros(7, bool)}, gemmd.InvalidError, "select.dtype"),
        ({"select": 0}, gemmd.InvalidError, "select.shape"),
        ({"select": indices(8)}, gemmd.InvalidError, "a.shape"),
        ({"a": A[:, None]}, gemmd.InvalidError, "a.shape"),
        ({"b": B[0]}, gemmd.InvalidError, "b.shape"),
        ({"b": B[:, 1:]}, gemmd.InvalidError, "b.shape"),
        ({"bias": B[:, :1]}, gemmd.InvalidError, "bias.shape"),
        ({"top_k": 1}, gemmd.UnsupportedError, "top_k"),
        ({"alpha": 1j}, gemmd.UnsupportedError, "select"),
    ],
)
def test_refusals_name_their_field(g, keys, error, field):
    with pytest.raises(error) as caught:
        g.matmul(**{"a": A, "b": B, "select": indices(7), **keys})
    assert caught.value.field == field


def test_conv2d_has_no_select(g):
    with pytest.raises(TypeError, match="select"):
        g.conv2d(whole((1, 1, 1, 1)), whole((1, 1, 1, 1)), select=[0])


def test_a_step_takes_a_resident_select_only_as_int32(g):
    steps = g.batch()
    product = steps.matmul(A, B, select=steps.put(indices(7, dtype="i4")))
    assert_same(steps.run(product), grouped(A, B, indices(7)))
    with pytest.raises(gemmd.UnsupportedError, match="int32"):
        steps.run(steps.matmul(A, B, select=steps.put(indices(7))))
