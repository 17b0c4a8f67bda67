"""A local model as the teacher of one question. Its whole search tree grows in one KV cache, from one prefill."""

import random
from collections.abc import Mapping, Sequence

from cog.episode.actions import Turn
from cog.episode.trajectory import Trajectory
from cog.models.renderer import Item
from cog.models.tree.engine import TreeEngine
from cog.models.tree.kv_cache import TreeCache
from cog.models.tree.sampler import Sampler


class LocalTeacher:
    def __init__(self, model: TreeEngine, rows: int, temperature: float, seed: str) -> None:
        self.model, self.cache = model, TreeCache(model, [0] * rows)
        self.sampler = Sampler(model, self.cache, [random.Random(f"{seed} {row}") for row in range(rows)], temperature)

    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        """Unlike a rollout, a search goes on from any state."""
        paths = {state: self._path(state) for state in set(trajectories.values())}
        with self.model.evaluating():
            self.cache.rewind()
            return self.sampler.take_turns(trajectories, {row: paths[state] for row, state in trajectories.items()})

    def _path(self, state: Trajectory) -> Sequence[Item]:
        renderer = self.model.renderer
        if not all(turn.tokens for turn in state.turns):  # glimpses that were chosen for it
            state = renderer.replay(state.after(0), state.actions)
        return [item for segment in renderer.transcript(state) for item in segment.items] + list(
            renderer.observation_tokens(state)
        )
