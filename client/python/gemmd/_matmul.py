"""The arguments of matmul and conv2d: checked in the caller's thread, then run as a job."""

from __future__ import annotations

import operator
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
from ._connection import Message
from ._conv import Convolution
from ._errors import InvalidError, UnsupportedError
from ._exchange import Exchange, carried_bytes, store
from ._product import Product, compute
from ._promotion import check_exact, keeps_integers, result_dtype
from ._tensor import Source, Tensor, Value, is_whole, source_of
from ._top_k import best
from ._transfer import new_source, put, rebind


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


TERMS = ("c", "bias", "scale_a", "scale_b")


def to_value(value: Any, field: str) -> Value:
    return value if isinstance(value, Tensor) else to_array(value, field)


def identity(value: Value) -> Hashable:
    """What jobs must not write and use at once: a name, or the owner of an array's memory."""
    if isinstance(value, Tensor):
        return value.name
    while isinstance(value.base, np.ndarray):
        value = value.base
    return id(value)


def sort_options(given: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, Any]]:
    """The tensors among the keywords, and the plain options."""
    values, options = {}, {}
    for key, value in given.items():
        if key not in Options.__annotations__:
            raise TypeError(f"got an unexpected keyword argument {key!r}")
        if value is None:
            continue
        if key in TERMS or (key in ("alpha", "beta") and isinstance(value, Tensor)):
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
        self,
        a: Any,
        b: Any,
        out: Any,
        keep: bool | str,
        given: Mapping[str, Any],
        geometry: Mapping[str, Any] | None = None,
    ) -> None:
        """With GEOMETRY, the convolution of the images A with the filters B."""
        terms, options = sort_options({k: v for k, v in given.items() if k != "top_k"})
        first, second = ("x", "w") if geometry else ("a", "b")
        values = {"a": to_value(a, first), "b": to_value(b, second), **terms}
        dtype, self._once = options.pop("dtype", None), options.pop("once", None)
        self._product = (Convolution if geometry else Product)(values, options)
        options.update(geometry or {})
        self.shape = self._product.shape()
        self.ranks = given.get("top_k") is not None
        if self.ranks:
            options["top_k"] = self._check_top_k(given["top_k"], out, keep)
            self.shape = (*self.shape[:-1], options["top_k"])
        self._out = None if out is None else self._check_out(out, keep)
        self.name = keep if isinstance(keep, str) else None
        self.keeps = self.name is not None or bool(keep)
        if isinstance(self._out, Tensor):
            self.name, self.keeps = self._out.name, True
        if self._once is not None and self.name is None:
            raise InvalidError("it is for a result that is kept under a name", "once")

        if self._out is None:
            self.dtype = (
                result_dtype(values, options) if dtype is None else to_dtype(dtype, "dtype")
            )
        else:
            self.dtype = to_dtype(self._out.dtype, "out")
            if dtype is not None and to_dtype(dtype, "dtype") != self.dtype:
                raise InvalidError(f"out is {self.dtype.name}", "dtype")
            if dtype is None and is_integer(self.dtype) and not keeps_integers(values, options):
                raise InvalidError(
                    f"{self.dtype.name} cannot hold fractions: give it as dtype too, to round",
                    "out",
                )
        if self.ranks and self.dtype.kind == "b":
            raise UnsupportedError('top_k cannot rank bools: ask for dtype="int32"', "dtype")
        self.reads = [identity(value) for value in values.values()]
        self.writes: list[Hashable] = [] if self.name is None else [self.name]
        if isinstance(self._out, np.ndarray):
            self.writes.append(identity(self._out))

    def _check_top_k(self, given: Any, out: Any, keep: bool | str) -> int:
        try:
            count = operator.index(given)
        except TypeError:
            raise InvalidError(f"expected an integer, not {given!r}", "top_k") from None
        if out is not None or keep is not False:
            raise InvalidError("its results are new arrays: leave out `out` and `keep`", "top_k")
        if self._product.values["b"].ndim < 2:
            raise InvalidError("it ranks the columns of b, which is a vector", "top_k")
        if not 0 < count <= self.shape[-1]:
            raise InvalidError(f"expected 1 to {self.shape[-1]}, not {count}", "top_k")
        return count

    def _check_out(self, given: Any, keep: bool | str) -> Value:
        out = to_value(given, "out")
        if keep:
            raise InvalidError("give either out or keep", "out")
        if isinstance(out, Tensor):
            if not is_whole(out):
                raise InvalidError("a view or a random tensor cannot be written", "out")
        elif not out.flags.writeable or (out.base is None and out is not given):
            raise InvalidError("expected a writable array", "out")
        if out.shape != self.shape:
            raise InvalidError(f"the result is {self.shape}, not {out.shape}", "out.shape")
        return out

    def _prepare(self, exchange: Exchange) -> tuple[Product, int | None]:
        product = self._product.fetch(exchange, self._product.misread())
        for key, value in product.values.items():
            if not isinstance(value, Tensor):
                check_carried(value, product.field(key))
        return product, check_exact(product.values, product.options, product.depth(), self.dtype)

    def _may_overflow(self, bound: int | None) -> bool:
        """Whether an exact result has to be checked against its type, where it would saturate."""
        if bound is None or self.dtype.kind == "b":
            return bound is not None
        return self.dtype.kind == "u" or bound > np.iinfo(self.dtype).max

    def _accumulates(self) -> bool:
        """Whether this adds to an int32 resident: one request, lest others' additions be lost."""
        c = self._product.values.get("c")
        return isinstance(c, Tensor) and c.name == self.name and self.dtype == I32

    def _compute_apart(self, exchange: Exchange, product: Product, bound: int | None) -> Array:
        result = np.empty(self.shape, self.dtype)
        if self._may_overflow(bound):
            exact = np.empty(self.shape, F64)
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

    def to_best(self, exchange: Exchange) -> tuple[Array, Array]:
        product, bound = self._prepare(exchange)
        if not self._may_overflow(bound):
            return best(exchange, product, self.dtype)
        exact, indices = best(exchange, product, F64)
        values = np.empty(self.shape, self.dtype)
        store(values, exact)
        return values, indices

    def to_step(self, exchange: Exchange) -> tuple[Message, int | None]:
        """The request for a batch, where the client can fetch and check nothing, and its bound."""
        for key in self._product.misread():
            raise UnsupportedError(
                "a step cannot read an int32 operand, or a matrix beside a vector, from the daemon",
                self._product.field(key),
            )
        product, bound = self._prepare(exchange)
        if self._may_overflow(bound) and not self._accumulates():
            raise UnsupportedError(
                f"the result could overflow {self.dtype.name}: ask for int64 or float64", "dtype"
            )
        return product.request(), bound

    def to_resident(self, exchange: Exchange) -> Source:
        product, bound = self._prepare(exchange)
        if product.fits(exchange, 0) and (self._accumulates() or not self._may_overflow(bound)):
            source = new_source(exchange.session, self.shape, self.dtype, self.name)
            out = {"name": source.name, "dtype": wire_name(carrier(self.dtype))}
            rebind(exchange, {**product.request(), "out": out, "once": self._once}, source, bound)
        else:
            result = self._compute_apart(exchange, product, bound)
            source = put(exchange, result, self.name, self._once)
        if isinstance(self._out, Tensor):
            source_of(self._out).bound = source.bound
        return source
