"""What PyTorch leaves undone on a CPU: it lays a weight out anew for each product, and its fused attention gains
nothing from bfloat16 hardware. These work on frozen models of any kind."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

MAX_PACKED_BYTES = 2 << 30
"""Packing keeps a second copy of the weights, so a larger model goes without."""
SCORES_AT_A_TIME, LEAST_ROWS = 1 << 21, 256
LEAST_SCORES = 1 << 12
"""With fewer for each head, the fused kernel wins."""

Linear = Callable[[torch.Tensor], torch.Tensor]


def can_pack(model: torch.nn.Module) -> bool:
    weights = list(model.parameters())
    return (
        weights[0].is_cpu
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and torch.backends.mkldnn.is_available()
        and (weights[0].dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        and sum(weight.nbytes for weight in weights) <= MAX_PACKED_BYTES
    )


def packed(weight: torch.Tensor, bias: torch.Tensor | None, gelu: str | None = None) -> Linear:
    """A linear layer with its weight in oneDNN's own layout, and without a gradient. `gelu` is `tanh` or `none`."""
    return partial(linear, weight=torch.ops.mkldnn._reorder_linear_weight(weight.detach()), bias=bias, gelu=gelu)


def linear(
    inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, gelu: str | None = None
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "gelu" if gelu else "none", [], gelu or "")


def optimise_for_cpu(model: torch.nn.Module) -> None:
    """For a model that is only ever run without gradients. Elsewhere than on a CPU, it stays as it is."""
    if not next(model.parameters()).is_cpu:
        return
    packs = can_pack(model)
    for module in model.modules():
        if getattr(getattr(module, "config", None), "_attn_implementation", None) == "sdpa":
            module.config._attn_implementation = "blockwise"  # type: ignore[union-attr]
        if packs and isinstance(module, torch.nn.Linear):
            module.forward = packed(module.weight, module.bias)  # type: ignore[method-assign,assignment]


def blockwise_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Unmasked and unscaled, for tensors of (heads, tokens, head_dim). One buffer, in cache, holds a block."""
    keys = key.shape[1]
    rows = min(max(SCORES_AT_A_TIME // keys, LEAST_ROWS), query.shape[1])
    heads = min(max(SCORES_AT_A_TIME // (rows * keys), 1), len(query))
    buffer, attended = query.new_empty(heads * rows * keys), query.new_empty(*query.shape[:2], value.shape[2])
    for queries, some_keys, values, outputs in zip(
        *(t.split(heads) for t in (query, key, value, attended)), strict=True
    ):
        some_keys, values = some_keys.contiguous(), values.contiguous()
        for block, output in zip(queries.split(rows, 1), outputs.split(rows, 1), strict=True):
            shape = (*block.shape[:2], keys)
            scores = torch.bmm(block, some_keys.mT, out=buffer[: shape[0] * shape[1] * keys].view(shape))
            output.copy_(torch.softmax(scores, -1, out=scores) @ values)
    return attended


def _attention(
    layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    is_masked = attention_mask is not None or options.get("is_causal", getattr(layer, "is_causal", False))
    if is_masked or query.dtype != torch.bfloat16 or query.shape[2] * key.shape[2] < LEAST_SCORES:
        return sdpa_attention_forward(layer, query, key, value, attention_mask, **options)
    attended = blockwise_attention(*(tensor.flatten(0, 1) for tensor in (query * options["scaling"], key, value)))
    return attended.view(query.shape).transpose(1, 2).contiguous(), None


AttentionInterface.register("blockwise", _attention)
AttentionMaskInterface.register("blockwise", sdpa_mask)
