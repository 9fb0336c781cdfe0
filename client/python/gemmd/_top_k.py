"""The largest values of each row of a product, in as many requests as that takes."""

from __future__ import annotations

import numpy as np

from ._arrays import F32, F64, I32, Array, DType, carrier, is_integer
from ._errors import TooLargeError
from ._exchange import Exchange, Step
from ._product import COLUMNS, Product, compute, elementwise, prepare_split
from ._promotion import keeps_integers, operand_carrier


def best(exchange: Exchange, product: Product, dtype: DType) -> tuple[Array, Array]:
    """The values, as DTYPE, and their indices."""
    shape, count = product.shape(), product.options["top_k"]
    values, indices = (np.empty((*shape[:-1], count), kind) for kind in (dtype, I32))
    reply_bytes = values.size * (carrier(dtype).itemsize + I32.itemsize)
    if product.fits(exchange, reply_bytes):
        exchange.call_step(Step(product.request(), values, "d", indices))
        return values, indices
    if not values.size:
        return values, indices

    if dtype != (precise := _ranking_dtype(product, dtype)):
        scores, indices = best(exchange, product, precise)
        options = {key: product.options.get(key) for key in ("round", "deadline_ms")}
        compute(exchange, elementwise(scores, {}, options), values)
        return values, indices

    if product.too_deep(exchange):
        raise TooLargeError(f"an operand may have {exchange.link.max_rank} axes here", "top_k")
    label, product = prepare_split(exchange, product, reply_bytes)
    found = []
    for part in product.halves(label, shape[label]):
        piece = product.take(label, part)
        if label == COLUMNS:
            piece.options = {**piece.options, "top_k": min(count, part.stop - part.start)}
        values, indices = best(exchange, piece, dtype)
        indices[indices >= 0] += part.start if label == COLUMNS else 0
        found.append((values, indices))
    values, indices = (np.concatenate(parts, label) for parts in zip(*found))
    if label != COLUMNS:
        return values, indices
    # A stable sort leaves ties with the lower index, and NumPy too puts NaN last.
    order = np.argsort(-values.astype(F64), kind="stable")[..., :count]
    return np.take_along_axis(values, order, -1), np.take_along_axis(indices, order, -1)


def _ranking_dtype(product: Product, dtype: DType) -> DType:
    """A type as precise as the daemon's ranking, in which to merge hits that are to be DTYPE."""
    if is_integer(dtype):
        return dtype if keeps_integers(product.values, product.options) else F64
    a, b = (product.values[key].dtype for key in "ab")
    wide = F64 in (operand_carrier(a, b), operand_carrier(b, a), dtype)
    return F64 if wide or (is_integer(a) and is_integer(b)) else F32
