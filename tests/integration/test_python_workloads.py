"""The Python client's top_k, conv2d and batches, against direct references in NumPy."""

import gc
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gemmd
from convolution import convolve
from test_python_products import assert_same, g, layouts, narrow, seeded, whole  # noqa: F401

# ruff: noqa: F811

brief = settings(seeded, max_examples=40)
dtypes = st.sampled_from(["f8", "f4", "f2", "i1", "i8"])


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def assert_best(found, scores, count):
    order = np.argsort(-scores.astype("f8"), kind="stable")[..., :count]
    assert_same(found[1], order.astype("i4"))
    assert_same(found[0], np.take_along_axis(scores, order, -1))


def result_type(dtype):
    return "i4" if dtype == "i1" else dtype


@brief
@given(st.sampled_from([(), (0,), (1,), (7,), (2, 3)]), pairs(1, 70), dtypes, st.data())
def test_top_k_follows_a_stable_sort(g, rows, sizes, dtype, data):
    a, b = whole((*rows, sizes[0]), dtype, 1), data.draw(layouts)(whole(sizes, dtype, 2))
    count = data.draw(st.integers(1, sizes[1]))
    scores = (a.astype("f8") @ b).astype("f4" if dtype == "f2" else result_type(dtype))
    assert_best(g.matmul(a, b, top_k=count), scores, count)


def test_top_k_of_a_resident_corpus_with_large_replies(g):
    queries, corpus = whole((600, 9), seed=1), whole((301, 9), seed=2)
    resident = g.put(corpus)
    futures = {count: g.submit(queries, resident.T, top_k=count) for count in (1, 20, 27, 300)}
    for count, future in futures.items():
        assert_best(future.result(), queries @ corpus.T, count)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("m, n, count", [(300, 20, 5), (2, 900, 200), (70, 500, 10)])
def test_top_k_in_pieces_keeps_ties_and_nan_in_order(narrow, m, n, count, resident):
    a, b, bias = whole((m, 12), seed=1), whole((12, n), seed=2), whole(n, seed=3)
    bias[np.arange(n) % 6 > 0] = np.nan
    found = narrow.matmul(a, narrow.put(b) if resident else b, bias=bias, top_k=count)
    assert_best(found, a @ b + bias, count)


@pytest.mark.parametrize("cut", [False, True])
def test_top_k_ranks_before_it_rounds(g, narrow, cut):
    client, rows = narrow if cut else g, np.random.default_rng(0).integers(0, 128, (900, 128))
    x, exact = rows.astype("f2"), rows[777:778] @ rows.T
    assert_best(client.matmul(x[777:778], x.T, top_k=3), exact.astype("f4"), 3)
    order = np.argsort(-exact, kind="stable")[:, :3].astype("i4")
    for dtype, rounding, value in [("f2", None, np.inf), ("f2", "zero", 65504), ("u1", None, 255)]:
        scores, indices = client.matmul(x[777:778], x.T, top_k=3, dtype=dtype, round=rounding)
        assert_same(indices, order)
        assert_same(scores, np.full((1, 3), value, dtype))
    bits = rows > 63
    assert_best(client.matmul(bits[:1], bits.T, top_k=3), bits[:1].astype("i4") @ bits.T, 3)


def test_a_cut_search_of_bytes_keeps_the_last_bit_of_a_sum(narrow):
    a, b = np.full((1, 1100), 127, "i1"), np.full((1100, 12), 127, "i1")
    a[0, 0], b[0] = 1, np.arange(12)
    assert_same(narrow.matmul(a, b, alpha=0.5, top_k=12)[1], np.arange(12, dtype="i4")[None, ::-1])


def test_top_k_refusals(g):
    a, b = whole((2, 3)), whole((3, 4))
    for options in ({"top_k": 0}, {"top_k": 5}, {"top_k": 1.5}, {"top_k": 1, "keep": True}):
        with pytest.raises(gemmd.InvalidError, match=r"^top_k"):
            g.matmul(a, b, **options)
    with pytest.raises(gemmd.InvalidError, match="vector"):
        g.matmul(a, a[0], top_k=1)
    large = np.full((2, 2), 200, "i2")
    with pytest.raises(gemmd.UnsupportedError, match="overflows int16"):
        g.matmul(large, large, top_k=1)


