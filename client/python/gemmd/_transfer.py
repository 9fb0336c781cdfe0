"""Making tensors resident and fetching them, in as many requests as that takes."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Callable

import numpy as np

from ._arrays import Array, DType, carrier, check_carried, is_integer, magnitude, wire_name
from ._connection import Message
from ._errors import TooLargeError
from ._exchange import Exchange, Upload, carried_bytes
from ._session import Session
from ._tensor import Bound, Source, Tensor, Value, describe, row_axis, source_of, take_rows, view_of


def new_source(
    session: Session, shape: tuple[int, ...], dtype: DType, name: str | None = None
) -> Source:
    """The handle of a tensor about to be stored. Without NAME, the tensor ends with its handle."""
    if name is not None:
        return Source(shape, dtype, name, bound=session.bounds.setdefault(name, Bound()))
    source = Source(shape, dtype, session.new_name())
    weakref.finalize(source, session.release, str(source.name))
    return source


def _row_blocks(array: Array, fits: Callable[[int], bool]) -> Iterator[slice]:
    row_bytes, step = carried_bytes(array[:1]), len(array)
    while step > 1 and not fits(step * row_bytes):
        step = (step + 1) // 2
    if not fits(row_bytes):
        raise TooLargeError(
            f"one index of the first axis takes {row_bytes} bytes, more than a message holds; "
            "see --max-message and --max-reply"
        )
    return (slice(begin, begin + step) for begin in range(0, len(array), step))


def describe_value(value: Value) -> tuple[Message | Upload, int | None]:
    """VALUE as the tensor of a put, and a bound on its integers if one is known."""
    if isinstance(value, Tensor):
        return describe(value), source_of(value).bound.magnitude
    check_carried(value, "tensor")
    largest = magnitude(value) if is_integer(value.dtype) else None
    return Upload(value, carrier(value.dtype)), largest


def rebind(exchange: Exchange, request: Message, source: Source, largest: int | None) -> None:
    """Send REQUEST, which stores SOURCE. If that fails, its name may hold either value."""
    before, source.bound.magnitude = source.bound.magnitude, None
    try:
        exchange.call(request)
    except BaseException:
        if before is not None and largest is not None:
            source.bound.magnitude = max(before, largest)
        raise
    source.bound.magnitude = largest


def put(exchange: Exchange, value: Value, name: str | None, once: object = None) -> Source:
    """Store VALUE. A name is rebound in one step, however many requests the upload takes."""
    source = new_source(exchange.session, value.shape, np.dtype(value.dtype.type), name)
    request = {"op": "put", "name": source.name, "once": once}
    tensor, largest = describe_value(value)
    if isinstance(value, Tensor) or exchange.fits(carried_bytes(value), 0):
        rebind(exchange, {**request, "tensor": tensor}, source, largest)
        return source
    turn = value.ndim == 2 and not exchange.fits(carried_bytes(value[0]), 0)
    staged = _put_rows(exchange, value.T if turn else value)
    if name is None and not turn:
        staged.bound.magnitude = largest
        return staged
    rebind(
        exchange, {**request, "tensor": {"name": staged.name, "transpose": turn}}, source, largest
    )
    return source


def _put_rows(exchange: Exchange, array: Array) -> Source:
    blocks = _row_blocks(array, lambda size: exchange.fits(size, 0))
    source = new_source(exchange.session, array.shape, np.dtype(array.dtype.type))
    dtype = carrier(array.dtype)
    request = {"op": "put", "name": source.name}
    exchange.call(
        {**request, "tensor": {"dtype": wire_name(dtype), "shape": array.shape, "fill": 0}}
    )
    for rows in blocks:
        exchange.call({**request, "row": rows.start, "tensor": Upload(array[rows], dtype)})
    return source


def get(exchange: Exchange, tensor: Tensor) -> Array:
    array = np.empty(tensor.shape, tensor.dtype)
    _get_into(exchange, tensor, array)
    return array


def _get_into(exchange: Exchange, tensor: Tensor, target: Array) -> None:
    if exchange.fits(0, carried_bytes(target)):
        exchange.call({"op": "get", "tensor": describe(tensor)}, target, "tensor")
        return
    if target.ndim == 2 and not exchange.fits(0, carried_bytes(target[0])):
        tensor, target = tensor.T, target.T
    blocks = _row_blocks(target, lambda size: exchange.fits(0, size))
    if row_axis(tensor) != 0:
        tensor = view_of(tensor, put(exchange, tensor, None))
    for rows in blocks:
        _get_into(exchange, take_rows(tensor, rows), target[rows])
