"""Making tensors resident and fetching them, in as many requests as that takes."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Callable

import numpy as np

from ._arrays import Array, DType, carrier, check_carried, is_integer, magnitude, wire_name
from ._errors import TooLargeError
from ._exchange import Exchange, Upload, carried_bytes
from ._tensor import Source, Tensor, Value, describe, row_axis, source_of, take_rows, view_of


def new_source(
    exchange: Exchange, shape: tuple[int, ...], dtype: DType, name: str | None = None
) -> Source:
    """The handle of a tensor about to be stored. Without NAME, the tensor ends with its handle."""
    if name is not None:
        return Source(shape, dtype, name)
    source = Source(shape, dtype, exchange.session.new_name())
    weakref.finalize(source, exchange.session.release, str(source.name))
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


def put(exchange: Exchange, value: Value, name: str | None, once: object = None) -> Source:
    """Store VALUE. A name is rebound in one step, however many requests the upload takes."""
    source = new_source(exchange, value.shape, np.dtype(value.dtype.type), name)
    request = {"op": "put", "name": source.name, "once": once}
    if isinstance(value, Tensor):
        exchange.call({**request, "tensor": describe(value)})
        source.magnitude = source_of(value).magnitude
        return source
    check_carried(value, "tensor")
    if is_integer(value.dtype):
        source.magnitude = magnitude(value)
    if exchange.fits(carried_bytes(value), 0):
        exchange.call({**request, "tensor": Upload(value, carrier(value.dtype))})
        return source
    turn = value.ndim == 2 and not exchange.fits(carried_bytes(value[0]), 0)
    staged = _put_rows(exchange, value.T if turn else value)
    if name is None and not turn:
        staged.magnitude = source.magnitude
        return staged
    exchange.call({**request, "tensor": {"name": staged.name, "transpose": turn}})
    return source


def _put_rows(exchange: Exchange, array: Array) -> Source:
    blocks = _row_blocks(array, lambda size: exchange.fits(size, 0))
    source = new_source(exchange, array.shape, np.dtype(array.dtype.type))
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
