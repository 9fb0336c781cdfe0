"""An exception class for each of the protocol's error codes, and for the client's own failures."""

from __future__ import annotations

import concurrent.futures
from typing import Any


class Error(Exception):
    """Any failure. `code` is the protocol's name for it, and `field` the value at fault or None.

    `index` counts from 0 to the step of a batch that failed, and is otherwise None.
    """

    code = "error"
    index: int | None = None

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field

    def __str__(self) -> str:
        text = f"{self.field}: {self.args[0]}" if self.field else str(self.args[0])
        return text if self.index is None else f"step {self.index}: {text}"


class InvalidError(Error, ValueError):
    """The request is malformed or contradicts itself."""

    code = "invalid"


class UnsupportedError(Error):
    """The request is well formed, but cannot be done, or not exactly."""

    code = "unsupported"


class NotFoundError(Error, LookupError):
    """No resident tensor has that name."""

    code = "not_found"


class ConflictError(Error):
    """A resident tensor does not have the version that the request demands. Nothing was done."""

    code = "conflict"


class TooLargeError(Error):
    """The request is past one of the daemon's limits."""

    code = "too_large"


class NoMemoryError(Error):
    """The daemon's memory or a quota is used up. That may pass."""

    code = "no_memory"


class BusyError(Error):
    """Nothing was done, for want of room. Try again later."""

    code = "busy"


class DeadlineError(Error):
    """`deadline_ms` passed before the work was done."""

    code = "deadline"


class CancelledError(Error, concurrent.futures.CancelledError):
    """The call was stopped, and has written no name and no `out`."""

    code = "cancelled"


class UnauthenticatedError(Error):
    """The token is missing, wrong or revoked."""

    code = "unauthenticated"


class DeviceLostError(Error):
    """The GPU has failed, and the daemon exits."""

    code = "device_lost"


class InternalError(Error):
    """A fault in the daemon."""

    code = "internal"


class ConnectError(Error, ConnectionError):
    """No daemon could be reached, so nothing was sent."""

    code = "connect"


class DisconnectedError(Error, ConnectionError):
    """The connection broke. The request may or may not have run."""

    code = "disconnected"


class TimedOutError(Error, TimeoutError):
    """No reply came within the client's timeout. The request may or may not have run."""

    code = "timeout"


class ProtocolError(Error):
    """The peer does not speak gemmd's protocol."""

    code = "protocol"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_reply(report: dict[str, Any]) -> Error:
    """The exception for a reply's `error`. A code from a newer daemon gives a plain Error."""
    code = str(report.get("code"))
    error = _BY_CODE.get(code, Error)(str(report.get("message")), report.get("field"))
    error.code, error.index = code, report.get("index")
    return error
