"""What the teacher has proposed in each state of one question, within that question's calls."""

import math
from collections import Counter, defaultdict

from cog.episode.actions import Action
from cog.episode.rollout import Policy
from cog.episode.trajectory import Trajectory

GIVE_UP_AFTER = 3
"""A state whose first replies are all unusable, as when a video is refused, is not asked about again."""


class Proposals:
    def __init__(self, teacher: Policy, max_calls: int) -> None:
        self.teacher, self.max_calls, self.calls = teacher, max_calls, 0
        self.rejected: Counter[str] = Counter()
        """Replies that became no node, by reason."""
        self._made: dict[Trajectory, list[Trajectory]] = defaultdict(list)

    def draw(self, state: Trajectory, count: int) -> list[Trajectory]:
        """Ask up to `count` more times, and return the usable successors."""
        made = self._made[state]
        count = min(count, self.max_calls - self.calls)
        if state.done or not count or (len(made) >= GIVE_UP_AFTER and all(each.fault for each in made)):
            return []
        successors = [state.step(turn) for turn in self.teacher.act(dict.fromkeys(range(count), state)).values()]
        made += successors
        self.calls += count
        self.rejected.update(successor.fault for successor in successors if successor.fault)
        return [successor for successor in successors if not successor.fault]

    def expand(self, state: Trajectory, count: int) -> list[tuple[Trajectory, float]]:
        """Draw more, and return all of the state's distinct successors so far, with their priors."""
        self.draw(state, count)
        return weigh([successor for successor in self._made[state] if not successor.fault])


def deed(state: Trajectory) -> Action | str:
    """What the last turn did, whatever its words."""
    return state.actions[-1] if state.answer is None else state.answer


def weigh(proposals: list[Trajectory]) -> list[tuple[Trajectory, float]]:
    """Merge proposals that do the same thing, and give each a prior.

    Where the teacher gives log-probabilities, that is its probability of the distinct turns that do it, as a share of
    all proposed. Otherwise it is how often it was proposed.
    """
    first: dict[Action | str, Trajectory] = {}
    for proposal in proposals:
        first.setdefault(deed(proposal), proposal)
    weights: dict[Action | str, float] = defaultdict(float)
    if all(proposal.turns[-1].logprobs for proposal in proposals):
        # Equal actions may differ in their words, and their repr tells those apart.
        distinct = {repr(proposal.actions[-1]): proposal for proposal in proposals}.values()
        logprobs = [sum(proposal.turns[-1].logprobs) for proposal in distinct]
        for proposal, logprob in zip(distinct, logprobs, strict=True):
            weights[deed(proposal)] += math.exp(logprob - max(logprobs))
    else:
        weights.update(Counter(map(deed, proposals)))
    return [(proposal, weights[key] / sum(weights.values())) for key, proposal in first.items()]
