"""Linear systems: a factorisation that stays resident, and solutions from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._arrays import F32, F64, Array, DType, is_integer
from ._connection import Message
from ._errors import Error, InvalidError
from ._exchange import Exchange, Upload, carried_bytes
from ._tensor import Source, Tensor, Value, describe, view_of
from ._transfer import convert_scratch, get, stage


class SingularError(Error, np.linalg.LinAlgError):
    """The matrix is singular, or was said to be positive definite and is not."""

    code = "singular"


@dataclass(frozen=True, eq=False)
class Factorization:
    """What Client.factor makes for Client.solve. The daemon frees it when it is collected."""

    factors: Tensor  # L and U, or without pivots Cholesky's L in the lower triangle.
    pivots: Array | None = field(repr=False)  # LAPACK's, which count from 1.


def solving_dtype(*values: Value) -> DType:
    """The narrowest of LAPACK's types for VALUES. As in NumPy, integers count as float64."""
    kinds = (
        F64 if is_integer(x.dtype) else x.dtype if x.dtype.itemsize > 2 else F32 for x in values
    )
    return np.result_type(*kinds)


def check_system(a: Value, b: Value | None = None) -> None:
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise InvalidError(f"expected a square matrix, not {a.shape}", "a.shape")
    if b is not None and (b.ndim not in (1, 2) or b.shape[0] != a.shape[0]):
        raise InvalidError(f"a is {a.shape}, so b cannot be {b.shape}", "b.shape")


def _operand(exchange: Exchange, value: Value, dtype: DType, beside: int = 0) -> Message | Upload:
    """VALUE as DTYPE, for a request that carries BESIDE more bytes one way or the other."""
    if isinstance(value, Tensor):
        ready = value.dtype == dtype and not value.block
        return describe(value if ready else convert_scratch(exchange, value, dtype))
    upload = Upload(value, dtype)
    fits = exchange.fits(upload.nbytes + beside, 0)
    return upload if fits else {"name": stage(exchange, upload)}


def factor(exchange: Exchange, a: Value, positive: bool, target: Tensor) -> Factorization:
    name = str(target.name)
    request: dict[str, Any] = {"op": "lapack", "routine": "potrf" if positive else "getrf"}
    out = {"name": name, "layout": "col", "lease": exchange.session.lease_of(name)}
    reply = exchange.call({**request, "a": _operand(exchange, a, target.dtype), "out": out})
    if info := reply["info"]:
        exchange.session.free(exchange.link, name)
        if positive:
            raise SingularError(f"its leading minor of order {info} is not positive", "a")
        raise SingularError(f"it is singular: pivot {info} is zero", "a")
    pivots = None if positive else np.frombuffer(bytes(reply["vector"]["data"]), "<i4")
    return Factorization(target, pivots)


def solve(exchange: Exchange, factored: Factorization, b: Value) -> Array:
    factors, pivots = factored.factors, factored.pivots
    if solving_dtype(b).kind == "c" and factors.dtype.kind != "c":
        raise InvalidError(f"it is complex, but the factors are {factors.dtype.name}", "b.dtype")
    if b.ndim == 1:
        column = get(exchange, b) if isinstance(b, Tensor) else b
        return solve(exchange, factored, column[:, None])[:, 0]

    x = np.empty(b.shape, factors.dtype)
    request: dict[str, Any] = {"op": "lapack", "routine": "potrs", "a": describe(factors)}
    if pivots is not None:
        request.update(routine="getrs", vector=Upload(pivots, pivots.dtype))
    pivot_bytes = 0 if pivots is None else pivots.nbytes
    request["b"] = _operand(exchange, b, x.dtype, pivot_bytes)
    if exchange.fits(carried_bytes(x) + pivot_bytes, carried_bytes(x)):
        exchange.call(request, x, "d")
        return x
    name = exchange.new_scratch()
    exchange.call({**request, "out": {"name": name, "lease": exchange.session.lease_of(name)}})
    return get(exchange, view_of(factors, Source(x.shape, x.dtype, name)))
