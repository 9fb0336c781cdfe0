"""One task of a Dask product: adding products of blocks on a daemon, and the epilogue.

A step takes the sum so far as an array, and leaves nothing on the daemon. So it depends on its
arguments alone, and can be run again on any daemon without adding anything twice.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import F32, F64, I32, Array, DType, is_integer, to_array
from ._client import Client
from ._errors import ConnectError, DisconnectedError, TimedOutError
from ._product import FOR_EVERY_REQUEST, Product
from ._promotion import is_byte, keeps_integers, operand_carrier
from ._tensor import Value

_I64: DType = np.dtype("int64")
_BYTE_DEPTH = 1 << 15  # No sum of this many products of bytes can overflow int32.


def sum_dtype(product: Product) -> DType:
    """The accumulator's type. Where it is an integer, the client proves each addition exact."""
    a, b = product.values["a"].dtype, product.values["b"].dtype
    if is_byte(a) and is_byte(b):
        return I32 if product.depth() <= _BYTE_DEPTH else _I64
    if keeps_integers(product.values, product.options) and is_integer(product.options["dtype"]):
        return _I64
    return F64 if F64 in (operand_carrier(a, b), operand_carrier(b, a)) else F32


def _pieces(pairs: Sequence[Sequence[Any]]) -> Iterator[tuple[Array, Array]]:
    """The pairs of blocks, with those of bytes cut to a depth that the daemon takes."""
    for first, second in pairs:
        a, b = to_array(first, "a"), to_array(second, "b")
        if not (is_byte(a.dtype) and is_byte(b.dtype) and a.shape[-1] > _BYTE_DEPTH):
            yield a, b
            continue
        for begin in range(0, a.shape[-1], _BYTE_DEPTH):
            part = slice(begin, begin + _BYTE_DEPTH)
            yield a[..., part], b[..., part, :] if b.ndim > 1 else b[part]


@contextlib.contextmanager
def _scratch(client: Client) -> Iterator[str]:
    """A name that is free again on leaving, without a wait for a daemon that has gone."""
    name, reachable = client._session.new_name(), True
    try:
        yield name
    except (ConnectError, DisconnectedError, TimedOutError):
        reachable = False
        raise
    finally:
        client._session.release(name)
        if reachable:
            client._call(lambda _: None, writes=[name])


@dataclass(frozen=True)
class Step:
    options: dict[str, Any]
    sum_dtype: DType
    terms: tuple[str, ...] | None  # The epilogue's arrays, or None if a later step applies it.

    def __call__(
        self,
        client: Client,
        max_rank: int,
        total: Value | None,
        pairs: Sequence[Sequence[Any]],
        terms: Sequence[Any],
    ) -> Array:
        pieces = list(_pieces(pairs))
        epilogue: dict[str, Any] = {**self.options, **dict(zip(self.terms or (), terms))}
        if self.terms is not None and total is None and len(pieces) == 1:
            return np.asarray(client.matmul(*pieces[0], **epilogue))
        with _scratch(client) as name:
            # A sum with more axes than the daemon stores has to wait here between its requests.
            keep = name if max(block.ndim for block in pieces[0]) <= max_rank else False
            adding: dict[str, Any] = {key: self.options.get(key) for key in FOR_EVERY_REQUEST}
            adding.update(dtype=self.sum_dtype, keep=keep)
            for a, b in pieces:
                total = client.matmul(a, b, c=total, **adding)
            if self.terms is None:
                return np.asarray(total)
            return self._finish(client, self._ones(*pieces[0]), total, epilogue, keep)

    def _ones(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Operands whose product has the shape of A times B, and is 1 throughout."""
        dtype = bool if is_integer(self.sum_dtype) else self.sum_dtype
        right = (*b.shape[:-2], 1, b.shape[-1]) if b.ndim > 1 else (1,)
        return np.ones((*a.shape[:-1], 1), dtype), np.ones(right, dtype)

    def _finish(
        self,
        client: Client,
        ones: tuple[Array, Array],
        total: Any,
        epilogue: dict[str, Any],
        keep: Any,
    ) -> Array:
        """The sum enters as a scale of ones. If the user gave both scales, one is applied first."""
        if "scale_a" in epilogue and "scale_b" in epilogue:
            scale = to_array(epilogue.pop("scale_a"), "scale_a")
            exact = is_integer(self.sum_dtype) and is_integer(scale.dtype)
            dtype = _I64 if exact and is_integer(epilogue["dtype"]) else F64
            total = client.matmul(*ones, scale_a=scale, scale_b=total, dtype=dtype, keep=keep)
        epilogue["scale_b" if "scale_a" in epilogue else "scale_a"] = total
        return np.asarray(client.matmul(*ones, **{**epilogue, "precision": None, "split_k": None}))
