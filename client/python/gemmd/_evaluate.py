"""Products that come back as arrays. One of integers is proved exact first, or refused."""

from __future__ import annotations

import numpy as np

from ._arrays import EXACT_IN_F64, F64, Array, DType, is_integer
from ._attempt import Attempt, retry
from ._errors import UnsupportedError
from ._exchange import Exchange, carried_bytes, convert
from ._product import Product, compute
from ._promotion import keeps_integers, may_overflow
from ._top_k import best


def is_exact(product: Product, dtype: DType) -> bool:
    """Whether the result, as DTYPE, must not be rounded."""
    return is_integer(dtype) and keeps_integers(product.values, product.options)


def prove(attempt: Attempt, product: Product, dtype: DType) -> tuple[Product, int | None]:
    """PRODUCT as the attempt sends it, and a bound on its result if that must be exact."""
    exact = is_exact(product, dtype)
    if misread := product.misread():
        product = product.fetch(attempt.exchange, misread)
        product.check_elements()
    product = product.map_tensors(lambda tensor: attempt.read(tensor, exact))
    bound = product.bound() if exact else None
    if bound and bound > EXACT_IN_F64:
        attempt.demand_measuring()
        raise UnsupportedError(
            "sums of these integers could pass 2**53 and be rounded: "
            'ask for dtype="float64" to accept that'
        )
    return product, bound


def compute_apart(exchange: Exchange, product: Product, dtype: DType, bound: int | None) -> Array:
    result = np.empty(product.shape(), F64 if may_overflow(dtype, bound) else dtype)
    compute(exchange, product, result)
    return convert(result, dtype)


def to_array(exchange: Exchange, product: Product, dtype: DType, out: Array | None = None) -> Array:
    def work(attempt: Attempt) -> Array:
        proved, bound = prove(attempt, product, dtype)
        if out is None:
            return compute_apart(exchange, proved, dtype, bound)
        if proved.fits(exchange, carried_bytes(out)) and not may_overflow(dtype, bound):
            compute(exchange, proved, out)
        else:  # In pieces, `out` could be an input of a later piece, or be left half written.
            exchange.deliver(out, compute_apart(exchange, proved, dtype, bound))
        return out

    return retry(exchange, work)


def to_best(exchange: Exchange, product: Product, dtype: DType) -> tuple[Array, Array]:
    def work(attempt: Attempt) -> tuple[Array, Array]:
        proved, bound = prove(attempt, product, dtype)
        values, indices = best(exchange, proved, F64 if may_overflow(dtype, bound) else dtype)
        return convert(values, dtype), indices

    return retry(exchange, work)
