"""Products that go to a resident tensor. One that is also an input loses no other client's write.

Such an update is one request wherever it can be, since the daemon runs that atomically. Otherwise
it reads a snapshot, writes on condition of that version, and starts again after a conflict.
"""

from __future__ import annotations

import contextlib
from dataclasses import replace

from ._arrays import F64, I64, is_integer, magnitude
from ._attempt import Attempt, retry
from ._checked_update import update_checked
from ._errors import ConflictError, NoMemoryError, TooLargeError, UnsupportedError
from ._evaluate import compute_apart, is_exact, prove, to_array
from ._exchange import Exchange
from ._product import INSIDE_THE_SUM, Product
from ._promotion import may_overflow
from ._tensor import Source, Tensor, is_whole, overwrites, view_of
from ._transfer import put, remember, stage, write_steps


def to_resident(exchange: Exchange, product: Product, target: Tensor, once: object) -> None:
    name = str(target.name)
    reads = {k: v for k, v in product.values.items() if isinstance(v, Tensor) and v.name == name}
    keys = list(reads)
    if keys and (product.misread() or not product.fits(exchange, 0)):
        product = _shrink(exchange, product, target, keys)
    in_place = any(overwrites(target, old) for old in reads.values())
    checks = in_place and is_exact(product, target.dtype)
    adds = checks and keys == ["c"] and is_whole(reads["c"])

    def work(attempt: Attempt) -> None:
        if checks and once is None and update_checked(attempt, product, target, keys):
            return
        proved, bound = prove(attempt, product, target.dtype)
        if may_overflow(target.dtype, bound):
            attempt.demand_measuring()
        elif proved.fits(exchange, 0):
            reply = exchange.call_as_one(write_steps(exchange, proved.request(), target), once)
            # The version in a repeat's reply may hold the result of other inputs.
            remember(target, reply, bound if once is None or adds else None)
            return
        pinned = proved.fetch(exchange, []) if keys else proved
        put(exchange, compute_apart(exchange, pinned, target.dtype, bound), target, once)

    try:
        retry(exchange, work, [name])
    except UnsupportedError:
        if once is None or not keys or not _has_run(exchange, name, once):
            raise


def _has_run(exchange: Exchange, name: str, once: object) -> bool:
    """Whether this is a repeat, which overflows only if it is added to its own result."""
    try:
        exchange.call(
            {"op": "put", "name": name, "tensor": {"name": name}, "if_version": 0, "once": once}
        )
    except ConflictError:  # As it must, unless the key is answered from memory.
        return False
    return True


def _shrink(exchange: Exchange, product: Product, target: Tensor, keys: list[str]) -> Product:
    """A product that fits one request, and still reads TARGET, under KEYS, as it is by then.

    The daemon is given its arrays beforehand, or their finished sum if that is smaller.
    """
    product = product.fetch(exchange, product.misread(), but=target.name)
    product.check_elements()
    dtype = I64 if is_exact(product, target.dtype) else product.sum_only().widest_dtype()
    smaller = target.size * dtype.itemsize < product.sent_bytes()
    needed = product.misread() or product.too_deep(exchange)
    if (smaller or needed) and set(keys).isdisjoint(INSIDE_THE_SUM):
        product = product.epilogue_of(to_array(exchange, product.sum_only(), dtype))
    if product.too_deep(exchange) or product.fits(exchange, 0):
        return product
    scratch, values = set(exchange.scratch), dict(product.values)
    with contextlib.suppress(NoMemoryError, TooLargeError):
        for key, upload in product.uploads().items():
            if not product.lacks_axis(key):
                integers = is_integer(upload.array.dtype)
                dtype = I64 if integers and upload.dtype == F64 else upload.dtype
                source = Source(upload.array.shape, dtype, stage(exchange, upload))
                source.magnitude = magnitude(upload.array) if integers else None
                values[key] = view_of(target, source)
        return replace(product, values=values)
    exchange.free_scratch(exchange.scratch - scratch)
    return product
