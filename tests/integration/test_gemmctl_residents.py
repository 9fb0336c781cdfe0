"""gemmctl writing rows and sums of residents, also while other clients write them."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ctl import Ctl
from residents import put
from traffic import filled

SMALL = ["--max-message", "16K", "--max-reply", "16K"]


@pytest.fixture
def served(program, start_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daemon = start_daemon(*SMALL)
    return daemon, Ctl(program("gemmctl"), daemon.tcp_url)


def read(ctl, word):
    ctl("get", word, "-o", "read.npy")
    return np.load("read.npy")


@contextlib.contextmanager
def repeating(daemon, requests):
    stop = threading.Event()

    def write():
        with daemon.connect() as client:
            while not stop.is_set():
                assert all(client.call(request)["ok"] for request in requests)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()


@pytest.mark.parametrize("width", [3, 3000])
def test_rows_are_written(served, width):
    _, ctl = served
    expected = np.zeros((8, width), np.float32)
    ctl("put", "corpus", f"zeros:8x{width}")
    expected[2:4] = np.arange(2 * width).reshape(2, width)
    np.savetxt("rows.txt", expected[2:4])
    ctl("put", "@corpus[2:4]", "rows.txt")
    ctl("matmul", "ones:2x2", "@corpus[2:4]", "--c", "@corpus[:2]", "-o", "@corpus[0:2]")
    expected[:2] = expected[2] + expected[3]
    ctl("get", "corpus[1:3]", "-o", "@corpus[6:]")
    expected[6:] = expected[1:3]
    assert ctl.names() == ["corpus"]
    np.testing.assert_array_equal(read(ctl, "corpus"), expected, strict=True)


def test_rows_that_do_not_fit_are_refused(served):
    _, ctl = served
    ctl("put", "corpus", "zeros:4x2")
    assert "does not fit @corpus[0:2]" in ctl.fails(1, "put", "@corpus[0:2]", "ones:3x2")
    assert "does not fit" in ctl.fails(1, "matmul", "ones:1x1", "ones:1x2", "-o", "@corpus[0:2]")
    assert "within its 4 rows" in ctl.fails(1, "put", "corpus[3:5]", "ones:2x2")
    assert "'other'" in ctl.fails(4, "put", "other[0:2]", "ones:2x2")
    assert not read(ctl, "corpus").any()
    ctl("put", "odd[0:2][:]", "ones:1")
    assert ctl.names() == ["corpus", "odd[0:2]"]


@pytest.mark.parametrize(
    "requests",
    [
        [put("x", filled(1, 400, 100)), put("x", filled(2, 400, 100))],
        [put("x", filled(1, 400, 100)), put("x", filled(2, 300, 100))],
        [put("x", filled(1, 400, 100), row=0), put("x", filled(2, 400, 100), row=0)],
    ],
)
def test_a_reader_sees_one_version(served, requests):
    daemon, ctl = served
    ctl("put", "x", "ones:400x100")
    with repeating(daemon, requests):
        for _ in range(10):
            assert np.unique(read(ctl, "x")).tolist() in ([1], [2])
            ctl("matmul", "@x", "@x", "--transpose-b", "-o", "d.npy")
            assert np.unique(np.load("d.npy")).tolist() in ([100], [400])


@pytest.mark.parametrize("target", ["@sum", "@sum[1:2]"])
@pytest.mark.parametrize("dtype", ["u8", "i32", "f32"])
def test_no_addition_is_lost(served, dtype, target):
    _, ctl = served
    ctl("put", "sum", f"zeros:2x1,dtype={dtype}")
    rows = 2 if target == "@sum" else 1

    def add(_):
        ctl("matmul", f"ones:{rows}x1,dtype=u8", "ones:1x1,dtype=u8", "--c", target, "-o", target)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(60)))
    assert ctl("get", "sum").split() == ["60" if rows == 2 else "0", "60"]
    assert ctl.json("ls")["tensors"][0]["dtype"] == dtype


@pytest.mark.parametrize(
    ("dtype", "start", "alpha", "saturated"),
    [
        ("i32", 2**31 - 1, 1, 2**31 - 1),
        ("i8", -128, -1, -128),
        ("i32", 2, 0.25, 2),
        ("e4m3", 448, 99, 448),
    ],
)
def test_a_sum_that_its_type_cannot_hold_is_not_written(served, dtype, start, alpha, saturated):
    _, ctl = served
    ctl("put", "sum", f"fill:1x1,value={start},dtype={dtype}")
    add = ["matmul", "ones:1x1", "ones:1x1", f"--alpha={alpha}", "--c", "@sum", "-o", "@sum"]
    assert f"{dtype} cannot hold" in ctl.fails(1, *add)
    assert read(ctl, "sum").item() == start
    ctl(*add, "--out-dtype", dtype)
    assert read(ctl, "sum").item() == saturated
