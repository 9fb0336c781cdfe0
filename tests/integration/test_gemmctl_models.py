"""gemmctl put with a model's folder, its shards and its quantised layers."""

import fcntl
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ctl import Ctl, save_safetensors

SMALL = ["--max-message", "16K", "--max-reply", "16K"]
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}
FP8 = {"quant_method": "fp8", "weight_block_size": [16, 32]}
NORM = {"norm.weight": np.arange(4, dtype=np.float16)}


@pytest.fixture
def connect(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()
    return lambda url: Ctl(program("gemmctl"), url)


@pytest.fixture
def ctl(connect, start_daemon):
    return connect(start_daemon(*SMALL).tcp_url)


def words(codes, bits, order=None):
    """CODES packed along the last axis, with element ORDER[i] at a word's place i."""
    count = 32 // bits
    codes = codes.reshape(*codes.shape[:-1], -1, count)[..., order or range(count)]
    shifts = np.arange(0, 32, bits, dtype=np.uint32)
    return np.bitwise_or.reduce(codes.astype(np.uint32) << shifts, axis=-1).view(np.int32)


def spread(blocks, block, shape):
    return blocks.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def layer(config, shape=(24, 96), stem="fc."):
    """The tensors of a quantised layer, and its weights. Products of those are exact."""
    rng = np.random.default_rng(5)
    if config["quant_method"] == "fp8":
        block = config["weight_block_size"]
        codes = rng.integers(0x30, 0x48, shape, np.uint8)
        blocks = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
        scales = rng.integers(1, 5, blocks).astype(np.float32) / 4
        values = (1 + (codes & 7) / 8) * 2.0 ** ((codes >> 3).astype(int) - 7)
        tensors = {f"{stem}weight": ("F8_E4M3", codes), f"{stem}weight_scale_inv": scales}
        return tensors, values * spread(scales, block, shape)
    bits, block = config["bits"], (1, config["group_size"] % (shape[1] + 1))
    codes = rng.integers(0, 2**bits, shape)
    zeros = rng.integers(0, 2**bits, (shape[0], -(-shape[1] // block[1])))
    zeros[0, 0] = 0
    scales = (rng.integers(1, 5, zeros.shape) / 4).astype(np.float16)
    if config["quant_method"] == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        tensors = {"qweight": words(codes.T, 4, order), "qzeros": words(zeros.T, 4, order)}
    else:
        less = config.get("checkpoint_format", config.get("format")) != "gptq_v2"
        tensors = {
            "qweight": words(codes, bits).T,
            "qzeros": words((zeros.T - less) % 2**bits, bits),
            "g_idx": np.arange(shape[1], dtype=np.int32) // block[1],
        }
    tensors = {stem + name: part for name, part in {**tensors, "scales": scales.T}.items()}
    return tensors, (codes - spread(zeros, block, shape)) * spread(scales, block, shape)


def write_json(name, value, encoding="utf-8"):
    Path("m", name).write_text(json.dumps(value, indent=2), encoding, newline="\r\n")


def write_model(config, tensors, shards=1):
    """With several SHARDS, the parts of a layer lie in different ones."""
    if config is not None:
        write_json("config.json", {"model_type": "llama", "quantization_config": config})
    if shards == 1:
        save_safetensors(Path("m/model.safetensors"), tensors)
        return
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    places = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        save_safetensors(Path("m", file), {k: v for k, v in tensors.items() if places[k] == file})
    write_json("model.safetensors.index.json", {"metadata": {}, "weight_map": places})


def read(ctl, *words):
    ctl(*words, "-o", "read.npy")
    return np.load("read.npy")


def assert_holds(ctl, name, weights):
    np.testing.assert_array_equal(read(ctl, "get", name), weights.astype("f4"), strict=True)


def refusal(ctl, path="m", *flags):
    message = ctl.fails(1, "put", path, *flags)
    assert ctl.names() == []
    return message


@pytest.mark.parametrize(
    ("config", "shape", "dtype", "block"),
    [
        (GPTQ, (24, 96), "u4", [1, 32]),
        (GPTQ, (272, 1064), "u4", [1, 32]),
        ({**GPTQ, "checkpoint_format": "gptq_v2"}, (24, 96), "u4", [1, 32]),
        ({**GPTQ, "format": "gptq_v2"}, (24, 96), "u4", [1, 32]),
        ({**GPTQ, "group_size": -1, "desc_act": True}, (24, 96), "u4", [1, 96]),
        ({**GPTQ, "bits": 8}, (20, 100), "u8", [1, 32]),
        (AWQ, (24, 96), "u4", [1, 32]),
        ({**AWQ, "version": "GEMM", "group_size": 2}, (264, 201), "u4", [1, 2]),
        (FP8, (40, 70), "e4m3", [16, 32]),
        (FP8, (300, 150), "e4m3", [16, 32]),
        (FP8, (3, 20, 40), "e4m3", [16, 32]),
    ],
)
def test_a_quantised_layer_is_one_resident(ctl, config, shape, dtype, block):
    tensors, weights = layer(config, shape)
    write_model(config, {**tensors, **NORM}, shards=2)
    stored = ctl.json("put", "m", "--prefix", "p/")["tensors"]
    expected = [
        {"dtype": dtype, "shape": list(shape), "name": "p/fc.weight", "block": block},
        {"dtype": "f16", "shape": [4], "name": "p/norm.weight"},
    ]
    assert sorted(stored, key=lambda each: each["name"]) == ctl.json("ls")["tensors"] == expected
    assert_holds(ctl, "p/fc.weight", weights)
    x = np.random.default_rng(1).integers(-2, 3, (3, shape[-1])).astype(np.float32)
    np.save("x.npy", x)
    product = read(ctl, "matmul", "x.npy", "@p/fc.weight", "--transpose-b")
    np.testing.assert_array_equal(product, (x @ weights.swapaxes(-1, -2)).astype("f4"), strict=True)


def test_commands_take_a_block_scaled_resident(ctl):
    tensors, weights = layer(GPTQ)
    write_model(GPTQ, {**tensors, **NORM})
    assert ctl("put", "m", "--dtype", "f64") == "stored 2 of 2 tensors, 1.4 KiB\n"
    assert [line.split() for line in ctl("ls").splitlines()] == [
        ["DTYPE", "SHAPE", "BLOCK", "SIZE", "NAME"],
        ["u4", "24x96", "1x32", "1.1", "KiB", "fc.weight"],
        ["f64", "4", "-", "32", "B", "norm.weight"],
    ]
    assert_holds(ctl, "fc.weight[3:5]", weights[3:5])
    assert ctl.json("put", "copy", "@fc.weight")["tensors"][0]["block"] == [1, 32]
    assert_holds(ctl, "copy", weights)
    ctl("put", "half", "@fc.weight", "--dtype", "f16")
    ctl("put", "half", "@fc.weight[:2]", "--dtype", "f16", "--append")
    halves = np.vstack([weights, weights[:2]]).astype("f2")
    np.testing.assert_array_equal(read(ctl, "get", "half"), halves, strict=True)
    sums = weights.sum(axis=1, dtype="f8")
    for flags, dtype in [([], "f2"), (["--b-dtype", "f64"], "f8")]:
        product = read(ctl, "matmul", "ones:96,dtype=f16", "@copy", "--transpose-b", *flags)
        np.testing.assert_array_equal(product, sums.astype(dtype), strict=True)
    np.testing.assert_array_equal(read(ctl, "matmul", "@copy", "ones:96"), sums)
    assert "inner sizes" in ctl.fails(1, "matmul", "ones:96", "@copy")
    assert "block scales" in ctl.fails(1, "conv2d", "ones:1x1x1x1", "@copy")


def test_values_come_back_where_the_daemon_has_no_room_for_them(connect, start_daemon):
    ctl = connect(start_daemon(*SMALL, "--max-resident", "128K").tcp_url)
    tensors, weights = layer(FP8, (300, 150))
    write_model(FP8, tensors)
    ctl("put", "m")
    assert_holds(ctl, "fc.weight[16:]", weights[16:])
    assert ctl.names() == ["fc.weight"]


def test_u4_is_no_type_to_ask_for(ctl):
    for words in (["put", "w", "ones:2x2"], ["bench"]):
        assert "u4" not in ctl.fails(2, *words, "--dtype", "u4").replace("'u4'", "")
    ctl.fails(2, "put", "w", "ones:2x2,dtype=u4")
    bare = {"dtype": "u4", "shape": [2, 2], "fill": 3}
    ctl("call", json.dumps({"op": "put", "name": "w", "tensor": bare}))
    assert "without block scales" in ctl.fails(1, "get", "w")


def test_layers_may_have_settings_of_their_own(ctl):
    wide, wide_weights = layer({**GPTQ, "bits": 8, "group_size": 16}, stem="wide.")
    usual, weights = layer(GPTQ, (24, 80))
    write_model({**GPTQ, "dynamic": {"wide": {"bits": 8, "group_size": 16}}}, {**wide, **usual})
    ctl("put", "m")
    assert_holds(ctl, "wide.weight", wide_weights)
    assert_holds(ctl, "fc.weight", weights)


@pytest.mark.parametrize("group", [16, 32, 64, -1])
def test_a_layers_own_group_may_leave_a_short_last_one(ctl, group):
    tensors, weights = layer({**AWQ, "group_size": group}, (24, 120))
    write_model({**AWQ, "dynamic": {"fc": {"group_size": group}}}, tensors)
    ctl("put", "m")
    assert_holds(ctl, "fc.weight", weights)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("config", "files"),
    [
        (
            GPTQ,
            {"config.json": {"a": [np.inf, np.nan, 10**30, '"NaN'], "quantization_config": GPTQ}},
        ),
        (GPTQ, {"config.json": {"text_config": {"quantization_config": GPTQ}}}),
        (GPTQ, {"config.json": {}, "quantize_config.json": {"bits": 4, "group_size": 32}}),
        (AWQ, {"quant_config.json": {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}}),
        (
            {**GPTQ, "checkpoint_format": "gptq_v2"},
            {
                "config.json": {"quantization_config": GPTQ},
                "quantize_config.json": {"checkpoint_format": "gptq_v2"},
            },
        ),
    ],
)
def test_a_lone_file_takes_the_settings_beside_it(ctl, config, files, encoding):
    tensors, weights = layer(config, stem="")
    save_safetensors(Path("m/gptq_model-4bit.safetensors"), tensors)
    assert "quantize_config.json" in refusal(ctl, "m/gptq_model-4bit.safetensors")
    for name, value in files.items():
        write_json(name, value, encoding)
    for path in ["m/gptq_model-4bit.safetensors", "m/"]:
        assert ctl("put", path).startswith("stored 1 of 1 ")
        assert_holds(ctl, "weight", weights)
        ctl("rm", "weight")


def test_a_plain_file_needs_no_settings(ctl):
    write_model({"quant_method": "hqq"}, {**NORM, "ids": np.ones(2, np.int32)})
    ctl("put", "m/model.safetensors")
    for tensors in ({"weight_packed": np.ones(2, np.int32)}, {"codes": np.ones(2, np.int8)}):
        write_model(None, tensors)
        assert "hqq" in ctl.fails(1, "put", "m/model.safetensors")
    Path("m/config.json").write_text("{ // not JSON")
    ctl("put", "m/model.safetensors")
    assert ctl.names() == ["codes", "ids", "norm.weight"]
    assert "config.json: it is not JSON: line 1" in ctl.fails(1, "put", "m")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({**GPTQ, "bits": 2}, "2-bit GPTQ"),
        ({**GPTQ, "bits": 3}, "3-bit GPTQ"),
        ({**GPTQ, "checkpoint_format": "marlin"}, "format 'marlin'"),
        ({**GPTQ, "is_marlin_format": True}, "format 'marlin'"),
        ({**GPTQ, "checkpoint_format": 2}, "not a string"),
        ({**GPTQ, "bits": "4"}, "needs bits"),
        ({**GPTQ, "group_size": 0}, "needs group_size"),
        ({**GPTQ, "group_size": 1e300}, "needs group_size"),
        ({**GPTQ, "group_size": 16}, "fc.scales is 3x24, but its weight and quantization_config"),
        ({**GPTQ, "bits": 8}, "fc.scales is 3x24"),
        (AWQ, "fc.scales is 3x24"),
        ({**AWQ, "version": "gemv"}, "AWQ's format 'gemv'"),
        ({**AWQ, "backend": "llm-awq"}, "llm-awq"),
        ({**AWQ, "bits": 8}, "8-bit AWQ"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "compressed-tensors"}, "compressed-tensors"),
        ({"quant_method": "%s\x1b"}, "%s\\x1b"),
        ({"quant_method": "fp8"}, "per-tensor fp8"),
        ({**FP8, "weight_block_size": [128]}, "two whole numbers"),
        (FP8, "fc.qweight has no weight of the kind"),
        ({"bits": 4, "group_size": 32}, "no quant_method"),
    ],
)
def test_other_variants_are_refused_by_name(ctl, config, cause):
    write_model(config, {**NORM, **layer(GPTQ)[0]})
    assert cause in refusal(ctl)
    assert cause in refusal(ctl, "m/model.safetensors")


