"""Top-k, convolutions and batches from gemmctl."""

import json
from subprocess import check_output

import numpy as np
import pytest

from convolution import convolve
from ctl import Ctl

RANDOM = np.random.default_rng(1)
A, B, X, W = (
    RANDOM.integers(-4, 5, shape).astype(np.float32)
    for shape in [(3, 5), (5, 9), (2, 7, 6, 3), (4, 2, 3, 3)]
)
BEST = np.argsort(-(A @ B), kind="stable")[:, :2]
VALUES = np.take_along_axis(A @ B, BEST, 1)
TOP = ["matmul", "a.npy", "b.npy", "--top-k", "2"]


@pytest.fixture
def ctl(program, daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"a": A, "b": B, "x": X, "w": W}.items():
        np.save(f"{name}.npy", array)
    return Ctl(program("gemmctl"), daemon.url)


def array_of(tensor):
    return np.reshape(tensor["data"], tensor["shape"]).tolist()


def tensor_of(array):
    return {"dtype": "f32", "shape": array.shape, "data": array.ravel().tolist()}


def test_hits_are_listed(ctl):
    heading, *lines = (line.split() for line in ctl(*TOP).splitlines())
    assert heading == ["row", "rank", "index", "value"]
    hits = [[i, j + 1, BEST[i, j], VALUES[i, j]] for i, j in np.ndindex(BEST.shape)]
    assert [list(map(float, line)) for line in lines] == hits
    result = ctl.json(*TOP)
    assert (array_of(result), array_of(result["indices"])) == (VALUES.tolist(), BEST.tolist())


def test_hits_go_to_files(ctl):
    assert ctl(*TOP, "-o", "v.npy", "--indices", "i.npy") == ""
    assert np.array_equal(np.load("v.npy"), VALUES)
    assert np.array_equal(np.load("i.npy"), BEST)
    assert np.load("i.npy").dtype == np.int32
    text = ctl(*TOP, "-o", "@best", "--indices", "-")
    assert np.array_equal(np.loadtxt(text.splitlines()), BEST)
    assert array_of(ctl.json("get", "best")) == VALUES.tolist()
    ctl("rm", "best")


def test_top_k_refusals(ctl):
    assert "a row has 9 values" in ctl.fails(1, *TOP[:-1], "10")
    assert "from 1" in ctl.fails(2, *TOP[:-1], "0")
    assert "--top-k" in ctl.fails(2, *TOP[:3], "--indices", "i.npy")
    assert "resident" in ctl.fails(2, *TOP, "--indices", "@i")
    assert "taken" in ctl.fails(2, *TOP, "--indices", "-")
    assert "taken" in ctl.fails(2, *TOP, "--indices", "v.npy", "-o", "v.npy")
    assert "--format" in ctl.fails(2, *TOP, "--indices", "i")


def test_conv2d(ctl):
    assert array_of(ctl.json("conv2d", "x.npy", "w.npy")) == convolve(X, W).tolist()
    window = ["--stride", "2,1", "--padding", "1", "--dilation=1,2"]
    ctl("conv2d", "x.npy", "w.npy", *window, "--bias", "3", "--activation", "relu", "-o", "d.npy")
    assert np.array_equal(
        np.load("d.npy"), np.maximum(convolve(X, W, (2, 1), (1, 1), (1, 2)) + 3, 0)
    )
    best = ctl.json("conv2d", "x.npy", "w.npy", "--top-k", "1")["indices"]
    assert array_of(best) == convolve(X, W).argmax(3)[..., None].tolist()


def test_conv2d_refusals(ctl):
    assert "[n, h, w, c]" in ctl.fails(1, "conv2d", "a.npy", "w.npy")
    assert "window spans" in ctl.fails(1, "conv2d", "x.npy", "w.npy", "--dilation", "9")
    for pair in ["0", "1,", ",1", "1,2,3", "1x2", "", "1,-1", "9" * 20]:
        assert "DOWN,ACROSS" in ctl.fails(2, "conv2d", "x.npy", "w.npy", "--stride", pair)


