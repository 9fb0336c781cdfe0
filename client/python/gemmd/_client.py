"""The public operations. Each checks its arguments and hands the work to the session's threads."""

from __future__ import annotations

import contextlib
import operator
import os
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable, Literal, TypeVar, cast, overload

import numpy as np

from ._arrays import Result, is_complex, is_integer, is_wide, to_dtype
from ._batch import Batch
from ._connection import Message
from ._errors import InvalidError, UnsupportedError
from ._evaluate import to_array, to_best
from ._exchange import Exchange, convert, new_job
from ._matmul import Inputs, Matmul, Options, footprint
from ._runner import Job
from ._scaled import Part
from ._session import Session, Settings
from ._solve import Factorization, check_system, factor, solve, solving_dtype
from ._tensor import (
    Source,
    Tensor,
    Value,
    as_result,
    check_owner,
    check_writable,
    is_from_torch,
    is_whole,
    source_of,
)
from ._transfer import append, get, get_part, new_source, put, put_scratch, source_in, source_like
from ._update import to_resident

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")


def connect(
    url: str | None = None,
    *,
    token: str | None = None,
    timeout: float | None = None,
    connect_timeout: float = 10.0,
    shared_bytes: int = 2 << 30,
) -> Client:
    """Connect to the daemon at `url`, else at $GEMMD_URL, else at the default sockets.

    `timeout` bounds each request, in seconds. `shared_bytes` bounds the shared memory that the
    client keeps on an ipc:// connection, and 0 turns that off. A tls+tcp:// daemon is verified by
    the authorities in the file $GEMMD_TLS_CA, by default the system's.
    """
    for field, seconds in (("timeout", timeout), ("connect_timeout", connect_timeout)):
        if seconds is not None and not 0 < seconds < 1e9:
            raise InvalidError(f"expected a positive number of seconds, not {seconds}", field)
    if operator.index(shared_bytes) < 0:
        raise InvalidError("it cannot be negative", "shared_bytes")
    url = url or os.environ.get("GEMMD_URL")
    client = Client(Session(Settings(url, token, timeout, connect_timeout, int(shared_bytes))))
    try:
        client._call(lambda _: None)
    except BaseException:
        client._session.runner.stop(0)
        raise
    return client


def _conform(value: Value, target: Tensor) -> Value:
    """VALUE with the shape and type of TARGET, as an assignment in NumPy would have it."""
    if getattr(value, "block", None):
        raise UnsupportedError("a block-scaled tensor can only be put under a name", "tensor")
    if (value.shape, value.dtype) == (target.shape, target.dtype):
        return value
    wanted = f"{target.dtype.name} {target.shape}"
    loses_fraction = is_integer(target.dtype) and not is_integer(value.dtype)
    loses_part = is_complex(value.dtype) and not is_complex(target.dtype)
    if isinstance(value, Tensor) or loses_fraction or loses_part:
        raise InvalidError(f"expected {wanted}, not {value.dtype.name} {value.shape}", "tensor")
    try:
        value = np.broadcast_to(value, target.shape)
    except ValueError:
        raise InvalidError(f"{value.shape} does not broadcast to {wanted}", "tensor") from None
    with np.errstate(all="ignore"):
        converted = convert(value, target.dtype)
    if any((test(converted) != test(value)).any() for test in (np.isnan, np.isinf)):
        raise UnsupportedError(f"a value overflows {target.dtype.name}", "tensor")
    return converted


