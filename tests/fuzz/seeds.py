"""Usage: seeds.py FOLDER TARGET...

Write FOLDER/seeds/TARGET/ from the function of that name, and FOLDER/dictionary from the words in
the sources. Each target's C file says what its leading bytes mean.
"""

import json
import math
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack

ROOT = Path(__file__).resolve().parents[2]
HANDSHAKE = b"\0SP\0\0\x30\0\0"
Map = dict[str, object]


def pack(value: object) -> bytes:
    return bytes(msgpack.packb(value))


def square(**keys: object) -> Map:
    return {"dtype": "f32", "shape": [4, 4], **keys}


ONES = square(fill=1)
TENSORS: list[Map] = [
    ONES,
    square(data=bytes(64), layout="col"),
    square(data=bytes(76), strides=[5, 1], transpose=True),
    square(data=[0.5, -1] * 8, dtype="e4m3"),
    square(data=list(range(16)), dtype="i8"),
    square(random={"seed": 1, "min": -1, "max": 1.5, "int_scale": 3}),
    square(random={"seed": 2**63, "dist": "gaussian", "mean": 1, "stddev": 2}, dtype="bf16"),
    square(region=1, offset=64, strides=[8, 1]),
    square(name="a"),
    {"name": "b", "rows": [1, 3], "transpose": True},
    {"name": "c"},
    {"name": "d"},
    {"dtype": "u8", "shape": [2, 1, 4, 4], "layout": "nhwc", "fill": 3},
    {"dtype": "f64", "shape": [2**33, 0, 4], "fill": 0},
]
OUTPUTS: list[Map] = [
    {"dtype": "f16", "as": "list"},
    {"layout": "col", "shape": [4, 4]},
    {"name": "a"},
    square(region=1, offset=80, strides=[8, 1]),
]
EPILOGUE: Map = {
    **{"alpha": {"name": "e"}, "beta": 0.5, "uniform": 1, "activation": "relu", "threshold": 0.5},
    **dict.fromkeys(["c", "bias", "scale_a", "scale_b"], ONES),
    **{"round": "up", "precision": "tf32", "split_k": 2, "deadline_ms": 1000},
}
PUT: Map = {"op": "put", "name": "a", "tensor": ONES}
GEMM: Map = {"op": "gemm", "a": ONES, "b": ONES}
REQUESTS: list[Map] = [
    PUT,
    {**PUT, "row": 0},
    {**PUT, "append": True},
    {**PUT, "append": True, "tensor": {"name": "a", "shape": [4, 4], "rows": [0, 1]}},
    {**GEMM, **EPILOGUE},
    {**GEMM, "c": {"name": "a"}, "out": {"name": "a"}, "once": "x"},
    {"op": "detach", "region": 1},
    {"op": "free", "name": "a"},
]
REQUESTS += [{**GEMM, "a": tensor} for tensor in TENSORS]
REQUESTS += [{**GEMM, "c": TENSORS[7], "out": out} for out in OUTPUTS]
REQUESTS += [{"op": "get", "tensor": t, "out": out} for t in TENSORS[7:10] for out in OUTPUTS]
REQUESTS += [{"op": op, "token": "secret"} for op in ["hello", "stats", "list", "attach", "save"]]
REQUESTS += [{"op": "cancel", "id": number} for number in [len(pack(PUT)), 2**32 - 1, 2**32]]
CONV: Map = {"op": "conv2d", "x": {"name": "c"}, "w": TENSORS[12], "padding": 1, "stride": [1, 2]}
REQUESTS += [CONV, {**CONV, "dilation": [2, 1], "top_k": 1}]
REQUESTS += [{**GEMM, "top_k": 2, "out": out} for out in OUTPUTS]
SELECT: Map = {"dtype": "i32", "shape": [4, 2], "data": [0, 2, 1, 1, 2, 0, 0, 1]}
GROUPED: Map = {**GEMM, "b": square(fill=1, shape=[3, 4, 4]), "select": SELECT}
REQUESTS += [{**GROUPED, "c": square(fill=1, shape=[4, 1, 4]), "out": out} for out in OUTPUTS]
REQUESTS += [{**GROUPED, "select": square(dtype="i32", shape=[4], region=1, strides=[2])}]
LAPACK: Map = {"op": "lapack", "a": ONES}
PIVOTS: Map = {"dtype": "i32", "shape": [4], "data": [1, 2, 4, 4]}
SOLVES: list[Map] = [
    {**LAPACK, "routine": "getrf", "out": {"name": "a"}},
    {**LAPACK, "routine": "getrs", "b": {"name": "a"}, "vector": PIVOTS, "trans": "conjugate"},
    {**LAPACK, "routine": "posv", "b": TENSORS[2], "uplo": "upper", "out": OUTPUTS[0]},
    {**LAPACK, "routine": "orgqr", "a": TENSORS[7], "vector": square(fill=0, shape=[2])},
    {**LAPACK, "routine": "geqrf", "a": TENSORS[7], "out": OUTPUTS[3]},
    {**LAPACK, "routine": "syevd", "a": square(fill=1, dtype="c64"), "values_only": True},
]
REQUESTS += [*SOLVES, {"op": "batch", "requests": SOLVES}]
NIBBLES = square(dtype="u4", data=bytes(8))
BLOCKS: Map = {"block": [1, 3], "scales": square(shape=[4, 2], fill=0.5)}
SCALED: list[Map] = [
    {**NIBBLES, **BLOCKS, "zeros": square(dtype="u8", shape=[4, 2], data=[8] * 8)},
    square(dtype="u4", region=1, offset=3, transpose=True, **BLOCKS),
    square(dtype="i8", fill=-3, block=[1, 1], scales={"name": "a"}, zeros=TENSORS[7]),
    {"name": "g", **BLOCKS},
    {"name": "h", "rows": [2, 5], "block": [2, 3], "transpose": True},
    {"name": "h", "part": "zeros", "rows": [1, 2]},
    {"name": "i"},
    NIBBLES,
]
REQUESTS += [{**GEMM, "b": tensor} for tensor in SCALED]
REQUESTS += [{**PUT, "tensor": tensor} for tensor in SCALED]
REQUESTS += [{"op": "get", "tensor": t, "out": {"region": 1}} for t in SCALED]
LOAD: list[Map] = [
    {**PUT, "name": "$g", "tensor": square(dtype="u4", fill=15)},
    {**PUT, "name": "$g", "tensor": NIBBLES, "row": 0},
    {**PUT, "name": "h", "tensor": {"name": "$g", **BLOCKS}},
    {**GEMM, "a": {"name": "h", "rows": [1, 3]}, "b": {"name": "h", "transpose": True}},
    {"op": "get", "tensor": {"name": "h", "part": "stored"}},
]
REQUESTS += [{"op": "batch", "requests": LOAD}]
CHAIN: list[Map] = [
    {**PUT, "name": "$t"},
    {**PUT, "append": True, "tensor": {"name": "$t", "rows": [0, 0]}},
    {**GEMM, "a": {"name": "$t"}, "out": {"name": "$u"}},
    {**PUT, "tensor": {"name": "$u"}},
    {**PUT, "tensor": {"name": "a", "rows": [0, 2]}, "row": 1},
    {**GEMM, "c": {"name": "a"}, "out": {"name": "a"}},
    {"op": "free", "name": "$t"},
]
REQUESTS += [
    {"op": "batch", "requests": CHAIN, "once": "y"},
    {"op": "batch", "requests": [*CHAIN, {**GEMM, "top_k": 1}, GEMM, {"op": "free", "name": "a"}]},
    {"op": "batch", "requests": [GEMM, {**GEMM, "out": OUTPUTS[3]}, CONV, {"op": "stats"}]},
]


