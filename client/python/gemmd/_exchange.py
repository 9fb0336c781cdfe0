"""One job's requests, with their arrays moved through shared memory or the socket."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

import numpy as np

from ._arrays import Array, DType, bytes_of, carrier, copy, wire_name
from ._connection import BULK_BYTES, Message
from ._errors import UnauthenticatedError, UnsupportedError
from ._regions import Region
from ._runner import Job
from ._session import Session

_ALIGNMENT = 256
_SHARE_FROM_BYTES = 1 << 17
# Room in a region for aligning the tensors of one request.
_PADDING_BYTES = 16 * _ALIGNMENT


@dataclass
class Upload:
    """An array in a request, and the type in which to send it."""

    array: Array
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.array.size * self.dtype.itemsize


def carried_bytes(array: Array) -> int:
    return array.size * carrier(array.dtype).itemsize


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
        array = upload.array
        tensor: Message = {"dtype": wire_name(upload.dtype)}
        if array.ndim > 1 and 0 < abs(array.strides[-2]) < abs(array.strides[-1]):
            array = array.swapaxes(-1, -2)  # The daemon transposes faster than NumPy does.
            tensor["transpose"] = True
        tensor["shape"] = array.shape
        place: Message = {}
        if self._region or not array.flags.c_contiguous or array.dtype != upload.dtype:
            packed, place = self.reserve(array.shape, upload.dtype)
            copy(packed, array)
            array = packed
        return {**tensor, **(place or {"data": bytes_of(array)})}


class Exchange:
    """Stays with one connection, so that nothing is repeated or resumed on another."""

    def __init__(self, session: Session, job: Job) -> None:
        self.session = session
        self.link = session.link()
        self._job = job

    def fits(self, sent_bytes: int, result_bytes: int) -> bool:
        """Whether one request can carry that much, by whichever way it comes to travel."""
        room = self.link.regions.limit_bytes - _PADDING_BYTES
        if room >= 8 * _SHARE_FROM_BYTES and sent_bytes + result_bytes > room:
            return False
        return sent_bytes <= self.link.send_bytes and result_bytes <= self.link.reply_bytes

    def call(self, request: Message, target: Array | None = None, key: str = "") -> Message:
        """Send REQUEST, whose values may be Uploads. The result under KEY goes to TARGET."""
        self._job.check()
        uploads = {name: value for name, value in request.items() if isinstance(value, Upload)}
        size = sum(upload.nbytes for upload in uploads.values())
        size += 0 if target is None else carried_bytes(target)
        with contextlib.ExitStack() as leases:
            region = None
            if size >= _SHARE_FROM_BYTES:
                region = leases.enter_context(self.link.regions.lease(size + _PADDING_BYTES))
            stage = _Stage(region)
            request = {**request, **{name: stage.describe(up) for name, up in uploads.items()}}
            if target is None:
                return self._request(request, None)
            return self._receive(request, stage, target, key)

    def _receive(self, request: Message, stage: _Stage, target: Array, key: str) -> Message:
        dtype = carrier(target.dtype)
        result, place = stage.reserve(target.shape, dtype)
        request["out"] = {"dtype": wire_name(dtype), "shape": target.shape, **place}
        on_socket = not place and result.nbytes >= BULK_BYTES
        # An array of the caller's must not change once the caller has stopped waiting.
        if on_socket and not self._job.writes and target.flags.carray and target.dtype == dtype:
            result = target
        reply = self._request(request, bytes_of(result) if on_socket else None)
        if not place and not on_socket:
            result = np.frombuffer(reply[key]["data"], dtype).reshape(target.shape)
        if result is not target:
            self.deliver(target, result)
        return reply

    def deliver(self, target: Array, result: Array) -> None:
        self._job.check()
        store(target, result)

    def _request(self, request: Message, sink: memoryview | None) -> Message:
        self._job.check()
        try:
            return self.link.connection.request(request, sink)
        except UnauthenticatedError as error:
            self.link.connection.close(error)  # The next connection reads the token again.
            raise
