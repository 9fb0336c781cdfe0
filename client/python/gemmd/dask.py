"""Products of Dask arrays that are too large for one card, spread over daemons.

    d = gemmd.dask.matmul(a, b, ["tcp://gpu0:5555", "tcp://gpu1:5555"], activation="relu")

This module builds the graph. Each block of the result is a chain of tasks along k: _sums has
their arithmetic, and _failover finds each a daemon. All three use only what gemmd exports.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmd import InvalidError, Options, Tensor, UnsupportedError, as_array, infer

from ._failover import Route, run, to_route
from ._sums import Array, Step, sum_dtype

try:
    import dask.array as da
    from dask.base import is_dask_collection, tokenize
    from dask.highlevelgraph import HighLevelGraph
except ImportError as error:
    raise ImportError(
        f"gemmd.dask needs Dask ({error}): install the client with its extra, gemmd-client[dask]"
    ) from error

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["matmul"]

_DEFAULT_CHUNK = 8192  # For an axis that only NumPy operands have.
_TERMS = ("c", "bias", "scale_a", "scale_b")
_K = 0  # The label of the axis that is summed. Others are negative indices of the result's axes.

_Key = tuple[Any, ...]


def matmul(
    a: Any,
    b: Any,
    urls: str | Iterable[str] | None = None,
    *,
    k_blocks: int = 8,
    timeout: float | None = 600.0,
    **options: Unpack[Options],
) -> da.Array:
    """Client.matmul as a lazy Dask array, computed at `urls` or at each worker's $GEMMD_URL.

    One task adds up to `k_blocks` products of blocks. A daemon that leaves a request unanswered
    for `timeout` seconds counts as dead. Workers take their token from their own environment.
    """
    if not isinstance(k_blocks, (int, np.integer)) or k_blocks < 1:
        raise InvalidError(f"expected a positive integer, not {k_blocks!r}", "k_blocks")
    route = to_route(urls, timeout)
    arrays, plain = _sort_arguments({"a": a, "b": b, **options})

    # Stand-ins without data get the checks, the shape and the type of an ordinary product.
    blanks = {key: _blank(array, key) for key, array in arrays.items()}
    shape, dtype = infer(**blanks, **plain)
    plain["dtype"] = dtype
    terms = {key: blanks[key] for key in _TERMS if key in blanks}

    grid = _Grid(arrays, shape)
    step = Step(plain, sum_dtype(blanks["a"], blanks["b"], {**plain, **terms}), tuple(terms))
    name = "gemmd-matmul-" + tokenize(grid.arrays, plain, route, k_blocks)
    graph = HighLevelGraph.from_collections(
        name, dict(_tasks(name, grid, step, route, k_blocks)), list(grid.arrays.values())
    )
    meta = np.empty((0,) * len(shape), dtype)
    result: da.Array = da.Array(graph, name, grid.result_chunks, meta=meta)
    return result


def _sort_arguments(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The Dask and NumPy arrays among the arguments, and the plain options."""
    arrays, plain = {}, {}
    for key, value in given.items():
        if key in ("out", "keep", "top_k", "select", "once"):
            raise UnsupportedError("it does not apply to a product of Dask arrays", key)
        if isinstance(value, Tensor):
            raise UnsupportedError("a Tensor is on one daemon only: pass an array", key)
        if key in ("a", "b") or (key in _TERMS and value is not None):
            arrays[key] = (
                da.asanyarray(value) if is_dask_collection(value) else as_array(value, key)
            )
        elif is_dask_collection(value):
            raise InvalidError("expected a plain value: compute() it first", key)
        elif value is None or key == "dtype" or isinstance(value, (str, int, float)):
            plain[key] = value
        else:
            plain[key] = as_array(value, key).copy()
    return arrays, plain


def _blank(array: Any, field: str) -> Array:
    if np.isnan(array.shape).any():
        raise InvalidError("its chunk sizes are unknown: call compute_chunk_sizes()", field)
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _labels(arrays: Mapping[str, Any], key: str) -> tuple[int, ...]:
    """For each axis of the array under KEY, the axis of the product that it runs along."""
    rank = arrays[key].ndim
    if key in _TERMS:
        return tuple(range(-rank, 0))
    if rank == 1:
        return (_K,)
    kept = (arrays["a"].ndim > 1) + (arrays["b"].ndim > 1)
    batch = range(2 - rank - kept, -kept)
    return (*batch, -kept, _K) if key == "a" else (*batch, _K, -1)


class _Grid:
    """The arrays of a product, rechunked so that they agree along each of its labels."""

    def __init__(self, arrays: Mapping[str, Any], shape: tuple[int, ...]) -> None:
        sizes = {**dict(enumerate(shape, -len(shape))), _K: arrays["a"].shape[-1]}
        # An axis that is broadcast has no label.
        self._labels = {
            key: [
                label if size == sizes[label] else None
                for label, size in zip(_labels(arrays, key), array.shape)
            ]
            for key, array in arrays.items()
        }
        self.chunks = {label: self._choose(arrays, label, size) for label, size in sizes.items()}
        self.result_chunks = tuple(self.chunks[label] for label in range(-len(shape), 0))
        self.arrays = {key: self._rechunk(key, array) for key, array in arrays.items()}

    def _choose(self, arrays: Mapping[str, Any], label: int, size: int) -> tuple[int, ...]:
        """The finer of the operands' chunkings. Taking the edges of both makes tiny chunks."""
        offers: list[tuple[int, ...]] = [
            arrays[key].chunks[self._labels[key].index(label)]
            for key in "ab"
            if isinstance(arrays[key], da.Array) and label in self._labels[key]
        ]
        return min(offers or da.core.normalize_chunks(_DEFAULT_CHUNK, (size,)), key=max)

    def _rechunk(self, key: str, array: Any) -> Any:
        chunks = tuple((1,) if label is None else self.chunks[label] for label in self._labels[key])
        if not array.size:  # Dask leaves the chunks of an empty array as they are.
            return da.zeros(array.shape, dtype=array.dtype, chunks=chunks)
        if isinstance(array, da.Array):
            return array.rechunk(chunks)
        return da.from_array(array, chunks)

    def block(self, key: str, index: tuple[int, ...], k: int = 0) -> _Key:
        """The block of an array that the result's block at INDEX needs, at K along the sum."""
        places = (0 if x is None else k if x == _K else index[x] for x in self._labels[key])
        return (self.arrays[key].name, *places)


def _tasks(
    name: str, grid: _Grid, step: Step, route: Route, k_blocks: int
) -> Iterator[tuple[_Key, Any]]:
    filled = [k for k, size in enumerate(grid.chunks[_K]) if size] or [0]
    *groups, last = (filled[at : at + k_blocks] for at in range(0, len(filled), k_blocks))
    add = functools.partial(run, route, replace(step, terms=None))
    finish = functools.partial(run, route, step)

    def pairs(index: tuple[int, ...], group: list[int]) -> list[list[_Key]]:
        return [[grid.block(key, index, k) for key in "ab"] for k in group]

    for index in itertools.product(*(range(len(sizes)) for sizes in grid.result_chunks)):
        shape = tuple(sizes[at] for sizes, at in zip(grid.result_chunks, index))
        if 0 in shape:
            yield (name, *index), (functools.partial(np.empty, shape, step.options["dtype"]),)
            continue
        total = None
        for number, group in enumerate(groups):
            key = (f"partial-{name}", *index, number)
            yield key, (add, total, pairs(index, group), [])
            total = key
        terms = [grid.block(term, index) for term in step.terms or ()]
        yield (name, *index), (finish, total, pairs(index, last), terms)
