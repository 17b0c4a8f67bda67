"""R = R_ans + alpha * R_evid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from cog.episode.answers import canonical
from cog.episode.samples import Sample, Track, distance
from cog.episode.trajectory import Sighting, Trajectory
from cog.video.boxes import Box

MATCH_IOU = 0.5
"""A box stands for an object when it overlaps it at least this much."""

Views = dict[int, Box | None]
"""The overview frames in which one piece of evidence shows, with its box there if it has one."""


@dataclass(frozen=True)
class Reward:
    answer: float
    evidence: float | None
    """None where the sample labels no evidence."""
    total: float


def reward(sample: Sample, trajectory: Trajectory, alpha: float) -> Reward:
    if trajectory.answer is None:
        return Reward(0.0, 0.0 if sample.evidence else None, 0.0)
    evidence = views(sample.evidence, trajectory.overview.seconds)
    if sample.task.kind == "find":
        named = overlaps(trajectory.targets, evidence) >= MATCH_IOU
        right = _best_matching(named) == len(trajectory.targets) == len(evidence)
    else:
        right = canonical(trajectory.answer) == canonical(sample.answer)
    if not evidence:
        return Reward(float(right), None, float(right))
    looks = _looks(sample, trajectory)
    f1 = 2 * _best_matching(overlaps(looks, evidence)) / (len(looks) + len(evidence))
    return Reward(float(right), f1, right + alpha * f1)


class Coverage(NamedTuple):
    """How much of a sample's evidence a trajectory has glimpsed, counting a box as a hit or a miss."""

    looks: int
    hits: int
    ahead: int
    """Pieces that were not hit, and that a later glimpse still could."""
    pieces: int


def coverage(sample: Sample, trajectory: Trajectory) -> Coverage:
    evidence, looks = views(sample.evidence, trajectory.overview.seconds), _looks(sample, trajectory)
    matches = overlaps(looks, evidence) >= MATCH_IOU
    missed = [piece for piece, column in zip(evidence, matches.T, strict=True) if not column.any()]
    can_look = not trajectory.done and not trajectory.must_answer
    ahead = sum(max(piece, default=-1) >= trajectory.earliest_frame for piece in missed) if can_look else 0
    return Coverage(len(looks), round(_best_matching(matches)), ahead, len(evidence))


def _looks(sample: Sample, trajectory: Trajectory) -> list[Sighting]:
    if any(track.boxes for track in sample.evidence):
        return trajectory.sightings
    # Labels that say only when cannot fault a glimpse for boxing several things.
    return [Sighting(glimpse.frame, glimpse.boxes[0], "") for glimpse in trajectory.glimpses]


def views(tracks: Sequence[Track], seconds: Sequence[float]) -> list[Views]:
    """Place each object, and each span that has no boxes, on the overview frames shown at `seconds`."""
    placed: list[Views] = []
    for track in tracks:
        if track.boxes:
            placed.append({frame: box for frame, moment in enumerate(seconds) if (box := track.box_at(moment))})
            continue
        for span in track.spans:
            # A span that falls between two frames goes to the nearer, which stands for that part of the video.
            gaps = [distance(span, moment) for moment in seconds]
            nearest = min(gaps)
            placed.append({frame: None for frame, gap in enumerate(gaps) if gap == nearest})
    return placed


def overlaps(sightings: Sequence[Sighting], evidence: Sequence[Views]) -> np.ndarray:
    """IoU of each sighting (rows) with each piece of evidence on the glimpsed frame; 1 for a span that is hit."""
    table = np.zeros((len(sightings), len(evidence)))
    for row, sighting in enumerate(sightings):
        for column, piece in enumerate(evidence):
            if sighting.frame in piece:
                box = piece[sighting.frame]
                table[row, column] = sighting.box.iou(box) if box else 1.0
    return table


def _best_matching(table: np.ndarray) -> float:
    return float(table[linear_sum_assignment(table, maximize=True)].sum())
