"""A block-scaled tensor on the client's side: its parts, checked, and ready to be put."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, NoReturn

from ._arrays import F32, Array, as_array, carrier, is_torch, wire_name
from ._errors import InvalidError
from ._exchange import Upload

Part = Literal["stored", "scales", "zeros"]

_FLOATS = ("float32", "float16", "bfloat16")
_BYTES = ("int8", "uint8")
_TYPES = {
    "stored": (*_BYTES, "float8_e4m3fn", "float8_e5m2"),
    "scales": _FLOATS,
    "zeros": _FLOATS + _BYTES,
}


class BlockScaled:
    """Quantised values, for put(): (stored - zeros) * scales, with a scale and a zero to a block.

    `block` is (rows, columns) along the last two axes. With `bits` 4, each uint8 of `stored` holds
    two elements of a row, the low half first, and `columns` may say that the last half is unused.
    """

    dtype = F32

    def __init__(
        self,
        stored: Any,
        scales: Any,
        zeros: Any = None,
        *,
        block: Sequence[int],
        bits: Literal[4, 8] = 8,
        columns: int | None = None,
    ) -> None:
        given: dict[Part, Any] = {"stored": stored, "scales": scales}
        if zeros is not None:
            given["zeros"] = zeros
        self.parts = {key: _to_part(value, key) for key, value in given.items()}
        self.block = _to_block(block)
        self.shape = _shape_of(self.parts["stored"], bits, columns)
        self.stored_as = "u4" if bits == 4 else wire_name(self.parts["stored"].dtype)
        self._from_torch = is_torch(stored)
        counts = (-(-size // side) for size, side in zip(self.shape[-2:], self.block))
        grid = (*self.shape[:-2], *counts)
        for key, part in self.parts.items():
            if key != "stored" and part.shape != grid:
                raise InvalidError(
                    f"{self.shape} in blocks of {self.block} needs {grid}, not {part.shape}",
                    f"{key}.shape",
                )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise InvalidError("a BlockScaled can only be put whole: use the Tensor that put() returns")

    def __repr__(self) -> str:
        return f"<gemmd.BlockScaled {self.stored_as} {self.shape} in blocks of {self.block}>"


def to_upload(value: BlockScaled) -> Upload:
    parts = {str(key): Upload(part, carrier(part.dtype)) for key, part in value.parts.items()}
    stored, columns = parts.pop("stored"), value.shape[-1] if value.stored_as == "u4" else None
    return Upload(stored.array, stored.dtype, columns, {**parts, "block": value.block})


def _to_part(value: Any, key: str) -> Array:
    array = as_array(value, key)
    if array.dtype.name not in _TYPES[key]:
        raise InvalidError(f"expected {' or '.join(_TYPES[key])}, not {array.dtype.name}", key)
    return array


def _to_block(block: Sequence[int]) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, block)
    except (TypeError, ValueError):
        raise InvalidError(f"expected (rows, columns), not {block!r}", "block") from None
    if min(rows, columns) < 1:
        raise InvalidError(f"each side must be at least 1, not {block!r}", "block")
    return rows, columns


def _shape_of(stored: Array, bits: int, columns: int | None) -> tuple[int, ...]:
    if stored.ndim < 2:
        raise InvalidError(f"expected two or more axes, not {stored.shape}", "stored.shape")
    if bits not in (4, 8):
        raise InvalidError(f"expected 4 or 8, not {bits!r}", "bits")
    if bits == 4 and stored.dtype.name != "uint8":
        raise InvalidError(f"4 bits come packed in uint8, not {stored.dtype.name}", "stored")
    most = stored.shape[-1] * 8 // bits
    columns = most if columns is None else operator.index(columns)
    if not max(most - (bits == 4), 0) <= columns <= most:
        raise InvalidError(f"a row of stored holds {most} elements, not {columns}", "columns")
    return (*stored.shape[:-1], columns)
