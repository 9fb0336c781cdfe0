"""Complex numbers in gemmctl."""

import numpy as np
import pytest

from ctl import Ctl
from files_copy import assert_same

A, B, C = (np.random.default_rng(1).integers(-4, 5, (3, 30, 30, 2)) @ [1, 1j]).astype("c8")


@pytest.fixture
def ctl(program, daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"a": A, "b": B, "c": C, "real": A.real}.items():
        np.save(f"{name}.npy", array)
    return Ctl(program("gemmctl"), daemon.url)


def product(ctl, *arguments):
    ctl("matmul", *arguments, "-o", "d.npy")
    return np.load("d.npy")


@pytest.mark.parametrize("limits", [[], ["--max-message", "8K", "--max-reply", "4K"]])
@pytest.mark.parametrize("b", [["b.npy"], ["@b"], ["@b", "--b-dtype", "c128"]])
def test_conjugates_and_scalars(ctl, program, start_daemon, limits, b):
    ctl = Ctl(program("gemmctl"), start_daemon(*limits).tcp_url)
    ctl("put", "b", "b.npy")
    flags = ["--conjugate-a", "--transpose-a", "--conjugate-b", "--c", "c.npy"]
    d = product(ctl, "a.npy", *b, *flags, "--alpha", "-2j", "--beta", "1+1i", "--out-dtype", "c64")
    assert_same(d, -2j * A.T.conj() @ B.conj() + (1 + 1j) * C, "c8")


def test_default_types(ctl):
    real = A.real
    assert_same(product(ctl, "real.npy", "b.npy"), real @ B, "c8")
    assert_same(product(ctl, "real.npy", "b.npy", "--a-dtype", "f64"), real @ B, "c16")
    assert_same(product(ctl, "real.npy", "real.npy", "--alpha", "1j"), 1j * real @ real, "c8")
    assert_same(product(ctl, "real.npy", "real.npy", "--bias", "1j"), real @ real + 1j, "c8")
    assert_same(product(ctl, "a.npy", "b.npy", "--bias", "1"), A @ B + 1, "c8")
    as_bytes = ["real.npy", "real.npy", "--dtype", "i8", "--scale-a"]
    assert_same(product(ctl, *as_bytes, "0.5"), real @ real / 2, "f8")
    assert_same(product(ctl, *as_bytes, "1j"), real @ real * 1j, "c16")


def test_generated_operands_and_printing(ctl):
    words = ["matmul", "fill:1x2,value=1-2j", "ones:2x2", "--alpha", "0.5"]
    assert ctl(*words) == "1-2j 1-2j\n"
    assert ctl.json(*words)["data"] == [1, -2, 1, -2]
    d = product(ctl, "random:9x1,dtype=c64,min=2,max=3", "ones:1x1").view("f4")
    assert len({x for x in d.flat if 2 <= x <= 3}) == 18


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["a.npy", "b.npy", "--dtype", "f32"], "complex"),
        (["a.npy", "b.npy", "--out-dtype", "f32"], "imaginary"),
        (["a.npy", "b.npy", "--activation", "relu"], "complex"),
        (["a.npy", "b.npy", "--top-k", "1"], "complex"),
        (["a.npy", "b.npy", "--dtype", "c128", "-o", "d.safetensors"], "no type for c128"),
        (["fill:1x1,value=1e99j", "ones:1x1"], "c64 may not hold"),
        (["fill:1x1,value=1j,dtype=f32", "ones:1x1"], "fill"),
    ],
)
def test_refusals(ctl, words, message):
    assert message in ctl.fails(1, "matmul", *words)


@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_a_real_resident_takes_no_complex_update(ctl, dtype):
    ctl("put", "sum", f"ones:1x1,dtype={dtype}")
    ctl.fails(1, "matmul", "fill:1x1,value=1j", "ones:1x1", "--c", "@sum", "-o", "@sum")
    ctl.fails(1, "put", "sum[0:1]", "fill:1x1,value=1j")
    assert ctl("get", "sum") == "1\n"
    ctl("rm", "sum")