class Client:
    """A connection to a daemon, made by connect(). Threads and forked processes may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        weakref.finalize(self, lambda: session.runner.stop(0))

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, (SystemExit, GeneratorExit)):
            self._session.abort()
        else:
            self.close()

    def close(self) -> None:
        """Wait for the work submitted, free the unnamed resident tensors and disconnect."""
        self._session.close()

    @overload
    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out: None = ...,
        keep: Literal[False] = ...,
        **options: Unpack[Options],
    ) -> Result: ...
    @overload
    def matmul(
        self, a: Any, b: Any, *, keep: Literal[True] | str, **options: Unpack[Options]
    ) -> Tensor: ...
    @overload
    def matmul(self, a: Any, b: Any, *, out: T, **options: Unpack[Options]) -> T: ...
    @overload
    def matmul(
        self, a: Any, b: Any, *, top_k: int, **options: Unpack[Options]
    ) -> tuple[Result, Result]: ...
    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        keep: bool | str = False,
        **options: Any,
    ) -> Any:
        """activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias + uniform).

        The result is a new array, PyTorch's if `a` or `b` is. Or it goes to `out`, an array, a
        resident Tensor or rows of one, or stays resident because `keep` is True or a name. With
        `top_k` it is a pair: that many of each row's largest values, descending, and their indices.
        With `select`, integers of [m] or [m, t], each row of `a` meets those matrices of a `b` of
        [e, k, n]. The other keywords are `dtype`, `threshold`, `round`, `precision`, `split_k`,
        `deadline_ms` and `once`.
        """
        return self._session.runner.call(self._product_job(a, b, out, keep, options))

    def submit(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        keep: bool | str = False,
        top_k: int | None = None,
        **options: Unpack[Options],
    ) -> Future[Any]:
        """Start a matmul and return at once. Leave its arrays alone until the future is done."""
        job = self._product_job(a, b, out, keep, {**options, "top_k": top_k})
        return self._session.runner.submit(job)

    def conv2d(
        self,
        x: Any,
        w: Any,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        out: Any = None,
        keep: bool | str = False,
        top_k: int | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Cross-correlate images [n, h, w, c] with filters [k, r, s, c], giving [n, p, q, k].

        `stride`, `padding` and `dilation` are each one number or (down, across). The other keywords
        and the result are those of matmul, less `select`.
        """
        geometry = {"stride": stride, "padding": padding, "dilation": dilation}
        job = self._product_job(x, w, out, keep, {**options, "top_k": top_k}, **geometry)
        return self._session.runner.call(job)

    def factor(self, a: Any, *, positive: bool = False) -> Factorization:
        """Factor a square matrix for solve(), and keep the factors resident.

        With `positive` it is Hermitian and positive definite, and only its lower triangle is read.
        """
        check_owner(self, {"a": a})
        inputs = Inputs()
        matrix = inputs.add(a, "a")
        check_system(matrix)
        like = Source(matrix.shape, solving_dtype(matrix), from_torch=is_from_torch(a))
        target = self._new_tensor(like, None)

        def work(exchange: Exchange) -> Factorization:
            inputs.refresh()
            return factor(exchange, matrix, positive, target)

        return self._call(work, inputs.reads, footprint(target))

    def solve(self, a: Any, b: Any, *, positive: bool = False) -> Result:
        """The x for which a @ x is `b`, a vector or a matrix. `a` may come from factor()."""
        kept = a if isinstance(a, Factorization) else None
        given = kept.factors if kept else a
        check_owner(self, {"a": given, "b": b})
        inputs = Inputs()
        matrix, sides = inputs.add(given, "a"), inputs.add(b, "b")
        check_system(matrix, sides)

        def work(exchange: Exchange) -> Result:
            inputs.refresh()
            if kept:
                return solve(exchange, kept, sides)
            source = Source(matrix.shape, solving_dtype(matrix, sides), exchange.new_scratch())
            return solve(exchange, factor(exchange, matrix, positive, Tensor(self, source)), sides)

        return as_result(self._call(work, inputs.reads), given, b)

    def batch(self) -> Batch:
        """An empty list of steps, which run back to back in one request."""
        return Batch(self, self._session)

    def _product_job(
        self, a: Any, b: Any, out: Any, keep: bool | str, given: Mapping[str, Any], **geometry: Any
    ) -> Job:
        check_owner(self, {**given, **dict(zip("xw" if geometry else "ab", (a, b))), "out": out})
        call = Matmul(a, b, out, keep, given, geometry)
        target = self._new_tensor(call.result, call.name) if call.keeps else call.out

        def work(exchange: Exchange) -> Any:
            product = call.product()
            if call.ranks:
                return tuple(as_result(x, a, b) for x in to_best(exchange, product, call.dtype))
            if isinstance(target, Tensor):
                to_resident(exchange, product, target, call.once)
                return target
            result = to_array(exchange, product, call.dtype, target)
            return as_result(result, a, b) if out is None else out

        writes = [] if target is None else footprint(target)
        return new_job(self._session, work, call.inputs.reads, writes)

    def _new_tensor(self, like: Source, name: str | None) -> Tensor:
        return Tensor(self, new_source(self._session, like, name))

    def put(
        self, array: Any, name: str | Tensor | None = None, *, once: str | bytes | None = None
    ) -> Tensor:
        """Make a copy resident. Without a name it is freed when it is collected, or at close().

        `array` may be a BlockScaled. In place of a name, a resident Tensor or rows of one are
        overwritten, all at once.
        """
        check_owner(self, {"tensor": array, "name": name})
        inputs = Inputs()
        value = inputs.add_to_put(array)
        if once is not None and name is None:
            raise InvalidError("it is for a tensor that has a name", "once")
        if isinstance(name, Tensor):
            check_writable(name, "name")
            target = name
        else:
            target = self._new_tensor(source_like(value, is_from_torch(array)), name)

        def work(exchange: Exchange) -> None:
            inputs.refresh()
            put(exchange, _conform(value, target) if target is name else value, target, once)

        self._call(work, inputs.reads, footprint(target))
        return target

    def append(self, tensor: Tensor | str, rows: Any, *, once: str | bytes | None = None) -> Tensor:
        """Add rows along the first axis of a resident tensor, and return all that it then has.

        Older handles go on standing for the rows that they had. A name without a tensor gets one.
        A Tensor's type converts the rows, as in an assignment.
        """
        check_owner(self, {"name": tensor, "tensor": rows})
        if isinstance(tensor, Tensor) and not is_whole(tensor):
            raise InvalidError("a view or a random tensor cannot grow", "name")
        name = str(tensor.name) if isinstance(tensor, Tensor) else tensor
        inputs = Inputs()
        value = inputs.add(rows, "tensor")

        def work(exchange: Exchange) -> Tensor:
            inputs.refresh()
            if not isinstance(tensor, Tensor):
                return self._described(append(exchange, value, name, once), is_from_torch(rows))
            source = source_of(tensor)
            typed = _conform(value, Tensor(self, Source(value.shape, source.dtype)))
            shape = tuple(append(exchange, typed, name, once)["tensor"]["shape"])
            return Tensor(self, replace(source, shape=shape, origin=source.origin or source))

        return self._call(work, inputs.reads, [name])

    def get(self, tensor: Tensor | str, *, part: Part | None = None) -> Result:
        """The values of a tensor or name. With `part`, that array of a block-scaled tensor."""
        check_owner(self, {"tensor": tensor})
        if part is not None:
            if isinstance(tensor, Tensor) and not is_whole(tensor):
                raise InvalidError("a view or a random tensor has no parts", "part")
            whole = tensor if isinstance(tensor, Tensor) else self.tensor(tensor)
            return as_result(self._call(lambda x: get_part(x, whole, part), [whole.name]), whole)
        if isinstance(tensor, Tensor):
            return as_result(self._call(lambda x: get(x, tensor), footprint(tensor)), tensor)

        def work(exchange: Exchange) -> Result:
            found = self._described(exchange.call({"op": "describe", "name": tensor}))
            with contextlib.suppress(InvalidError):  # The name has another shape or type by now.
                return get(exchange, found)
            return get(exchange, self._described(put_scratch(exchange, {"name": tensor})))

        return self._call(work, [tensor])

    def tensor(self, name: str) -> Tensor:
        """The resident tensor with that name."""
        request = {"op": "describe", "name": name}
        return self._described(self._call(lambda exchange: exchange.call(request), [name]))

    def _described(self, reply: Message, from_torch: bool = False) -> Tensor:
        source = replace(source_in(reply), from_torch=from_torch)
        return self._new_tensor(source, source.name)

    def names(self) -> list[str]:
        """The names of all resident tensors."""
        return sorted(entry["name"] for entry in self._ask("list")["tensors"])

    def free(self, tensor: Tensor | str) -> None:
        """Free a resident tensor now."""
        check_owner(self, {"tensor": tensor})
        if isinstance(tensor, Tensor) and not is_whole(tensor):
            raise InvalidError("a view or a random tensor cannot be freed", "tensor")
        name = tensor.name if isinstance(tensor, Tensor) else tensor
        self._call(lambda exchange: exchange.call({"op": "free", "name": name}), writes=[name])

    def save(self) -> None:
        """Return once the named tensors, as finished calls left them, are on the daemon's disk."""
        self._ask("save")

    def random(
        self,
        shape: int | Sequence[int],
        dtype: Any = "float32",
        *,
        seed: int,
        dist: Literal["uniform", "gaussian"] = "uniform",
        min: float | None = None,
        max: float | None = None,
        mean: float | None = None,
        stddev: float | None = None,
        int_scale: int | None = None,
    ) -> Tensor:
        """A tensor that the daemon generates from `seed` wherever it is used."""
        sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if any(size < 0 for size in sizes):
            raise InvalidError(f"{sizes} has a negative size", "shape")
        dtype = to_dtype(dtype, "dtype")
        if is_wide(dtype):
            raise UnsupportedError(f"a random tensor cannot be {dtype.name}", "dtype")
        bounds = {"min": min, "max": max, "mean": mean, "stddev": stddev}
        random: dict[str, Any] = {key: float(x) for key, x in bounds.items() if x is not None}
        random.update(seed=operator.index(seed), dist=dist, int_scale=int_scale)
        return Tensor(self, Source(sizes, dtype, random=random))

    def info(self) -> dict[str, Any]:
        """The daemon's version, back end, devices, features and limits."""
        return self._ask("hello")

    def stats(self) -> dict[str, Any]:
        """The daemon's counters."""
        return self._ask("stats")

    def _ask(self, op: str) -> dict[str, Any]:
        reply = self._call(lambda exchange: exchange.call({"op": op}))
        del reply["ok"]
        return reply

    def _call(
        self,
        work: Callable[[Exchange], T],
        reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (),
    ) -> T:
        return cast(T, self._session.runner.call(new_job(self._session, work, reads, writes)))
