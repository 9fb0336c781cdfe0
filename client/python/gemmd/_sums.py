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

from gemmd import Client, Error, Tensor, as_array, infer

Array = np.ndarray[Any, Any]

_BYTE_DEPTH = 1 << 15  # No sum of this many products of bytes can overflow int32.
_FOR_EVERY_REQUEST = ("precision", "split_k", "deadline_ms")


def _is_integer(dtype: Any) -> bool:
    return np.dtype(dtype).kind in "biu"


def _is_complex(dtype: Any) -> bool:
    return np.issubdtype(dtype, np.complexfloating)


def _are_bytes(a: Array, b: Array) -> bool:
    return all(_is_integer(x.dtype) and x.itemsize == 1 for x in (a, b))


def sum_dtype(a: Array, b: Array, options: dict[str, Any]) -> str:
    """The accumulator's type. Where it is an integer, the client proves each addition exact."""
    if _are_bytes(a, b):
        return "int32" if a.shape[-1] <= _BYTE_DEPTH else "int64"
    if _is_integer(options["dtype"]) and _is_integer(infer(a, b, **{**options, "dtype": None})[1]):
        return "int64"
    plain = infer(a, b)[1]
    if _is_complex(plain):
        return plain.name
    return "float64" if _is_integer(plain) or plain == np.float64 else "float32"


def _pieces(pairs: Sequence[Sequence[Any]]) -> Iterator[tuple[Array, Array]]:
    """The pairs of blocks, with those of bytes split to a depth that the daemon takes."""
    for first, second in pairs:
        a, b = as_array(first, "a"), as_array(second, "b")
        if not (_are_bytes(a, b) and a.shape[-1] > _BYTE_DEPTH):
            yield a, b
            continue
        for begin in range(0, a.shape[-1], _BYTE_DEPTH):
            part = slice(begin, begin + _BYTE_DEPTH)
            yield a[..., part], b[..., part, :] if b.ndim > 1 else b[part]


class _Sum:
    """A sum in progress: resident, unless it has more axes than the daemon stores."""

    def __init__(self, client: Client, value: Array | None, keep: Any) -> None:
        self.value: Array | Tensor | None = value
        self._client, self._keep = client, keep

    def __enter__(self) -> _Sum:
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if not isinstance(error, OSError):  # No waiting for a daemon that has gone.
            with contextlib.suppress(Error):
                self._free()

    def assign(self, a: Array, b: Array, **options: Any) -> None:
        if isinstance(self.value, Tensor) and self.value.dtype == options["dtype"]:
            self._client.matmul(a, b, out=self.value, **options)
            return
        value = self._client.matmul(a, b, keep=self._keep, **options)
        self._free()
        self.value = value

    def _free(self) -> None:
        if isinstance(self.value, Tensor):
            self._client.free(self.value)


@dataclass(frozen=True)
class Step:
    options: dict[str, Any]
    sum_dtype: str
    terms: tuple[str, ...] | None  # The epilogue's arrays, or None if a later step applies it.

    def __call__(
        self,
        client: Client,
        max_rank: int,
        start: Array | None,
        pairs: Sequence[Sequence[Any]],
        terms: Sequence[Any],
    ) -> Array:
        pieces = list(_pieces(pairs))
        epilogue: dict[str, Any] = {**self.options, **dict(zip(self.terms or (), terms))}
        if self.terms is not None and start is None and len(pieces) == 1:
            return np.asarray(client.matmul(*pieces[0], **epilogue))
        adding: dict[str, Any] = {key: self.options.get(key) for key in _FOR_EVERY_REQUEST}
        with _Sum(client, start, max(block.ndim for block in pieces[0]) <= max_rank) as total:
            for a, b in pieces:
                total.assign(a, b, c=total.value, dtype=self.sum_dtype, **adding)
            if self.terms is None:
                return np.asarray(total.value)
            return self._finish(client, self._ones(*pieces[0]), total, epilogue)

    def _ones(self, a: Array, b: Array) -> tuple[Array, Array]:
        """Operands whose product has the shape of A times B, and is 1 throughout."""
        dtype = bool if _is_integer(self.sum_dtype) else self.sum_dtype
        right = (*b.shape[:-2], 1, b.shape[-1]) if b.ndim > 1 else (1,)
        return np.ones((*a.shape[:-1], 1), dtype), np.ones(right, dtype)

    def _finish(
        self, client: Client, ones: tuple[Array, Array], total: _Sum, epilogue: dict[str, Any]
    ) -> Array:
        """The sum enters as a scale of ones. If the user gave both scales, one is applied first."""
        if "scale_a" in epilogue and "scale_b" in epilogue:
            scale = as_array(epilogue.pop("scale_a"), "scale_a")
            exact = all(map(_is_integer, (self.sum_dtype, scale.dtype, epilogue["dtype"])))
            real = not any(map(_is_complex, (self.sum_dtype, scale.dtype)))
            dtype = "int64" if exact else "float64" if real else "complex128"
            total.assign(*ones, scale_a=scale, scale_b=total.value, dtype=dtype)
        epilogue["scale_b" if "scale_a" in epilogue else "scale_a"] = total.value
        return np.asarray(client.matmul(*ones, **{**epilogue, "precision": None, "split_k": None}))
