"""PUCT over any kind of state."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

State = TypeVar("State")


@dataclass
class Node(Generic[State]):
    state: State
    prior: float = 1.0
    visits: int = 0
    total: float = 0.0
    children: list["Node[State]"] = field(default_factory=list)

    @property
    def mean(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    def walk(self) -> Iterator["Node[State]"]:
        yield self
        for child in self.children:
            yield from child.walk()


def search(
    start: State,
    expand: Callable[[State], Sequence[tuple[State, float]]],
    value: Callable[[State], float],
    rollouts: int,
    exploration: float,
) -> Node[State]:
    """`expand` gives a state's successors with their priors, or none for a final state, which `value` scores.

    Each rollout runs to a final state and stays in the tree, so no state is expanded twice.
    """
    root = Node(start)
    for _ in range(rollouts):
        path = [root]
        while True:
            node = path[-1]
            if not node.visits:
                node.children = [Node(state, prior) for state, prior in expand(node.state)]
            if not node.children:
                break
            path.append(_select(node.children, exploration))
        outcome = value(node.state)
        for node in path:
            node.visits += 1
            node.total += outcome
    return root


def _select(children: list[Node[State]], exploration: float) -> Node[State]:
    scale = exploration * math.sqrt(sum(child.visits for child in children))
    # Before any visit every bound is 0, and the prior decides.
    return max(children, key=lambda child: (child.mean + scale * child.prior / (1 + child.visits), child.prior))
