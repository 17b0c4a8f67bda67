"""Causal attention of the last tokens of a path over all of it."""

from typing import Any

import torch
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MAX_EXPLICIT_SCORES = 1 << 20
"""Scores per head that may be held in memory. Past this, the fused kernel's flat memory matters more."""


class CausalAttention:
    """Built once for a shape, and called by every layer."""

    def __init__(self, queries: int, keys: int, dtype: torch.dtype, device: torch.device) -> None:
        # PyTorch's fused CPU kernel gains nothing from bfloat16 hardware, while plain matrix products do.
        self._explicit = device.type == "cpu" and dtype == torch.bfloat16 and queries * keys <= MAX_EXPLICIT_SCORES
        self._bias = None
        if self._explicit or queries < keys:
            self._bias = torch.full((1, 1, queries, keys), -torch.inf, dtype=dtype, device=device)
            self._bias.triu_(keys - queries + 1)

    def __call__(self, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Takes (batch, heads, tokens, width), and returns (batch, tokens, heads, width)."""
        if not self._explicit:
            return sdpa_attention_forward(layer, query, key, value, self._bias, scaling=layer.scaling)[0]
        batch, heads, queries, width = query.shape
        # Heads that share keys are folded into the query axis, so the keys are not copied for each.
        folded = (query * layer.scaling).reshape(batch, key.shape[1], -1, width)
        weights = ((folded @ key.mT).view(batch, heads, queries, -1) + self._bias).softmax(-1)
        return (weights.view(*folded.shape[:3], -1) @ value).view(query.shape).transpose(1, 2)
