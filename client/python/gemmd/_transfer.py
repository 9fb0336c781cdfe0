"""Storing, pinning and fetching resident tensors, in as many requests as that takes."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Callable

import numpy as np

from ._arrays import (
    F32,
    U8,
    Array,
    DType,
    carrier,
    check_carried,
    from_wire,
    is_integer,
    magnitude,
    wire_name,
)
from ._connection import Message
from ._errors import TooLargeError
from ._exchange import Exchange, Step, Upload, carried_bytes
from ._scaled import BlockScaled, to_upload
from ._session import Session
from ._tensor import (
    Bound,
    Known,
    Source,
    Tensor,
    Value,
    amend,
    describe,
    first_row,
    is_whole,
    row_axis,
    row_step,
    source_of,
    take_rows,
    view_of,
)


def new_source(session: Session, like: Source, name: str | None = None) -> Source:
    """LIKE, as the handle of a resident tensor. Without NAME, the tensor ends with its handle."""
    if name is not None:
        return replace(like, name=name, bound=session.bounds.setdefault(name, Bound()))
    source = replace(like, name=session.new_name())
    weakref.finalize(source, session.release, str(source.name))
    return source


def source_like(value: Value | BlockScaled, from_torch: bool) -> Source:
    """What a put of VALUE makes, less its name."""
    source = Source(value.shape, np.dtype(value.dtype.type), from_torch=from_torch)
    if isinstance(value, (Tensor, BlockScaled)) and value.block:
        source.block, source.stored_as = value.block, value.stored_as
    elif isinstance(value, Tensor):
        source.nibbles = source_of(value).nibbles
    return source


def source_in(reply: Message) -> Source:
    """The resident tensor that REPLY describes."""
    entry = reply["tensor"]
    shape, kind, name = tuple(entry["shape"]), entry["dtype"], entry["name"]
    if block := entry.get("block"):
        return Source(shape, F32, name, block=(block[0], block[1]), stored_as=kind)
    if kind == "u4":
        return Source((*shape[:-1], -(-shape[-1] // 2)), U8, name, nibbles=shape[-1])
    return Source(shape, from_wire(kind), name)


def put_scratch(exchange: Exchange, tensor: Message | Upload) -> Message:
    """Store TENSOR until the job ends. Returns the reply."""
    name = exchange.new_scratch()
    lease = exchange.session.lease_of(name)
    return exchange.call({"op": "put", "name": name, "tensor": tensor, "lease": lease})


def pin(exchange: Exchange, tensor: Tensor) -> Tensor:
    """The same view of a snapshot, of which a job takes one for each name. It copies nothing."""
    name, source = tensor.name, source_of(tensor)
    if name is None or name in exchange.scratch:
        return tensor
    if name not in exchange.snapshots:
        reply = put_scratch(exchange, describe(view_of(tensor, source)))
        copy = replace(source, name=reply["tensor"]["name"], version=reply["version"])
        exchange.snapshots[name] = copy
    snapshot = exchange.snapshots[name]
    return amend(tensor, name=snapshot.name, version=source.version or snapshot.version)


def write_steps(exchange: Exchange, request: Message, target: Tensor) -> list[Step]:
    """The steps that take the result of REQUEST, a product or a put, to TARGET at once.

    If the job has read TARGET from a snapshot, they conflict with any write since.
    """
    name, row = str(target.name), first_row(target)
    snapshot = exchange.snapshots.get(name)
    place = {"name": name, "if_version": snapshot and snapshot.version}
    place.update({"lease": exchange.session.lease_of(name)} if row is None else {"row": row})
    if request["op"] == "put":
        return [Step({**request, **place})]
    dtype = wire_name(carrier(target.dtype))
    if row is None:
        return [Step({**request, "out": {"dtype": dtype, **place}})]
    return [
        Step({**request, "out": {"dtype": dtype, "name": "$rows"}}),
        Step({"op": "put", "tensor": {"name": "$rows"}, **place}),
    ]


def remember(target: Tensor, reply: Message, largest: int | None, measured: bool = False) -> None:
    """Note that LARGEST bounds the integers whose storing REPLY acknowledges."""
    bound, version = source_of(target).bound, reply.get("version")
    if largest is None or version is None or not is_whole(target):
        bound.known = None
    elif not (known := bound.known) or known.version != version:
        bound.known = Known(version, largest, measured)


def _row_blocks(array: Array, dtype: DType, fits: Callable[[int], bool]) -> Iterator[slice]:
    row_bytes, step = array[:1].size * dtype.itemsize, len(array)
    while step > 1 and not fits(step * row_bytes):
        step = (step + 1) // 2
    if not fits(row_bytes):
        raise TooLargeError(
            f"one index of the first axis takes {row_bytes} bytes, more than a message holds; "
            "see --max-message and --max-reply"
        )
    return (slice(begin, begin + step) for begin in range(0, len(array), step))


def describe_value(value: Value | BlockScaled) -> tuple[Message | Upload, int | None]:
    """VALUE as the tensor of a put, and a bound on its integers if one is known."""
    if isinstance(value, Tensor):
        return describe(value), source_of(value).magnitude
    if isinstance(value, BlockScaled):
        return to_upload(value), None
    check_carried(value, "tensor")
    largest = magnitude(value) if is_integer(value.dtype) else None
    return Upload(value, carrier(value.dtype)), largest


def fit(exchange: Exchange, tensor: Message | Upload) -> Message | Upload:
    """TENSOR for one request: if it is too large, its parts are stored beforehand."""
    if not isinstance(tensor, Upload) or exchange.fits(tensor.nbytes, 0):
        return tensor
    scaling = {
        key: {"name": stage(exchange, part)} if isinstance(part, Upload) else part
        for key, part in tensor.scaling.items()
    }
    return {"name": stage(exchange, replace(tensor, scaling={})), **scaling}


def put(
    exchange: Exchange, value: Value | BlockScaled, target: Tensor, once: object = None
) -> None:
    """Store VALUE. TARGET changes in one step, however many requests the upload takes."""
    tensor, largest = describe_value(value)
    steps = write_steps(exchange, {"op": "put", "tensor": fit(exchange, tensor)}, target)
    reply = exchange.call_as_one(steps, once)
    remember(target, reply, largest if once is None else None, True)  # A repeat stores nothing.


def append(exchange: Exchange, value: Value, name: str, once: object) -> Message:
    """Add the rows of VALUE to NAME in one step. Returns the reply."""
    tensor = fit(exchange, describe_value(value)[0])
    request = {"op": "put", "name": name, "tensor": tensor, "append": True, "once": once}
    return exchange.call({**request, "lease": exchange.session.lease_of(name)})


def stage(exchange: Exchange, upload: Upload) -> str:
    """The name under which UPLOAD, of any size, is resident until the job ends."""
    array, dtype = upload.array, upload.dtype

    def fits(elements: int) -> bool:
        return exchange.fits(elements * dtype.itemsize, 0)

    tensor: Message | Upload = upload
    if not fits(array.size):
        turns = array.ndim == 2 and upload.nibbles is None
        if turns and not fits(array.shape[1]) and fits(len(array)):
            tensor = {"name": stage(exchange, Upload(array.T, dtype)), "transpose": True}
        else:
            blocks = _row_blocks(array, dtype, lambda size: exchange.fits(size, 0))
            name: str = put_scratch(exchange, {**upload.header(), "fill": 0})["tensor"]["name"]
            for rows in blocks:
                block = replace(upload, array=array[rows])
                exchange.call({"op": "put", "name": name, "row": rows.start, "tensor": block})
            return name
    return str(put_scratch(exchange, tensor)["tensor"]["name"])


def convert_scratch(exchange: Exchange, tensor: Tensor, dtype: DType) -> Tensor:
    """The values of TENSOR as DTYPE, resident until the job ends."""
    name = exchange.new_scratch()
    out = {
        "name": name,
        "dtype": wire_name(carrier(dtype)),
        "lease": exchange.session.lease_of(name),
    }
    exchange.call({"op": "get", "tensor": describe(tensor), "out": out})
    return view_of(tensor, Source(tensor.shape, dtype, name))


def get(exchange: Exchange, tensor: Tensor) -> Array:
    array = np.empty(tensor.shape, tensor.dtype)
    _get_into(exchange, tensor, array)
    return array


def get_part(exchange: Exchange, tensor: Tensor, part: str) -> Array:
    """The stored elements, the scales or the zeros of a block-scaled tensor."""
    whole = {"name": pin(exchange, tensor).name, "part": part}
    array = get(exchange, view_of(tensor, source_in(reply := put_scratch(exchange, whole))))
    exchange.free_scratch([reply["tensor"]["name"]])
    return array


def get_request(tensor: Tensor) -> Message:
    request = {"op": "get", "tensor": describe(tensor)}
    return request if source_of(tensor).nibbles is None else {**request, "out": {"dtype": "u4"}}


def _get_into(exchange: Exchange, tensor: Tensor, target: Array) -> None:
    if exchange.fits(0, carried_bytes(target)):
        exchange.call(get_request(tensor), target, "tensor")
        return
    if target.ndim == 2 and not exchange.fits(0, carried_bytes(target[0])):
        tensor, target = tensor.T, target.T
    blocks = _row_blocks(target, carrier(target.dtype), lambda size: exchange.fits(0, size))
    if row_axis(tensor) == 0 and row_step(tensor) == 1:
        tensor = pin(exchange, tensor)
    else:
        tensor = convert_scratch(exchange, tensor, tensor.dtype)
    for rows in blocks:
        _get_into(exchange, take_rows(tensor, rows), target[rows])
