"""gemmctl's commands on small tensors, and its completion."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ctl import Ctl, save_safetensors

A = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
B = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


@pytest.fixture
def ctl(program, start_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    return Ctl(program("gemmctl"), start_daemon().url)


def array(ctl, *arguments, **options):
    result = ctl.json(*arguments, **options)
    return np.reshape(result["data"], result["shape"])


def test_whole_numbers_are_exact(ctl):
    Path("x.txt").write_text("2 3\n4 5\n")
    assert ctl("matmul", "x.txt", "-", input=b"2,3\n4,5\n") == "16 21\n28 37\n"
    np.save("big.npy", np.array([[16777217]], np.int32))
    ctl("put", "big", "big.npy")
    assert ctl.json("matmul", "big.npy", "@big")["data"] == [16777217**2]
    assert ctl.names() == ["big"]


def test_files_and_their_flags(ctl):
    np.save("a b:ü.npy", np.asfortranarray([[1, 2], [3, 4]], ">i8"))
    np.save("mask.npy", np.eye(2, dtype=bool))
    assert ctl("matmul", "a b:ü.npy", "mask.npy") == "1 2\n3 4\n"
    Path("x.CSV").write_text("Wert\r\n1,5\r\n2,25\r\n", "utf-16")
    assert "--decimal comma" in ctl.fails(1, "matmul", "mask.npy", "x.CSV")
    assert ctl("matmul", "mask.npy", "x.CSV", "--decimal", "comma") == "1.5\n2.25\n"
    Path("frame.csv").write_text("0,1,2\n7,8,9\n")
    assert "--skip-rows 1" in ctl.fails(1, "put", "w", "frame.csv")
    flags = ["--skip-rows", "1", "--skip-columns", "1", "--delimiter", "comma"]
    assert ctl("matmul", "frame.csv", "mask.npy", *flags) == "8 9\n"


def test_the_whole_epilogue(ctl):
    terms = {"c": A @ B % 3, "bias": B[0], "scale-a": A[:, :1], "scale-b": B[2]}
    flags = ["--alpha", "-0.5", "--beta=2", "--uniform", "3", "--activation", "relu"]
    flags += ["--threshold", "1", "--precision", "ieee", "--split-k", "2", "--deadline", "60000"]
    for name, term in terms.items():
        np.save(name, term)
        flags += [f"--{name}", f"{name}.npy"]
    ctl("matmul", "-o", "d.NPY", "a.npy", *flags, "b.npy", "--out-dtype", "f16")
    x = -0.5 * terms["scale-a"] * terms["scale-b"] * (A @ B) + 2 * terms["c"] + terms["bias"] + 3
    assert np.load("d.NPY").dtype == np.float16
    np.testing.assert_array_equal(np.load("d.NPY"), np.maximum(x, 1))


@pytest.mark.parametrize(
    ("flags", "dtype", "value"),
    [
        ([], "f32", 3),
        (["--dtype", "bf16"], "bf16", 3),
        (["--a-dtype", "f64", "--b-dtype", "f16"], "f64", 3),
        (["--dtype", "i8", "--activation", "relu"], "i32", 3),
        (["--dtype", "i8", "--alpha", "1000000001"], "f64", 3000000003),
        (["--dtype", "i8", "--alpha", "0.5"], "f64", 1.5),
        (["--dtype", "i8", "--alpha", "0.5", "--round", "down"], "i32", 1),
        (["--dtype", "u8", "--c", "fill:1,value=255,dtype=u8"], "f64", 258),
        (["--alpha", "fill:1,value=0.5", "--c", "ones:1,dtype=i32"], "f64", 2.5),
        (["--bias", "-inf"], "f32", "-Infinity"),
    ],
)
def test_result_types(ctl, flags, dtype, value):
    result = ctl.json("matmul", "ones:1x3", "ones:3x1", *flags)
    assert (result["dtype"], result["data"]) == (dtype, [value])


def test_residents(ctl):
    ctl("put", "w[0:1][:]", "b.npy")
    ctl("matmul", "b.npy", "a.npy", "--transpose-a", "--transpose-b", "-o", "@d")
    np.testing.assert_array_equal(array(ctl, "get", "d[1:]"), (A @ B).T[1:])
    product = array(ctl, "matmul", "@d[:3]", "@w[0:1][:]", "--transpose-a", "--dtype", "f16")
    np.testing.assert_array_equal(product, (A @ B)[:, :3] @ B)
    assert re.search(r"\nf32 +4x2 +32 B  d\n", ctl("ls"))
    assert "4 rows" in ctl.fails(1, "get", "d[2:5]")
    assert "nothing" in ctl.fails(4, "rm", "nothing", "@d")
    assert "'d'" in ctl.fails(4, "get", "d")
    ctl("rm", "-f", "d", "w[0:1]")
    assert ctl.names() == []


def test_random_operands(ctl):
    assert array(ctl, "get", "random:1")[0] == np.float32(0.39904647)
    spec = "random:9x9,seed=5,min=-4,max=4,int_scale=0"
    x = array(ctl, "get", spec)
    assert set(x.flat) == set(range(-3, 4))
    np.testing.assert_array_equal(array(ctl, "matmul", spec, spec), x @ x)
    assert abs(array(ctl, "get", "random:1000,mean=50,stddev=2").mean() - 50) < 0.5


def test_a_models_weights(ctl):
    unusable = {"conv": np.ones((1,) * 5, "f4"), "ids": np.array([2**60 + 1]), "bad\x1b[2J": A}
    save_safetensors(Path("m.safetensors"), {**unusable, "fc:w": B, "positions": np.arange(3)})
    result = ctl.run("put", "m.safetensors", "--prefix", "m/")
    assert (result.returncode, result.stdout) == (0, b"stored 2 of 5 tensors, 72 B\n")
    skipped = re.findall(r"skipped '(.*?)': .+", result.stderr.decode())
    assert sorted(skipped) == [r"bad\x1b[2J", "conv", "ids"]
    assert b"\x1b" not in result.stderr
    for b in ["@m/fc:w", "m.safetensors:fc:w"]:
        np.testing.assert_array_equal(array(ctl, "matmul", "a.npy", b), A @ B)
    assert "choose one" in ctl.fails(1, "matmul", "a.npy", "m.safetensors")
    assert "no tensor 'x'" in ctl.fails(1, "put", "w", "m.safetensors:x")
    assert ctl.json("rm", "--prefix", "m/") == {"removed": ["m/fc:w", "m/positions"]}


@pytest.mark.parametrize(
    ("status", "line", "words"),
    [
        (1, "matmul b.npy a.npy", "b.npy times a.npy: a is 3x4 but b is 2x3"),
        (1, "matmul ones:2x3 b.npy --bias a.npy", "a.npy: bias is 2x3"),
        (1, "matmul a.npy lost.npy", "lost.npy: "),
        (1, "matmul a.npy b.npy -o /dev/full", "No space"),
        (1, "call {", "line 1"),
        (2, "matmul a.npy", "needs A B"),
        (2, "matmul a.npy b.npy -o d", "--format"),
        (2, "matmul a.npy b.npy --round sideways", "nearest zero up down"),
        (2, "matmul - -", "only one"),
        (2, "get random:2x", "the shape"),
        (2, "get random:2,min=0,mean=1", "uniform"),
        (2, "get fill:2", "value"),
        (2, "put a.npy", "put NAME FILE"),
        (2, "rm --prefix=", "--force"),
        (2, "stats --interval -1", "--interval"),
        (3, "ls --url ipc://absent", "ipc://absent"),
        (3, "info --url ipc://absent", "gemmd --listen"),
    ],
)
def test_errors(ctl, status, line, words):
    assert words in ctl.fails(status, *line.split(), input=b"1\n")


def test_info_and_stats(ctl):
    limit = ctl.json("info")["limits"]["max_message"]
    assert re.search(rf"\nlimits.max_message +{limit}\n", ctl("info"))
    ctl("matmul", "a.npy", "b.npy")
    assert re.search(r"\nflops +48\n", ctl("stats"))
    watch = ["stats", "--watch", "--interval", "0.01", "--count", "2"]
    assert [len(line.split()) for line in ctl(*watch).splitlines()] == [8, 9, 9]
    assert [json.loads(line)["gemms"] for line in ctl(*watch, "--json").splitlines()] == [1, 1]


def test_call(ctl):
    data = [0.5, "NaN", "Infinity", "-Infinity"]
    tensor = {"dtype": "bf16", "shape": [4], "data": data}
    ctl("call", json.dumps({"op": "put", "name": "NaN", "tensor": tensor}))
    reply = ctl.json("call", input=b'{"op": "get", "tensor": {"name": "NaN"}}')
    assert reply == {"ok": True, "tensor": tensor}
    random = {"dtype": "f32", "shape": [2], "random": {"seed": str(2**64 - 1)}}
    reply = ctl.json("call", json.dumps({"op": "get", "tensor": random}))
    assert reply["tensor"] == ctl.json("get", f"random:2,seed={2**64 - 1}")
    refused = ctl.run("call", '{"op": "free", "name": "x"}')
    assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (4, "not_found")
    assert "in quotes" in ctl.fails(1, "call", '{"alpha": NaN}')


def test_token_file(program, start_daemon, tmp_path):
    path = tmp_path / "tokens"
    path.write_text(f"alice {'k' * 32}\n")
    path.chmod(0o600)
    ctl = Ctl(program("gemmctl"), start_daemon("--token-file", path).url)
    stale = {**os.environ, "GEMMD_TOKEN": "stale"}
    assert "token" in ctl.fails(1, "ls", env=stale)
    assert ctl.json("ls", "--token-file", path, env=stale) == {"tensors": []}
    assert "--token-file" in ctl.fails(1, "ls", "--token-file", tmp_path / "absent")


def test_a_shape_with_commas(ctl):
    assert "a shape is written as 2x3" in ctl.fails(2, "put", "w", "random:2,3")


def test_the_manuals_example(ctl, source_dir):
    page = source_dir / "docs/gemmctl.md"
    if not page.exists():
        pytest.skip("this tree has no manual")
    script = re.search(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)[1]
    path = f"{ctl.command[0].parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "GEMMD_URL": ctl.command[2]}
    assert subprocess.check_output(["sh", "-ec", script], env=environment).startswith(b"16 21\n")
    assert np.load("d.npy").shape == (2, 3)


def test_completion(ctl, source_dir):
    script = source_dir / "client/cli/gemmctl.bash"
    if not script.exists() or not shutil.which("bash"):
        pytest.skip("needs bash and the source tree")

    def complete(line, word):
        body = '. "$0"; COMP_LINE=$1 COMP_POINT=${#1}; _gemmctl "$2" "$3"; echo "${COMPREPLY[@]}"'
        line = f"gemmctl --url {ctl.command[2]} {line}"
        command = ["bash", "-c", body, script, line, ctl.command[0], word]
        return subprocess.check_output(command, text=True).split()

    ctl("put", "w;1", "a.npy")
    assert complete("ma", "ma") == ["matmul"]
    assert complete("matmul a --sc", "--sc") == ["--scale-a", "--scale-b"]
    assert complete("matmul --activation g", "g") == ["gelu", "gelu_tanh"]
    assert complete("matmul --dtype=b", "b") == ["bf16"]
    assert complete("matmul @", "@") == [r"@w\;1"]
    assert complete("rm ", "") == [r"w\;1"]
    assert complete("matmul a", "a") == []
