"""Linear and Embedding layers whose weights are in the daemon."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, Callable, NoReturn

import numpy as np
import torch
from torch import nn

from .._arrays import Array, to_dtype, to_torch
from .._connection import Message
from .._errors import InvalidError, UnsupportedError
from .._exchange import Step, Upload
from ._link import Link, Resident
from ._weights import Layer

_DESCRIPTIONS = {"shape", "dtype", "device", "ndim", "requires_grad", "size", "dim", "numel"}


class _Absent(torch.Tensor):
    """Stands for a weight, since models ask theirs for its type. It refuses to give values."""

    path: str

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _DESCRIPTIONS:
            return super().__torch_function__(func, types, args, kwargs)
        given = [x for arg in args for x in (arg if isinstance(arg, (list, tuple)) else [arg])]
        path = next((x.path for x in given if isinstance(x, cls)), None)
        if name == "__repr__":
            return f"<a weight of {path}, in the daemon>"
        raise UnsupportedError(
            f"the layer's weights are in the daemon, so `{name}` cannot use them: "
            "give offload() its path in `skip`",
            path,
        )


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, path: str, compute: Callable[[], torch.Tensor], *_: Any) -> Any:
        context.path = path
        return compute()

    @staticmethod
    def backward(context: Any, *_: Any) -> NoReturn:
        raise UnsupportedError(
            "an offloaded layer is for inference only, and has no gradient", context.path
        )


class Remote(nn.Module):
    def __init__(self, link: Link, path: str, layer: Layer, found: dict[str, Resident]) -> None:
        super().__init__()
        self.link, self.path = link, path
        self.matrix = found[layer.weight.key]
        self.vector = found.get(layer.bias.key) if layer.bias else None
        # It follows to() and requires_grad_(), and tells the model its type and device.
        empty = torch.empty(0, dtype=layer.like.dtype, device="cpu")
        self.empty = nn.Parameter(empty, layer.like.requires_grad)

    @property
    def weight(self) -> torch.Tensor:
        return self._absent(self.matrix)

    @property
    def bias(self) -> torch.Tensor | None:
        return self._absent(self.vector) if self.vector else None

    def _absent(self, resident: Resident) -> torch.Tensor:
        absent = self.empty.new_zeros(()).expand(resident.tensor.shape).as_subclass(_Absent)
        absent.path = self.path
        return absent

    def infer(self, compute: Callable[[], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
        """What COMPUTE makes of X. A gradient through it is an error, not a silent zero."""
        if torch.is_grad_enabled():
            return _NoGradient.apply(self.path, compute, x, self.empty)
        return compute()

    def _save_to_state_dict(self, *_: Any) -> NoReturn:
        raise UnsupportedError(
            "the layer's weights are in the daemon: save the model before it is offloaded",
            self.path,
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        if any(key.startswith(prefix) for key in state_dict):
            raise UnsupportedError(
                "the layer's weights are in the daemon: load the model before it is offloaded",
                self.path,
            )

    def extra_repr(self) -> str:
        return repr(self.matrix.tensor)


@dataclass
class _Call:
    """A thread's last request: the layer that made it, and the results that others may claim."""

    layer: Linear
    given: weakref.ref[torch.Tensor]
    values: torch.Tensor | None
    unclaimed: dict[Linear, torch.Tensor]


class Linear(Remote):
    """It learns which layers are called next with the same tensor, and then computes theirs too."""

    def __init__(self, link: Link, path: str, layer: Layer, found: dict[str, Resident]) -> None:
        super().__init__(link, path, layer, found)
        self.transposed = not layer.inputs_first
        self.in_features, self.out_features = layer.weight.shape[:: -1 if self.transposed else 1]
        self.followers: tuple[Linear, ...] = ()

    def product(self, a: Message | Upload, **keys: Any) -> Message:
        b = {**self.matrix.operand(), "transpose": self.transposed}
        return {"op": "gemm", "a": a, "b": b, "bias": self.vector and self.vector.operand(), **keys}

    def check(self, x: torch.Tensor) -> None:
        if x.shape[-1:] != (self.in_features,) or not (x.is_floating_point() or x.is_complex()):
            raise InvalidError(
                f"expected floats of [..., {self.in_features}], not {x.dtype} {list(x.shape)}",
                self.path,
            )

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        self.check(input)
        return self.infer(lambda: self._apply_to(input), input)

    def _apply_to(self, x: torch.Tensor) -> torch.Tensor:
        last: _Call | None = getattr(self.link.thread, "call", None)
        if last and last.given() is x and last.layer is not self:
            if self not in last.layer.followers:
                # The input and the first layer take a step each.
                last.layer.followers = (*last.layer.followers, self)[: self.link.max_steps - 2]
                return self._results([self], x)[0]
            # X may have changed in place, which inference_mode() does not record.
            if self in last.unclaimed and torch.equal(x, last.values):
                return last.unclaimed.pop(self)
        if last and last.unclaimed:
            last.layer.followers = tuple(f for f in last.layer.followers if f not in last.unclaimed)
        followers = self.followers
        y, *others = self._results([self, *followers], x)
        values = x.clone() if followers else None
        self.link.thread.call = _Call(self, weakref.ref(x), values, dict(zip(followers, others)))
        return y

    def _results(self, layers: list[Linear], x: torch.Tensor) -> list[torch.Tensor]:
        def plan(rows: Upload, results: list[Array]) -> list[Step]:
            if len(layers) == 1:
                return [Step(self.product(rows), results[0], "d")]
            steps = [Step(f.product({"name": "$x"}), y, "d") for f, y in zip(layers, results)]
            return [Step({"op": "put", "name": "$x", "tensor": rows}), *steps]

        return self.link.compute(x, [layer.out_features for layer in layers], plan)


class Embedding(Remote):
    """It fetches the rows that it is asked for, each once."""

    def __init__(self, link: Link, path: str, layer: Layer, found: dict[str, Resident]) -> None:
        super().__init__(link, path, layer, found)
        self.num_embeddings, self.embedding_dim = layer.weight.shape

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.infer(lambda: self._look_up(input), input)

    def _look_up(self, indices: torch.Tensor) -> torch.Tensor:
        if indices.dtype not in (torch.int32, torch.int64):
            raise InvalidError(f"expected indices, not {indices.dtype}", self.path)
        distinct, places = indices.unique(return_inverse=True)
        rows = distinct.tolist()
        for row in rows[:1] + rows[-1:]:
            if not 0 <= row < self.num_embeddings:
                raise IndexError(f"{self.path} has {self.num_embeddings} rows, and no row {row}")
        table = np.empty((len(rows), self.embedding_dim), to_dtype(self.empty.dtype, self.path))
        self.link.send_rows(len(rows), lambda part: self._gets(rows[part], table[part]))
        return nn.functional.embedding(places, to_torch(table))

    def _gets(self, rows: list[int], table: Array) -> list[Step]:
        tensors = ({**self.matrix.operand(), "rows": [row, row + 1]} for row in rows)
        return [Step({"op": "get", "tensor": t}, y[None], "tensor") for t, y in zip(tensors, table)]