@pytest.mark.parametrize(
    ("config", "change", "cause"),
    [
        (GPTQ, {"fc.g_idx": np.arange(96, dtype=np.int32) % 3}, "act-order"),
        (GPTQ, {"fc.g_idx": np.zeros(95, np.int32)}, "fc.g_idx is 95"),
        (GPTQ, {"fc.qzeros": None}, "fc.qzeros is missing"),
        (GPTQ, {"fc.qzeros": np.zeros((3, 2), np.int32)}, "fc.qzeros is 3x2"),
        (GPTQ, {"fc.qweight": None}, "fc.qzeros has no weight"),
        (GPTQ, {"fc.qweight": np.zeros((24, 24), np.int16)}, "fc.qweight is I16"),
        (GPTQ, {"fc.qweight": np.zeros((0, 24), np.int32)}, "empty"),
        (GPTQ, {"fc.qweight": np.zeros(4, np.int32)}, "not a matrix"),
        (GPTQ, {"fc.weight": np.zeros(4)}, "both fc.weight"),
        (FP8, {"fc.weight_scale_inv": None}, "fc.weight_scale_inv is missing"),
        (FP8, {"fc.weight_scale_inv": ("F8_E8M0", np.ones((2, 3), np.uint8))}, "F8_E8M0"),
        (FP8, {"fc.weight": np.ones((24, 48), np.int8)}, "fc.weight is I8"),
    ],
)
def test_a_bad_last_layer_stores_nothing(ctl, config, change, cause):
    tensors = {**NORM, **layer(config, stem="first.")[0], **layer(config)[0], **change}
    write_model(config, {name: part for name, part in tensors.items() if part is not None})
    assert cause in refusal(ctl)


