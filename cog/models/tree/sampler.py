"""A local model as a policy: one prefill per video, and a KV cache that lasts across glimpses."""

import random
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch

from cog.episode.actions import Turn
from cog.episode.trajectory import Trajectory
from cog.models.model import Prompt
from cog.models.renderer import Item
from cog.models.tree.kv_cache import TreeCache

if TYPE_CHECKING:
    from cog.models.tree.engine import TreeEngine


class Sampler:
    def __init__(
        self,
        model: "TreeEngine",
        cache: TreeCache,
        generators: list[random.Random],
        temperature: float,
        prompt: Prompt | None = None,
    ) -> None:
        self.model, self.cache, self.generators, self.temperature = model, cache, generators, temperature
        self.prompt = prompt or model.renderer.observation_tokens

    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        renderer = self.model.renderer
        observations = {
            each: renderer.observation_tokens(each) if each.turns else self.prompt(each)
            for each in set(trajectories.values())
        }
        # The token that ended a turn has been sampled, but not yet read.
        feeds: dict[int, Sequence[Item]] = {
            row: (renderer.end_of_turn, *observations[trajectory]) if trajectory.turns else observations[trajectory]
            for row, trajectory in trajectories.items()
        }
        return self.take_turns(trajectories, feeds)

    def take_turns(self, trajectories: Mapping[int, Trajectory], feeds: dict[int, Sequence[Item]]) -> dict[int, Turn]:
        """`feeds` is what each row has still to read before its turn."""
        renderer = self.model.renderer
        tokens: dict[int, list[int]] = {row: [] for row in trajectories}
        logprobs: dict[int, list[float]] = {row: [] for row in trajectories}
        while feeds:
            rows = list(feeds)
            drawn = self._draw(rows, *self.cache.feed(feeds))
            feeds = {}
            for row, token, logprob in zip(rows, *drawn, strict=True):
                tokens[row].append(token)
                logprobs[row].append(logprob)
                if token != renderer.end_of_turn and len(tokens[row]) < trajectories[row].rules.max_turn_tokens:
                    feeds[row] = (token,)
        return {
            row: Turn(renderer.read(trajectory, tokens[row]), tuple(tokens[row]), tuple(logprobs[row]))
            for row, trajectory in trajectories.items()
        }

    def _draw(self, rows: list[int], hidden: torch.Tensor, tips: list[int]) -> tuple[list[int], list[float]]:
        logprobs = self.model.next_token_logprobs(hidden, self.temperature or 1.0)
        if self.temperature:
            # One running sum over all tips, so that rows at the same tip need no copy of its distribution.
            cumulative = logprobs.exp().flatten().cumsum(0, dtype=torch.float64)
            edges = [0.0, *cumulative.view_as(logprobs)[:, -1].tolist()]
            points = [self.generators[row].uniform(*edges[tip : tip + 2]) for row, tip in zip(rows, tips, strict=True)]
            tokens = torch.searchsorted(cumulative, cumulative.new_tensor(points), right=True) % logprobs.shape[1]
        else:
            tokens = logprobs.argmax(-1)[tips]
        return tokens.tolist(), logprobs[tips, tokens].tolist()
