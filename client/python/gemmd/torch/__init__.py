"""A PyTorch model's weights in the daemon, where any number of processes share one copy.

    model = gemmd.torch.offload(model, client)

_weights says what a model holds, _store finds or puts that in the daemon, and _layers and _gated
compute with it.
"""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Iterable, Iterator
from typing import Any

try:
    import torch
    from torch import nn
    from torch.utils.weak import WeakIdKeyDictionary
except ImportError as error:
    raise ImportError(
        f"gemmd.torch needs PyTorch ({error}): install the client with its extra, "
        "gemmd-client[torch]"
    ) from error

from .._arrays import as_array, to_torch
from .._client import Client
from .._errors import InvalidError
from ._gated import fuse_if_gated
from ._layers import Embedding, Linear, Remote
from ._link import Link
from ._store import fetch, share
from ._weights import Layer, Weight, as_layer, other_weights

__all__ = ["as_tensor", "empty_weights", "offload"]


def as_tensor(value: Any) -> torch.Tensor:
    """The PyTorch tensor for an array, on the same memory, or for a Tensor, which is fetched."""
    return to_torch(as_array(value))


@contextlib.contextmanager
def empty_weights() -> Iterator[None]:
    """Modules built meanwhile, by any thread, have their state_dict on the meta device.

    Unlike under torch.device("meta"), buffers that no checkpoint holds get their values.
    """
    with_buffers: list[nn.Module] = []
    emptied = WeakIdKeyDictionary()  # A parameter that two modules are given stays one.

    def to_meta(_: nn.Module, __: str, given: nn.Parameter) -> nn.Parameter:
        if given.is_meta:
            return given
        return emptied.setdefault(given, nn.Parameter(given.to("meta"), given.requires_grad))

    def note(module: nn.Module, *_: object) -> None:
        with_buffers.append(module)

    hooks = nn.modules.module
    with hooks.register_module_parameter_registration_hook(to_meta):  # noqa: SIM117
        with hooks.register_module_buffer_registration_hook(note):
            yield
    for module in with_buffers:
        for name, buffer in list(module.named_buffers(recurse=False)):
            if name not in module._non_persistent_buffers_set:
                setattr(module, name, buffer.to("meta"))


def offload(model: Any, client: Client, prefix: str = "", *, skip: Iterable[str] = ()) -> Any:
    """Have the daemon run the Linear and Embedding layers of `model`, for inference. Returns it.

    Each weight is resident as `prefix` plus its key in the state_dict. It is put if the daemon
    lacks it, must be equal if both have it, and is taken from the daemon if it is on the meta
    device. Modules whose path matches a pattern in `skip` stay here. An error changes no layer.
    """
    patterns = [skip] if isinstance(skip, str) else list(skip)
    modules = dict(model.named_modules(remove_duplicate=False))
    if any(isinstance(module, Remote) for module in modules.values()):
        raise InvalidError("it is offloaded already", "model")
    layers = dict(_layers_of(modules, patterns))
    others = [
        found
        for path, module in modules.items()
        if path not in layers
        for found in other_weights(path, module)
    ]
    weights = [weight for layer in layers.values() for weight in layer.weights()]
    residents = share(client, prefix, weights + [weight for _, _, weight in others], modules)

    _fill(others, residents)
    link = Link(client)
    for path, layer in layers.items():
        kind = Embedding if layer.looks_up else Linear
        remote = kind(link, path, layer, residents)
        if not path:
            return remote.eval()
        parent, _, name = path.rpartition(".")
        setattr(modules[parent], name, remote)
    model.eval()
    for module in model.modules():
        fuse_if_gated(module)
    return model


def _layers_of(modules: dict[str, nn.Module], skip: list[str]) -> Iterator[tuple[str, Layer]]:
    skipped: tuple[str, ...] = ()
    for pattern in skip:
        matches = [path for path in modules if fnmatch.fnmatchcase(path, pattern)]
        if not matches:
            raise InvalidError(f"no module's path matches {pattern!r}", "skip")
        skipped += tuple(f"{path}." for path in matches)
    for path, module in modules.items():
        # PyTorch's attention multiplies by the weight of its out_proj, and never calls it.
        in_attention = isinstance(modules[path.rpartition(".")[0]], nn.MultiheadAttention)
        if in_attention or f"{path}.".startswith(skipped):
            continue
        if layer := as_layer(path, module):
            yield path, layer


def _fill(others: list[tuple[nn.Module, str, Weight]], residents: dict[str, Any]) -> None:
    """Give values to the tensors that stay in the model, if they are on the meta device."""
    values = {}
    for _, _, weight in others:
        if weight.read is None and id(weight.tensor) not in values:
            empty: Any = weight.tensor
            value = fetch(residents[weight.key], empty)
            is_parameter = isinstance(empty, nn.Parameter)
            values[id(empty)] = nn.Parameter(value, empty.requires_grad) if is_parameter else value
    for module, name, weight in others:
        if weight.read is None:
            setattr(module, name, values[id(weight.tensor)])
