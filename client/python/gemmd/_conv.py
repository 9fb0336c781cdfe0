"""A convolution: a product whose a is the images and whose b is the filters."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any

from ._connection import Message
from ._errors import InvalidError
from ._exchange import Exchange
from ._product import K, Product, check_terms

_IMAGES, _FILTERS = -4, -1
_LEAST = {"stride": 1, "padding": 0, "dilation": 1}


def to_geometry(given: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    """Stride, padding and dilation, each as (down, across)."""
    geometry = {}
    for field, value in given.items():
        try:
            down, across = map(operator.index, value if hasattr(value, "__len__") else [value] * 2)
        except (TypeError, ValueError):
            raise InvalidError(f"expected an integer or a pair, not {value!r}", field) from None
        if min(down, across) < _LEAST[field]:
            raise InvalidError(f"it must be at least {_LEAST[field]}, not {value!r}", field)
        geometry[field] = (down, across)
    return geometry


class Convolution(Product):
    """It is split between images and between filters, never inside one."""

    def field(self, key: str) -> str:
        return {"a": "x", "b": "w"}.get(key, key)

    def shape(self) -> tuple[int, ...]:
        x, w = self.values["a"].shape, self.values["b"].shape
        if len(x) != 4:
            raise InvalidError(f"expected [n, h, w, c], not {x}", "x.shape")
        if len(w) != 4 or 0 in w[1:3]:
            raise InvalidError(f"expected [k, r, s, c] with a window, not {w}", "w.shape")
        if x[3] != w[3]:
            raise InvalidError(f"x is {x} but w is {w}: channels, the last axis, differ", "w.shape")
        sides = []
        for axis in range(2):
            stride, padding, dilation = (self.options[key][axis] for key in _LEAST)
            padded, reach = x[1 + axis] + 2 * padding, dilation * (w[1 + axis] - 1) + 1
            if reach > padded:
                raise InvalidError(f"a window spans {reach}, a padded image {padded}", "w.shape")
            sides.append((padded - reach) // stride + 1)
        return check_terms(self.values, (x[0], *sides, w[0]))

    def depth(self) -> int:
        return math.prod(self.values["b"].shape[1:])

    def labels(self, key: str) -> tuple[int, ...]:
        if key in ("a", "b"):
            return (_IMAGES if key == "a" else _FILTERS, K, K, K)
        return super().labels(key)

    def splittable(self, shape: tuple[int, ...]) -> dict[int, int]:
        return {label: shape[label] for label in (_IMAGES, _FILTERS)}

    def too_deep(self, exchange: Exchange) -> bool:
        return False

    def request(self) -> Message:
        fields = {self.field(key): value for key, value in super().request().items()}
        return {**fields, "op": "conv2d"}
