"""The type of a product's result, and a bound on one that is made of integers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import (
    C64,
    C128,
    EXACT_IN_F64,
    F32,
    F64,
    I32,
    DType,
    carrier,
    is_complex,
    is_integer,
    is_wide,
    magnitude,
)
from ._tensor import Tensor, Value, source_of

_DEFAULTS = {"alpha": 1, "beta": 1, "scale_a": 1, "scale_b": 1}


def is_byte(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.itemsize == 1


def _promote(x: DType, y: DType) -> DType:
    """NumPy's rule, extended to the types of ml_dtypes."""
    if x.type is y.type:
        return np.dtype(x.type)
    x, y = (t if issubclass(t.type, (np.number, np.bool_)) else F32 for t in (x, y))
    return np.promote_types(x, y)


def keeps_integers(values: Mapping[str, Value], options: Mapping[str, Any]) -> bool:
    """Whether the operands are integers, and the epilogue leaves them so."""
    numbers = (options.get(key, 0) for key in ("alpha", "beta", "uniform", "threshold"))
    return (
        all(is_integer(value.dtype) for value in values.values())
        and all(isinstance(number, int) for number in numbers)
        and str(options.get("activation", "none")).lower() in ("none", "relu")
    )


def has_complex(values: Mapping[str, Value], options: Mapping[str, Any]) -> bool:
    """Whether an operand, a term of the epilogue, alpha or beta is of a complex type."""
    numbers = any(isinstance(number, complex) for number in options.values())
    return numbers or any(is_complex(value.dtype) for value in values.values())


def result_dtype(values: Mapping[str, Value], options: Mapping[str, Any]) -> DType:
    a, b = values["a"].dtype, values["b"].dtype
    # Block-scaled values have no type of their own to force on the other operand.
    if getattr(values["b"], "block", None) and not is_integer(a):
        b = a
    elif getattr(values["a"], "block", None) and not is_integer(b):
        a = b
    dtype = _promote(a, b)
    if keeps_integers(values, options):
        terms = values.keys() - {"a", "b", "select"}
        plain = not terms and not options.keys() & {"alpha", "uniform", "threshold"}
        if is_byte(a) and is_byte(b) and not (dtype.kind == "b" and plain):
            dtype = I32
    elif is_integer(dtype):
        dtype = F32 if is_byte(a) and is_byte(b) else F64
    elif dtype.itemsize == 1:
        dtype = F32
    if has_complex(values, options):
        dtype = _promote(dtype, C64)
    return _promote(dtype, values["c"].dtype) if "c" in values else dtype


def score_dtype(dtype: DType) -> DType:
    """The type of top_k's scores, for a product of DTYPE: none narrower than the accumulator's."""
    if dtype.kind == "b":
        return I32
    return dtype if is_integer(dtype) else _promote(dtype, F32)


def operand_carrier(dtype: DType, other: DType) -> DType:
    """The type in which an array is sent as a or b, when the other operand is of type OTHER."""
    if not is_wide(dtype) and dtype.type is not I32.type:
        return carrier(dtype)
    return F64 if is_integer(other) or _promote(dtype, other) in (F64, C128) else F32


def needs_bound(tensor: Tensor) -> bool:
    """Whether the type of a resident tensor says too little about the size of its integers."""
    integers = tensor.dtype == I32 or is_wide(tensor.dtype)
    return integers and tensor.name is not None and source_of(tensor).magnitude is None


def _largest(value: Value) -> int:
    if isinstance(value, Tensor) and (known := source_of(value).magnitude) is not None:
        return known
    if is_byte(value.dtype):  # Not worth a pass over the data.
        return {"b": 1, "i": 128, "u": 255}[value.dtype.kind]
    if isinstance(value, Tensor):
        return 1 << 31 if value.dtype == I32 else EXACT_IN_F64
    return magnitude(value)


def integer_bound(values: Mapping[str, Value], options: Mapping[str, Any], depth: int) -> int:
    """A magnitude that no partial sum and no result of a product of integers exceeds."""

    def most(key: str) -> int:
        if key in values:
            return _largest(values[key])
        return int(abs(options.get(key, _DEFAULTS.get(key, 0))))

    bound = depth * most("a") * most("b")
    bound *= most("alpha") * most("scale_a") * most("scale_b")
    bound += most("beta") * most("c") + most("bias") + most("uniform")
    return max(bound, most("threshold"))


def may_overflow(dtype: DType, bound: int | None) -> bool:
    """Whether an exact result has to be checked against its type, where it would saturate."""
    return bound is not None and (dtype.kind in "bu" or bound > np.iinfo(dtype).max)
