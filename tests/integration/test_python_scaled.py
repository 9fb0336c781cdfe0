"""Block-scaled tensors in the Python client. Their values are exact in every type."""

import numpy as np
import pytest

import gemmd
from conftest import Daemon
from test_python_products import assert_same, whole

SMALL = ("--max-message", "8K", "--max-reply", "4K")


@pytest.fixture(scope="module", params=[(), SMALL], ids=["whole", "split"])
def server(daemon, request):
    with Daemon(*request.param, backend=daemon.backend) as started:
        yield started


@pytest.fixture(params=["tcp_url", "ipc_url"])
def g(server, request):
    with gemmd.connect(getattr(server, request.param)) as client:
        yield client
    with gemmd.connect(server.url) as client:
        assert [name for name in client.names() if name.startswith("python-")] == []


def quantised(shape, block, kind="u4", with_zeros=True):
    """A BlockScaled, and its values."""
    draw = np.random.default_rng(0).integers
    grid = (*shape[:-2], *(-(-size // side) for size, side in zip(shape[-2:], block, strict=True)))

    def spread(part):
        return part.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]

    stored, scales = draw(0, 16, shape, "u1"), 2.0 ** draw(-1, 2, grid).astype("f2")
    zeros = draw(0, 16, grid, "u1") if with_zeros else None
    values = (stored.astype("f4") - (spread(zeros) if with_zeros else 0)) * spread(scales)
    if kind != "u4":
        dtype = pytest.importorskip("ml_dtypes").float8_e4m3fn if kind == "e4m3" else "i1"
        return gemmd.BlockScaled(stored.astype(dtype), scales, zeros, block=block), values
    even = np.concatenate([stored, stored[..., :1] * 0], -1)
    packed = even[..., 0 : shape[-1] : 2] | even[..., 1::2] << 4
    return gemmd.BlockScaled(packed, scales, zeros, block=block, bits=4, columns=shape[-1]), values


CASES = [
    ((300, 128), (1, 32), "u4"),
    ((301, 77), (7, 10), "u4"),
    ((130, 257), (128, 128), "e4m3", False),
    ((90, 100), (1, 1), "i8"),
    ((30, 20, 33), (8, 16), "u4"),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_parts_come_back(g, case):
    given, values = quantised(*case)
    for w in (g.put(given, "w"), g.tensor("w"), g.put(g.tensor("w"))):
        assert (w.shape, w.block, w.stored_as) == case[:3]
        assert_same(g.get(w), values)
        assert_same(g.get(w.mT), values.swapaxes(-1, -2))
        for key, part in given.parts.items():
            assert_same(g.get(w, part=key), part)
    assert_same(g.get("w"), values)
    assert_same(g.get("w", part="scales"), given.parts["scales"])


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("rows", [1, 40])
def test_products(g, case, rows):
    given, values = quantised(*case)
    w, (n, k) = g.put(given), values.shape[-2:]
    x, y, turned = whole((rows, k)), whole((rows, n)), values.swapaxes(-1, -2)
    assert_same(g.matmul(x, w.mT, bias=y[0]), x @ turned + y[0])
    assert_same(y @ w, y @ values)
    assert_same(w @ x.T, values @ x.T)


@pytest.mark.parametrize(("shape", "block"), [((3000, 16), (3, 8)), ((3000, 2), (3000, 2))])
def test_long_axes_are_split_between_blocks(g, shape, block):
    given, values = quantised(shape, block)
    w, x, y = g.put(given), whole((2, shape[1])), whole((2, shape[0]))
    assert_same(x @ w.T, x @ values.T)
    assert_same(y @ w, y @ values)
    assert_same(g.matmul(x, w.T, top_k=3)[0], -np.sort(-x @ values.T)[:, :3])


@pytest.mark.parametrize(
    ("dtype", "result"), [("f2", "f2"), ("f4", "f4"), ("f8", "f8"), ("i1", "f4"), ("i8", "f8")]
)
def test_the_other_operand_gives_the_type(g, dtype, result):
    given, values = quantised((4, 8), (1, 4))
    x = whole((2, 8), dtype)
    assert_same(x @ g.put(given).T, (x @ values.T).astype(result))


def test_both_operands_in_a_batch(g):
    a, x = quantised((3, 256), (1, 128), "e4m3", False)
    b, w = quantised((130, 256), (128, 128), "e4m3", False)
    steps = g.batch()
    product = steps.matmul(steps.put(a), g.put(b)[128:].T)
    assert_same(steps.run(product), x @ w[128:].T)


def test_a_solve_takes_the_values(g):
    a = gemmd.BlockScaled(np.int8([[1, 0], [0, 2]]), np.float32([[2]]), block=(2, 2))
    assert_same(g.solve(g.put(a), np.float32([2, 8])), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"scales": np.ones((4, 3), "f4")}, r"scales.shape: .* needs \(4, 2\), not \(4, 3\)"),
        ({"zeros": np.ones((4, 2), "i4")}, "zeros: .*not int32"),
        ({"stored": np.ones((4, 8), "f4")}, "stored: .*not float32"),
        ({"stored": np.ones(8, "u1")}, "two or more axes"),
        ({"stored": np.ones((4, 4), "i1"), "bits": 4}, "packed in uint8"),
        ({"block": (0, 4)}, "block: .*at least 1"),
        ({"block": 4}, r"block: expected \(rows, columns\)"),
        ({"bits": 3}, "bits: expected 4 or 8"),
        ({"columns": 7}, "columns: .*holds 8 elements"),
    ],
)
def test_parts_that_do_not_agree(change, words):
    good = {"stored": np.ones((4, 8), "u1"), "scales": np.ones((4, 2), "f4"), "block": (1, 4)}
    with pytest.raises(gemmd.InvalidError, match=words):
        gemmd.BlockScaled(**good | change)


def test_refusals_change_nothing(g):
    given, values = quantised((4, 8), (2, 4))
    w, plain = g.put(given, "w"), g.put(values)
    for call, words in [
        (lambda: g.matmul(values, given), "can only be put"),
        (lambda: g.put(values[:2], w[:2]), "can only be replaced"),
        (lambda: g.put(given, plain), "under a name"),
        (lambda: g.matmul(values[:, :4], values, out=w), "can only be replaced"),
        (lambda: g.append(w, values), "block"),
        (lambda: g.get(w[1:]), "block"),
        (lambda: g.get(w.T, part="scales"), "no parts"),
        (lambda: g.get(plain, part="scales"), "part"),
    ]:
        with pytest.raises(gemmd.Error, match=words):
            call()
    assert_same(g.get(w), values)
    g.put(values, "w")
    with pytest.raises(gemmd.InvalidError):
        g.get(w)
