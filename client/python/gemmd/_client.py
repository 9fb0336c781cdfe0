"""The public operations. Each checks its arguments and hands the work to the session's threads."""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Callable, Literal, TypeVar, cast, overload

from . import _transfer
from ._arrays import Array, from_wire, is_wide, to_dtype
from ._batch import Batch
from ._conv import to_geometry
from ._errors import InvalidError, NotFoundError, UnsupportedError
from ._exchange import Exchange
from ._matmul import Matmul, Options, identity, to_value
from ._runner import Job
from ._session import Session, Settings
from ._tensor import Source, Tensor, check_owner, is_whole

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
    client keeps on an ipc:// connection, and 0 turns that off.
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


def _let_go(session: Session) -> None:
    session.runner.stop(0)


class Client:
    """A connection to a daemon, made by connect(). Threads and forked processes may share it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        weakref.finalize(self, _let_go, session)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After Ctrl-C the work in flight is not worth a long wait.
        self._session.runner.stop(1 if kind is KeyboardInterrupt else None)

    def close(self) -> None:
        """Wait for the work submitted, free the unnamed resident tensors and disconnect."""
        self._session.runner.stop(None)

    @overload
    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out: None = ...,
        keep: Literal[False] = ...,
        **options: Unpack[Options],
    ) -> Array: ...
    @overload
    def matmul(
        self, a: Any, b: Any, *, keep: Literal[True] | str, **options: Unpack[Options]
    ) -> Tensor: ...
    @overload
    def matmul(self, a: Any, b: Any, *, out: T, **options: Unpack[Options]) -> T: ...
    @overload
    def matmul(
        self, a: Any, b: Any, *, top_k: int, **options: Unpack[Options]
    ) -> tuple[Array, Array]: ...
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

        The result is a new array, unless it goes to `out`, an array or a resident Tensor, or stays
        resident because `keep` is True or a name. With `top_k` it is a pair: that many of each
        row's largest values, descending, and their indices. The other keywords are `dtype`,
        `threshold`, `round`, `precision`, `split_k`, `deadline_ms` and `once`.
        """
        return self._session.runner.call(self._matmul_job(a, b, out, keep, options))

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
        return self._start(self._matmul_job(a, b, out, keep, {**options, "top_k": top_k}))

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
        and the result are those of matmul.
        """
        check_owner(self, {**options, "x": x, "w": w, "out": out})
        geometry = to_geometry(stride=stride, padding=padding, dilation=dilation)
        call = Matmul(x, w, out, keep, {**options, "top_k": top_k}, geometry)
        return self._session.runner.call(self._product_job(call, out))

    def batch(self) -> Batch:
        """An empty list of steps, which run back to back in one request."""
        return Batch(self)

    def _start(self, job: Job) -> Future[Any]:
        future = job.future = Future()
        self._session.runner.post(job)
        return future

    def _matmul_job(
        self, a: Any, b: Any, out: Any, keep: bool | str, options: Mapping[str, Any]
    ) -> Job:
        check_owner(self, {**options, "a": a, "b": b, "out": out})
        return self._product_job(Matmul(a, b, out, keep, options), out)

    def _product_job(self, call: Matmul, out: Any) -> Job:
        def work(exchange: Exchange) -> Any:
            if call.ranks:
                return call.to_best(exchange)
            result = (
                Tensor(self, call.to_resident(exchange)) if call.keeps else call.to_array(exchange)
            )
            return result if out is None else out

        return self._job(work, call.reads, call.writes)

    def put(
        self, array: Any, name: str | None = None, *, once: str | bytes | None = None
    ) -> Tensor:
        """Make a copy resident. Without a name it is freed when it is collected, or at close()."""
        check_owner(self, {"tensor": array})
        value = to_value(array, "tensor")
        if once is not None and name is None:
            raise InvalidError("it is for a tensor that has a name", "once")
        source = self._call(
            lambda exchange: _transfer.put(exchange, value, name, once),
            reads=[identity(value)],
            writes=[] if name is None else [name],
        )
        return Tensor(self, source)

    def get(self, tensor: Tensor | str) -> Array:
        """The values of a tensor, or of the resident tensor with that name."""
        check_owner(self, {"tensor": tensor})
        found = tensor if isinstance(tensor, Tensor) else self.tensor(tensor)
        return self._call(lambda exchange: _transfer.get(exchange, found), reads=[found.name])

    def tensor(self, name: str) -> Tensor:
        """The resident tensor with that name."""
        for entry in self._ask("list", reads=[name])["tensors"]:
            if entry["name"] == name:
                return self._listed(entry)
        raise NotFoundError(f"no resident tensor is named {name!r}", "name")

    def names(self) -> list[str]:
        """The names of all resident tensors."""
        return sorted(entry["name"] for entry in self._ask("list")["tensors"])

    def _listed(self, entry: dict[str, Any]) -> Tensor:
        dtype = from_wire(entry["dtype"])
        return Tensor(self, Source(tuple(entry["shape"]), dtype, entry["name"]))

    def free(self, tensor: Tensor | str) -> None:
        """Free a resident tensor now."""
        check_owner(self, {"tensor": tensor})
        if isinstance(tensor, Tensor) and not is_whole(tensor):
            raise InvalidError("a view or a random tensor cannot be freed", "tensor")
        name = tensor.name if isinstance(tensor, Tensor) else tensor
        self._call(lambda exchange: exchange.call({"op": "free", "name": name}), writes=[name])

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

    def _ask(self, op: str, reads: Iterable[Hashable] = ()) -> dict[str, Any]:
        reply = self._call(lambda exchange: exchange.call({"op": op}), reads)
        del reply["ok"]
        return reply

    def _job(
        self, work: Callable[[Exchange], Any], reads: Iterable[Hashable], writes: Iterable[Hashable]
    ) -> Job:
        if self._session.runner.stopping:
            raise InvalidError("the client is closed")
        return Job(lambda job: work(Exchange(self._session, job)), reads, writes)

    def _call(
        self,
        work: Callable[[Exchange], T],
        reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (),
    ) -> T:
        return cast(T, self._session.runner.call(self._job(work, reads, writes)))
