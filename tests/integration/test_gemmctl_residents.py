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
    ("dtype", "source", "asked"),
    [
        ("u8", "random:2x2,min=300,max=400", 255),
        ("u8", "random:2x2,min=1.1,max=1.2", 1),
        ("e4m3", "fill:2x2,value=1000", 448),
        ("e4m3", "random:2x2,min=-900,max=-800", -448),
        ("e4m3", "random:2x2,mean=400,stddev=100", None),
        ("f16", "fill:2x2,value=1e6", np.inf),
        ("f32", "fill:2x2,value=1e300", np.inf),
    ],
)
def test_generated_rows_saturate_only_if_asked(served, dtype, source, asked):
    _, ctl = served
    ctl("put", "x", f"zeros:2x2,dtype={dtype}")
    ctl("put", "x[0:2]", "fill:2x2,value=3")
    assert f"dtype={dtype}" in ctl.fails(1, "put", "x[0:2]", source)
    assert "does not fit" in ctl.fails(1, "put", "x[0:2]", f"{source},dtype=f64")
    assert ctl("get", "x").split() == ["3"] * 4
    for words in ([source, "--dtype", dtype], [f"{source},dtype={dtype}"]):
        ctl("put", "x[0:2]", "zeros:2x2")
        ctl("put", "x[0:2]", *words)
        assert asked is None or set(map(float, ctl("get", "x").split())) == {asked}


def test_random_rows_take_a_type_that_holds_them(served):
    _, ctl = served
    ctl("put", "x", "zeros:2x2,dtype=e4m3")
    ctl("put", "x[0:2]", "random:2x2,min=447,max=448")
    assert ctl("get", "x").split() == ["448"] * 4


@pytest.mark.parametrize("index", ["[2]", "[-2:]", "[2:4,:]", "[0:4:2]", "[i:j]", "[2:4", "[]"])
def test_other_indices_make_no_tensor(served, index):
    _, ctl = served
    ctl("put", "corpus", "zeros:4x2")
    assert "NAME[I:J]" in ctl.fails(2, "put", f"corpus{index}", "ones:2x2")
    assert "NAME[I:J]" in ctl.fails(2, "matmul", "ones:2x2", "ones:2x2", "-o", f"@corpus{index}")
    ctl("put", f"corpus{index}[:]", "ones:1")
    ctl("put", "layers[0].w", "ones:1")
    assert ctl.names() == ["corpus", f"corpus{index}", "layers[0].w"]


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


@pytest.mark.parametrize("target", ["@sum", "@sum[0:200]"])
@pytest.mark.parametrize("dtype", ["i32", "e5m2"])
def test_an_addition_outlasts_a_client_that_never_rests(served, dtype, target):
    daemon, ctl = served
    ctl("put", "sum", f"zeros:201x200,dtype={dtype}")
    rewrite = put("sum", {"name": "sum", "rows": [200, 201]}, row=200)
    a = f"ones:{201 if target == '@sum' else 200}x1"
    with repeating(daemon, [rewrite]):
        for _ in range(3):
            ctl("matmul", a, "ones:1x200", "--c", target, "-o", target)
    assert (read(ctl, "sum[0:200]") == 3).all()
    assert ctl.names() == ["sum"]


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 1, 2, 3)])
@pytest.mark.parametrize(("dtype", "sign"), [("i4", 1), ("i4", -1), ("u1", 1), ("u1", -1)])
def test_one_element_past_its_limit_stops_a_sum(served, shape, dtype, sign):
    _, ctl = served
    values = np.full(shape, 50, dtype)
    values.flat[-1] = (np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min) - sign
    for name, array in {"c": values, "a": np.full((*shape[:-1], 1), sign)}.items():
        np.save(f"{name}.npy", array)
    np.save("b.npy", np.ones((1, *shape[-1:])))
    ctl("put", "sum", "c.npy")
    add = ["matmul", "a.npy", "b.npy", "--c", "@sum", "-o", "@sum"]
    ctl(*add)
    assert "cannot hold" in ctl.fails(1, *add)
    np.testing.assert_array_equal(read(ctl, "sum"), values.astype("i8") + sign)


@pytest.mark.parametrize("rounding", ["nearest", "down"])
@pytest.mark.parametrize("alpha", ["nan", "inf", "-1e-300"])
def test_the_check_misses_no_value(served, rounding, alpha):
    _, ctl = served
    ctl("put", "sum", "zeros:1x1,dtype=u8")
    add = ["matmul", "ones:1x1", "ones:1x1", "--round", rounding, "--c", "@sum", "-o", "@sum"]
    np.save("alpha.npy", float(alpha))
    assert "u8 cannot hold" in ctl.fails(1, *add, "--alpha=alpha.npy")
    ctl(*add, "--alpha", "2.75" if rounding == "down" else "2")
    assert read(ctl, "sum").item() == 2


def test_a_sum_that_grows_is_checked_too(served):
    _, ctl = served
    ctl("put", "sum", "fill:1x1,value=250,dtype=u8")
    add = ["matmul", "ones:2x1", "ones:1x2", "--c", "@sum", "-o", "@sum"]
    assert "u8 cannot hold" in ctl.fails(1, *add, "--alpha=6")
    assert read(ctl, "sum").tolist() == [[250]]
    ctl(*add, "--alpha=5")
    np.testing.assert_array_equal(read(ctl, "sum"), np.full((2, 2), 255, "u1"), strict=True)


def test_checked_rows_may_be_empty_or_ranked(served):
    _, ctl = served
    ctl("put", "best", "zeros:2x1,dtype=u8")
    np.savetxt("b.txt", [[3, 9, 4]])
    ctl("matmul", "ones:0x1", "ones:1x1", "-o", "@best[1:1]")
    ctl("matmul", "ones:1x1", "b.txt", "--top-k=1", "--indices=i.npy", "-o", "@best[1:]")
    assert (read(ctl, "best").tolist(), np.load("i.npy").item()) == ([[0], [9]], 1)


def test_a_refusal_keeps_an_infinity(served):
    daemon, ctl = served
    with daemon.connect() as client:
        assert client.call(put("sum", {"dtype": "e5m2", "shape": [1, 1], "data": b"\x7c"}))["ok"]
    ctl.fails(1, "matmul", "ones:1x1", "ones:1x1", "--c", "@sum", "-o", "@sum")
    assert read(ctl, "sum").item() == np.inf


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