def request() -> Iterator[bytes]:
    z = {"dtype": "c64", "shape": [1, 2], "data": [1, 2, 3, 4], "conjugate": True}
    w = {"dtype": "c128", "shape": [2, 3], "fill": [0, 1]}
    return map(
        pack, [*REQUESTS, {"op": "gemm", "a": z, "b": w, "alpha": [1, 2], "c": w | {"shape": [3]}}]
    )


def frame(ipc: int, body: bytes, hops: int = 0, missing: int = 0) -> bytes:
    words = bytes(4 * hops) + struct.pack(">I", 2**31 + len(body))
    return b"\1" * ipc + struct.pack(">Q", len(words) + len(body) + missing) + words + body


def frames() -> Iterator[bytes]:
    for i, message in enumerate(REQUESTS):
        # The second of equal requests is kept decoded, and the third is copied from it.
        stream = b"".join(frame(i % 2, pack(m), i % 8) for m in [PUT, *[message] * 3])
        yield bytes([i % 2 + (i & 4), i]) + HANDSHAKE + stream
    yield bytes([0, 255]) + HANDSHAKE + frame(0, pack(PUT)) + frame(0, b"") * 300
    # An id is its body's length, so this cancels jobs that run, wait, or fill the window.
    for target in [PUT, {**PUT, "row": 0}, {"op": "batch", "requests": CHAIN, "once": "y"}]:
        cancel = pack({"op": "cancel", "id": len(pack(target))})
        for hops, others in [(0, 0), (2, 1), (0, 255)]:
            bodies = [pack({**PUT, "deadline_ms": 9000 + i}) for i in range(others)]
            stream = b"".join(frame(0, body, hops) for body in [*bodies, pack(target), cancel])
            yield bytes([0, 255]) + HANDSHAKE + stream
    for missing in [100_000, 150_000, 3 * 2**16, 2**40]:
        yield bytes([2, 40]) + HANDSHAKE + frame(0, pack(PUT), missing=missing)


