"""Stock transformers layers, run over token trees."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from cog.episode.trajectory import Trajectory
from cog.policies.local.backbones import Backbone
from cog.policies.local.chat import Chat
from cog.policies.local.features import FeatureCache, FeatureStore
from cog.policies.local.packing import PackedTree, split
from cog.policies.local.tree import Tokens
from cog.settings import Runtime
from cog.video.pictures import Picture

Attend = Callable[[Any, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]

LOGIT_ROWS = 64
"""Rows of logits that exist at a time while scoring."""
_NEVER = -1e9
"""The logit of a banned token: finite, so that its entropy term is 0 and not NaN."""


def _tree_attention(
    layer: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, _mask: None, attend: Attend, **_: Any
) -> tuple[torch.Tensor, None]:
    return attend(layer, query, key, value), None


# No mask function is registered under this name, so transformers builds no mask: `attend` knows the tree.
AttentionInterface.register("token_tree", _tree_attention)


class Scores(NamedTuple):
    """For each transcript, a row over its trained tokens, padded with 0."""

    logprobs: torch.Tensor
    entropies: torch.Tensor


class LocalModel:
    """Takes over a transformers model: from here on, `network(tree=..., temperature=...)` returns `Scores`."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self.backbone = backbone
        self.network: Any = backbone.model
        """What a trainer wraps and saves: the model, or the PEFT model around it."""
        config = backbone.decoder.config
        self.chat = Chat(backbone, runtime.max_tokens)
        self.features = FeatureCache(backbone, FeatureStore(runtime.cache_dir, int(runtime.cache_gb * 1e9)))
        # A turn is text and then its end. Placeholders, role markers and the vocabulary's padding are never drawn.
        banned = {*self.chat.special_ids.values(), *range(len(self.chat.tokenizer), config.vocab_size)}
        self.banned = torch.tensor(sorted(banned - {self.chat.end_of_turn}), device=self.device)
        config._attn_implementation = "token_tree"
        # Distributed wrappers synchronise gradients only for passes that enter through the model's own forward.
        backbone.model.forward = self._score

    @property
    def device(self) -> torch.device:
        return self.backbone.decoder.embed_tokens.weight.device

    @property
    def dtype(self) -> torch.dtype:
        return self.backbone.decoder.embed_tokens.weight.dtype

    def pack(self, trajectories: Sequence[Trajectory]) -> PackedTree:
        return PackedTree(self.backbone, [self.chat.transcript(trajectory) for trajectory in trajectories])

    def pack_within(self, trajectories: Sequence[Trajectory], max_tokens: int) -> list[PackedTree]:
        """Pack in order, into trees of at most `max_tokens`. An episode that is longer still gets a tree to itself."""
        transcripts = [self.chat.transcript(trajectory) for trajectory in trajectories]
        return [PackedTree(self.backbone, part) for part in split(self.backbone, transcripts, max_tokens)]

    def hidden_states(self, tokens: Tokens, attend: Attend) -> torch.Tensor:
        # Positions are always ours: Qwen would otherwise reuse offsets that its last call left on the model.
        positions = self.backbone.position_ids(torch.tensor(tokens.positions, device=self.device))
        embeddings = self._embed(tokens)[None]
        with self._autocast():
            output = self.backbone.decoder(
                inputs_embeds=embeddings, position_ids=positions, use_cache=False, attend=attend
            )
        return output.last_hidden_state[0]

    def next_token_logprobs(self, hidden: torch.Tensor, temperature: float) -> torch.Tensor:
        """The policy's distribution, for the sampler and the trainers alike."""
        with self._autocast():
            logits = self.backbone.model.lm_head(hidden)
        return (logits.float() / temperature).index_fill_(1, self.banned, _NEVER).log_softmax(-1)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        was_training = self.network.training
        self.network.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.network.train(was_training)

    def _score(self, tree: PackedTree, temperature: float = 1.0) -> Scores:
        hidden = self.hidden_states(tree.tokens, tree.attend)[tree.sources]
        # Logits are made a chunk at a time, and made again for the backward pass instead of being kept.
        chunks = [
            checkpoint(self._score_chunk, rows, targets, temperature, use_reentrant=False)
            for rows, targets in zip(hidden.split(LOGIT_ROWS), tree.targets.split(LOGIT_ROWS), strict=True)
        ]
        return Scores(*(tree.by_transcript(torch.cat(column)) for column in zip(*chunks, strict=True)))

    def _score_chunk(
        self, hidden: torch.Tensor, targets: torch.Tensor, temperature: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        logprobs = self.next_token_logprobs(hidden, temperature)
        return logprobs.gather(1, targets[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)

    def _embed(self, tokens: Tokens) -> torch.Tensor:
        pictures = [item for item in tokens.items if isinstance(item, Picture)]
        features = self.features(pictures)
        ids: list[int] = []
        for item in tokens.items:
            ids += [-1] * len(features[item]) if isinstance(item, Picture) else [item]
        input_ids = torch.tensor(ids, device=self.device)
        embeddings = self.backbone.decoder.embed_tokens(input_ids.clamp(min=0))
        if not pictures:
            return embeddings
        visual = torch.cat([features[picture] for picture in pictures]).to(embeddings)
        return embeddings.index_put((input_ids < 0,), visual)

    def _autocast(self) -> torch.autocast:
        """The model's dtype alone decides precision, so that sampling and training round alike."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)
