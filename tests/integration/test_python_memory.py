"""The order of the Python client's calls that share memory, and PyTorch's view of `out`."""

import time

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import gemmd
from conftest import PATIENCE_S
from test_python_lifetimes import eventually

ALIASES = {
    "windows": lambda x: sliding_window_view(x, 4)[0],
    "buffer": lambda x: np.frombuffer(x.data, x.dtype),
    "memoryview": memoryview,
    "dlpack": np.from_dlpack,
    "reversed": lambda x: np.from_dlpack(x)[::-1],
}


@pytest.fixture
def g(daemon):
    with gemmd.connect(daemon.url) as client:
        yield client


@pytest.fixture
def after_writing(g, daemon):
    """The result of the call that SUBMIT starts while a write of 3s to OUT is held up."""

    def run(out, submit):
        with daemon.frozen():
            g.submit([1.0], np.full((1, out.size), 3.0), out=out)
            reader = submit()
            time.sleep(0.05)  # For a reader that does not wait to take the old values.
        return reader.result(PATIENCE_S)

    return run


@pytest.mark.parametrize("alias", ALIASES)
def test_a_reader_waits_for_a_writer_of_its_memory(g, after_writing, alias):
    x = np.zeros(4)
    assert after_writing(x, lambda: g.submit(ALIASES[alias](x), np.ones(4))) == 12


@pytest.mark.parametrize(
    "listed",
    [list, tuple, lambda x: [[x[0], [3, x[1, 1, ...]]]], lambda x: [memoryview(x)]],
)
def test_arrays_in_a_list_are_read_in_their_turn(g, after_writing, listed):
    x, steps = np.zeros(4), g.batch()
    rows = listed(x.reshape(2, 2))
    copy = steps.put(rows)
    assert (after_writing(x, lambda: g.submit(rows, np.ones(2))) == 6).all()
    x[:] = 0
    assert (after_writing(x, lambda: steps.submit(copy)) == 3).all()


def test_two_mappings_of_a_file_are_ordered(g, after_writing, tmp_path):
    first = np.memmap(tmp_path / "x", "f8", "w+", shape=4)
    second = np.memmap(tmp_path / "x", "f8", "r")
    assert after_writing(first, lambda: g.submit(second, np.ones(4))) == 12


def test_a_number_in_an_array_is_read_in_its_turn(g, after_writing):
    alpha, steps = np.zeros(1), g.batch()
    scaled = steps.matmul([2.0], [1.0], uniform=alpha)
    assert after_writing(alpha, lambda: g.submit([2.0], [1.0], alpha=alpha)) == 6
    assert steps.run(scaled) == 5


def test_separate_parts_of_an_array_do_not_wait_for_each_other(g, daemon):
    x = np.zeros((2, 1))
    with daemon.frozen():
        futures = [g.submit([[2.0]], [3.0], out=row) for row in x]
        eventually(lambda: all(future.running() for future in futures))
    assert [future.result() for future in futures] == [6, 6]


def test_autograd_learns_of_a_write_to_out(g):
    torch = pytest.importorskip("torch")
    w, x = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (w * x).sum()
    g.matmul(np.ones((1, 2)), np.ones((2, 2)), out=x[:1])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for tracked in (w, w * 2):
        with pytest.raises(gemmd.InvalidError, match="requires a gradient"):
            g.matmul(x, x, out=tracked)
    with pytest.raises(gemmd.InvalidError, match="negated"):
        g.matmul(x, x, out=torch.ones(2, 2, dtype=torch.complex64).conj().imag)
    with torch.no_grad():
        assert g.matmul(x, x, out=w).tolist() == [[6, 6], [3, 3]]
    with torch.inference_mode():
        assert g.matmul(x, x, out=torch.empty(2, 2)).tolist() == [[6, 6], [3, 3]]
