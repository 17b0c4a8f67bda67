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
    upper_bound: float = 0.0
    """The best outcome that is still possible from here. It stands in for Q until the first visit."""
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
    upper_bound: Callable[[State], float] = lambda _: 0.0,
    is_enough: Callable[[Node[State]], bool] = lambda _: False,
) -> Node[State]:
    """`expand` gives a state's successors with their priors, or none for a final state, which `value` scores.

    Each rollout runs to a final state and stays in the tree. A state is expanded again only where all its successors
    fall short of its upper bound; `expand` then gives the earlier ones first, and any new ones after them.
    """

    def grow(node: Node[State]) -> None:
        for position, (state, prior) in enumerate(expand(node.state)):
            if position == len(node.children):
                node.children.append(Node(state, upper_bound=upper_bound(state)))
            node.children[position].prior = prior

    root = Node(start, upper_bound=upper_bound(start))
    while root.visits < rollouts and not is_enough(root):
        path = [root]
        while True:
            node = path[-1]
            if not node.visits:
                grow(node)
            if max((child.upper_bound for child in node.children), default=0.0) < node.upper_bound:
                grow(node)
            if not node.children:
                break
            path.append(_select(node.children, exploration))
        back_up(path, value(node.state))
    return root


def back_up(path: Sequence[Node[State]], outcome: float) -> None:
    for node in path:
        node.visits += 1
        node.total += outcome


def _select(children: list[Node[State]], exploration: float) -> Node[State]:
    scale = exploration * math.sqrt(sum(child.visits for child in children))

    def score(child: Node[State]) -> float:
        return (child.mean if child.visits else child.upper_bound) + scale * child.prior / (1 + child.visits)

    # Before any visit the second term is 0, so among equal upper bounds the prior decides.
    return max(children, key=lambda child: (score(child), child.prior))
