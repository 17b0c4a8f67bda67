"""Attention in Qwen2.5-VL's vision tower. The stock code makes a call for each window; we make one for each size."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.qwen2_5_vl.modeling_qwen2_5_vl import apply_rotary_pos_emb_vision


def attend_in_windows(
    layer: Any, hidden: torch.Tensor, cu_seqlens: torch.Tensor, position_embeddings: Any, **_: Any
) -> torch.Tensor:
    query, key, value = layer.qkv(hidden).view(len(hidden), 3, layer.num_heads, -1).unbind(1)
    query, key = apply_rotary_pos_emb_vision(query, key, *position_embeddings)
    attend, attended = ALL_ATTENTION_FUNCTIONS[layer.config._attn_implementation], torch.empty_like(query)
    for windows in _by_size(tuple(cu_seqlens.tolist()), hidden.device):
        tensors = (each.index_select(0, windows.flatten()).unflatten(0, windows.shape) for each in (query, key, value))
        output, _weights = attend(
            layer, *(t.transpose(1, 2) for t in tensors), None, scaling=layer.scaling, is_causal=False
        )
        attended.index_copy_(0, windows.flatten(), output.flatten(0, 1))
    return layer.proj(attended.flatten(1))


@lru_cache(maxsize=8)
def _by_size(edges: tuple[int, ...], device: torch.device) -> list[torch.Tensor]:
    """For each size of window, a row of patch numbers for each such window."""
    starts = defaultdict(list)
    for start, stop in pairwise(edges):
        starts[stop - start].append(start)
    return [(torch.tensor(some)[:, None] + torch.arange(size)).to(device) for size, some in starts.items()]
