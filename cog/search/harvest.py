"""Search one sample with a teacher, and keep its best paths."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from cog.episode.actions import Action, dump_action
from cog.episode.rewards import Reward, reward
from cog.episode.rollout import Policy
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.search.puct import Node, search
from cog.settings import Rules, Search


@dataclass(frozen=True)
class Harvest:
    tree: Node[Trajectory]
    paths: list[tuple[Trajectory, Reward]]
    """The best distinct paths that end in a right answer, best first."""
    calls: int
    rejected: Counter[str]
    """Replies that became no node, by reason."""

    def to_dict(self) -> dict[str, Any]:
        paths = [{"actions": list(map(dump_action, path.actions)), "reward": asdict(r)} for path, r in self.paths]
        return {"paths": paths, "calls": self.calls, "rejected": dict(self.rejected), "tree": _dump_node(self.tree)}


def search_sample(sample: Sample, teacher: Policy, rules: Rules, settings: Search, alpha: float) -> Harvest:
    calls = 0
    rejected: Counter[str] = Counter()

    def expand(state: Trajectory) -> list[tuple[Trajectory, float]]:
        nonlocal calls
        if state.done:
            return []
        turns = teacher.act(dict.fromkeys(range(settings.candidates), state))
        calls += len(turns)
        successors = [state.step(turn) for turn in turns.values()]
        rejected.update(successor.fault for successor in successors if successor.fault)
        return weigh([successor for successor in successors if not successor.fault])

    def value(state: Trajectory) -> float:
        return reward(sample, state, alpha).total

    tree = search(Trajectory.start(sample.task, rules), expand, value, settings.rollouts, settings.exploration)
    # An answer that was proposed is paid for, so it counts even if no rollout went on to visit it.
    ends = [(node.state, reward(sample, node.state, alpha)) for node in tree.walk() if node.state.done]
    right = sorted((end for end in ends if end[1].answer), key=lambda end: (-end[1].total, len(end[0].turns)))
    return Harvest(tree, right[: settings.top_k], calls, rejected)


def weigh(proposals: list[Trajectory]) -> list[tuple[Trajectory, float]]:
    """Merge proposals that do the same thing, and give each a prior.

    The prior follows the mean token log-probability where the teacher gives one (the sum would mostly measure the
    thought's length), and otherwise how often the action was proposed.
    """
    has_logprobs = all(proposal.turns[-1].logprobs for proposal in proposals)
    first: dict[Action | str, Trajectory] = {}
    weights: dict[Action | str, float] = {}
    for proposal in proposals:
        turn = proposal.turns[-1]
        key = turn.action if proposal.answer is None else proposal.answer
        first.setdefault(key, proposal)
        weight = math.exp(max(sum(turn.logprobs) / len(turn.logprobs), -50)) if has_logprobs else 1.0
        weights[key] = weights.get(key, 0.0) + weight
    return [(first[key], weight / sum(weights.values())) for key, weight in weights.items()]


def _dump_node(node: Node[Trajectory]) -> dict[str, Any]:
    return {
        "action": dump_action(node.state.actions[-1]) if node.state.turns else None,
        "prior": node.prior,
        "visits": node.visits,
        "value": node.mean,
        "children": [_dump_node(child) for child in node.children],
    }
