"""Gated MLPs, down(activation(gate(x)) * up(x)), as one request whose hidden layer stays remote.

They are known by what their forward does. Names would mislead: many models that have a `gate_proj`
also clamp, scale or normalise.
"""

from __future__ import annotations

import contextlib
import inspect
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from .._arrays import Array, wire_name
from .._connection import Message
from .._exchange import Step, Upload
from ._layers import Linear
from ._weights import is_customised

_ACTIVATIONS = {
    nn.functional.silu: "silu",
    nn.functional.gelu: "gelu",
    nn.functional.relu: "relu",
    torch.relu: "relu",
}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, _: str) -> bool:
        return isinstance(module, Linear)


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {key: value for key, value in vars(module).items() if key != "forward"}


class _Settings:
    """The attributes on which a module's forward may depend, as they are now."""

    def __init__(self, module: nn.Module) -> None:
        self._parts = [(p, _attributes(p)) for p in module.modules() if not isinstance(p, Linear)]

    def are_kept(self) -> bool:
        for part, old in self._parts:
            now = _attributes(part)
            if now.keys() != old.keys() or any(now[key] is not old[key] for key in old):
                return False
        return True

    def restore(self) -> None:
        for part, old in self._parts:
            for key in _attributes(part).keys() - old.keys():
                delattr(part, key)
            vars(part).update(old)


@dataclass
class _Fused:
    """The forward of MODULE, for as long as that has the parts and settings that were traced."""

    module: nn.Module
    parts: list[nn.Module]
    settings: _Settings
    gate: Linear
    up: Linear
    down: Linear
    activation: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        parts = list(self.module.children())
        changed = parts != self.parts or any(map(is_customised, parts))
        if changed or not self.settings.are_kept() or len(args) != 1 or kwargs:
            return type(self.module).forward(self.module, *args, **kwargs)
        (x,), widths = args, [self.down.out_features]
        self.gate.check(x)
        return self.down.infer(lambda: self.down.link.compute(x, widths, self._plan)[0], x)

    def _plan(self, rows: Upload, results: list[Array]) -> list[Step]:
        def to(name: str) -> Message:
            return {"name": name, "dtype": wire_name(rows.dtype)}

        def ones(*shape: int) -> Message:
            return {"dtype": wire_name(rows.dtype), "shape": shape, "fill": 1}

        x, gate, hidden = {"name": "$x"}, {"name": "$gate"}, to("$hidden")
        requests = [
            {"op": "put", "tensor": rows, **x},
            self.gate.product(x, activation=self.activation, out=to("$gate")),
        ]
        if self.up.vector is None:
            requests.append(self.up.product(x, scale_a=gate, out=hidden))
        else:  # A scale leaves out the bias, so both scale a product of ones.
            a, b = ones(len(rows.array), 1), ones(1, self.up.out_features)
            scales = {"scale_a": gate, "scale_b": {"name": "$up"}}
            requests.append(self.up.product(x, out=to("$up")))
            requests.append({"op": "gemm", "a": a, "b": b, **scales, "out": hidden})
        return [*map(Step, requests), Step(self.down.product({"name": "$hidden"}), results[0], "d")]


def fuse_if_gated(module: nn.Module) -> None:
    parts = list(module.children())
    if sum(isinstance(part, Linear) for part in parts) != 3 or "forward" in vars(module):
        return
    if len(inspect.signature(module.forward).parameters) != 1:
        return
    settings, nodes = _Settings(module), []
    with contextlib.suppress(Exception):  # A forward that cannot be traced may raise anything.
        nodes = list(_Tracer().trace(module).nodes)
    if not settings.are_kept():  # The forward records something, and now holds the tracer's proxy.
        settings.restore()
    elif found := _match(nodes):
        gate, up, down = (module.get_submodule(node.target) for node in found[:3])
        if gate.out_features == up.out_features and all(p in parts for p in (gate, up, down)):
            module.forward = _Fused(module, parts, settings, gate, up, down, found[3])


def _match(nodes: list[fx.Node]) -> tuple[fx.Node, fx.Node, fx.Node, str] | None:
    """The gate, up, down and activation, if NODES are those, their product, input and output."""
    calls = [node for node in nodes if node.op == "call_module" and len(node.args) == 1]
    functions = [node for node in nodes if node.op == "call_function"]
    if (len(nodes), len(calls), len(functions)) != (7, 3, 2):
        return None
    (*firsts, down), (activate, multiply) = calls, functions
    gate, up = firsts if activate.args[:1] == (firsts[0],) else firsts[::-1]
    activation = _ACTIVATIONS.get(activate.target)
    if (
        activation is None
        or activate.args != (gate,)
        or not gate.args == up.args == (nodes[0],)
        or multiply.target not in (operator.mul, torch.mul)
        or multiply.args not in ((activate, up), (up, activate))
        or down.args != (multiply,)
        or nodes[-1].args != (down,)
    ):
        return None
    approximate = activate.kwargs.get("approximate") == "tanh"
    return gate, up, down, "gelu_tanh" if approximate else activation