def test_settings_that_contradict_the_files(ctl):
    write_model({**GPTQ, "checkpoint_format": "gptq"}, NORM)
    assert "no tensor is a qweight" in refusal(ctl)
    write_model(None, layer(GPTQ)[0])
    assert "--append" in refusal(ctl, "m", "--append")
    assert "config.json" in ctl.fails(1, "put", "-", input=Path("m/model.safetensors").read_bytes())
    write_json("quantize_config.json", {"checkpoint_format": "gptq_v2"})
    assert "differ in checkpoint_format" in refusal(ctl)


def test_shards(ctl):
    tensors, weights = layer(AWQ)
    write_model(AWQ, {**tensors, **NORM}, shards=2)
    assert "name the model's folder" in refusal(ctl, "m/model-00001-of-00002.safetensors")
    assert "no weight_map" in refusal(ctl, "m/config.json")
    # As in the Hugging Face cache.
    Path("m/model-00002-of-00002.safetensors").rename("blob")
    assert "model-00002-of-00002.safetensors: cannot open" in refusal(ctl)
    Path("m/model-00002-of-00002.safetensors").symlink_to("../blob")
    ctl("put", "model.safetensors.index.json", cwd="m")
    assert_holds(ctl, "fc.weight", weights)
    Path("m/model.safetensors.index.json").unlink()
    assert "index.json is missing" in ctl.fails(1, "put", "m")


