"""Matrix products from NumPy arrays, computed by a gemmd daemon.

    with gemmd.connect() as g:
        d = g.matmul(a, b, bias=v, activation="relu")

The names in __all__ are the whole public interface.
"""

from ._batch import Batch
from ._client import Client, connect
from ._errors import (
    BusyError,
    ConnectError,
    DeadlineError,
    DeviceLostError,
    DisconnectedError,
    Error,
    InternalError,
    InvalidError,
    NoMemoryError,
    NotFoundError,
    ProtocolError,
    TimedOutError,
    TooLargeError,
    UnauthenticatedError,
    UnsupportedError,
)
from ._tensor import Tensor

__all__ = [
    "Batch",
    "BusyError",
    "Client",
    "ConnectError",
    "DeadlineError",
    "DeviceLostError",
    "DisconnectedError",
    "Error",
    "InternalError",
    "InvalidError",
    "NoMemoryError",
    "NotFoundError",
    "ProtocolError",
    "Tensor",
    "TimedOutError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnsupportedError",
    "connect",
]

# Tracebacks and pickles then use the public names, and the modules are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
