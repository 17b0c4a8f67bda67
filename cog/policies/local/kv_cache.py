"""Keys and values of growing token trees, one tree per video. All its questions and rollouts read one copy."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch.nn.functional import pad

from cog.policies.local.attention import attention
from cog.policies.local.chat import Item
from cog.policies.local.model import LocalModel
from cog.policies.local.tree import ROOT, Tokens, TokenTree

SPARE_SLOTS = 256


class TreeCache:
    def __init__(self, model: LocalModel, tree_of_row: Sequence[int]) -> None:
        self.model, self.tree_of_row = model, tree_of_row
        self.trees = [TokenTree(model.backbone) for _ in range(max(tree_of_row) + 1)]
        self.tips = [ROOT] * len(tree_of_row)
        self._on_path = torch.zeros(len(tree_of_row), 0, dtype=torch.bool, device=model.device)
        self._layers: dict[int, torch.Tensor] = {}

    def feed(self, feeds: Mapping[int, Sequence[Item]]) -> tuple[torch.Tensor, list[int]]:
        """Extend some rows. Return the hidden state at each distinct new tip, and which of those is each row's."""
        return self._feed(feeds if self._layers else self._prefill(feeds))

    def rewind(self) -> None:
        """Send every row back to the root. What they fed stays, and costs nothing when it is fed again."""
        self.tips = [ROOT] * len(self.tips)
        self._on_path.fill_(False)

    def _prefill(self, feeds: Mapping[int, Sequence[Item]]) -> Mapping[int, Sequence[Item]]:
        """Feed what all rows of a tree begin with, which needs no mask, and return the rest of each row."""
        trunks: dict[int, Sequence[Item]] = {}
        for row, items in feeds.items():
            trunk = trunks.setdefault(self.tree_of_row[row], items[:-1])
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(trunk, items[:-1], strict=False))
            trunks[self.tree_of_row[row]] = [item for item, _ in shared]
        self._feed({row: trunks[self.tree_of_row[row]] for row in feeds})
        return {row: items[len(trunks[self.tree_of_row[row]]) :] for row, items in feeds.items()}

    def _feed(self, feeds: Mapping[int, Sequence[Item]]) -> tuple[torch.Tensor, list[int]]:
        sizes_before = [tree.size for tree in self.trees]
        owners: dict[tuple[int, int], int] = {}
        path_rows, path_slots = [], []
        for row, items in feeds.items():
            tree = self.tree_of_row[row]
            slots = self.trees[tree].extend(self.tips[row], items[:-1])
            slots += self.trees[tree].renew(slots[-1] if slots else self.tips[row], items[-1])
            self.tips[row] = slots[-1]
            owners.update(((tree, slot), row) for slot in slots if slot >= sizes_before[tree])
            path_rows += [row] * len(slots)
            path_slots += slots
        self._reserve(max(tree.size for tree in self.trees))
        self._on_path[path_rows, path_slots] = True

        tokens = Tokens()
        for token_tree in self.trees:
            tokens += token_tree.take_new()
        new = sorted(owners)
        layout = [(tree, slot, slot - sizes_before[tree], owners[tree, slot]) for tree, slot in new]
        self._lay_out(torch.tensor(layout, device=self.model.device), is_prefill=not any(sizes_before))
        hidden = self.model.hidden_states(tokens, self._attend)

        index_of = {place: index for index, place in enumerate(new)}
        distinct: dict[int, int] = {}
        tips = [distinct.setdefault(index_of[self.tree_of_row[row], self.tips[row]], len(distinct)) for row in feeds]
        return hidden[list(distinct)], tips

    def _reserve(self, slots: int) -> None:
        self._used = slots
        capacity = self._on_path.shape[1]
        if slots > capacity:
            extra = slots - capacity + max(SPARE_SLOTS, slots // 4)
            self._on_path = pad(self._on_path, (0, extra))
            for index, layer in self._layers.items():
                self._layers[index] = pad(layer, (0, 0, 0, extra))

    def _lay_out(self, layout: torch.Tensor, is_prefill: bool) -> None:
        """Linear layers see the new tokens end to end; attention sees them as a padded row for each tree."""
        self._tree, self._slot, self._column, owner = layout.unbind(1)
        self._columns = int(self._column.max()) + 1
        self._bias: torch.Tensor | None = None
        if is_prefill:  # each tree is still one chain
            return
        visible = self._on_path[owner, : self._used] & (torch.arange(self._used).to(layout) <= self._slot[:, None])
        bias = torch.zeros(len(self.trees), self._columns, self._used, dtype=self.model.dtype, device=layout.device)
        bias[self._tree, self._column] = torch.where(visible, 0.0, -torch.inf).to(bias)
        self._bias = bias[:, None]

    def _attend(self, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        trees, (_, heads, _, width), key_heads = len(self.trees), query.shape, key.shape[1]
        if layer.layer_idx not in self._layers:
            self._layers[layer.layer_idx] = value.new_zeros(2, trees, key_heads, self._on_path.shape[1], width)
        keys, values = self._layers[layer.layer_idx][:, :, :, : self._used]
        keys[self._tree, :, self._slot] = key[0].transpose(0, 1)
        values[self._tree, :, self._slot] = value[0].transpose(0, 1)
        queries = query.new_zeros(trees, heads, self._columns, width)
        queries[self._tree, :, self._column] = query[0].transpose(0, 1)
        return attention(queries, keys, values, self._bias, layer.scaling)[self._tree, :, self._column][None]
