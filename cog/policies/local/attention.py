"""The attention kernel under both the trainer and the sampler."""

import torch
from torch.nn.functional import scaled_dot_product_attention

EXPLICIT_SCORES = range(1 << 14, 1 << 20)
"""Scores per head for which plain matrix products win. With more, the fused kernel's flat memory matters more."""


def causal_bias(queries: int, keys: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For queries that are the last of the keys."""
    return torch.full((1, 1, queries, keys), -torch.inf, dtype=dtype, device=device).triu_(keys - queries + 1)


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor | None, scale: float
) -> torch.Tensor:
    """Tensors are (batch, heads, tokens, width). Without a bias, queries are the keys' own and attend causally."""
    queries, keys = query.shape[2], key.shape[2]
    # PyTorch's fused CPU kernel gains nothing from bfloat16 hardware, while matrix products do.
    if query.is_cpu and query.dtype == torch.bfloat16 and queries * keys in EXPLICIT_SCORES:
        bias = causal_bias(queries, keys, query.dtype, query.device) if bias is None else bias
        return explicit_attention(query, key, value, bias, scale)
    group = query.shape[1] // key.shape[1]
    if bias is None:
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)
    if queries * group <= key.shape[1] * key.shape[3]:
        # Few queries, as in decoding: repeating their bias is cheaper than repeating the keys.
        output = scaled_dot_product_attention(_fold(query, key), key, value, bias.repeat(1, 1, group, 1), scale=scale)
        return output.reshape(query.shape)
    key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    return scaled_dot_product_attention(query, key, value, bias, scale=scale)


def explicit_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, scale: float
) -> torch.Tensor:
    scores = (_fold(query * scale, key) @ key.mT).view(*query.shape[:3], -1)
    return (_fold((scores + bias).softmax(-1), key) @ value).view(query.shape)


def _fold(per_head: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    """Move heads that share keys into the query axis, so that those keys are read once."""
    return per_head.reshape(*key.shape[:2], -1, per_head.shape[-1])
