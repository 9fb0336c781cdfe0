"""Tensors in .npy and .safetensors, and the formats that are refused."""

import bz2
import gzip
import json
import lzma
import pickle
import struct

import numpy as np
import pytest

from files_copy import assert_same, convert, needs_program, npy, read, refusal, saved

pytestmark = needs_program
KEPT = ["f8", "f4", "f2", "i1", "u1", "i4", "c8"]
CONVERTED = {"?": "u1", **dict.fromkeys(["i2", "u2", "u4", "i8", "u8"], "f8")}


def sample(code, shape=(2, 3)):
    values = np.arange(np.prod(shape, dtype=int)) - 2 * ("u" not in code)
    return (values * (1 - 2j) if "c" in code else values).astype(code).reshape(shape)


def safetensors(data, **tensors):
    keys = ["dtype", "shape", "data_offsets"]
    entries = {name: {key: t[i] for i, key in enumerate(keys)} for name, t in tensors.items()}
    header = json.dumps(entries).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", [*KEPT, "c16", *CONVERTED])
def test_npy_types(order, code):
    array = sample(order + code)
    assert_same(read(npy(array)), array, CONVERTED.get(code, code))


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("shape", [(), (3,), (0, 3), (2, 3), (2, 3, 4), (2, 3, 4, 5)])
def test_npy_versions_and_fortran_order(version, shape):
    array = sample("f4", shape).copy(order="F")
    assert_same(read(saved(np.lib.format.write_array, array, (version, 0))), array, "f4")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy([[1, 2], [2**53 + 1, 2**63 - 1]]), "element [1, 0] is 9007199254740993"),
        (npy(np.array([[1, -(2**53) - 1], [3, 4]], order="F")), "[0, 1] is -9007199254740993"),
        (npy(np.uint64([2**64 - 1])), "element [0] is 18446744073709551615"),
        (npy(np.array([None])), "object array"),
        (npy(np.zeros(2, "f4,i4")), "structured array"),
        (npy(np.zeros(1, "G")), "complex long doubles"),
        (npy(["a"]), "string array"),
        (npy(np.zeros(2, "V2")), "bf16"),
        (npy(np.zeros([1] * 5)), "5 axes"),
        (npy([1.0])[:-1], "7 of 8 bytes"),
        (npy([1.0])[:40], "truncated"),
        (npy([1.0]) * 2, "follow the array"),
        (npy([1.0]).replace(b"shape", b"shope"), "damaged"),
        (saved(np.savez, a=[1]), ".npz"),
        (pickle.dumps([1]), "pickle"),
        (gzip.compress(b"1", mtime=0), "gzip"),
        (bz2.compress(b"1"), "bzip2"),
        (lzma.compress(b"1"), "xz"),
        (b"MATLAB 5.0 MAT-file", ".mat"),
        (b'{"metadata": {}, "weight_map": {}}', "sharded"),
        (bytes(64), "zero bytes"),
        (safetensors(b"123", w=("F32", [1], [0, 4])), 'tensor "w": the file is truncated'),
        (safetensors(b"1234", w=("F32", [2], [0, 4])), "needs 8 bytes"),
        (safetensors(b"1234", w=("F32", [2**62, 4], [0, 0])), "its shape needs"),
        (safetensors(b"1234", w=("F32", [-1], [0, 4])), "shape must"),
        (safetensors(b"1234", w=("F32", [1], [4, 0])), "out of order"),
        (safetensors(b"12", w=("U8", [1], [1, 2])), "gap"),
        (safetensors(b"12", w=("U8", [1], [0, 1])), "follow the last"),
        (safetensors(b"1", v=("U8", [1], [0, 1]), w=("U8", [1], [0, 1])), "overlap"),
        (safetensors(b"", w=("U8", [0], [0, 0]))[:20], "truncated"),
        (safetensors(b""), "no tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(data, message):
    assert message in refusal(data)


@pytest.mark.parametrize(
    ("dtype", "value"), [("i8", 128), ("u8", 0.5), ("f16", 7e4), ("e4m3", 500)]
)
def test_a_chosen_type_must_hold_each_number(dtype, value):
    assert f"element [1] is {value:g}" in refusal(npy([1, value]), dtype=dtype)


@pytest.mark.parametrize(
    ("name", "data"), [("BF16", b"\xc0\xbf"), ("F8_E4M3", b"\xbc"), ("F8_E5M2", b"\xbe")]
)
def test_types_that_numpy_lacks(name, data):
    file = safetensors(data, w=(name, [1], [0, len(data)]))
    assert_same(read(file), [-1.5], "f4")
    again = convert(file, format="safetensors")
    assert json.loads(again[8 : -len(data)])["w"]["dtype"] == name
    assert again.endswith(data)


@pytest.mark.parametrize("code", [">c16", "c8", ">i2", "f2", "?"])
@pytest.mark.parametrize(("dtype", "result"), [("c64", "c8"), ("c128", "c16")])
def test_conversion_to_complex(code, dtype, result):
    array = sample(code, (2, 3, 4)).copy(order="F")
    assert_same(read(npy(array), dtype=dtype), array, result)


def test_what_complex_numbers_do_not_fit():
    assert "complex, which f64 cannot hold" in refusal(npy([1j]), dtype="f64")
    assert "a part of element [1] is 1e+99" in refusal(npy([1, 1e99j]), dtype="c64")
    assert "element [0] is 9007199254740993" in refusal(npy([2**53 + 1]), dtype="c128")
    assert "no type for c128" in refusal(npy([1j]), format="safetensors")


def test_an_unusable_tensor_spoils_no_other():
    file = safetensors(bytes(8) + b"\7", z=("C32", [1], [0, 8]), w=("U8", [], [8, 9]))
    assert "no type for C32" in refusal(file, tensor="z")
    assert_same(read(file, tensor="w"), 7, "u1")


def test_the_safetensors_library_agrees():
    library = pytest.importorskip("safetensors.numpy")
    arrays = {code: sample(code) for code in [*KEPT, *CONVERTED]}
    arrays |= {"empty": sample("f8", (0, 2)), "scalar": sample("f8", ())}
    file = library.save(arrays, metadata={"format": "np"})
    for name, array in arrays.items():
        again = library.load(convert(file, tensor=name, format="safetensors"))
        assert_same(again[name], array, CONVERTED.get(name, array.dtype))
