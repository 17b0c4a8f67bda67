"""What a policy can do in one turn."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cog.video.boxes import Box


@dataclass(frozen=True)
class Glimpse:
    """Two glimpses are equal if they look at the same place, whatever the words."""

    frame: int
    """A position in the overview, from 0. In text, frames count from 1."""
    boxes: tuple[Box, ...]
    labels: tuple[str, ...] = field(compare=False)
    thought: str = field(default="", compare=False)


@dataclass(frozen=True)
class Answer:
    text: str
    thought: str = field(default="", compare=False)


@dataclass(frozen=True)
class Malformed:
    """A turn that is no action. It ends the episode, with no reward."""

    reason: str
    text: str = ""


Action = Glimpse | Answer | Malformed


@dataclass(frozen=True)
class Turn:
    action: Action
    tokens: tuple[int, ...] = ()
    """The ids that a local model sampled. Training uses these, never the text tokenised again."""
    logprobs: tuple[float, ...] = ()


def dump_action(action: Action) -> dict[str, Any]:
    return {"type": type(action).__name__.lower(), **vars(action)}


def load_action(record: dict[str, Any]) -> Action:
    if record["type"] == "glimpse":
        boxes = tuple(Box(*corners) for corners in record["boxes"])
        return Glimpse(record["frame"], boxes, tuple(record["labels"]), record["thought"])
    if record["type"] == "answer":
        return Answer(record["text"], record["thought"])
    return Malformed(record["reason"], record["text"])


class Sighting(NamedTuple):
    """One glimpsed object."""

    frame: int
    box: Box
    label: str