@brief
@given(pairs(1, 9), pairs(1, 3), pairs(1, 3), pairs(0, 2), pairs(1, 2), dtypes, layouts, st.data())
def test_conv2d_follows_the_sum(g, image, window, stride, padding, dilation, dtype, layout, data):
    assume(all((window[i] - 1) * dilation[i] < image[i] + 2 * padding[i] for i in range(2)))
    n, c, k = (data.draw(st.integers(1, most)) for most in (3, 11, 19))
    x, w = layout(whole((n, *image, c), dtype, 1)), layout(whole((k, *window, c), dtype, 2))
    bias, geometry = whole(k, dtype, 3), (stride, padding, dilation)
    expected = np.maximum(convolve(x, w, *geometry) + bias, 0).astype(result_type(dtype))
    options = dict(zip(("stride", "padding", "dilation"), geometry, strict=True))
    assert_same(g.conv2d(x, w, bias=bias, activation="relu", **options), expected)


def test_conv2d_takes_residents_out_and_top_k(g):
    x, w = whole((4, 33, 31, 8), seed=1), whole((5, 3, 3, 8), seed=2)
    expected = convolve(x, w, padding=(1, 1)).astype("f4")
    kept = g.conv2d(g.put(x)[1:], g.put(w), padding=1, keep=True)
    assert_same(g.get(kept), expected[1:])
    out = expected.copy()
    assert g.conv2d(x, w, padding=1, c=out, out=out) is out
    assert_same(out, 2 * expected)
    assert_best(g.conv2d(x, w, padding=1, top_k=2), expected, 2)


@pytest.mark.parametrize("n, k", [(21, 3), (1, 150), (5, 70)])
def test_conv2d_is_cut_between_images_and_filters(narrow, n, k):
    x, w = whole((n, 7, 6, 4), seed=1), whole((k, 3, 2, 4), seed=2)
    plain = convolve(x, w, (2, 1)).astype("f4")
    c = whole(plain.shape, seed=3)
    assert_same(narrow.conv2d(x, w, stride=(2, 1), c=c), plain + c)
    assert_best(narrow.conv2d(x, w, stride=(2, 1), top_k=2), plain, 2)
    with pytest.raises(gemmd.TooLargeError):
        narrow.conv2d(whole((1, 40, 40, 4)), w)


def test_conv2d_refusals(g):
    x, w = whole((1, 4, 4, 2)), whole((3, 3, 3, 2))
    faults = [("x", x[0]), ("w", w[..., :1]), ("stride", 0), ("padding", (1, 2, 3))]
    for field, value in [*faults, ("dilation", 1.5), ("bias", whole(4))]:
        with pytest.raises(gemmd.InvalidError, match=f"^{field}"):
            g.conv2d(**{"x": x, "w": w, field: value})
    with pytest.raises(gemmd.InvalidError, match="spans 5"):
        g.conv2d(x, w, dilation=2)
    with pytest.raises(gemmd.UnsupportedError, match="could pass"):  # The window counts too.
        g.conv2d(np.full(x.shape, 2**25), np.full(w.shape, 2**25))


@brief
@given(st.lists(st.integers(1, 40), min_size=2, max_size=5), st.integers(0, 900), st.data())
def test_batch_of_layers(g, widths, rows, data):
    steps, x = g.batch(), whole((rows, widths[0]), "f8")
    h, layers = x, []
    for seed, width in enumerate(widths[1:]):
        w = whole((x.shape[1], width), "f8", seed)
        h, x = steps.matmul(h, w, activation="relu"), np.maximum(x @ w, 0)
        layers += [(h, x), (h.T, x.T), (h[1:], x[1:])]
    wanted = data.draw(st.lists(st.sampled_from(range(len(layers))), max_size=4))
    results = steps.run([layers[i][0] for i in wanted])
    for result, i in zip(results, wanted, strict=True):
        assert_same(result, layers[i][1])


