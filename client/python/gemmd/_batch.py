"""Steps that are recorded in the caller's thread, and sent as one request."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Callable, overload

import numpy as np

from ._arrays import I32, Array, Result
from ._attempt import Attempt, retry
from ._errors import Error, InvalidError, UnsupportedError
from ._evaluate import prove
from ._exchange import Exchange, Step, new_job
from ._matmul import Inputs, Matmul, Options, footprint
from ._promotion import may_overflow
from ._runner import Job
from ._scaled import BlockScaled
from ._session import Session
from ._tensor import (
    Bound,
    Owner,
    Source,
    Tensor,
    Value,
    as_result,
    check_owner,
    is_from_torch,
    is_whole,
    source_of,
)
from ._transfer import describe_value, get_request, new_source, remember, source_like, write_steps

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass
class _Record:
    """A product, or else a value to put, and where its result goes."""

    work: Matmul | Value | BlockScaled
    result: Tensor
    inputs: Inputs
    indices: Source | None = None


def _map_tensors(change: Callable[[Tensor], Any], wanted: Any) -> Any:
    """WANTED with each tensor changed, and tuples for its lists."""
    if isinstance(wanted, Tensor):
        return change(wanted)
    if not isinstance(wanted, (tuple, list)):
        raise InvalidError(f"expected tensors, not {type(wanted).__name__}", "wanted")
    return tuple(_map_tensors(change, item) for item in wanted)


class Batch:
    """Steps that run back to back in one request, made by Client.batch().

    Each step returns a Tensor at once, for later steps and for run(). Nothing is sent, and no array
    is read, until run() or submit(), which may be repeated. Record steps from one thread.
    """

    def __init__(self, client: Owner, session: Session) -> None:
        self._client = client
        self._session = session
        self._records: list[_Record] = []
        self._mark = object()  # Unlike the batch, its tensors can hold this without a cycle.

    @overload
    def matmul(
        self, a: Any, b: Any, *, top_k: int, **options: Unpack[Options]
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def matmul(
        self, a: Any, b: Any, *, keep: bool | str = ..., **options: Unpack[Options]
    ) -> Tensor: ...
    def matmul(self, a: Any, b: Any, *, keep: bool | str = False, **options: Any) -> Any:
        """A step like Client.matmul. Its result ends with the run, unless `keep` is given."""
        self._check_operands({**options, "a": a, "b": b})
        return self._record(Matmul(a, b, None, keep, options))

    def conv2d(
        self,
        x: Any,
        w: Any,
        *,
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        keep: bool | str = False,
        top_k: int | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """A step like Client.conv2d."""
        self._check_operands({**options, "x": x, "w": w})
        geometry = {"stride": stride, "padding": padding, "dilation": dilation}
        return self._record(Matmul(x, w, None, keep, {**options, "top_k": top_k}, geometry))

    def put(self, array: Any, name: str | None = None) -> Tensor:
        """A step that sends an array once for several others. With a name, it stays resident."""
        self._check_operands({"tensor": array})
        if not isinstance(name, (str, type(None))):
            raise InvalidError("a step stores a whole tensor: expected a string", "name")
        inputs = Inputs()
        value = inputs.add_to_put(array)
        source = self._new_source(source_like(value, is_from_torch(array)), name is not None, name)
        self._records.append(_Record(value, Tensor(self._client, source), inputs))
        return self._records[-1].result

    @overload
    def run(self, wanted: Tensor, *, deadline_ms: int | None = ...) -> Result: ...
    @overload
    def run(
        self,
        wanted: Sequence[Any] = ...,
        *,
        deadline_ms: int | None = ...,
        once: str | bytes | None = ...,
    ) -> tuple[Any, ...]: ...
    def run(
        self, wanted: Any = (), *, deadline_ms: int | None = None, once: str | bytes | None = None
    ) -> Any:
        """Run all steps. Returns the array for a tensor, and a tuple for a tuple or list of them.

        A step's failure has that step's `index`, and the steps before it are not undone.
        """
        return self._session.runner.call(self._job(wanted, deadline_ms, once))

    def submit(
        self, wanted: Any = (), *, deadline_ms: int | None = None, once: str | bytes | None = None
    ) -> Future[Any]:
        """Start a run and return at once. Leave its arrays alone until the future is done."""
        return self._session.runner.submit(self._job(wanted, deadline_ms, once))

    def _check_operands(self, arguments: Mapping[str, Any]) -> None:
        check_owner(self._client, arguments, self._mark)
        for field, value in arguments.items():
            if field in ("deadline_ms", "once") and value is not None:
                raise InvalidError("it is for the whole batch: give it to run()", field)
            if isinstance(value, Tensor) and source_of(value).only_in_reply:
                raise InvalidError("the results of top_k can only be fetched", field)

    def _new_source(self, like: Source, keeps: bool, name: str | None = None) -> Source:
        if keeps:
            return new_source(self._session, like, name)
        return replace(like, name=f"${len(self._records)}", batch=self._mark)

    def _record(self, call: Matmul) -> Tensor | tuple[Tensor, Tensor]:
        result = self._new_source(call.result, call.keeps, call.name)
        record = _Record(call, Tensor(self._client, result), call.inputs)
        if call.ranks:
            record.indices = self._new_source(replace(call.result, dtype=I32, bound=Bound()), False)
            result.only_in_reply = record.indices.only_in_reply = True
        self._records.append(record)
        tensor = record.result
        return (tensor, Tensor(self._client, record.indices)) if record.indices else tensor

    def _job(self, wanted: Any, deadline_ms: int | None, once: object) -> Job:
        def check(tensor: Tensor) -> Tensor:
            check_owner(self._client, {"wanted": tensor}, self._mark)
            if source_of(tensor).only_in_reply and not is_whole(tensor):
                raise InvalidError("the results of top_k can only be fetched whole", "wanted")
            tensors.append(tensor)
            return tensor

        def work(exchange: Exchange) -> Any:
            arrays = retry(exchange, lambda attempt: _run(attempt, records, tensors, terms), kept)
            return _map_tensors(lambda tensor: as_result(arrays.pop(0), tensor), wanted)

        tensors: list[Tensor] = []
        # Copies, as the caller may go on to change the lists.
        records, wanted = list(self._records), _map_tensors(check, wanted)
        terms = {"deadline_ms": deadline_ms, "once": once}
        reads = [key for record in records for key in record.inputs.reads] + footprint(*tensors)
        kept = [str(r.result.name) for r in records if source_of(r.result).batch is None]
        return new_job(self._session, work, reads, kept)


def _to_step(attempt: Attempt, record: _Record, in_reply: bool) -> Step:
    work, result = record.work, record.result
    if isinstance(work, Matmul):
        product = work.product()
        for key in product.misread():
            raise UnsupportedError(
                "a step cannot read from the daemon an int32 operand, a matrix beside a vector, "
                "or a select that is not int32",
                product.field(key),
            )
        product, bound = prove(attempt, product, result.dtype)
        if may_overflow(result.dtype, bound):  # Between steps the client can check nothing.
            attempt.demand_measuring()
            raise UnsupportedError(
                f"the result could overflow {result.dtype.name}: ask for int64 or float64", "dtype"
            )
        request = product.request()
    else:
        record.inputs.refresh()
        tensor, bound = describe_value(
            attempt.read(work, True) if isinstance(work, Tensor) else work
        )
        request, in_reply = {"op": "put", "tensor": tensor}, False
    attempt.written[str(result.name)] = bound
    if not in_reply and not record.indices:
        return write_steps(attempt.exchange, request, result)[0]
    indices = np.empty(result.shape, I32) if record.indices else None
    return Step(request, np.empty(result.shape, result.dtype), "d", indices)


def _plan(
    attempt: Attempt, records: list[_Record], wanted: list[Tensor]
) -> tuple[list[Step], list[Array]]:
    """The steps to send, and the arrays that they fill: one for each of WANTED.

    A result that nothing else needs comes in its own step's reply, and others by a get at the end.
    """
    uses = collections.Counter(key for record in records for key in record.inputs.reads)
    uses.update(tensor.name for tensor in wanted)
    whole = {source_of(tensor) for tensor in wanted if is_whole(tensor)}
    steps: list[Step] = []
    replied: dict[Source | None, Array | None] = {}
    for index, record in enumerate(records):
        result = source_of(record.result)
        in_reply = result.batch is not None and result in whole and uses[result.name] == 1
        try:
            step = _to_step(attempt, record, in_reply)
        except Error as error:
            error.index = index
            raise
        steps.append(step)
        replied.update({result: step.target, record.indices: step.indices})
    arrays = []
    for tensor in wanted:
        array = replied.get(source_of(tensor))
        if array is None:
            array = np.empty(tensor.shape, tensor.dtype)
            steps.append(Step(get_request(attempt.read(tensor, False)), array, "tensor"))
        arrays.append(array)
    return steps, arrays


def _run(
    attempt: Attempt, records: list[_Record], wanted: list[Tensor], envelope: dict[str, Any]
) -> list[Array]:
    steps, arrays = _plan(attempt, records, wanted)
    try:
        replies = attempt.exchange.call_batch(steps, envelope) if steps else []
    except Error as error:
        if (error.index or 0) >= len(records):
            error.index = None
        raise
    for record, reply in zip(records, replies):
        # Every reply has the last version of its name. A repeat stored nothing.
        last = attempt.written[str(record.result.name)]
        remember(record.result, reply, last if envelope["once"] is None else None)
    return arrays
