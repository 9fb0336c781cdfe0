"""A decoder in Llama's style that makes one token at a time, and random weights for it."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

DTYPE = torch.bfloat16
HEAD = 128
GROUP = 128
ZERO = 8


@dataclass(frozen=True)
class Shapes:
    layers: int
    width: int
    hidden: int
    kv_heads: int
    vocabulary: int
    context: int


def linear(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, bias=False, device="meta", dtype=DTYPE)


def normalise(x: Any) -> Any:
    return nn.functional.rms_norm(x, x.shape[-1:], eps=1e-5)


class Attention(nn.Module):
    """Its cache is a ring that is always full, so every token costs the same."""

    def __init__(self, shapes: Shapes, device: str) -> None:
        super().__init__()
        self.q, self.o = (linear(shapes.width, shapes.width) for _ in range(2))
        self.k, self.v = (linear(shapes.width, shapes.kv_heads * HEAD) for _ in range(2))
        cache = torch.zeros(2, 1, shapes.kv_heads, shapes.context, HEAD, dtype=DTYPE, device=device)
        self.keys, self.values = cache

    def forward(self, x: Any, slot: int, cos: Any, sin: Any) -> Any:
        q, k, v = (f(x).view(1, self.keys.shape[1], -1, HEAD) for f in (self.q, self.k, self.v))
        q, k = (y * cos + y.roll(HEAD // 2, -1) * sin for y in (q, k))
        self.keys[:, :, slot : slot + 1], self.values[:, :, slot : slot + 1] = k, v
        mixed = nn.functional.scaled_dot_product_attention(q, self.keys, self.values)
        return self.o(mixed.reshape(x.shape))


class Mlp(nn.Module):
    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self.gate, self.up = (linear(shapes.width, shapes.hidden) for _ in range(2))
        self.down = linear(shapes.hidden, shapes.width)

    def forward(self, x: Any) -> Any:
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class Llama(nn.Module):
    """Its weights are on the meta device, and all else on DEVICE."""

    def __init__(self, shapes: Shapes, device: str = "cpu") -> None:
        super().__init__()
        table = torch.empty(shapes.vocabulary, shapes.width, device="meta", dtype=DTYPE)
        self.embedding = nn.Embedding.from_pretrained(table)
        self.attentions = nn.ModuleList(Attention(shapes, device) for _ in range(shapes.layers))
        self.mlps = nn.ModuleList(Mlp(shapes) for _ in range(shapes.layers))
        self.head = linear(shapes.width, shapes.vocabulary)
        angles = torch.outer(torch.arange(shapes.context), 1e4 ** -torch.linspace(0, 1, HEAD // 2))
        self.cos = angles.cos().repeat(1, 2).to(device, DTYPE)
        self.sin = torch.cat([-angles.sin(), angles.sin()], 1).to(device, DTYPE)

    def forward(self, token: int, position: int) -> Any:
        slot = position % len(self.cos)
        x = self.embedding(torch.tensor([token], device=self.cos.device))
        for attention, mlp in zip(self.attentions, self.mlps, strict=True):
            x = x + attention(normalise(x), slot, self.cos[slot], self.sin[slot])
            x = x + mlp(normalise(x))
        return self.head(normalise(x))[0]


@functools.cache
def weights_of(shape: tuple[int, int]) -> tuple[Any, Any, Any]:
    """A matrix in DTYPE; and exactly the same as pairs of 4 bits around ZERO, and their scales."""
    rows, columns = shape
    stored = np.random.default_rng(shape).integers(1, 2 * ZERO, shape, np.uint8)
    scale = 2.0 ** round(math.log2(1 / (stored[0].std() * math.sqrt(columns))))
    values = torch.from_numpy(stored).to(DTYPE).sub_(ZERO).mul_(scale)
    scales = torch.full((rows, columns // GROUP), scale, dtype=DTYPE)
    return values, stored[:, 0::2] | stored[:, 1::2] << 4, scales