def test_batch_mixes_steps_and_reads_arrays_at_each_run(g):
    x, w, v = whole((2, 6, 5, 3)), whole((3, 3, 3, 3), seed=1), whole((3, 9), seed=2)
    steps = g.batch()
    images = steps.put(x)
    residual = steps.conv2d(images, w, padding=1, c=images)
    hits = steps.matmul(residual, v, top_k=2)
    for seed in (3, 4):
        x[...] = whole(x.shape, seed=seed)
        expected = (convolve(x, w, padding=(1, 1)) + x).astype("f4")
        middle, best = steps.submit([residual, hits]).result()
        assert_same(middle, expected)
        assert_best(best, expected @ v, 2)
    assert_same(steps.run(hits[1]), best[1])
    assert g.batch().run() == ()


def test_batch_keeps_only_what_it_is_told_to(daemon):
    a = whole((3, 3))
    with gemmd.connect(daemon.url) as client:
        steps = client.batch()
        kept = steps.matmul(steps.matmul(a, a), a, keep=True)
        steps.run()
        name = kept.name
        del steps
        gc.collect()
        assert_same(client.get(kept), a @ a @ a)
        assert not any(name.startswith("$") for name in client.names())
        del kept
        gc.collect()
        with pytest.raises(gemmd.NotFoundError):
            client.tensor(name)


def test_batch_names_the_failing_step_and_keeps_the_earlier_ones(g):
    a = whole((3, 3))
    gone = g.put(a)
    g.free(gone)
    steps = g.batch()
    first = steps.matmul(a, a, keep=True)
    with pytest.raises(gemmd.NotFoundError, match=r"^step 1: ") as caught:
        steps.run(steps.matmul(first, gone))
    assert pickle.loads(pickle.dumps(caught.value)).index == 1
    assert_same(g.get(first), a @ a)


def test_batch_refusals(g, narrow):
    a, steps = whole((3, 3)), g.batch()
    h, (values, _) = steps.matmul(a, a), steps.matmul(a, a, top_k=2)
    for misuse in (lambda: h @ a, lambda: g.batch().matmul(h, a), lambda: g.batch().run(h)):
        with pytest.raises(gemmd.InvalidError, match="only in its batch"):
            misuse()
    for misuse in (lambda: steps.matmul(a, values), lambda: steps.run(values.T)):
        with pytest.raises(gemmd.InvalidError, match="only be fetched"):
            misuse()
    with pytest.raises(gemmd.InvalidError, match="whole batch"):
        steps.matmul(a, a, deadline_ms=5)
    steps = narrow.batch()
    with pytest.raises(gemmd.TooLargeError, match="one request"):
        steps.run(steps.put(whole((99, 99))))


def test_batch_of_integers_is_exact_or_refused(g):
    a, steps = np.full((2, 2), 2**16), g.batch()
    cube = steps.matmul(steps.matmul(a, a), a)
    assert_same(steps.run(cube), a @ a @ a)
    steps.matmul(cube, a)
    with pytest.raises(gemmd.UnsupportedError, match=r"^step 2: .*could pass"):
        steps.run()
    steps = g.batch()
    with pytest.raises(gemmd.UnsupportedError, match=r"^step 0: .*could overflow int32"):
        steps.run(steps.matmul(a, a, dtype="int32"))


def test_an_old_handle_learns_the_bound_of_a_rebound_name(g):
    ones = np.ones((2, 2), "i8")
    old = g.put(ones, "rebound-bound")
    assert_array_equal(old @ old, ones @ ones)
    g.put(ones * (2**30 + 1), old.name)
    with pytest.raises(gemmd.UnsupportedError, match="could pass"):
        old @ old
    g.free(old)


def test_masks_inside_lists_are_refused(g):
    row = np.ma.array([1.0, 2.0], mask=[False, True])
    with pytest.raises(gemmd.UnsupportedError, match="masked"):
        g.matmul([[row, row]], np.eye(2))
    assert_array_equal(g.matmul([row[:1], row[:1]], [3.0]), [3, 3])
