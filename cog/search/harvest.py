"""Explore one sample with a teacher, and keep its best paths."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from cog.episode.actions import dump_action
from cog.episode.rewards import Reward, reward
from cog.episode.rollout import Policy
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.search.proposals import Proposals
from cog.search.strategies import STRATEGIES, Exploration, Tree, ends
from cog.settings import Recipe
from cog.video.boxes import Box


@dataclass(frozen=True)
class Harvest:
    tree: Tree
    paths: list[tuple[Trajectory, Reward]]
    """The best distinct paths that end in a right answer, best first."""
    grounded: bool
    """Whether one of them glimpsed all the labelled evidence."""
    calls: int
    rejected: Counter[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "paths": [{"actions": list(map(dump_action, end.actions)), "reward": asdict(r)} for end, r in self.paths],
            "grounded": self.grounded,
            "calls": self.calls,
            "rejected": dict(self.rejected),
            "tree": _dump_node(self.tree),
        }


def search_sample(sample: Sample, teacher: Policy, recipe: Recipe, objects: Sequence[Sequence[Box]] = ()) -> Harvest:
    settings, start = recipe.search, Trajectory.start(sample.task, recipe.rules)
    proposals, rng = Proposals(teacher, settings.max_calls), random.Random(f"{recipe.seed} look {sample.task.id}")
    job = Exploration(sample, start, proposals, settings, recipe.alpha, objects, rng)
    tree = STRATEGIES[settings.strategy](job)
    scored = [(end, reward(sample, end, recipe.alpha)) for end in ends(tree)]
    right = sorted((end for end in scored if end[1].answer), key=lambda end: (-end[1].total, len(end[0].turns)))
    paths = right[: settings.top_k]
    return Harvest(tree, paths, any(job.is_grounded(end) for end, _ in paths), proposals.calls, proposals.rejected)


def _dump_node(node: Tree) -> dict[str, Any]:
    return {
        "action": dump_action(node.state.actions[-1]) if node.state.turns else None,
        "prior": node.prior,
        "visits": node.visits,
        "value": node.mean,
        "children": [_dump_node(child) for child in node.children],
    }
