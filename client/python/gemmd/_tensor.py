"""Handles of tensors that are on the daemon's side."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Protocol, Union

from ._arrays import Array, DType, Result, carrier, is_complex, is_torch, to_torch, wire_name
from ._connection import Message
from ._errors import InvalidError, UnsupportedError


class Owner(Protocol):
    """What a tensor asks of the client that made it."""

    def matmul(self, a: Any, b: Any) -> Result: ...
    def get(self, tensor: Tensor) -> Result: ...
    def put(self, array: Any, name: Tensor) -> Tensor: ...


class Known(NamedTuple):
    """No integer in that version of a tensor exceeds that magnitude. If measured, one has it."""

    version: int
    magnitude: int
    measured: bool


@dataclass(eq=False)
class Bound:
    """What a client last learnt of a name's integers. Handles of that name share it."""

    known: Known | None = None


@dataclass(eq=False)
class Source:
    """A whole tensor, resident or random, which its views share and keep alive."""

    shape: tuple[int, ...]
    dtype: DType
    name: str | None = None
    random: Message | None = None
    bound: Bound = field(default_factory=Bound)
    batch: object = None  # For a temporary, the mark of the batch in which it lives.
    only_in_reply: bool = False
    origin: Source | None = None  # What it grew from, with which an unnamed tensor would end.
    from_torch: bool = False
    block: tuple[int, int] | None = None  # With it, DTYPE is that of the values.
    stored_as: str | None = None  # The protocol's type, if there is a block.
    nibbles: int | None = None  # The length of a row of plain u4. SHAPE and DTYPE are its bytes'.
    # Only the copies that a call makes for itself have these.
    version: int | None = None  # Requests demand it.
    magnitude: int | None = None  # It bounds that version's integers.


