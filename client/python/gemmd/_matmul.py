"""The arguments of matmul and conv2d: checked in the caller's thread, before any request."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Literal, TypedDict

import numpy as np

from ._arrays import (
    Array,
    DType,
    announce_write,
    as_array,
    is_complex,
    is_conjugated,
    is_integer,
    is_wide,
    memory_of,
    parts_of,
    to_dtype,
)
from ._conv import Convolution, to_geometry
from ._errors import InvalidError, UnsupportedError
from ._grouped import Grouped
from ._product import Product
from ._promotion import has_complex, keeps_integers, result_dtype, score_dtype
from ._scaled import BlockScaled
from ._tensor import Source, Tensor, Value, check_writable, is_from_torch


class Options(TypedDict, total=False):
    """The keywords of matmul that do not decide the class of its result."""

    alpha: Any
    beta: Any
    c: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    select: Any
    uniform: float | None
    activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None
    threshold: float | None
    round: Literal["nearest", "zero", "up", "down"] | None
    precision: Literal["full", "ieee", "tf32"] | None
    split_k: int | None
    deadline_ms: int | None
    once: str | bytes | None
    dtype: Any


_TENSORS = ("c", "bias", "scale_a", "scale_b", "select")


def footprint(*values: Value) -> list[Hashable]:
    """What jobs must not write and use at once: names, and the memory of arrays."""
    return [key for v in values for key in ([v.name] if isinstance(v, Tensor) else memory_of(v))]


class Inputs:
    """What a call reads. Arrays that had to be copied are, like all, read when its turn comes."""

    def __init__(self) -> None:
        self.reads: list[Hashable] = []
        self._listed: list[tuple[Array, Array]] = []  # A place in a list's copy, and its source.
        self._conjugated: list[tuple[Array, Array]] = []  # A view's copy, and the memory under it.

    def add(self, given: Any, field: str) -> Any:
        value: Any = given if isinstance(given, Tensor) else as_array(given, field)
        listed = [(value[(*at, ...)], x) for at, x in parts_of(given) if at]
        listed = [(place, as_array(x, field)) for place, x in listed if not isinstance(x, Tensor)]
        conjugated = [(value, as_array(given.conj(), field))] if is_conjugated(given) else []
        self._listed += listed
        self._conjugated += conjugated
        self.reads += footprint(value, *(source for _, source in listed + conjugated))
        return value

    def add_to_put(self, given: Any) -> Any:
        if not isinstance(given, BlockScaled):
            return self.add(given, "tensor")
        self.reads += footprint(*given.parts.values())
        return given

    def refresh(self) -> None:
        for place, source in self._listed:
            place[...] = source
        for place, source in self._conjugated:
            np.conjugate(source, out=place)


def infer(a: Any, b: Any, **options: Any) -> tuple[tuple[int, ...], DType]:
    """The shape and dtype of Client.matmul's result, after its checks. No daemon is needed."""
    call = Matmul(a, b, None, False, options)
    return call.shape, call.dtype


def _read(numbers: Mapping[str, Array]) -> dict[str, Any]:
    def kind(dtype: DType) -> type:
        return int if is_integer(dtype) else complex if is_complex(dtype) else float

    return {key: kind(x.dtype)(x.item()) for key, x in numbers.items()}


