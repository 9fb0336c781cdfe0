"""The arguments of matmul: checked in the caller's thread, then run as a job."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, Literal, TypedDict

import numpy as np

from ._arrays import (
    F64,
    I32,
    Array,
    carrier,
    check_carried,
    is_integer,
    to_array,
    to_dtype,
    wire_name,
)
from ._errors import InvalidError
from ._exchange import Exchange, carried_bytes, store
from ._product import Product, compute, result_shape
from ._promotion import check_exact, keeps_integers, result_dtype
from ._tensor import Source, Tensor, Value, is_whole, source_of
from ._transfer import new_source, put


class Options(TypedDict, total=False):
    """The keywords of matmul that do not decide the class of its result."""

    alpha: Any
    beta: Any
    c: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    uniform: float | None
    activation: Literal["none", "relu", "gelu", "gelu_tanh", "silu"] | None
    threshold: float | None
    round: Literal["nearest", "zero", "up", "down"] | None
    precision: Literal["full", "ieee", "tf32"] | None
    split_k: int | None
    deadline_ms: int | None
    once: str | bytes | None
    dtype: Any


_TENSORS = ("c", "bias", "scale_a", "scale_b")


def to_value(value: Any, field: str) -> Value:
    return value if isinstance(value, Tensor) else to_array(value, field)


def identity(value: Value) -> Hashable:
    """What jobs must not write and use at once: a name, or the owner of an array's memory."""
    if isinstance(value, Tensor):
        return value.name
    while isinstance(value.base, np.ndarray):
        value = value.base
    return id(value)


def _sort_options(given: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, Any]]:
    """The tensors among the keywords, and the plain options."""
    values, options = {}, {}
    for key, value in given.items():
        if key not in Options.__annotations__:
            raise TypeError(f"matmul() got an unexpected keyword argument {key!r}")
        if value is None:
            continue
        if key in _TENSORS or (key in ("alpha", "beta") and isinstance(value, Tensor)):
            values[key] = to_value(value, key)
        elif key == "dtype" or isinstance(value, (str, bytes, int, float)):
            options[key] = value
        elif (number := to_array(value, key)).size == 1:
            options[key] = (int if is_integer(number.dtype) else float)(number.item())
        else:
            raise InvalidError(f"expected one number, not shape {number.shape}", key)
    return values, options


class Matmul:
    def __init__(
        self, a: Any, b: Any, out: Any, keep: bool | str, given: Mapping[str, Any]
    ) -> None:
        terms, options = _sort_options(given)
        values = {"a": to_value(a, "a"), "b": to_value(b, "b"), **terms}
        dtype, self._once = options.pop("dtype", None), options.pop("once", None)
        self._product = Product(values, options)
        self._shape = result_shape(values)
        self._out = None if out is None else self._check_out(out, keep)
        self._name = keep if isinstance(keep, str) else None
        self.keeps = self._name is not None or bool(keep)
        if isinstance(self._out, Tensor):
            self._name, self.keeps = self._out.name, True
        if self._once is not None and self._name is None:
            raise InvalidError("it is for a result that is kept under a name", "once")

        if self._out is None:
            self._dtype = (
                result_dtype(values, options) if dtype is None else to_dtype(dtype, "dtype")
            )
        else:
            self._dtype = to_dtype(self._out.dtype, "out")
            if dtype is not None and to_dtype(dtype, "dtype") != self._dtype:
                raise InvalidError(f"out is {self._dtype.name}", "dtype")
            if dtype is None and is_integer(self._dtype) and not keeps_integers(values, options):
                raise InvalidError(
                    f"{self._dtype.name} cannot hold fractions: give it as dtype too, to round",
                    "out",
                )
        self.reads = [identity(value) for value in values.values()]
        self.writes: list[Hashable] = [] if self._name is None else [self._name]
        if isinstance(self._out, np.ndarray):
            self.writes.append(identity(self._out))

    def _check_out(self, given: Any, keep: bool | str) -> Value:
        out = to_value(given, "out")
        if keep:
            raise InvalidError("give either out or keep", "out")
        if isinstance(out, Tensor):
            if not is_whole(out):
                raise InvalidError("a view or a random tensor cannot be written", "out")
        elif not out.flags.writeable or (out.base is None and out is not given):
            raise InvalidError("expected a writable array", "out")
        if out.shape != self._shape:
            raise InvalidError(f"the result is {self._shape}, not {out.shape}", "out.shape")
        return out

    def _prepare(self, exchange: Exchange) -> tuple[Product, int | None]:
        product = self._product.prepare(exchange)
        for key, value in product.values.items():
            if not isinstance(value, Tensor):
                check_carried(value, key)
        return product, check_exact(product.values, product.options, self._dtype)

    def _may_overflow(self, bound: int | None) -> bool:
        """Whether an exact result has to be checked against its type, where it would saturate."""
        if bound is None or self._dtype.kind == "b":
            return bound is not None
        return self._dtype.kind == "u" or bound > np.iinfo(self._dtype).max

    def _accumulates(self) -> bool:
        """Whether this adds to an int32 resident: one request, lest others' additions be lost."""
        c = self._product.values.get("c")
        return isinstance(c, Tensor) and c.name == self._name and self._dtype == I32

    def _compute_apart(self, exchange: Exchange, product: Product, bound: int | None) -> Array:
        result = np.empty(self._shape, self._dtype)
        if self._may_overflow(bound):
            exact = np.empty(self._shape, F64)
            compute(exchange, product, exact)
            store(result, exact)
        else:
            compute(exchange, product, result)
        return result

    def to_array(self, exchange: Exchange) -> Array:
        product, bound = self._prepare(exchange)
        out = self._out
        if not isinstance(out, np.ndarray):
            return self._compute_apart(exchange, product, bound)
        if product.fits(exchange, carried_bytes(out)) and not self._may_overflow(bound):
            compute(exchange, product, out)
        else:  # In pieces, `out` could be an input of a later piece, or be left half written.
            exchange.deliver(out, self._compute_apart(exchange, product, bound))
        return out

    def to_resident(self, exchange: Exchange) -> Source:
        product, bound = self._prepare(exchange)
        if product.fits(exchange, 0) and (self._accumulates() or not self._may_overflow(bound)):
            source = new_source(exchange, self._shape, self._dtype, self._name)
            out = {"name": source.name, "dtype": wire_name(carrier(self._dtype))}
            exchange.call({**product.request(), "out": out, "once": self._once})
            source.magnitude = bound
        else:
            result = self._compute_apart(exchange, product, bound)
            source = put(exchange, result, self._name, self._once)
        if isinstance(self._out, Tensor):
            source_of(self._out).magnitude = source.magnitude
        return source
