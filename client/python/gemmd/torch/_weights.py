"""What a model holds: the layers that the daemon can run, and each weight under its key."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Callable

import torch
from torch import nn

from .._errors import InvalidError, UnsupportedError
from ._quantized import read_fp8, read_packed

_MAX_AXES = 4


@dataclass(eq=False)
class Weight:
    key: str  # In the state_dict, but `weight` for all the tensors of a quantised layer.
    tensor: torch.Tensor | None  # Weights that have the same one are tied. None: a missing bias.
    shape: tuple[int, ...]
    read: Callable[[], Any] | None  # Gives what to put. None on the meta device.


@dataclass
class Layer:
    weight: Weight
    bias: Weight | None
    like: torch.Tensor  # It has the layer's floating type, and may require a gradient.
    looks_up: bool = False
    inputs_first: bool = False  # The weight is [in, out].

    def weights(self) -> list[Weight]:
        return [self.weight, self.bias] if self.bias else [self.weight]


def _key(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _plain(key: str, tensor: torch.Tensor) -> Weight:
    if nn.parameter.is_lazy(tensor):
        raise InvalidError("it is lazy: run the model once first", key)
    if tensor.device.type not in ("cpu", "meta"):
        raise UnsupportedError(f"it is on {tensor.device}: call .cpu() on the model first", key)
    shape = tuple(tensor.shape) if tensor.ndim <= _MAX_AXES else (tensor.numel(),)
    return Weight(key, tensor, shape, None if tensor.is_meta else lambda: tensor.reshape(shape))


def is_customised(module: nn.Module) -> bool:
    """Whether calling MODULE runs more than its class's forward."""
    return bool(module._forward_hooks or module._forward_pre_hooks) or "forward" in vars(module)


def as_layer(path: str, module: nn.Module) -> Layer | None:
    """MODULE as a layer that the daemon can run. A quantised one that it cannot is an error."""
    if is_customised(module) or nn.utils.parametrize.is_parametrized(module):
        return None
    key, forward = _key(path, "weight"), type(module).forward
    if forward is nn.Embedding.forward and module.max_norm is None:
        return Layer(_plain(key, module.weight), None, module.weight, looks_up=True)
    inputs_first = type(module).__name__ == "Conv1D" and hasattr(module, "nf")  # As in GPT-2.
    packed = hasattr(module, "qweight")
    if packed or getattr(module, "weight_scale_inv", None) is not None:
        stored, like, shape, read = (read_packed if packed else read_fp8)(path, module)
        weight = Weight(key, stored, shape, None if stored.is_meta else read)
    elif forward is nn.Linear.forward or inputs_first:
        weight, like = _plain(key, module.weight), module.weight
    else:
        return None
    key, bias = _key(path, "bias"), getattr(module, "bias", None)
    missing = Weight(key, None, (weight.shape[inputs_first],), None)
    return Layer(weight, missing if bias is None else _plain(key, bias), like, False, inputs_first)


def other_weights(path: str, module: nn.Module) -> Iterator[tuple[nn.Module, str, Weight]]:
    """MODULE's own part of the state_dict, each weight after the module and its name there."""
    for name, tensor in {**module._parameters, **module._buffers}.items():
        if tensor is None:
            continue
        if name not in module._non_persistent_buffers_set:
            yield module, name, _plain(_key(path, name), tensor)
        elif tensor.is_meta:
            raise InvalidError(
                "this buffer is on the meta device and in no checkpoint: "
                "build the model under gemmd.torch.empty_weights()",
                _key(path, name),
            )