class Tensor:
    """A resident or random tensor, or a view of one. A Client makes these."""

    # Makes `array @ tensor` come to __rmatmul__ instead of downloading the tensor.
    __array_ufunc__ = None

    def __init__(
        self,
        client: Owner,
        source: Source,
        rows: range | None = None,
        transposed: bool = False,
        conjugated: bool = False,
    ) -> None:
        self._client = client
        self._source = source
        self._rows = rows
        self._transposed = transposed
        self._conjugated = conjugated

    @property
    def name(self) -> str | None:
        """The name in the daemon, or None for a random tensor."""
        return self._source.name

    @property
    def dtype(self) -> DType:
        return self._source.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self._source.shape
        if self._rows is not None:
            shape = (len(self._rows), *shape[1:])
        return (*shape[:-2], shape[-1], shape[-2]) if self._transposed else shape

    @property
    def block(self) -> tuple[int, int] | None:
        """The rows and columns that share a scale, or None if the tensor is not block-scaled."""
        block = self._source.block
        return (block[1], block[0]) if block and self._transposed else block

    @property
    def stored_as(self) -> str:
        """The protocol's name for the type of the elements in the daemon, such as "u4"."""
        if self._source.nibbles is not None:
            return "u4"
        return self._source.stored_as or wire_name(carrier(self.dtype))

    @property
    def ndim(self) -> int:
        return len(self._source.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        transposed = self.ndim > 1 and not self._transposed
        return Tensor(self._client, self._source, self._rows, transposed, self._conjugated)

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix, as a view."""
        if self.ndim > 2:
            raise UnsupportedError(".T and .H reverse all axes: .mT and .mH swap the last two")
        return self.mT

    def conj(self) -> Tensor:
        """The complex conjugate, as a view. That of a real tensor is the tensor."""
        conjugated = is_complex(self.dtype) and not self._conjugated
        return Tensor(self._client, self._source, self._rows, self._transposed, conjugated)

    @property
    def mH(self) -> Tensor:
        """A conjugated view with the last two axes swapped."""
        return self.mT.conj()

    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix, as a view."""
        return self.T.conj()

    @property
    def _from_torch(self) -> bool:
        return self._source.from_torch

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("a tensor without axes has no length")
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Tensor:
        """A view of consecutive rows."""
        if not isinstance(rows, slice) or rows.step not in (None, 1) or row_axis(self) != 0:
            raise UnsupportedError("only [begin:end] of a resident tensor's first axis is a view")
        return take_rows(self, rows)

    def __setitem__(self, rows: slice, value: Any) -> None:
        """Write consecutive rows, all at once."""
        self._client.put(value, self[rows])

    def __matmul__(self, other: Any) -> Result:
        return self._client.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Result:
        return self._client.matmul(other, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidError("a tensor in the daemon cannot become an array without a copy")
        array: Array = self._client.get(amend(self, from_torch=False))
        return array if dtype is None else array.astype(dtype, copy=False)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Tensor cannot be pickled: pass its name to Client.tensor()")

    def __repr__(self) -> str:
        kind = f"block-scaled {self.stored_as}" if self.block else self.dtype.name
        return f"<gemmd.Tensor {self.name or 'random'} {kind} {self.shape}>"


Value = Union[Array, Tensor]


def source_of(tensor: Tensor) -> Source:
    return tensor._source


def is_from_torch(*values: Any) -> bool:
    """Whether any is PyTorch's, or made from something that is. Residents count only if all are."""
    passing = [x for x in values if not isinstance(x, Tensor) or x._source.batch is not None]
    return any(is_torch(x) or getattr(x, "_from_torch", False) for x in passing or values)


def as_result(array: Array, *operands: Any) -> Result:
    return to_torch(array) if is_from_torch(*operands) else array


def check_owner(client: Owner, arguments: Mapping[str, object], batch: object = None) -> None:
    """Refuse other clients' residents: here the same name could be another daemon's tensor."""
    for key, value in arguments.items():
        if not isinstance(value, Tensor) or value.name is None:
            continue
        if value._source.batch not in (None, batch):
            raise InvalidError("it exists only in its batch: ask run() for it, or keep it", key)
        if value._client is not client:
            raise InvalidError("it is another client's tensor: use tensor(name) on this one", key)


def _is_as_stored(tensor: Tensor) -> bool:
    return tensor.name is not None and not tensor._transposed and not tensor._conjugated


def is_whole(tensor: Tensor) -> bool:
    """Whether this is all of a resident tensor, as it is stored."""
    return _is_as_stored(tensor) and tensor._rows is None


def check_writable(tensor: Tensor, field: str) -> None:
    if not _is_as_stored(tensor):
        raise InvalidError("a transposed, conjugated or random tensor cannot be written", field)
    if tensor.block or tensor.stored_as == "u4":
        raise UnsupportedError("a quantised tensor can only be replaced: give its name", field)


def first_row(tensor: Tensor) -> int | None:
    """Where a view of rows begins."""
    return None if tensor._rows is None else tensor._rows.start


def overwrites(target: Tensor, old: Tensor) -> bool:
    """Whether TARGET, which has the name of OLD, keeps the type and shape of that tensor."""
    return (target._source.shape, target.dtype) == (old._source.shape, old.dtype)


def row_axis(tensor: Tensor) -> int | None:
    """The one axis along which the daemon can slice TENSOR, if there is any."""
    if tensor.name is None or not tensor.ndim:
        return None
    return int(tensor._transposed and tensor.ndim == 2)


def row_step(tensor: Tensor) -> int:
    """The daemon slices TENSOR only at multiples of this."""
    block = tensor._source.block
    return block[0] if block and tensor.ndim == 2 else 1


def take_rows(tensor: Tensor, part: slice) -> Tensor:
    rows = range(tensor._source.shape[0]) if tensor._rows is None else tensor._rows
    return Tensor(
        tensor._client, tensor._source, rows[part], tensor._transposed, tensor._conjugated
    )


def view_of(tensor: Tensor, source: Source) -> Tensor:
    """All of SOURCE, for the client of TENSOR."""
    return Tensor(tensor._client, source)


def amend(tensor: Tensor, **changes: Any) -> Tensor:
    """The same view of a changed copy of its source."""
    source = replace(tensor._source, **changes)
    return Tensor(tensor._client, source, tensor._rows, tensor._transposed, tensor._conjugated)


def describe(tensor: Tensor) -> Message:
    """TENSOR in a request. With its type and shape, a name that was rebound is caught."""
    source, rows = tensor._source, tensor._rows
    return {
        "dtype": tensor.stored_as,
        "shape": source.shape if source.nibbles is None else (*source.shape[:-1], source.nibbles),
        **({"block": source.block} if source.block else {}),
        "name": source.name,
        "if_version": source.version,
        "random": source.random,
        "rows": None if rows is None else [rows.start, rows.start + len(rows)],
        "transpose": tensor._transposed or None,
        "conjugate": tensor._conjugated or None,
    }
