"""A video with its referring texts, whichever set it comes from, and the find tasks that it makes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from cog.datasets.vos.masks import Masks
from cog.episode.answers import NO_TARGET
from cog.episode.samples import UNLABELLED, Sample, Task, Track
from cog.errors import UserError, located
from cog.video.boxes import Box
from cog.video.decode import list_frames

log = logging.getLogger(__name__)

MAX_LABEL_WORDS = 8
"""A longer text would fill the turn that names its object."""


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    targets: tuple[str, ...]
    folder: str
    """Where its predicted masks go, in the benchmark's own layout."""
    category: str | None = None


@dataclass(frozen=True)
class Clip:
    name: str
    video: Path
    frames: Sequence[str]
    """The names of the labelled frames."""
    queries: Sequence[Query]
    masks: Masks | None
    """None in a split whose masks are not published."""
    fps: float
    stride: int = 1
    """In a video file, every this-many-th frame is labelled."""
    names: Mapping[str, str] = field(default_factory=dict)
    """A short name for some objects, where the set has them apart from its queries."""
    foreground: Masks | None = None
    """All annotated objects as one, under the clip's name. ReVOS measures robustness against it."""

    def indices(self) -> list[int]:
        """Where each labelled frame stands in the video."""
        if not self.video.is_dir():
            return [position * self.stride for position in range(len(self.frames))]
        index_of = {path.stem: index for index, path in enumerate(list_frames(self.video))}
        if absent := [name for name in self.frames if name not in index_of]:
            raise UserError(f"{self.video} lacks {len(absent)} of its labelled frames, such as {absent[0]}")
        return [index_of[name] for name in self.frames]

    def missing_file(self) -> Path | None:
        """A mask that is not there, or a labelled frame that its video's folder lacks: the signs of half a download."""
        if not self.masks:
            return None
        if absent := next((path for path in self.masks.files() if not path.exists()), None):
            return absent
        if not self.video.is_dir():
            return None
        present = {path.stem for path in self.video.iterdir()}
        return next((self.video / name for name in self.frames if name not in present), None)

    def task(self, name: str, text: str, choices: Sequence[str] = ()) -> Task:
        fps = None if self.video.suffix == ".mp4" else self.fps
        with located(f"sample {name}"):
            return Task(name, self.video, text, tuple(choices), "question" if choices else "find", fps)

    def tracks(self) -> dict[str, Track]:
        if not self.masks:
            return {}
        indices = self.indices()
        return {name: self._track(boxes, indices) for name, boxes in self.masks.boxes().items()}

    def _track(self, boxes: dict[int, Box], indices: Sequence[int]) -> Track:
        """An object has one span for each unbroken run of labelled frames that show it."""
        runs = [[at for _, at in run] for _, run in groupby(enumerate(boxes), lambda pair: pair[1] - pair[0])]
        spans = tuple((indices[run[0]] / self.fps, (indices[run[-1]] + self.stride - 1) / self.fps) for run in runs)
        return Track("object", spans, tuple((indices[at] / self.fps, box) for at, box in boxes.items()))


def find_samples(clip: Clip, tracks: Mapping[str, Track]) -> Iterator[Sample]:
    for query in clip.queries:
        task = clip.task(query.id, query.text)
        if not clip.masks:
            yield Sample(task, UNLABELLED, category=query.category)
            continue
        targets = [name for name in query.targets if name in tracks]
        if query.targets and not targets:
            log.warning("%s is left out: no mask of %s shows its object %s", query.id, clip.name, query.targets[0])
            continue
        label = query.text if len(query.text.split()) <= MAX_LABEL_WORDS else "target"
        evidence = tuple(replace(tracks[name], label=clip.names.get(name, label)) for name in targets)
        others = tuple(track for name, track in tracks.items() if name not in targets)
        yield Sample(task, evidence[0].label if evidence else NO_TARGET, evidence, others, query.category)
