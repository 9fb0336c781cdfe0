"""The quantised Linear layers of other packages, as block-scaled tensors of [out, in].

GPTQ and AWQ have `scales` of [groups, out], and pack `qweight` and `qzeros` into int32 words from
the low bits up. GPTQ packs `qweight` along in, and AWQ along out. Both pack `qzeros` along out.
"""

from __future__ import annotations

from typing import Callable, NamedTuple, NoReturn

import torch
from torch import nn

from .._errors import UnsupportedError
from .._scaled import BlockScaled

# The kernels of AutoGPTQ, AutoAWQ and GPTQModel that hold the checkpoint's layout. Others shuffle
# it in place, with nothing to show for it.
_UNSHUFFLED = {
    *("cuda", "cuda-old", "triton", "tritonv2", "torch", "torch_fused", "torch_aten_kernel"),
    *("WQLinear_GEMM", "awq_gemm", "awq_gemm_triton"),
    *("awq_torch", "torch_fused_awq", "awq_torch_aten_kernel"),
}
# Where in a word AWQ has each of its eight columns.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


class Quantized(NamedTuple):
    stored: torch.Tensor
    scales: torch.Tensor
    shape: tuple[int, int]
    read: Callable[[], BlockScaled]


def _refuse(path: str, module: nn.Module, what: str) -> NoReturn:
    raise UnsupportedError(f"a {type(module).__name__} with {what} is not supported", path)


def _unpack(words: torch.Tensor, bits: int, awq: bool) -> torch.Tensor:
    """The elements that WORDS has along its rows, each in a byte."""
    packed = words.contiguous().view(torch.uint8)
    if bits == 8:
        return packed
    halves = torch.stack((packed & 15, packed >> 4), -1).view(len(words), -1, 8)
    return (halves[..., _AWQ_PLACES] if awq else halves).flatten(1)


def read_packed(path: str, module: nn.Module) -> Quantized:
    """A layer of GPTQ or AWQ."""
    name = type(module).__name__
    kernel = getattr(module, "QUANT_TYPE", name if name.startswith("WQLinear") else None)
    if kernel is not None and kernel not in _UNSHUFFLED:
        _refuse(path, module, f"the layout of the kernel {kernel}")
    if getattr(module, "linear_mode", None) is not None:
        _refuse(path, module, "weights that its first call has repacked")
    for extra in ("adapter", "online_full_had", "online_partial_had"):
        if getattr(module, extra, None):
            _refuse(path, module, extra)
    tensors = [getattr(module, key, None) for key in ("qweight", "qzeros", "scales")]
    if not all(isinstance(x, torch.Tensor) and x.ndim == 2 and x.numel() for x in tensors):
        _refuse(path, module, "other matrices than qweight, qzeros and scales")
    words, zero_words, scales = module.qweight, module.qzeros, module.scales
    if words.dtype != torch.int32 or zero_words.dtype != torch.int32:
        _refuse(path, module, f"words of {words.dtype}")
    groups, outputs = scales.shape
    bits = getattr(module, "bits", getattr(module, "w_bit", 32 * zero_words.shape[1] // outputs))
    awq = words.shape[1] != outputs
    if bits != 4 and (bits != 8 or awq):
        _refuse(path, module, f"{bits} bits")
    inputs = len(words) if awq else len(words) * 32 // bits
    group = getattr(module, "group_size", inputs // groups)
    group = group if group > 0 else inputs
    if (
        zero_words.shape != (groups, outputs * bits / 32)
        or words.shape[1] != (zero_words.shape[1] if awq else outputs)
        or groups != -(-inputs // group)
        or inputs != getattr(module, "in_features", getattr(module, "infeatures", inputs))
    ):
        _refuse(
            path, module, f"qweight of {tuple(words.shape)} beside scales of {(groups, outputs)}"
        )
    order = getattr(module, "g_idx", None)
    in_order = (torch.arange(inputs) // group).tolist()
    if order is not None and not order.is_meta and order.tolist() != in_order:
        _refuse(path, module, "act-order (desc_act) in its g_idx")

    def read() -> BlockScaled:
        zeros = _unpack(zero_words.cpu(), bits, awq)
        if awq:
            elements = _unpack(words.cpu(), bits, awq).T
            elements = torch.nn.functional.pad(elements, (0, inputs % 2))
            stored = elements[:, 0::2] | elements[:, 1::2] << 4
        else:
            stored = words.cpu().T.contiguous().view(torch.uint8)
            # GPTQ stores each zero less one, which GPTQModel undoes for the kernels that ask.
            if not getattr(module, "REQUIRES_FORMAT_V2", False):
                zeros = (zeros + 1) & (2**bits - 1)
        parts = (stored, scales.cpu().T, zeros.T)
        return BlockScaled(*parts, block=(1, group), bits=4 if bits == 4 else 8, columns=inputs)

    return Quantized(words, scales, (outputs, inputs), read)


def read_fp8(path: str, module: nn.Module) -> Quantized:
    """A layer of Transformers or DeepSeek, whose `weight_scale_inv` multiplies each block."""
    weight, scales = module.weight, module.weight_scale_inv
    if weight.dtype not in (torch.float8_e4m3fn, torch.float8_e5m2) or weight.ndim != 2:
        _refuse(path, module, f"a weight of {weight.dtype} {tuple(weight.shape)}")
    if hasattr(module, "n_groups"):
        _refuse(path, module, "groups")
    if hasattr(module, "weight_scale_semantics"):  # GPTQModel's
        _refuse(path, module, "scales that divide")
    outputs, inputs = weight.shape
    block = getattr(module, "block_size", None)
    block = (outputs, inputs) if scales.numel() == 1 else block or (128, 128)
    scales = scales.float()  # They may be powers of two, in a type of their own.

    def read() -> BlockScaled:
        return BlockScaled(weight.cpu(), torch.atleast_2d(scales.cpu()), block=block)

    return Quantized(weight, scales, (outputs, inputs), read)