class Matmul:
    def __init__(
        self,
        a: Any,
        b: Any,
        out: Any,
        keep: bool | str,
        given: Mapping[str, Any],
        geometry: Mapping[str, Any] | None = None,
    ) -> None:
        """With GEOMETRY, the convolution of the images A with the filters B."""
        self.inputs = inputs = Inputs()
        first, second = ("x", "w") if geometry else ("a", "b")
        values = {"a": inputs.add(a, first), "b": inputs.add(b, second)}
        options: dict[str, Any] = {}
        self._numbers: dict[str, Array] = {}  # The options that are arrays of one element.
        for key, value in given.items():
            if key not in Options.__annotations__ and key != "top_k":
                raise TypeError(f"got an unexpected keyword argument {key!r}")
            if value is None or key == "top_k":
                continue
            if key in _TENSORS or (key in ("alpha", "beta") and isinstance(value, Tensor)):
                values[key] = inputs.add(value, key)
            elif key == "dtype" or isinstance(value, (str, bytes, int, float, complex)):
                options[key] = value
            elif (number := inputs.add(value, key)).size == 1:
                self._numbers[key] = as_array(number, key)
            else:
                raise InvalidError(f"expected one number, not shape {number.shape}", key)
        options.update(_read(self._numbers))
        dtype, self.once = options.pop("dtype", None), options.pop("once", None)
        if geometry and "select" in values:
            raise TypeError("got an unexpected keyword argument 'select'")
        kind = Convolution if geometry else Grouped if "select" in values else Product
        self._product = kind(values, options)
        options.update(to_geometry(geometry or {}))
        self.shape = self._product.shape()
        self.ranks = given.get("top_k") is not None
        if self.ranks:
            options["top_k"] = self._check_top_k(given["top_k"], out, keep)
            self.shape = (*self.shape[:-1], options["top_k"])
        if isinstance(keep, (Tensor, bytes)):
            raise InvalidError("expected True or a string: a Tensor to write goes in out", "keep")
        self.out = None if out is None else self._check_out(out, keep)
        self.name = keep if isinstance(keep, str) else None
        self.keeps = self.name is not None or bool(keep)
        if self.once is not None and self.name is None and not isinstance(self.out, Tensor):
            raise InvalidError("it is for a result that is kept under a name", "once")
        self.dtype = self._choose_dtype(None if dtype is None else to_dtype(dtype, "dtype"))
        if has_complex(values, options):
            self._check_complex(options)
        if is_wide(self.dtype) and not keeps_integers(values, options):
            raise UnsupportedError(f"only a product of integers can be {self.dtype.name}", "dtype")
        if self.ranks and self.dtype.kind == "b":
            raise UnsupportedError('top_k cannot rank bools: ask for dtype="int32"', "dtype")
        self.result = Source(self.shape, np.dtype(self.dtype.type), from_torch=is_from_torch(a, b))
        announce_write(out)

    def product(self) -> Product:
        """The product, with what its arrays hold now."""
        self.inputs.refresh()
        product = self._product
        product.check_elements()
        return replace(product, options={**product.options, **_read(self._numbers)})

    def _choose_dtype(self, asked: DType | None) -> DType:
        values, options = self._product.values, self._product.options
        if self.out is None:
            if asked is not None:
                return asked
            dtype = result_dtype(values, options)
            return score_dtype(dtype) if self.ranks else dtype
        dtype = to_dtype(self.out.dtype, "out")
        if asked is not None and asked != dtype:
            raise InvalidError(f"out is {dtype.name}", "dtype")
        rounds = not keeps_integers(values, options) and not has_complex(values, options)
        if asked is None and is_integer(dtype) and rounds:
            raise InvalidError(
                f"{dtype.name} cannot hold fractions: give it as dtype too, to round", "out"
            )
        return dtype

    def _check_complex(self, options: Mapping[str, Any]) -> None:
        for key, option in options.items():
            if isinstance(option, complex) and key not in ("alpha", "beta"):
                raise InvalidError(f"it cannot be complex, as {option} is", key)
        if self.ranks:
            raise InvalidError("complex numbers have no order", "top_k")
        if str(options.get("activation", "none")).lower() != "none":
            raise InvalidError("it has no meaning for complex numbers", "activation")
        if not is_complex(self.dtype):
            field = "dtype" if self.out is None else "out"
            raise InvalidError(f"{self.dtype.name} cannot hold a complex result", field)

    def _check_top_k(self, given: Any, out: Any, keep: bool | str) -> int:
        try:
            count = operator.index(given)
        except TypeError:
            raise InvalidError(f"expected an integer, not {given!r}", "top_k") from None
        if out is not None or keep is not False:
            raise InvalidError("its results are new arrays: leave out `out` and `keep`", "top_k")
        if "select" in self._product.values:
            raise UnsupportedError("it does not combine with select", "top_k")
        if self._product.values["b"].ndim < 2:
            raise InvalidError("it ranks the columns of b, which is a vector", "top_k")
        if not 0 < count <= self.shape[-1]:
            raise InvalidError(f"expected 1 to {self.shape[-1]}, not {count}", "top_k")
        return count

    def _check_out(self, given: Any, keep: bool | str) -> Value:
        out = given if isinstance(given, Tensor) else as_array(given, "out")
        if keep:
            raise InvalidError("give either out or keep", "out")
        if isinstance(out, Tensor):
            check_writable(out, "out")
        elif not out.flags.writeable or (out.base is None and out is not given):
            raise InvalidError("expected a writable array", "out")
        if out.shape != self.shape:
            raise InvalidError(f"the result is {self.shape}, not {out.shape}", "out.shape")
        return out