def reply() -> Iterator[bytes]:
    def result(rows: int, columns: int, data: bytes) -> bytes:
        tensor = {"dtype": "u8", "shape": [rows, columns], "data": data}
        return pack({"ok": True, "kernel": "k", "time_us": {"total": 4}, "d": tensor})

    error = {"code": "invalid", "field": "b.shape", "message": "inner sizes differ"}
    yield b"\0\1" + pack({"ok": False, "error": error})
    yield b"\0\0" + pack({"ok": True, "tensors": [square(name="")], "x": [-1, 2**63, 0.5, None]})
    yield b"\1\0" + result(2, 3, b"abcdef")
    yield b"\2\7" + result(4, 1100, bytes(range(200)) * 22)
    yield b"\3\0" + result(0, 3, b"")
    # A long result is announced as a bin 32, and is read straight into place.
    head = result(4, 1100, b"")[:-2] + b"\xc6" + struct.pack(">I", 4400)
    yield b"\6\7" + head
    yield b"\2\7" + head + bytes(range(200)) * 22
    # Results with indices, alone and as the steps of a batch that ends or fails.
    small = {"dtype": "u8", "shape": [2, 3], "data": b"\xa4data\xc6"}
    step = {"ok": True, "indices": {**small, "data": b"012345"}, "d": small}
    yield b"\x09\0" + pack(step)
    yield b"\x11\1" + pack({"ok": True, "replies": [step, step]})
    yield b"\x19\0" + pack({"replies": [step, step], "ok": True})
    yield b"\x19\2" + pack({"ok": False, "error": {**error, "index": 1}, "replies": [step]})
    # Replies that the caller will not look at.
    yield b"\x20\0" + pack({"ok": True, "kernel": "k"})
    yield b"\x20\0" + pack({"ok": False, "error": error})
    yield b"\x30\0" + pack({"ok": True, "replies": [{"ok": True}] * 2})
    yield b"\x21\0" + result(2, 3, b"abcdef")


def report() -> Iterator[bytes]:
    texts = ["host", "instance", "version", "backend", "device_name"]
    sizes = ["device", "memory_bytes", "free_bytes", "pending_requests", "connections", "uptime_ms"]
    cases = {"tcp://[::1]:5555": "\x1b\u00e9" * 60, "ipc:///run/a.sock": "a", "tls+tcp://*:1": ""}
    for address, text in cases.items():
        yield pack({"address": address, **dict.fromkeys(texts, text), **dict.fromkeys(sizes, 300)})


