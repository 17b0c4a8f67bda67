"""Inference: several trajectories from one prefill, and their vote. It receives Tasks, so no label can leak."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from cog.episode.answers import normalise
from cog.episode.description import describe, describe_glimpses, describe_targets
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.policies.local.model import LocalModel
from cog.policies.local.sampler import sample_groups
from cog.settings import Inference, Rules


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


def predict(
    model: LocalModel, tasks: Sequence[Task], rules: Rules, inference: Inference, seed: int, blank_crops: bool = False
) -> Iterator[Prediction]:
    temperature = inference.temperature if inference.best_of > 1 else 0.0
    for first in range(0, len(tasks), inference.batch_size):
        batch = tasks[first : first + inference.batch_size]
        starts = [Trajectory.start(task, rules, blank_crops) for task in batch]
        seeds = [f"{seed} {task.id}" for task in batch]
        yield from map(vote, sample_groups(model, starts, inference.best_of, temperature, seeds))


def vote(candidates: Sequence[Trajectory]) -> Prediction:
    """The commonest answer wins, and mean log-probability breaks ties. Malformed trajectories have no vote."""
    camps: dict[object, list[Trajectory]] = defaultdict(list)
    for candidate in candidates:
        if candidate.answer is not None:
            # Object numbers mean nothing outside their own trajectory, so find tasks vote on how many there are.
            is_find = candidate.task.kind == "find"
            camps[len(candidate.targets) if is_find else normalise(candidate.answer)].append(candidate)
    if not camps:
        return Prediction(max(candidates, key=_mean_logprob), votes=0)
    winners = max(camps.values(), key=lambda camp: (len(camp), fmean(map(_mean_logprob, camp))))
    return Prediction(max(winners, key=_mean_logprob), len(winners))


def _mean_logprob(trajectory: Trajectory) -> float:
    return fmean(logprob for turn in trajectory.turns for logprob in turn.logprobs)
