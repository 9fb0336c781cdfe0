"""Small models with random weights, and quantised layers laid out as their packages have them."""

import pytest
import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self, activation, bias=False, limit=None):
        super().__init__()
        self.gate, self.up = nn.Linear(16, 40, bias), nn.Linear(16, 40, bias)
        self.down, self.activation, self.limit = nn.Linear(40, 16, bias), activation, limit

    def forward(self, x):
        up = self.up(x)
        if self.limit:
            up = up.clamp(max=self.limit)
        return self.down(self.activation(self.gate(x)) * up)


def language_model(kind="llama", dtype=torch.float32, **keys):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 96}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
    tokens = {"bos_token_id": 0, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **sizes, **tokens, **keys)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def _words(elements, bits, order=None):
    """ELEMENTS packed along their rows, from the low bits of each int32 up."""
    groups = elements.reshape(len(elements), -1, 32 // bits)[..., order or slice(None)]
    return (groups << torch.arange(0, 32, bits)).sum(-1).to(torch.int32)


class Packed(nn.Module):
    """A layer of "gptq", "gptq_v2" or "awq". It multiplies by the values that it has packed."""

    def __init__(self, kind, inputs, outputs, bits=4, group=32, bias=True):
        super().__init__()
        self.bits, self.group_size, self.REQUIRES_FORMAT_V2 = bits, group, kind == "gptq_v2"
        groups = torch.arange(inputs) // (group if group > 0 else inputs)
        stored = torch.randint(2**bits, (inputs, outputs))
        zeros = torch.randint(2**bits, (groups[-1] + 1, outputs))
        scales = ((torch.rand(zeros.shape) + 1) / 2 ** (bits + 3)).half()
        self.values = ((stored - zeros[groups]) * scales[groups].float()).T
        if kind == "awq":
            words, zeros = (_words(x, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (stored, zeros))
        else:
            words = _words(stored.T, bits).T.contiguous()
            zeros = _words((zeros - int(kind == "gptq")) % 2**bits, bits)
            self.register_buffer("g_idx", groups.int())
        self.register_buffer("qweight", words)
        self.register_buffer("qzeros", zeros)
        self.register_buffer("scales", scales)
        self.register_buffer("bias", torch.randn(outputs).half() if bias else None)

    def forward(self, x):
        return x @ self.values.T + (0 if self.bias is None else self.bias)


def fp8_layer(inputs, outputs, block):
    """Transformers' layer, and its values."""
    kind = pytest.importorskip("transformers.integrations.finegrained_fp8").FP8Linear
    layer = kind(inputs, outputs, block).requires_grad_(False)
    layer.weight.copy_(torch.randn(outputs, inputs))
    scales = torch.atleast_2d(layer.weight_scale_inv.uniform_(0.01, 0.02))
    spread = torch.kron(scales, torch.ones(block or (outputs, inputs)))
    return layer, layer.weight.float() * spread[:outputs, :inputs]