@pytest.mark.parametrize(
    ("shard", "cause"),
    [
        ("../outside.safetensors", "within the model's folder"),
        ("sub/../../outside.safetensors", "within the model's folder"),
        ("{}/outside.safetensors", "within the model's folder"),
        ("..", "not a regular file"),
        ("pipe", "not a regular file"),
        ("text", "not a .safetensors file"),
        ("sub/other.safetensors", "lacks norm.weight"),
        (7, "gives no file"),
    ],
)
def test_an_index_with_a_bad_shard(ctl, tmp_path, shard, cause):
    Path("m/sub").mkdir()
    save_safetensors(Path("outside.safetensors"), NORM)
    save_safetensors(Path("m/sub/other.safetensors"), {"other": np.ones(1)})
    os.mkfifo("m/pipe")
    Path("m/text").write_text("1 2\n")
    shard = shard.format(tmp_path) if isinstance(shard, str) else shard
    write_json("model.safetensors.index.json", {"weight_map": {"norm.weight": shard}})
    assert cause in refusal(ctl)


def test_a_folder_without_one_model(ctl):
    assert "no .safetensors file" in refusal(ctl)
    for name in ["a", "b"]:
        save_safetensors(Path(f"m/{name}.safetensors"), NORM)
    assert "name one of them" in refusal(ctl)


def test_memory_does_not_grow_with_the_model(connect, start_daemon, program):
    if b"__asan_init" in program("gemmctl").read_bytes():
        pytest.skip("a sanitizer holds on to freed memory")
    ctl = connect(start_daemon().tcp_url)
    tensors = layer(GPTQ, (1024, 2048), stem="")[0]

    write_model(GPTQ, {f"{i}.{name}": part for i in range(48) for name, part in tensors.items()})
    # A full pipe holds gemmctl at its last line, where its own peak can still be read.
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    with subprocess.Popen([*ctl.command, "put", "m"], stdout=writer) as process:
        os.close(writer)
        with open(reader, "rb") as output:
            while len(ctl.names()) < 48:
                assert process.poll() is None
            status = Path(f"/proc/{process.pid}/status").read_text()
            assert b"stored 48 of 48" in output.read()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 24 << 10
