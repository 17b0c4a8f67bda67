"""A local model as a policy: one prefill per video, and a KV cache that lasts across glimpses."""

import random
from collections.abc import Callable, Mapping, Sequence

import torch

from cog.episode.actions import Turn
from cog.episode.rollout import rollout
from cog.episode.trajectory import Trajectory
from cog.policies.local.chat import Item
from cog.policies.local.kv_cache import TreeCache
from cog.policies.local.model import LocalModel
from cog.video.pictures import Overview

Prompt = Callable[[Trajectory], tuple[Item, ...]]


def sample_groups(
    model: LocalModel,
    starts: Sequence[Trajectory],
    count: int,
    temperature: float,
    seeds: Sequence[str],
    prompt: Prompt | None = None,
) -> list[list[Trajectory]]:
    """Roll each start out `count` times. Temperature 0 is greedy. `prompt` replaces our own opening turn.

    Each rollout draws from a generator of its own, so it does not depend on what else is in the batch. Nothing of a
    checkpoint's generation config (top_k, repetition penalty) applies: we sample the distribution that we train.
    """
    if not starts:
        return []
    generators = [random.Random(f"{seed} {copy}") for seed in seeds for copy in range(count)]
    rows = [start for start in starts for _ in range(count)]
    trees: dict[Overview, int] = {}
    tree_of_row = [trees.setdefault(start.overview, len(trees)) for start in rows]
    with model.evaluating():
        sampler = Sampler(model, TreeCache(model, tree_of_row), generators, temperature, prompt)
        ends = rollout(sampler, rows)
    return [ends[first : first + count] for first in range(0, len(ends), count)]


class Sampler:
    def __init__(
        self,
        model: LocalModel,
        cache: TreeCache,
        generators: list[random.Random],
        temperature: float,
        prompt: Prompt | None = None,
    ) -> None:
        self.model, self.cache, self.generators, self.temperature = model, cache, generators, temperature
        self.prompt = prompt or model.chat.cue

    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        chat = self.model.chat
        cues = {each: chat.cue(each) if each.turns else self.prompt(each) for each in set(trajectories.values())}
        # The token that ended a turn has been sampled, but not yet read.
        feeds: dict[int, Sequence[Item]] = {
            row: (chat.end_of_turn, *cues[trajectory]) if trajectory.turns else cues[trajectory]
            for row, trajectory in trajectories.items()
        }
        return self.take_turns(trajectories, feeds)

    def take_turns(self, trajectories: Mapping[int, Trajectory], feeds: dict[int, Sequence[Item]]) -> dict[int, Turn]:
        """`feeds` is what each row has still to read before its turn."""
        chat = self.model.chat
        tokens: dict[int, list[int]] = {row: [] for row in trajectories}
        logprobs: dict[int, list[float]] = {row: [] for row in trajectories}
        while feeds:
            rows = list(feeds)
            drawn = self._draw(rows, *self.cache.feed(feeds))
            feeds = {}
            for row, token, logprob in zip(rows, *drawn, strict=True):
                tokens[row].append(token)
                logprobs[row].append(logprob)
                if token != chat.end_of_turn and len(tokens[row]) < trajectories[row].rules.max_turn_tokens:
                    feeds[row] = (token,)
        return {
            row: Turn(chat.read(trajectory, tokens[row]), tuple(tokens[row]), tuple(logprobs[row]))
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
