"""Users' values as NumPy arrays, their types on the wire, and fast copies."""

from __future__ import annotations

import importlib
import mmap
import os
import sys
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import InvalidError, UnsupportedError

if TYPE_CHECKING:
    Array = np.ndarray[Any, Any]
    DType = np.dtype[Any]
else:
    Array, DType = np.ndarray, np.dtype

Result = Any  # An array or, where the operands were PyTorch's, one of its tensors.

F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")
C64: DType = np.dtype("complex64")
C128: DType = np.dtype("complex128")
I32: DType = np.dtype("int32")
I64: DType = np.dtype("int64")
U8: DType = np.dtype("uint8")
EXACT_IN_F64 = 1 << 53

_ML_DTYPES = {"bf16": "bfloat16", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}
_NUMPY_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", **_ML_DTYPES}
_NUMPY_NAMES.update(i8="int8", u8="uint8", i32="int32", c64="complex64", c128="complex128")
_WIRE_NAMES = {name: wire for wire, name in _NUMPY_NAMES.items()}

_MAX_AXES = 64  # NumPy's limit.
_BYTES_PER_THREAD = 4 << 20
_MAX_COPY_THREADS = 12


def to_dtype(spec: Any, field: str) -> DType:
    """SPEC, which may be PyTorch's or the protocol's, as a supported dtype in native order."""
    if (torch := sys.modules.get("torch")) and isinstance(spec, torch.dtype):
        spec = str(spec).removeprefix("torch.")
        if spec not in _WIRE_NAMES and spec not in np.sctypeDict:
            raise UnsupportedError(f"the dtype {spec} is not supported", field)
    if isinstance(spec, str):
        if spec in ("i8", "u8"):
            raise InvalidError(
                f"{spec!r} has 8 bits in gemmd but 8 bytes in NumPy: "
                f"write {_NUMPY_NAMES[spec]!r} or {np.dtype(spec).name!r}",
                field,
            )
        spec = _NUMPY_NAMES.get(spec, spec)
        if spec in _ML_DTYPES.values():
            try:
                spec = getattr(importlib.import_module("ml_dtypes"), spec)
            except ImportError:
                raise UnsupportedError(f"{spec} needs the package ml_dtypes", field) from None
    try:
        dtype: DType = np.dtype(spec)
    except TypeError as error:
        raise InvalidError(str(error), field) from None
    if not is_integer(dtype) and dtype.type.__name__ not in _WIRE_NAMES:
        raise UnsupportedError(f"the dtype {dtype.name} is not supported", field)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def from_wire(name: str) -> DType:
    return to_dtype(_NUMPY_NAMES.get(name, name), "dtype")


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "biu"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_wide(dtype: DType) -> bool:
    """Whether this is an integer type, or bool, that the protocol lacks."""
    return is_integer(dtype) and dtype.type.__name__ not in _WIRE_NAMES


def carrier(dtype: DType) -> DType:
    """The type in which values of DTYPE cross the wire."""
    return F64 if is_wide(dtype) else np.dtype(dtype.type)


def wire_name(dtype: DType) -> str:
    return _WIRE_NAMES[dtype.type.__name__]


def as_array(value: Any, field: str = "value") -> Array:
    """The NumPy array that `value` is as an operand. Errors name `field`.

    It shares the memory of `value`, unless that is a conjugated or negated view from PyTorch.
    """
    if is_torch(value):
        value = _from_torch(value, field)
    masked = sys.modules.get("numpy.ma")
    if masked and any(masked.is_masked(part) for _, part in parts_of(value)):
        raise UnsupportedError("masked elements have no value: use filled()", field)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InvalidError(str(error), field) from None
    to_dtype(array.dtype, field)
    return array