def npy() -> Iterator[bytes]:
    for i, descr in enumerate(["<f8", ">f4", "<f2", "|b1", ">i2", "<i8", "<u8"]):
        for shape in [(6,), (2, 3), (1, 2, 3)]:
            header = {"descr": descr, "fortran_order": i % 2 == 1, "shape": shape}
            yield bytes([1 + i % 3]) + f"{header}\n".encode() + bytes(range(6 * int(descr[2])))


def safetensors() -> Iterator[bytes]:
    for dtype, size in [("F32", 4), ("BF16", 2), ("F8_E4M3", 1), ("I64", 8), ("BOOL", 1)]:
        header = {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]},
            "b": {"dtype": dtype, "shape": [1, 2], "data_offsets": [1, 1 + 2 * size]},
        }
        yield json.dumps(header).encode() + b"\n" + bytes(range(1 + 2 * size))


def checkpoint() -> Iterator[bytes]:
    common: dict[str, tuple[Any, ...]] = {"qzeros": ("I32", 1, 1), "scales": ("F32", 1, 8)}
    layers: dict[str, dict[str, tuple[Any, ...]]] = {
        "gptq": {"qweight": ("I32", 1, 8), "g_idx": ("I32", 8), **common},
        "awq": {"qweight": ("I32", 3, 1), **common},
        "fp8": {"weight": ("F8_E4M3", 3, 3), "weight_scale_inv": ("F32", 2, 1)},
    }
    settings = {"bits": 4, "group_size": 8, "weight_block_size": [2, 4], "dynamic": {"+": {}}}
    for method, tensors in layers.items():
        header, end = {}, 0
        for name, (dtype, *shape) in tensors.items():
            begin, end = end, end + math.prod(shape) * (4 if "32" in dtype else 1)
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
        config = {"quantization_config": {"quant_method": method, **settings}, "x": math.inf}
        files = [config, {"weight_map": dict.fromkeys(header, "s")}, header]
        yield "".join(json.dumps(each) + "\n" for each in files).encode() + bytes(end)


def manifest() -> Iterator[bytes]:
    for path in sorted(ROOT.glob("tests/integration/state-*/*/manifest.jsonl")):
        yield path.read_bytes()
        yield b'{"format": 1}\n' + path.read_bytes().split(b"\n", 1)[1]
    record = {
        "names": [{"name": "w", "rows": 4, "appended_rows": 0}],
        "parts": [{"file": "1.safetensors", "rows": 4, "crc32": 0}],
        **square(dtype="u4", block=[1, 3], scales="f16", zeros="u8"),
    }
    yield "\n".join(map(json.dumps, [{"format": 1}, {"tenant": ""}, record])).encode()


def table() -> Iterator[bytes]:
    texts = [
        "1.5,-2e3\r\nnan,\u2212inf # note\r\n,,\r\n",
        "sep=;\nTitle 1\na;b\n1.234,5;0,5\n",
        ",0,1\n0,1,234\n1,#N/A,05\n",
        '"a" "b ""c"""\n"1" 1,5 234\n',
        "0\t1\n0.5\t\u00a01D2\n",
    ]
    return (b"\0" + text.encode(code) for text in texts for code in ["utf-8", "utf-16"])


def dictionary() -> str:
    sources = [
        *ROOT.glob("proto/*.c"),
        *ROOT.glob("engine/model/*.c"),
        ROOT / "client/lib/reply/body.c",
    ]
    sources.append(ROOT / "client/lib/reply/call_result.c")
    words = {word for file in sources for word in re.findall(r'"(\w+)"', file.read_text())}
    edges = [sign * 2**bits - less for bits in (31, 32, 62) for sign in (1, -1) for less in (0, 1)]
    values = [*sorted(words), *edges, 2**63 - 1, 2**64 - 1, float("inf"), float("nan"), 1e300]
    tokens = [HANDSHAKE, b"\xdd\xff\xff\xff\xff", *map(pack, values)]
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in token) + '"\n' for token in tokens)


def main() -> None:
    kit = Path(sys.argv[1])
    for target in sys.argv[2:]:
        folder = kit / "seeds" / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(globals()[target]()):
            (folder / str(number)).write_bytes(seed)
    (kit / "dictionary").write_text(dictionary())


if __name__ == "__main__":
    main()
