"""The one loop that joins a policy to the transition."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from cog.episode.actions import Turn
from cog.episode.trajectory import Trajectory


class Policy(Protocol):
    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        """One independent turn for each trajectory. Within a rollout, a key stays with its trajectory."""


def rollout(policy: Policy, starts: Sequence[Trajectory]) -> list[Trajectory]:
    trajectories = list(starts)
    while live := {row: trajectory for row, trajectory in enumerate(trajectories) if not trajectory.done}:
        for row, turn in policy.act(live).items():
            trajectories[row] = live[row].step(turn)
    return trajectories
