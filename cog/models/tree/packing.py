"""Many transcripts as one sequence, for a forward and backward pass that computes shared tokens once."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from cog.models.backbones import Backbone
from cog.models.kernels.attention import Branches
from cog.models.renderer import Transcript
from cog.models.tree.trie import ROOT, TokenTree


def split(backbone: Backbone, transcripts: Sequence[Transcript], max_tokens: int) -> list[list[Transcript]]:
    """Runs of transcripts whose trees hold at most `max_tokens`. Shared tokens count once."""
    parts: list[list[Transcript]] = []
    tree = TokenTree(backbone)
    for transcript in transcripts:
        items = [item for segment in transcript for item in segment.items]
        tree.extend(ROOT, items)
        if not parts or tree.size > max_tokens:
            parts.append([])
            tree = TokenTree(backbone)
            tree.extend(ROOT, items)
        parts[-1].append(transcript)
    return parts


class PackedTree:
    """Each transcript adds the part of itself that no earlier one has: its *branch*."""

    def __init__(
        self, backbone: Backbone, transcripts: Sequence[Transcript], kernel: Callable[..., Any] = Branches
    ) -> None:
        device = backbone.model.device
        tree = TokenTree(backbone)
        self.paths: list[list[int]] = []
        self.branch_lengths: list[int] = []
        predictions: dict[tuple[int, Any], int] = {}
        rows = []
        for transcript in transcripts:
            size_before, path, row = tree.size, [ROOT], []
            for segment in transcript:
                slots = tree.extend(path[-1], segment.items)
                if segment.trained:
                    pairs = zip([path[-1], *slots[:-1]], segment.items, strict=True)
                    row += [predictions.setdefault(pair, len(predictions)) for pair in pairs]
                path += slots
            rows.append(torch.tensor(row, device=device))
            if tree.size > size_before:
                self.branch_lengths.append(tree.size - size_before)
                self.paths.append(path[1:])

        self.tokens = tree.take_new()
        # Each distinct trained token, and the slot that predicts it.
        self.sources, self.targets = torch.tensor(list(predictions), device=device).unbind(1)
        # For each transcript, its trained tokens as indices into those, padded on the right.
        self.rows = pad_sequence(rows, batch_first=True)
        self.mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        self._branches = kernel(self.paths, self.branch_lengths, device)

    def by_transcript(self, values: torch.Tensor) -> torch.Tensor:
        """Spread one value per distinct trained token over the transcripts, with 0 as padding."""
        return values[self.rows] * self.mask

    def attend(self, layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        return self._branches.attend(query, key.transpose(0, 1), value.transpose(0, 1), layer.scaling)
