"""Matrix products from NumPy arrays and PyTorch tensors, computed by a gemmd daemon.

    with gemmd.connect() as g:
        d = g.matmul(a, b, bias=v, activation="relu")

The names in __all__ are the whole public interface.
"""

from ._arrays import as_array
from ._batch import Batch
from ._client import Client, connect
from ._errors import (
    BusyError,
    CancelledError,
    ConflictError,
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
from ._matmul import Options, infer
from ._scaled import BlockScaled
from ._solve import Factorization, SingularError
from ._tensor import Tensor

__all__ = [
    "Batch",
    "BlockScaled",
    "BusyError",
    "CancelledError",
    "Client",
    "ConflictError",
    "ConnectError",
    "DeadlineError",
    "DeviceLostError",
    "DisconnectedError",
    "Error",
    "Factorization",
    "InternalError",
    "InvalidError",
    "NoMemoryError",
    "NotFoundError",
    "Options",
    "ProtocolError",
    "SingularError",
    "Tensor",
    "TimedOutError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnsupportedError",
    "as_array",
    "connect",
    "infer",
]

# Tracebacks and pickles then use the public names, and the modules are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
