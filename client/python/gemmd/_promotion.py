"""The type of a product's result, and the proof that a product of integers is exact."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import EXACT_IN_F64, F32, F64, I32, DType, carrier, is_integer, is_wide, magnitude
from ._errors import UnsupportedError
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


def result_dtype(values: Mapping[str, Value], options: Mapping[str, Any]) -> DType:
    a, b = values["a"].dtype, values["b"].dtype
    dtype = _promote(a, b)
    if keeps_integers(values, options):
        plain = len(values) == 2 and not options.keys() & {"alpha", "uniform", "threshold"}
        if is_byte(a) and is_byte(b) and not (dtype.kind == "b" and plain):
            dtype = I32
    elif is_integer(dtype):
        dtype = F32 if is_byte(a) and is_byte(b) else F64
    elif dtype.itemsize == 1:
        dtype = F32
    return _promote(dtype, values["c"].dtype) if "c" in values else dtype


def operand_carrier(dtype: DType, other: DType) -> DType:
    """The type in which an array is sent as a or b, when the other operand is of type OTHER."""
    if not is_wide(dtype) and dtype.type is not I32.type:
        return carrier(dtype)
    return F64 if is_integer(other) or _promote(dtype, other) == F64 else F32


def _largest(value: Value) -> int:
    if is_byte(value.dtype):  # Not worth a pass over the data.
        return {"b": 1, "i": 128, "u": 255}[value.dtype.kind]
    if not isinstance(value, Tensor):
        return magnitude(value)
    known = source_of(value).bound.magnitude
    if known is not None:
        return known
    return min(1 << 8 * value.dtype.itemsize, EXACT_IN_F64)


def check_exact(
    values: Mapping[str, Value], options: Mapping[str, Any], depth: int, dtype: DType
) -> int | None:
    """Refuse an integer result that could be rounded. Returns a bound on it, if one was needed."""
    if not keeps_integers(values, options):
        if is_wide(dtype):
            raise UnsupportedError(f"only a product of integers can be {dtype.name}", "dtype")
        return None
    if not is_integer(dtype):
        return None

    def most(key: str) -> int:
        if key in values:
            return _largest(values[key])
        return int(abs(options.get(key, _DEFAULTS.get(key, 0))))

    bound = depth * most("a") * most("b")
    bound *= most("alpha") * most("scale_a") * most("scale_b")
    bound += most("beta") * most("c") + most("bias") + most("uniform")
    bound = max(bound, most("threshold"))
    if bound > EXACT_IN_F64:
        raise UnsupportedError(
            "sums of these integers could pass 2**53 and be rounded: "
            'ask for dtype="float64" to accept that'
        )
    return bound
