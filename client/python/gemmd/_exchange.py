"""One job's requests, with their arrays moved through shared memory or the socket."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

import numpy as np

from ._arrays import Array, DType, bytes_of, carrier, copy, wire_name
from ._connection import BULK_BYTES, Message
from ._errors import Error, InvalidError, TooLargeError, UnauthenticatedError, UnsupportedError
from ._regions import Region
from ._runner import Job
from ._session import Session
from ._tensor import Source

_ALIGNMENT = 256
_SHARE_FROM_BYTES = 1 << 17
# Room in a region for aligning the tensors of one request.
_PADDING_BYTES = 16 * _ALIGNMENT


@dataclass
class Upload:
    """An array in a request, and the type in which to send it."""

    array: Array
    dtype: DType
    nibbles: int | None = None  # If ARRAY is the bytes of u4, the length of a row.
    scaling: Message = field(default_factory=dict)  # `block`, and the other parts as Uploads.

    @property
    def nbytes(self) -> int:
        parts = sum(part.nbytes for part in self.scaling.values() if isinstance(part, Upload))
        return self.array.size * self.dtype.itemsize + parts

    def header(self) -> Message:
        if self.nibbles is None:
            return {"dtype": wire_name(self.dtype), "shape": self.array.shape}
        return {"dtype": "u4", "shape": (*self.array.shape[:-1], self.nibbles)}


def carried_bytes(array: Array) -> int:
    return array.size * carrier(array.dtype).itemsize


@dataclass
class Step:
    """A request, whose values may be Uploads, and the arrays for its reply's KEY and indices."""

    request: Message
    target: Array | None = None
    key: str = ""
    indices: Array | None = None

    def sent_bytes(self) -> int:
        return sum(value.nbytes for value in self.request.values() if isinstance(value, Upload))

    def result_bytes(self) -> int:
        return sum(carried_bytes(x) for x in (self.target, self.indices) if x is not None)


def store(target: Array, result: Array) -> None:
    """Copy a result from its carrier, unless the target's integers cannot hold it."""
    if target.dtype.kind in "iu" and target.dtype != result.dtype and result.size:
        limits = np.iinfo(target.dtype)
        if result.min() < limits.min or result.max() > limits.max:
            raise UnsupportedError(f"the result overflows {target.dtype.name}", "dtype")
        if result.dtype.kind == "f" and (result != np.rint(result)).any():
            raise UnsupportedError(
                f"the result is not {target.dtype.name}: a name was rebound; use tensor(name)",
                "dtype",
            )
    copy(target, result)


def convert(array: Array, dtype: DType) -> Array:
    """ARRAY as DTYPE, by way of store()."""
    if array.dtype == dtype:
        return array
    store(result := np.empty(array.shape, dtype), array)
    return result


class _Stage:
    """Lays arrays out one after another in a region, or without one in the message."""

    def __init__(self, region: Region | None) -> None:
        self._region = region
        self._offset = 0

    def reserve(self, shape: tuple[int, ...], dtype: DType) -> tuple[Array, Message]:
        if not self._region:
            return np.empty(shape, dtype), {}
        array: Array = np.ndarray(shape, dtype, self._region.memory, self._offset)
        place = {"region": self._region.ident, "offset": self._offset}
        self._offset += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        return array, place

    def describe(self, upload: Upload) -> Message:
        array, tensor = upload.array, {**upload.header(), **self._described(upload.scaling)}
        plain = upload.nibbles is None and not upload.scaling
        if plain and array.ndim > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1]):
            array = array.swapaxes(-1, -2)  # The daemon transposes faster than NumPy does.
            tensor.update(shape=array.shape, transpose=True)
        place: Message = {}
        if self._region or not array.flags.c_contiguous or array.dtype != upload.dtype:
            packed, place = self.reserve(array.shape, upload.dtype)
            copy(packed, array)
            array = packed
        return {**tensor, **(place or {"data": bytes_of(array)})}

    def _described(self, message: Message) -> Message:
        return {k: self.describe(v) if isinstance(v, Upload) else v for k, v in message.items()}

    def lay_out(self, step: Step) -> tuple[Message, Array | None]:
        """STEP's request as it is sent, and the place of its result if that is in the region."""
        request = self._described(step.request)
        if step.target is None:
            return request, None
        dtype = carrier(step.target.dtype)
        result, place = self.reserve(step.target.shape, dtype) if self._region else (None, {})
        out = request.get("out") or {"dtype": wire_name(dtype), "shape": step.target.shape}
        request["out"] = {**out, **place}
        return request, result


def _replied(tensor: Message, like: Array) -> Array:
    return np.frombuffer(tensor["data"], carrier(like.dtype)).reshape(like.shape)


