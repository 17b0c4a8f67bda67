"""SAM2's attention over its memories, which is most of a tracked frame's cost, in less arithmetic."""

from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.sam2_video.modeling_sam2_video import apply_rotary_pos_emb_2d

SCORES_AT_A_TIME, MOST_ROWS = 1 << 23, 512
LONG = 2048
"""Keys from which plain matrix products beat the fused CPU kernel, which gains nothing from bfloat16 hardware."""


def speed_up(model: Any) -> None:
    """For a model on the CPU. A GPU keeps the stock attention, whose fused kernel needs values as wide as the keys."""
    for module in model.modules():
        if hasattr(module, "config"):
            module.config._attn_implementation = "blockwise"
    for layer in model.memory_attention.layers:
        layer.cross_attn_image.forward = partial(_attend_to_memories, layer.cross_attn_image)


def _attend_to_memories(
    layer: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    position_embeddings: Any,
    num_k_exclude_rope: int,
) -> tuple[torch.Tensor, None]:
    """A memory has 64 channels, which stock SAM2 widens to 256 and then mixes. Weights sum to 1, so we mix first."""
    query, key = apply_rotary_pos_emb_2d(
        layer.q_proj(query), layer.k_proj(key), *position_embeddings, num_k_exclude_rope, repeat_freqs_k=True
    )
    mixed = _blockwise(query[0, 0] * layer.scaling, key[0, 0], value[0, 0])
    return layer.o_proj(layer.v_proj(mixed))[None, None], None


def _blockwise(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """One buffer serves all blocks, since fresh memory of this size costs more than the softmax."""
    rows = min(max(SCORES_AT_A_TIME // len(key), 1), MOST_ROWS)
    buffer, mixed = query.new_empty(rows, len(key)), []
    for block in query.split(rows):
        scores = torch.mm(block, key.T, out=buffer[: len(block)])
        mixed.append(torch.softmax(scores, -1, out=scores) @ value)
    return torch.cat(mixed)


def _attention(
    layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attention_mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    if attention_mask is not None or query.dtype != torch.bfloat16 or min(query.shape[2], key.shape[2]) < LONG:
        return sdpa_attention_forward(layer, query, key, value, attention_mask, **options)
    heads = zip((query * options["scaling"]).flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), strict=True)
    return torch.stack([_blockwise(*head) for head in heads]).view(query.shape).transpose(1, 2).contiguous(), None


AttentionInterface.register("blockwise", _attention)
