"""C += A*B in integers, as one batch that leaves C as it was if the result would overflow.

A proof holds for one version of C, so a client that keeps adding would outrun every other client's
proof. This needs none for C: the daemon computes in f64, tests the range, and selects.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ._arrays import F32
from ._attempt import Attempt
from ._connection import Message
from ._errors import NoMemoryError, TooLargeError
from ._exchange import Step
from ._product import Product
from ._promotion import may_overflow
from ._tensor import Tensor, amend, describe, same_view, source_of
from ._transfer import remember, write_steps

# If the result and all other terms are within this, so nearly is C's, and f64 has rounded nothing.
_SAFE = 1 << 51


def adds_to(product: Product, target: Tensor) -> bool:
    c = product.values["c"]
    return isinstance(c, Tensor) and same_view(c, target) and c.dtype == target.dtype != bool


def add_checked(attempt: Attempt, product: Product, target: Tensor) -> bool:
    """False if nothing was added: a plain request will do, or only measuring C can decide."""
    exchange, known = attempt.exchange, source_of(target).bound.known
    if product.misread() or not product.fits(exchange, F32.itemsize):
        return False
    product = product.map_tensors(
        lambda t: amend(t, magnitude=0) if t.name == target.name else attempt.read(t, True)
    )
    if known and not attempt.measuring:
        assumed = replace(
            product, values={**product.values, "c": amend(target, magnitude=known.magnitude)}
        )
        if not may_overflow(target.dtype, assumed.bound()):
            return False
    if product.bound() > _SAFE:
        return False

    added = np.empty((), F32)
    select = _each(target.shape, scale_a=_named("$sum"), alpha=_named("$add"))
    select.update(c=describe(target), beta=_named("$stay"))
    steps = [
        _step("$sum", "f64", product.request()),
        *_test_range(target),
        Step({"op": "get", "tensor": _named("$add")}, added, "tensor"),
        *write_steps(exchange, select, target),
    ]
    try:
        remember(target, exchange.call_as_one(steps), None)
    except (NoMemoryError, TooLargeError):  # The temporaries are larger than C.
        return False
    return bool(added)


def _test_range(target: Tensor) -> list[Step]:
    """Steps that set $add to whether all of $sum fits TARGET's type, and $stay to the opposite."""
    limits, total = np.iinfo(target.dtype), _named("$sum")
    low, high = float(max(limits.min, -_SAFE)), float(min(limits.max, _SAFE))
    # (x - low)(x - high) is at most 0 within the range, and more than its width outside.
    outside = _each(target.shape, scale_a=total, scale_b=total, c=total, beta=-(low + high))
    outside.update(uniform=low * high - (high - low) / 2, activation="relu")
    steps = [_step("$outside", "u8", outside)]
    for size in reversed(target.shape):  # A sum saturates, so it stays above 0.
        count = {"op": "gemm", "a": _named("$outside"), "b": _ones((size,), "f32")}
        steps.append(_step("$outside", "u8", count))
    for name, opposite in (("$add", "$outside"), ("$stay", "$add")):
        steps.append(_step(name, "f32", _each((), c=_named(opposite), beta=-1, activation="relu")))
    return steps


def _each(shape: tuple[int, ...], **epilogue: Any) -> Message:
    """EPILOGUE, applied in f64 to ones of SHAPE."""
    return {"op": "gemm", "a": _ones((*shape[:-1], 1)), "b": _ones((1, *shape[-1:])), **epilogue}


def _ones(shape: tuple[int, ...], dtype: str = "f64") -> Message:
    return {"dtype": dtype, "shape": shape, "fill": 1}


def _named(name: str) -> Message:
    return {"name": name}


def _step(name: str, dtype: str, request: Message) -> Step:
    return Step({**request, "out": {"name": name, "dtype": dtype}})
