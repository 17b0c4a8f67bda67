"""The attention kernels under both the trainer and the sampler."""

from collections.abc import Sequence
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from cog.models.kernels.cpu import LEAST_SCORES

CAUSAL_ROWS = 256
"""On a CPU, queries go in blocks of this many, and each block skips the keys after it."""
KEPT_KEYS = 1024
"""With more keys, a block's weights are computed again for the backward pass, so that memory stays linear."""


class Branches:
    """Runs of new tokens, each the end of a path. Each attends to its own path alone, and skips all else."""

    def __init__(self, paths: Sequence[Sequence[int]], lengths: Sequence[int], device: torch.device) -> None:
        self.lengths, self.path_lengths = list(lengths), [len(path) for path in paths]
        self.slots = torch.tensor([slot for path in paths for slot in path], device=device)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
        """Queries and the result are (tokens, heads, head_dim). Keys and values are (heads, slots, head_dim)."""
        branches = query.transpose(0, 1)[None].split(self.lengths, 2)
        keys, values = (each[None].index_select(2, self.slots).split(self.path_lengths, 2) for each in (key, value))
        parts = zip(branches, keys, values, strict=True)
        return torch.cat([attention(*part, None, scale)[0].transpose(0, 1) for part in parts])


def causal_bias(queries: int, keys: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For queries that are the last of the keys."""
    return torch.full((1, 1, queries, keys), -torch.inf, dtype=dtype, device=device).triu_(keys - queries + 1)


def attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor | None, scale: float
) -> torch.Tensor:
    """Tensors are (batch, heads, tokens, head_dim). Without a bias, queries are the last of the keys, and causal."""
    (_, heads, queries, _), (_, kv_heads, keys, _) = query.shape, key.shape
    # PyTorch's fused CPU kernel gains nothing from bfloat16 hardware, while matrix products do.
    if query.is_cpu and query.dtype == torch.bfloat16 and (bias is not None or queries * keys >= LEAST_SCORES):
        return (
            _causal_blocks(query, key, value, scale)
            if bias is None
            else explicit_attention(query, key, value, bias, scale)
        )
    if bias is None and queries == keys:
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=True)
    bias = causal_bias(queries, keys, query.dtype, query.device) if bias is None else bias
    if heads > kv_heads:  # a GPU's kernel for biases wants a key head for each query head
        key, value = (each.repeat_interleave(heads // kv_heads, 1) for each in (key, value))
    return scaled_dot_product_attention(query, key, value, bias, scale=scale)


def explicit_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, scale: float
) -> torch.Tensor:
    (batch, heads, queries, head_dim), (_, kv_heads, keys, _) = query.shape, key.shape
    folded = (batch * kv_heads, heads // kv_heads * queries)
    bias = bias.expand(batch, heads, queries, keys).reshape(*folded, keys)
    scores = torch.baddbmm(bias, query.reshape(*folded, head_dim), key.flatten(0, 1).mT, alpha=scale)
    return torch.bmm(scores.softmax(-1), value.flatten(0, 1)).view(query.shape)


def _causal_blocks(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
    outputs, seen = [], key.shape[2] - query.shape[2]
    for block in query.split(CAUSAL_ROWS, 2):
        seen += block.shape[2]
        again = query.requires_grad and seen > KEPT_KEYS
        attend = partial(checkpoint, _causal_block, use_reentrant=False) if again else _causal_block
        outputs.append(attend(block, key[:, :, :seen], value[:, :, :seen], scale))
    return torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]


def _causal_block(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
    queries = query.shape[2]
    scores = _fold(query * scale, key) @ key.mT
    # Only the last square is masked. Autograd need not know: a weight of 0 has no gradient.
    scores.detach().view(-1, queries, key.shape[2])[..., -queries:].add_(
        causal_bias(queries, queries, key.dtype, key.device)[0]
    )
    return (scores.softmax(-1) @ value).view(query.shape)


def _fold(per_head: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    """Move heads that share keys into the query axis, so that those keys are read once."""
    return per_head.reshape(*key.shape[:2], -1, per_head.shape[-1])
