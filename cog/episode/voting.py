"""Several trajectories for one task, and the one that stands for them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from cog.episode.answers import canonical
from cog.episode.description import describe, describe_glimpses, describe_targets
from cog.episode.trajectory import Trajectory


@dataclass(frozen=True)
class Prediction:
    trajectory: Trajectory
    """The most likely trajectory with the winning answer."""
    votes: int
    """How many trajectories gave that answer."""

    @property
    def answer(self) -> str | None:
        """The choice's text or a short text; None if no trajectory ended with a readable answer."""
        return self.trajectory.answer

    @property
    def glimpses(self) -> list[dict[str, Any]]:
        return describe_glimpses(self.trajectory)

    @property
    def targets(self) -> list[dict[str, Any]]:
        """The objects that the answer to a find task names."""
        return describe_targets(self.trajectory)

    def to_dict(self) -> dict[str, Any]:
        return {**describe(self.trajectory), "votes": self.votes}


def vote(candidates: Sequence[Trajectory]) -> Prediction:
    """The commonest answer wins, and mean log-probability breaks ties. Malformed trajectories have no vote."""
    camps: dict[object, list[Trajectory]] = defaultdict(list)
    for candidate in candidates:
        if candidate.answer is not None:
            # Object numbers mean nothing outside their own trajectory, so find tasks vote on how many there are.
            is_find = candidate.task.kind == "find"
            camps[len(candidate.targets) if is_find else canonical(candidate.answer)].append(candidate)
    if not camps:
        return Prediction(max(candidates, key=_mean_logprob), votes=0)
    winners = max(camps.values(), key=lambda camp: (len(camp), fmean(map(_mean_logprob, camp))))
    return Prediction(max(winners, key=_mean_logprob), len(winners))


def _mean_logprob(trajectory: Trajectory) -> float:
    """0 for a model that gives none, so that the first of the tied wins."""
    return fmean([logprob for turn in trajectory.turns for logprob in turn.logprobs] or [0.0])
