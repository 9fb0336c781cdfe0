"""Finding a model's weights in the daemon, and putting those that it lacks.

Nothing is put until all that the daemon has is known to be this model's, and no name is ever
replaced. Models put their weights in the same order, so of two that race one fails at the first
weight that differs.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .._arrays import Array, as_array, to_torch
from .._client import Client
from .._connection import Message
from .._errors import ConflictError, Error, NotFoundError, UnsupportedError
from .._scaled import BlockScaled
from .._tensor import Tensor
from .._transfer import describe_value, fit, source_in
from ._link import Resident
from ._weights import Weight

_COMPARED_ELEMENTS = 1 << 22


def share(
    client: Client, prefix: str, weights: list[Weight], paths: Iterable[str]
) -> dict[str, Resident]:
    """By key, the tensor in the daemon for each of WEIGHTS but missing biases.

    PATHS are those of the model's modules.
    """
    names, residents = set(client.names()), {}
    unclaimed = names - {prefix + weight.key for weight in weights}
    for name in (f"{prefix}{path}.scales" for path in paths if path):
        if name in unclaimed:
            raise UnsupportedError(
                "AWQ has scaled this module's output, and the model does not: "
                "build it with AWQ's ScaledActivation there",
                name,
            )
    for weight in weights:
        if prefix + weight.key in names:
            residents[weight.key] = _find(client, prefix + weight.key, weight)
    weights = [weight for weight in weights if weight.tensor is not None]
    tied = {id(w.tensor): residents[w.key] for w in weights if w.key in residents}
    for weight in weights:
        if weight.read is None and id(weight.tensor) not in tied:
            raise NotFoundError(
                "it is on the meta device, and not in the daemon: load the model there with "
                "`gemmctl put` if its checkpoint uses the state_dict's names, or offload a copy "
                "that has its weights",
                prefix + weight.key,
            )
    for weight in weights:
        if id(weight.tensor) not in tied:
            tied[id(weight.tensor)] = _put(client, prefix + weight.key, weight)
    return {w.key: residents.get(w.key) or tied[id(w.tensor)] for w in weights}


def fetch(resident: Resident, like: torch.Tensor) -> torch.Tensor:
    return to_torch(np.asarray(resident.tensor)).to(like.dtype).reshape(like.shape)


def _resident(client: Client, reply: Message) -> Resident:
    return Resident(Tensor(client, source_in(reply)), reply["version"])


def _read(name: str, weight: Weight) -> Array | BlockScaled:
    assert weight.read
    try:
        value = weight.read()
        return value if isinstance(value, BlockScaled) else as_array(value)
    except Error as error:
        error.field = name
        raise


def _put(client: Client, name: str, weight: Weight) -> Resident:
    tensor, _ = describe_value(_read(name, weight))
    request = {"op": "put", "name": name, "if_version": 0}
    try:
        reply = client._call(lambda x: x.call({**request, "tensor": fit(x, tensor)}), (), [name])
    except ConflictError:
        return _find(client, name, weight)
    return _resident(client, reply)


def _find(client: Client, name: str, weight: Weight) -> Resident:
    found = _resident(client, client._call(lambda x: x.call({"op": "describe", "name": name})))
    if found.tensor.shape != weight.shape:
        difference = f"has the shape {found.tensor.shape}, not {weight.shape}"
    elif weight.tensor is None and np.asarray(found.tensor).any():
        difference = "is a bias that the layer lacks"
    elif not weight.read and _lacks_scales(found.tensor, weight.tensor):
        difference = f"is {found.tensor.stored_as} without scales"
    elif weight.read and not _holds(client, found.tensor, _read(name, weight)):
        difference = "has other values"
    else:
        return found
    raise ConflictError(
        f"the daemon's tensor {difference}, so it is another model's: give this one its own prefix",
        name,
    )


def _lacks_scales(tensor: Tensor, like: torch.Tensor | None) -> bool:
    return like is not None and like.is_floating_point() and tensor.dtype.itemsize == 1


def _holds(client: Client, tensor: Tensor, value: Array | BlockScaled) -> bool:
    if not isinstance(value, BlockScaled):
        return not tensor.block and _same(tensor, value)
    # A block may reach past the tensor's edge by any amount.
    blocks = (np.minimum(x.block or 0, x.shape).tolist() for x in (tensor, value))
    if tensor.stored_as != value.stored_as or next(blocks) != next(blocks):
        return False
    return all(_same(client.get(tensor, part=key), part) for key, part in value.parts.items())


def _same(theirs: Any, ours: Array) -> bool:
    """Whether the values are equal, in whatever types. Few are widened at a time."""
    step = max(_COMPARED_ELEMENTS // max(ours[:1].size, 1), 1) if ours.ndim else 0
    if step and len(ours) > step:
        parts = (slice(begin, begin + step) for begin in range(0, len(ours), step))
        return all(_same(theirs[part], ours[part]) for part in parts)
    x, y = np.asarray(theirs), ours
    if x.dtype == y.dtype and x.tobytes() == y.tobytes():
        return True
    return np.array_equal(x.astype(complex), y.astype(complex), equal_nan=True)
