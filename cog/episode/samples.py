"""A Task is what a model may see. A Sample adds the labels."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import ascii_uppercase
from typing import Literal, Self

from cog.errors import SampleError, UserError, located
from cog.files import digest
from cog.video.boxes import Box
from cog.video.decode import Video, digest_video, open_video

Kind = Literal["question", "find"]
Span = tuple[float, float]

LETTERS = ascii_uppercase
MAX_CHARACTERS = 1_000_000
UNLABELLED = "unknown"
"""The answer to a find task whose masks are not published."""
TIME_TOLERANCE = 1e-3
"""Seconds in a file are rounded; a frame's true time is not."""


@dataclass(frozen=True)
class Task:
    id: str
    video: Path
    question: str
    choices: tuple[str, ...] = ()
    kind: Kind = "question"
    fps: float | None = None
    video_digest: str | None = field(default=None, compare=False)
    """What the video held when the samples were read."""
    repeat: int = field(default=0, compare=False)
    """How many earlier tasks in its file differ from it only in id."""

    def __post_init__(self) -> None:
        if not self.question.strip():
            raise UserError("the question is empty")
        if (length := len(self.question) + sum(map(len, self.choices))) > MAX_CHARACTERS:
            raise UserError(
                f"the question and its choices have {length:,} characters, past the limit of {MAX_CHARACTERS:,}"
            )
        if self.choices and self.kind == "find":
            raise UserError("a find task has no choices")
        if self.choices and not 2 <= len(self.choices) <= len(LETTERS):
            raise UserError(f"a question takes 2 to {len(LETTERS)} choices, not {len(self.choices)}")
        if not all(choice.strip() for choice in self.choices):
            raise UserError("a choice is empty")

    @classmethod
    def about(
        cls,
        video: str | Path,
        text: str,
        choices: Sequence[str] | None = None,
        kind: Kind = "question",
        fps: float | None = None,
    ) -> Self:
        """A task as someone asks it, outside any samples file."""
        if isinstance(choices, str):
            raise UserError("choices must be a list of texts, not one text")
        path = Path(video).expanduser()
        return cls(path.name, path, text.strip(), tuple(str(choice).strip() for choice in choices or ()), kind, fps)

    @property
    def key(self) -> str:
        """Names stored work and seeds by what is asked, so that files may be moved, renamed and reordered."""
        video = self.video_digest or digest_video(self.video)
        return digest([video, self.fps, self.kind, self.question, self.choices, self.repeat])

    def open(self) -> Video:
        with located(f"sample {self.id}"):
            if self.video_digest and self.video_digest != digest_video(self.video):
                raise SampleError(f"{self.video} was replaced after this command began")
            return open_video(self.video, self.fps)


@dataclass(frozen=True)
class Track:
    """An object during some spans of time. Without boxes, only the time is labelled."""

    label: str
    spans: tuple[Span, ...]
    boxes: tuple[tuple[float, Box], ...] = ()

    def box_at(self, seconds: float) -> Box | None:
        """The labelled box nearest in time, if the object is there at all."""
        span = next((span for span in self.spans if distance(span, seconds) == 0), None)
        if span is None or not self.boxes:
            return None
        after = bisect(self.boxes, seconds, key=lambda timed: timed[0])
        neighbours = self.boxes[max(after - 1, 0) : after + 1]
        return min(neighbours, key=lambda timed: (distance(span, timed[0]), abs(timed[0] - seconds)))[1]


@dataclass(frozen=True)
class Sample:
    task: Task
    answer: str
    """The right choice's text, or a short text. A find task's targets are its evidence."""
    evidence: tuple[Track, ...] = ()
    distractors: tuple[Track, ...] = ()
    category: str | None = None
    tags: tuple[str, ...] = ()
    """Further groups that scores are given for, beside the category."""
    source: str | None = None
    """The data set. A benchmark's name brings its own metrics."""
    written_by: str | None = None
    """The rule or model that wrote the question, where the data set did not."""
    choice: int | None = None
    """Which choice is right, where an earlier one has the same text."""

    @property
    def key(self) -> str:
        """Of the task and its labels."""
        tracks = [list(map(vars, tracks)) for tracks in (self.evidence, self.distractors)]
        return digest([self.task.key, self.answer, self.choice, tracks])

    @property
    def answer_index(self) -> int:
        return self.task.choices.index(self.answer) if self.choice is None else self.choice

    @property
    def is_labelled(self) -> bool:
        return self.task.kind != "find" or bool(self.evidence) or self.answer != UNLABELLED


def distance(span: Span, seconds: float) -> float:
    """Seconds from a moment to a span: 0 inside it."""
    return max(span[0] - seconds - TIME_TOLERANCE, seconds - span[1] - TIME_TOLERANCE, 0.0)