class Exchange:
    """Stays with one connection, so that nothing is repeated or resumed on another.

    A job's one write to a name or an array of the caller's comes after every check for
    cancellation, so a job that raises CancelledError has not made it.
    """

    def __init__(self, session: Session, job: Job) -> None:
        self.session = session
        self.link = session.link()
        self.snapshots: dict[str, Source] = {}  # By the name of the original.
        self.scratch: set[str] = set()
        self._writes = job.writes
        self._cancellation = job.cancellation

    def new_scratch(self) -> str:
        """A name that is free again when the job ends."""
        name = self.session.new_name()
        self.scratch.add(name)
        return name

    def free_scratch(self, names: Iterable[str]) -> None:
        for name in list(names):
            self.scratch.remove(name)
            try:
                self.session.free(self.link, name)
            except Error:
                self.session.release(name)

    def fits(self, sent_bytes: int, result_bytes: int) -> bool:
        """Whether one request can carry that much, by whichever way it comes to travel."""
        room = self.link.regions.limit_bytes - _PADDING_BYTES
        if room >= 8 * _SHARE_FROM_BYTES and sent_bytes + result_bytes > room:
            return False
        return sent_bytes <= self.link.send_bytes and result_bytes <= self.link.reply_bytes

    def call(self, request: Message, target: Array | None = None, key: str = "") -> Message:
        """Send REQUEST, whose values may be Uploads. The result under KEY goes to TARGET."""
        return self.call_step(Step(request, target, key))

    def call_step(self, step: Step) -> Message:
        with self._stage([step]) as stage:
            request, result = stage.lay_out(step)
            sink = self._sink(step) if result is None else None
            reply = self._request(request, None if sink is None else bytes_of(sink))
            if step.target is not None:
                self._cancellation.check()
            self._unpack(step, reply, result if sink is None else sink)
            return reply

    def call_batch(self, steps: list[Step], envelope: Message) -> list[Message]:
        """Send STEPS as one request, which also has the keys of ENVELOPE. Returns their replies."""
        sent, results = sum(map(Step.sent_bytes, steps)), sum(map(Step.result_bytes, steps))
        if not self.fits(sent, results):
            raise TooLargeError(
                f"a batch is one request, which cannot carry {sent} bytes in and {results} out: "
                "put large operands first, and keep large results"
            )
        with self._stage(steps) as stage:
            requests, places = zip(*map(stage.lay_out, steps))
            reply = self._request({"op": "batch", **envelope, "requests": list(requests)}, None)
            replies: list[Message] = reply["replies"]
            for step, answer, place in zip(steps, replies, places):
                self._unpack(step, answer, place)
            return replies

    def call_as_one(self, steps: list[Step], once: object = None) -> Message:
        """Send the STEPS of what the caller sees as one operation. Returns the last reply."""
        if len(steps) == 1:
            return self.call({**steps[0].request, "once": once})
        timed = next((step for step in steps if "deadline_ms" in step.request), steps[0])
        envelope = {"once": once, "deadline_ms": timed.request.pop("deadline_ms", None)}
        try:
            return self.call_batch(steps, envelope)[-1]
        except Error as error:
            error.index = None
            raise

    @contextlib.contextmanager
    def _stage(self, steps: list[Step]) -> Iterator[_Stage]:
        self._cancellation.check()
        size = sum(step.sent_bytes() + step.result_bytes() for step in steps)
        if size < _SHARE_FROM_BYTES:
            yield _Stage(None)
            return
        size += len(steps) * _PADDING_BYTES
        with self.link.regions.borrow(size, self._cancellation) as region:
            yield _Stage(region)

    def _sink(self, step: Step) -> Array | None:
        """Where to read a large result straight from the socket, if it is all that comes."""
        target = step.target
        if target is None or step.indices is not None or carried_bytes(target) < BULK_BYTES:
            return None
        dtype = carrier(target.dtype)
        # An array of the caller's must not change once the caller has stopped waiting.
        direct = not self._writes and target.flags.carray and target.dtype == dtype
        return target if direct else np.empty(target.shape, dtype)

    def _unpack(self, step: Step, reply: Message, result: Array | None) -> None:
        """Fill STEP's arrays, from RESULT if the values are not in REPLY."""
        if step.target is not None and result is not step.target:
            values = _replied(reply[step.key], step.target) if result is None else result
            store(step.target, values)
        if step.indices is not None:
            store(step.indices, _replied(reply["indices"], step.indices))

    def deliver(self, target: Array, result: Array) -> None:
        self._cancellation.check()
        store(target, result)

    def _request(self, request: Message, sink: memoryview | None) -> Message:
        self._cancellation.check()
        try:
            return self.link.connection.request(request, sink, cancellation=self._cancellation)
        except UnauthenticatedError as error:
            self.link.connection.close(error)  # The next connection reads the token again.
            raise


def new_job(
    session: Session,
    work: Callable[[Exchange], Any],
    reads: Iterable[Hashable] = (),
    writes: Iterable[Hashable] = (),
) -> Job:
    if session.runner.stopping:
        raise InvalidError("the client is closed")

    def run(job: Job) -> Any:
        exchange = Exchange(session, job)
        try:
            return work(exchange)
        finally:
            exchange.free_scratch(exchange.scratch)

    return Job(run, reads, writes)
