"""A product, and how it is split into requests that fit.

Every axis of every tensor has a label: the negative index of the result's axis that it runs along,
or K. Splitting a product along a label slices each tensor that has it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Callable

import numpy as np

from ._arrays import C128, F64, I32, Array, DType, carrier, check_carried, is_integer
from ._connection import Message
from ._errors import InvalidError, TooLargeError
from ._exchange import Exchange, Upload, carried_bytes
from ._promotion import has_complex, integer_bound, operand_carrier
from ._tensor import Tensor, Value, describe, row_axis, row_step, take_rows
from ._transfer import get, pin

K, COLUMNS = 0, -1
# Partial sums cost transfers and a request of their own, so k is split only if far the longest.
_K_RELUCTANCE = 8
INSIDE_THE_SUM = ("a", "b", "select", "scale_a", "scale_b")
_EPILOGUE = ("alpha", "beta", "uniform", "activation", "threshold", "round")


def _result_shape(values: dict[str, Value]) -> tuple[int, ...]:
    """The shape that numpy.matmul gives."""
    a, b = values["a"].shape, values["b"].shape
    if not a or not b:
        raise InvalidError("an operand needs at least one axis", "b" if a else "a")
    if a[-1] != b[-2:][0]:
        raise InvalidError(f"a is {a} but b is {b}: inner sizes differ", "b.shape")
    try:
        batch = np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise InvalidError(f"a is {a} but b is {b}: batch sizes differ", "b.shape") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def check_terms(values: dict[str, Value], shape: tuple[int, ...]) -> tuple[int, ...]:
    """The result's SHAPE, against which the epilogue's tensors must broadcast."""
    for key, term in values.items():
        clash = any(size not in (1, full) for size, full in zip(term.shape[::-1], shape[::-1]))
        if key not in ("a", "b", "select") and (clash or term.ndim > len(shape)):
            raise InvalidError(f"{term.shape} does not broadcast to {shape}", f"{key}.shape")
    return shape


def _slice(array: Array, axis: int, part: slice) -> Array:
    return array[(slice(None),) * axis + (part,)]


@dataclass
class Product:
    values: dict[str, Value]
    options: dict[str, Any]

    def field(self, key: str) -> str:
        """The caller's name for the value under KEY."""
        return key

    def shape(self) -> tuple[int, ...]:
        """Of the result, before any top_k. Raises InvalidError if the tensors disagree."""
        return check_terms(self.values, _result_shape(self.values))

    def check_elements(self) -> None:
        """Refuse arrays whose elements would not arrive as they are."""
        for key, value in self.values.items():
            if not isinstance(value, Tensor):
                check_carried(value, self.field(key))

    def depth(self) -> int:
        """The number of terms in each sum."""
        return self.values["a"].shape[-1]

    def splittable(self, shape: tuple[int, ...]) -> dict[int, int]:
        """The labels along which a product whose result has SHAPE can be split, and their sizes."""
        return {**dict(enumerate(shape, -len(shape))), K: self.depth()}

    def labels(self, key: str) -> tuple[int, ...]:
        rank = self.values[key].ndim
        if key not in ("a", "b"):
            return tuple(range(-rank, 0))
        if rank == 1:
            return (K,)
        kept = (self.values["a"].ndim > 1) + (self.values["b"].ndim > 1)
        batch = range(2 - rank - kept, -kept)
        return (*batch, -kept, K) if key == "a" else (*batch, K, -1)

    def axes_along(self, label: int) -> dict[str, int]:
        """For each tensor that a split along LABEL slices, the axis."""
        axes = {
            key: self.labels(key).index(label) for key in self.values if label in self.labels(key)
        }
        return {key: axis for key, axis in axes.items() if self.values[key].shape[axis] != 1}

    def step(self, label: int) -> int:
        """A split along LABEL falls on a multiple of this, so as to cut through no block."""
        values = (self.values[key] for key in self.axes_along(label))
        return math.lcm(*(row_step(value) for value in values if isinstance(value, Tensor)))

    def unsliceable(self, label: int) -> list[str]:
        return [
            key
            for key, axis in self.axes_along(label).items()
            if isinstance(value := self.values[key], Tensor)
            and (row_axis(value) != axis or (value.block and value.shape[axis] <= self.step(label)))
        ]

    def halves(self, label: int, size: int) -> tuple[slice, slice]:
        middle = size // 2 if size < 512 else size // 256 * 128  # Whole tiles suit the kernels.
        middle = max(middle // (step := self.step(label)), 1) * step
        return slice(0, middle), slice(middle, size)

    def take(self, label: int, part: slice) -> Product:
        values = dict(self.values)
        for key, axis in self.axes_along(label).items():
            value = values[key]
            if isinstance(value, Tensor):
                values[key] = take_rows(value, part)
            else:
                values[key] = _slice(value, axis, part)
        return replace(self, values=values)

    def map_tensors(self, change: Callable[[Tensor], Value]) -> Product:
        values = {key: change(v) if isinstance(v, Tensor) else v for key, v in self.values.items()}
        return replace(self, values=values)

    def fetch(self, exchange: Exchange, keys: list[str], but: str | None = None) -> Product:
        """The same product, ready for several requests, with the tensors under KEYS as arrays.

        Every split passes here, where all residents BUT that one are pinned to a version.
        """
        product = self.map_tensors(lambda t: t if t.name == but else pin(exchange, t))
        for key in keys:
            if isinstance(value := product.values[key], Tensor) and value.name != (but or ""):
                product.values[key] = get(exchange, value)
        return product

    def bound(self) -> int:
        return integer_bound(self.values, self.options, self.depth())

    def sum_only(self) -> Product:
        """The scaled sum, without the rest of the epilogue."""
        values = {key: value for key, value in self.values.items() if key in INSIDE_THE_SUM}
        options = {key: value for key, value in self.options.items() if key not in _EPILOGUE}
        return replace(self, values=values, options=options)

    def widest_dtype(self) -> DType:
        """The floating type in which the result loses least."""
        return C128 if has_complex(self.values, self.options) else F64

    def epilogue_of(self, total: Array) -> Product:
        """The rest, applied to TOTAL, the result of sum_only()."""
        values = {key: value for key, value in self.values.items() if key not in INSIDE_THE_SUM}
        options = {
            key: self.options[key] for key in self.options.keys() & {*_EPILOGUE, "deadline_ms"}
        }
        return elementwise(total, values, options)

    def misread(self) -> list[str]:
        """The tensors that the daemon would refuse or misread as they are stored."""
        keys = [key for key in "ab" if self.values[key].dtype == I32]
        keys += filter(self.lacks_axis, self.values)
        return [key for key in keys if isinstance(self.values[key], Tensor)]

    def lacks_axis(self, key: str) -> bool:
        """The daemon broadcasts against [..., m, n] even where a vector leaves one of them out."""
        has_vector = 1 in (self.values["a"].ndim, self.values["b"].ndim)
        return has_vector and key not in ("a", "b") and self.values[key].ndim > 1

    def uploads(self) -> dict[str, Upload]:
        uploads = {}
        for key, value in self.values.items():
            if isinstance(value, Tensor):
                continue
            dtype = carrier(value.dtype)
            if key in ("a", "b"):
                dtype = operand_carrier(value.dtype, self.values["b" if key == "a" else "a"].dtype)
            elif self.lacks_axis(key):
                value = np.expand_dims(value, -1 if self.values["b"].ndim == 1 else -2)
            uploads[key] = Upload(value, dtype)
        return uploads

    def too_deep(self, exchange: Exchange) -> bool:
        return max(self.values["a"].ndim, self.values["b"].ndim) > max(exchange.link.max_rank, 2)

    def sent_bytes(self) -> int:
        return sum(upload.nbytes for upload in self.uploads().values())

    def fits(self, exchange: Exchange, result_bytes: int) -> bool:
        return exchange.fits(self.sent_bytes(), result_bytes) and not self.too_deep(exchange)

    def request(self) -> Message:
        held = {key: describe(v) for key, v in self.values.items() if isinstance(v, Tensor)}
        return {"op": "gemm", **self.options, **held, **self.uploads()}


def elementwise(array: Array, terms: dict[str, Value], options: dict[str, Any]) -> Product:
    """An epilogue alone: a product of ones, scaled element by element, is ARRAY itself."""
    dtype = bool if is_integer(array.dtype) else F64
    a, b = np.ones((*array.shape[:-1], 1), dtype), np.ones((1, *array.shape[-1:]), dtype)
    return Product({**terms, "a": a, "b": b, "scale_a": array}, options)


def compute(exchange: Exchange, product: Product, target: Array) -> None:
    """Fill TARGET, which may overlap an input only if the product fits one request."""
    if product.fits(exchange, carried_bytes(target)):
        exchange.call(product.request(), target, "d")
    elif not target.size:
        return
    elif product.too_deep(exchange):
        _compute_each(exchange, product, target)
    else:
        label, product = prepare_split(exchange, product, carried_bytes(target))
        if label == K:
            _compute_in_sums(exchange, product, target)
            return
        for part in product.halves(label, target.shape[label]):
            compute(exchange, product.take(label, part), _slice(target, target.ndim + label, part))


def prepare_split(exchange: Exchange, product: Product, result_bytes: int) -> tuple[int, Product]:
    """The label along which a split saves most bytes, if possible without fetching a tensor."""
    uploads, ranks = product.uploads(), "top_k" in product.options
    result_fits = exchange.fits(0, result_bytes)
    result_counts = not result_fits or exchange.fits(product.sent_bytes(), 0)
    savings: dict[int, float] = {}
    for label, size in product.splittable(product.shape()).items():
        if size < 2 or (ranks and label == K):  # Only whole sums can be ranked.
            continue
        saved = sum(uploads[key].nbytes for key in product.axes_along(label) if key in uploads)
        if label == (COLUMNS if ranks else K):  # Each part has a result as large as the whole.
            savings[label] = result_fits * saved / (1 if ranks else _K_RELUCTANCE)
        else:
            savings[label] = saved + result_counts * result_bytes
    if not any(savings.values()):
        raise TooLargeError("no part of this product fits; see --max-message and --max-reply")
    label = max(
        filter(savings.get, savings), key=lambda x: (not product.unsliceable(x), savings[x])
    )
    return label, product.fetch(exchange, product.unsliceable(label))


def _compute_each(exchange: Exchange, product: Product, target: Array) -> None:
    """Remove the first batch axis, for operands with more axes than the daemon takes."""
    label = -target.ndim
    keys = [key for key in product.values if label in product.labels(key)]
    product = product.fetch(exchange, keys)
    for index in range(len(target)):
        values = dict(product.values)
        for key in keys:
            values[key] = np.asarray(values[key])[index % len(values[key]), ...]
        compute(exchange, replace(product, values=values), target[index, ...])


def _compute_in_sums(exchange: Exchange, product: Product, target: Array) -> None:
    """Add up the halves of k in f64 or c128, then have the daemon apply the epilogue to that."""
    dtype = product.sum_only().widest_dtype()
    total, partial = np.zeros(target.shape, dtype), np.empty(target.shape, dtype)
    for part in product.halves(K, product.depth()):
        compute(exchange, product.sum_only().take(K, part), partial)
        with np.errstate(all="ignore"):
            total += partial
    compute(exchange, product.epilogue_of(total), target)
