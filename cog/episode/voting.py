"""Several trajectories for one task, and the one that stands for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from cog.episode.answers import normalise
from cog.episode.description import describe, describe_glimpses, describe_targets
from cog.episode.rewards import answer_key, best_matching
from cog.episode.samples import MATCH_IOU
from cog.episode.trajectory import Sighting, Trajectory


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
    voters = [candidate for candidate in candidates if candidate.answer is not None]
    if not voters:
        return Prediction(max(candidates, key=_mean_logprob), votes=0)
    if voters[0].task.kind == "find":
        return _vote_on_targets(voters)
    camps: dict[str, list[Trajectory]] = {}
    for voter in voters:
        camps.setdefault(answer_key(voter.task, voter.answer or ""), []).append(voter)
    return _elect(max(camps.values(), key=_strength))


def _vote_on_targets(voters: list[Trajectory]) -> Prediction:
    """Object numbers mean nothing outside their own trajectory, so those whose boxes overlap vote together."""
    finders = [(voter, targets) for voter in voters if (targets := voter.targets)]
    nothing = [voter for voter in voters if not voter.targets]
    if not finders:
        return _elect(nothing)

    def camp(targets: list[Sighting], agree: Callable[[Sighting, Sighting], bool]) -> list[Trajectory]:
        return [voter for voter, others in finders if _pair_off(targets, others, agree)]

    found = _elect(max((camp(targets, _overlap) for _, targets in finders), key=_strength))
    # An object that moves splits its finders by frame, and they must not lose to "none" for that.
    allies = camp(found.trajectory.targets, lambda one, other: one.frame != other.frame or _overlap(one, other))
    return _elect(nothing) if nothing and _strength(nothing) > _strength(allies) else found


def _overlap(one: Sighting, other: Sighting) -> bool:
    """In another frame, another object may stand in the same place, so there the names must agree too."""
    is_comparable = one.frame == other.frame or normalise(one.label) == normalise(other.label)
    return is_comparable and one.box.iou(other.box) >= MATCH_IOU


def _pair_off(ours: list[Sighting], theirs: list[Sighting], agree: Callable[[Sighting, Sighting], bool]) -> bool:
    if len(ours) != len(theirs):
        return False
    return best_matching(np.array([[agree(one, other) for other in theirs] for one in ours])) == len(ours)


def _strength(camp: list[Trajectory]) -> tuple[int, float]:
    return len(camp), fmean(map(_mean_logprob, camp))


def _elect(camp: list[Trajectory]) -> Prediction:
    return Prediction(max(camp, key=_mean_logprob), len(camp))


def _mean_logprob(trajectory: Trajectory) -> float:
    """0 for a model that gives none, so that the first of the tied wins."""
    return fmean([logprob for turn in trajectory.turns for logprob in turn.logprobs] or [0.0])
