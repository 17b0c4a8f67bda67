"""The seams of ThinkVideo, and what passes between them. Boxes and points are fractions of the frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from cog.episode.samples import Task
from cog.video.boxes import Box
from cog.video.decode import Video


class Region(NamedTuple):
    box: Box
    points: tuple[tuple[float, float], ...] = ()
    """Places on the object."""
    score: float = 1.0


@dataclass(frozen=True)
class Instance:
    keyframe: int
    """An index into the video."""
    description: str
    regions: tuple[Region, ...] = ()
    """Their union is the instance. Empty where the selector gives only the description."""


class Selection(NamedTuple):
    instances: Sequence[Instance]
    reasoning: str


class Verdict(NamedTuple):
    accepted: bool | None
    """None where the judge's reply was no verdict, as a refusal is not."""
    reasoning: str


class KeyframeSelector(Protocol):
    def select(self, task: Task) -> Selection: ...


class FrameJudge(Protocol):
    def judge(self, frame: Image.Image, query: str) -> Verdict: ...


class Segmenter(Protocol):
    def locate(self, frame: Image.Image, description: str) -> Sequence[Region]:
        """The prompts from which the tracker cuts the key mask; none if the object is not there."""


class Follower(Protocol):
    def step(self, frame: Image.Image) -> np.ndarray:
        """The mask in the next frame. The first is the keyframe."""


class Tracker(Protocol):
    def track(self, video: Video, instances: Sequence[Instance]) -> Iterator[list[np.ndarray]]:
        """For each frame in order, each instance's own mask."""

    def follow(self, regions: Sequence[Region]) -> Follower: ...


def without_overlap(masks: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """A label map in which each instance keeps what no earlier one has (Eq. 5 and 6 of ThinkVideo)."""
    labels = np.zeros(shape, np.uint8)
    for number in range(len(masks), 0, -1):
        labels[masks[number - 1]] = number
    return labels
