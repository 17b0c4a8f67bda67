"""A packed tree's attention as one FlexAttention kernel, which skips the blocks that the tree masks."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


class FlexBranches:
    """Takes the place of `Branches`, for a tree whose tokens are all new."""

    def __init__(self, paths: Sequence[Sequence[int]], lengths: Sequence[int], device: torch.device) -> None:
        tokens = sum(lengths)
        on_path = torch.zeros(len(paths), tokens, dtype=torch.bool)
        for branch, path in enumerate(paths):
            on_path[branch, path] = True
        on_path, branch_of = on_path.to(device), torch.repeat_interleave(torch.tensor(lengths)).to(device)

        def is_visible(_batch: torch.Tensor, _head: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> Any:
            return on_path[branch_of[query], key] & (key <= query)

        self.mask = compiled(create_block_mask)(is_visible, None, None, tokens, tokens, device=device)

    def attend(self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float) -> torch.Tensor:
        tensors = (each[None].contiguous() for each in (query.transpose(0, 1), key, value))
        return compiled(flex_attention)(*tensors, block_mask=self.mask, scale=scale, enable_gqa=True)[0].transpose(0, 1)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Uncompiled, both functions would make the whole square of scores."""
    return torch.compile(function, dynamic=True)