def parts_of(value: Any, index: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    """The arrays that VALUE is or, as a list of any depth, holds. Each comes after its index."""
    if not isinstance(value, (list, tuple, deque)):
        if not isinstance(value, (int, float, complex, np.generic)):
            yield index, value
    elif len(index) < _MAX_AXES and not set(map(type, value)) <= {int, float, complex, bool}:
        for position, item in enumerate(value):
            yield from parts_of(item, (*index, position))


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def is_conjugated(value: Any) -> bool:
    """Whether VALUE is a PyTorch view whose memory holds the conjugates of its elements."""
    return is_torch(value) and bool(value.is_conj())


def to_torch(array: Array) -> Any:
    """A PyTorch tensor on the memory of ARRAY."""
    torch, name = sys.modules["torch"], array.dtype.type.__name__
    if name in _ML_DTYPES.values():
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
    return torch.from_numpy(array)


def _from_torch(tensor: Any, field: str) -> Any:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"the tensor is on {tensor.device}: call .cpu() first", field)
    if tensor.layout != torch.strided:
        raise UnsupportedError("the tensor is sparse: call .to_dense() first", field)
    dtype = to_dtype(tensor.dtype, field)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if dtype.type.__name__ in _ML_DTYPES.values():
        return tensor.view(torch.int16 if dtype.itemsize == 2 else torch.uint8).numpy().view(dtype)
    return tensor.numpy()


def announce_write(out: Any) -> None:
    """If OUT is a PyTorch tensor, have autograd treat it as after torch.matmul(out=OUT)."""
    if not is_torch(out):
        return
    torch = sys.modules["torch"]
    if out.requires_grad and torch.is_grad_enabled():
        raise InvalidError("it requires a gradient: use torch.no_grad() or detach()", "out")
    if out.is_neg():
        raise InvalidError("it is a negated view: call resolve_neg() first", "out")
    if out.is_conj():
        raise InvalidError("it is a conjugated view: call resolve_conj() first", "out")
    torch.autograd.graph.increment_version(out)


def memory_of(array: Array) -> list[Hashable]:
    """The addresses that ARRAY spans. Mappings also count as one, as two may show the same file."""
    if not array.size:
        return []
    begin = end = array.__array_interface__["data"][0]
    for size, stride in zip(array.shape, array.strides):
        begin, end = begin + min((size - 1) * stride, 0), end + max((size - 1) * stride, 0)
    span = range(begin, end + array.itemsize)
    owner: Any = array
    while owner is not None and not isinstance(owner, mmap.mmap):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    return [span] if owner is None else [span, mmap.mmap]


def magnitude(array: Array) -> int:
    """The largest absolute value in an array of integers."""
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))


def check_carried(array: Array, field: str) -> None:
    """Refuse integers that their carrier would round."""
    if is_integer(array.dtype) and array.itemsize == 8 and magnitude(array) > EXACT_IN_F64:
        raise UnsupportedError(
            f"{array.dtype.name} values beyond 2**53 would be rounded: convert them to float64",
            field,
        )


def bytes_of(array: Array) -> memoryview:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def copy(target: Array, source: Array) -> None:
    """Copy and convert, on several threads if that pays. They share the page faults too."""
    threads = min(target.nbytes // _BYTES_PER_THREAD, _MAX_COPY_THREADS)
    if threads > 1:  # Counting the processors takes longer than a small copy.
        threads = min(threads, os.cpu_count() or 1)
    if threads < 2:
        np.copyto(target, source, casting="unsafe")
        return
    failures: list[Exception] = []

    def copy_part(into: Array, part: Array) -> None:
        try:
            np.copyto(into, part, casting="unsafe")
        except Exception as error:
            failures.append(error)

    axis = next((axis for axis, size in enumerate(target.shape) if size >= threads), 0)
    helpers = []
    for part in zip(np.array_split(target, threads, axis), np.array_split(source, threads, axis)):
        helper = threading.Thread(target=copy_part, args=part, name="gemmd-copy", daemon=True)
        try:
            helper.start()
            helpers.append(helper)
        except RuntimeError:  # No more threads are to be had.
            copy_part(*part)
    for helper in helpers:
        helper.join()
    if failures:
        raise failures[0]