STEPS = [
    {"op": "put", "name": "$a", "tensor": tensor_of(A)},
    {"op": "gemm", "a": {"name": "$a"}, "b": tensor_of(B), "top_k": 2, "out": {"name": "$v"}},
    {"op": "get", "tensor": {"name": "$v"}},
    {"op": "conv2d", "x": tensor_of(X), "w": tensor_of(W)},
]


def check_replies(replies):
    assert len(replies) == len(STEPS)
    assert array_of(replies[1]["indices"]) == BEST.tolist()
    assert array_of(replies[2]["tensor"]) == VALUES.tolist()
    assert array_of(replies[3]["d"]) == convolve(X, W).tolist()


def test_a_batch_replies_in_numbers(ctl):
    check_replies(ctl.json("call", json.dumps({"op": "batch", "requests": STEPS}))["replies"])


def test_a_failed_batch_prints_the_finished_replies(ctl):
    steps = [*STEPS, {"op": "free", "name": "absent"}, STEPS[2]]
    result = ctl.run("call", json.dumps({"op": "batch", "requests": steps}))
    reply = json.loads(result.stdout)
    assert (result.returncode, reply["ok"], reply["error"]["index"]) == (4, False, 4)
    assert b"step 4" in result.stderr
    check_replies(reply["replies"])


def test_hits_larger_than_a_reply(ctl, program, start_daemon):
    """The indices fit, so the values come another way."""
    small = start_daemon("--max-reply", "64K")
    rows = np.arange(6000.0)[:, None]
    np.save("rows.npy", rows)
    for url in (small.tcp_url, small.ipc_url):
        files = ["-o", "v.npy", "--indices", "i.npy"]
        Ctl(program("gemmctl"), url)("matmul", "rows.npy", "ones:1x3", "--top-k", "2", *files)
        assert np.array_equal(np.load("v.npy"), np.tile(rows, 2))
        assert np.load("i.npy").tolist() == [[0, 1]] * len(rows)


def test_select_chooses_matrices(ctl, tmp_path):
    experts, select = np.stack([B, -B, 2 * B]), np.array([[2, 0], [1, 1], [0, 2]])
    expected = (A[:, None, None] @ experts[select])[:, :, 0]
    np.save("e.npy", experts)
    np.save("s.npy", select)
    (tmp_path / "pairs.csv").write_text("2,0\n1,1\n0,2\n")
    (tmp_path / "column.csv").write_text("2\n1\n0\n")
    ctl("put", "select", "s.npy", "--dtype", "i32")
    for word in ("s.npy", "pairs.csv", "@select"):
        assert array_of(ctl.json("matmul", "a.npy", "e.npy", "--select", word)) == expected.tolist()
    ctl("rm", "select")
    found = ctl.json("matmul", "a.npy", "e.npy", "--select", "column.csv")
    assert array_of(found) == expected[:, 0].tolist()
    found = ctl.json("matmul", "a.npy", "e.npy", "--select", "ones:3", "--dtype", "i8")
    assert (found["dtype"], array_of(found)) == ("i32", (-A @ B).tolist())


@pytest.mark.parametrize(
    ("select", "complaint"),
    [
        ([0, 3, 1], "select has 3 at [1], but b has 2 matrices"),
        ([0, 2**32, 1], "s.npy: "),
        ([0, 0.5, 1], "s.npy: "),
        ([[[0]]], "s.npy: select has 3 axes"),
        ([0, 1], "a must be [m, k]"),
    ],
)
def test_a_bad_select_is_explained(ctl, select, complaint):
    np.save("s.npy", select)
    assert complaint in ctl.fails(1, "matmul", "a.npy", "ones:2x5x4", "--select", "s.npy")


def test_only_matmul_has_select(ctl, program):
    for command, offered in (("matmul", b"--select\n"), ("conv2d", b"")):
        assert check_output([program("gemmctl"), "--complete", command, "--sel"]) == offered
