"""An update of integers, as one batch that leaves the target as it was if it would overflow.

A proof holds for one version, so a client that keeps writing would outrun every other client's
proof. This needs none for the target: the daemon computes in f64, tests the range, and selects.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arrays import F32, I32, I64
from ._attempt import Attempt
from ._connection import Message
from ._errors import NoMemoryError, TooLargeError
from ._exchange import Step
from ._product import Product
from ._promotion import may_overflow
from ._tensor import Source, Tensor, amend, describe, source_of, view_of
from ._transfer import remember, write_steps

# If the result and all other terms are within this, so nearly is c's, and f64 has rounded nothing.
_SAFE = 1 << 51


def update_checked(attempt: Attempt, product: Product, target: Tensor, keys: list[str]) -> bool:
    """False if nothing was written: a plain request will do, or only measuring TARGET can decide.

    PRODUCT reads TARGET's name under KEYS, and keeps that tensor's type and shape.
    """
    exchange, known = attempt.exchange, not attempt.measuring and source_of(target).bound.known
    if target.dtype == bool or not product.fits(exchange, F32.itemsize):
        return False
    product = product.map_tensors(lambda t: t if t.name == target.name else attempt.read(t, True))

    def assuming(largest: int | None) -> Product:
        return product.map_tensors(
            lambda t: amend(t, magnitude=largest) if t.name == target.name else t
        )

    if known and not may_overflow(target.dtype, assuming(known.magnitude).bound()):
        return False
    if assuming(0 if keys == ["c"] else None).bound() > _SAFE:
        return False
    steps = []
    for key in "ab":  # The daemon multiplies no int32.
        if isinstance(factor := product.values[key], Tensor) and factor.dtype == I32:
            steps.append(_step(f"${key}", "f64", {"op": "get", "tensor": describe(factor)}))
            product.values[key] = view_of(factor, Source(factor.shape, I64, f"${key}"))
    if product.misread():
        return False

    added = np.empty((), F32)
    select = _each(target.shape, scale_a=_named("$sum"), alpha=_named("$add"))
    select.update(c=describe(target), beta=_named("$stay"))
    steps += [
        _step("$sum", "f64", product.request()),
        *_test_range(target),
        Step({"op": "get", "tensor": _named("$add")}, added, "tensor"),
        *write_steps(exchange, select, target),
    ]
    try:
        remember(target, exchange.call_as_one(steps), None)
    except (NoMemoryError, TooLargeError):  # The temporaries are larger than the target.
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
