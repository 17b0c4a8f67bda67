"""The ways to explore one question. Each spends the teacher's calls and leaves a tree."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cog.episode.actions import Glimpse, Turn
from cog.episode.rewards import coverage, reward
from cog.episode.samples import Sample
from cog.episode.trajectory import Trajectory
from cog.search import puct
from cog.search.proposals import Proposals, deed
from cog.search.puct import Node
from cog.settings import Search
from cog.video.boxes import Box

Tree = Node[Trajectory]


@dataclass(frozen=True)
class Exploration:
    sample: Sample
    start: Trajectory
    proposals: Proposals
    settings: Search
    alpha: float
    objects: Sequence[Sequence[Box]]
    """For each overview frame, the boxes that are known."""
    rng: random.Random

    def value(self, state: Trajectory) -> float:
        return reward(self.sample, state, self.alpha).total

    def ceiling(self, state: Trajectory) -> float:
        """The reward if all goes well from here, with boxes as hits or misses. It costs no call."""
        looks, hits, ahead, pieces = coverage(self.sample, state)
        if state.done:
            answer = reward(self.sample, state, self.alpha).answer
        else:
            answer = float(state.task.kind != "find" or hits + ahead == pieces)
        return answer + (self.alpha * 2 * (hits + ahead) / (looks + ahead + pieces) if pieces else 0.0)

    def is_grounded(self, end: Trajectory) -> bool:
        """Right, and not by luck: it glimpsed all the labelled evidence."""
        seen = coverage(self.sample, end)
        return bool(reward(self.sample, end, self.alpha).answer) and seen.hits == seen.pieces

    def is_enough(self, tree: Tree) -> bool:
        return sum(map(self.is_grounded, ends(tree))) >= self.settings.top_k


def ends(tree: Tree) -> list[Trajectory]:
    """The distinct answered paths. An answer that was proposed is paid for, so it counts even if never visited."""
    distinct: dict[object, Trajectory] = {}
    for node in tree.walk():
        if node.state.done:
            distinct.setdefault((tuple(node.state.glimpses), deed(node.state)), node.state)
    return list(distinct.values())


def mcts(job: Exploration) -> Tree:
    settings = job.settings
    expand = partial(job.proposals.expand, count=settings.candidates)
    return puct.search(
        job.start, expand, job.value, settings.rollouts, settings.exploration, job.ceiling, job.is_enough
    )


def greedy(job: Exploration) -> Tree:
    """One path, along the likeliest proposal."""
    return puct.search(job.start, partial(job.proposals.expand, count=job.settings.candidates), job.value, 1, 0)


def sampling(job: Exploration, opening: Callable[[], Trajectory] | None = None) -> Tree:
    """Independent paths, each going on from its own `opening`."""
    root = Node(job.start)
    while root.visits < job.settings.rollouts and not job.is_enough(root):
        state = opening() if opening else job.start
        while successors := job.proposals.draw(state, 1):
            [state] = successors
        path = [root]
        for taken in range(1, len(state.turns) + 1):
            path.append(Node(state.after(taken)))
            path[-2].children.append(path[-1])
        puct.back_up(path, job.value(state))
    return root


def chain_of_thought(job: Exploration) -> Tree:
    """No glimpses: the teacher reasons from the overview alone."""
    rules = job.start.rules.model_copy(update={"max_glimpses": 0, "think": True})
    return sampling(replace(job, start=replace(job.start, rules=rules)))


def random_glimpses(job: Exploration) -> Tree:
    """Chance picks every glimpse, among the known objects or else anywhere, and the teacher only answers."""

    def opening() -> Trajectory:
        state = job.start
        for frame in sorted(job.rng.choices(range(len(state.overview.indices)), k=state.rules.max_glimpses)):
            left, top = job.rng.uniform(0, 0.5), job.rng.uniform(0, 0.5)
            box = job.rng.choice((job.objects and job.objects[frame]) or [Box(left, top, left + 0.5, top + 0.5)])
            state = state.step(Turn(Glimpse(frame, (box,), ("object",))))
        return state

    return sampling(job, opening)


STRATEGIES: dict[str, Callable[[Exploration], Tree]] = {
    "mcts": mcts,
    "sampling": sampling,
    "greedy": greedy,
    "random": random_glimpses,
    "cot": chain_of_thought,
}
