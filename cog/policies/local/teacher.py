"""A local model as the teacher of one question. Its whole search tree grows in one KV cache, from one prefill."""

import random
from collections.abc import Mapping, Sequence

from cog.episode.actions import Turn
from cog.episode.trajectory import Trajectory
from cog.policies.local.chat import Item
from cog.policies.local.kv_cache import TreeCache
from cog.policies.local.model import LocalModel
from cog.policies.local.sampler import Sampler


class LocalTeacher:
    def __init__(self, model: LocalModel, rows: int, temperature: float, seed: str) -> None:
        self.model, self.cache = model, TreeCache(model, [0] * rows)
        self.sampler = Sampler(model, self.cache, [random.Random(f"{seed} {row}") for row in range(rows)], temperature)

    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        """Unlike a rollout, a search goes on from any state."""
        paths = {state: self._path(state) for state in set(trajectories.values())}
        with self.model.evaluating():
            self.cache.rewind()
            return self.sampler.take_turns(trajectories, {row: paths[state] for row, state in trajectories.items()})

    def _path(self, state: Trajectory) -> Sequence[Item]:
        chat = self.model.chat
        if not all(turn.tokens for turn in state.turns):  # glimpses that were chosen for it
            state = chat.replay(state.after(0), state.actions)
        return [item for segment in chat.transcript(state) for item in segment.items] + list(chat.cue(state))
