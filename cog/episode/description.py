"""An episode as users read it, in predictions and in stored rollouts. Frames count from 1."""

from typing import Any

from cog.episode import grammar
from cog.episode.actions import Answer, Malformed
from cog.episode.samples import LETTERS
from cog.episode.trajectory import Trajectory
from cog.video.boxes import THOUSANDTHS


def describe(end: Trajectory) -> dict[str, Any]:
    record: dict[str, Any] = {"answer": end.answer, "glimpses": describe_glimpses(end)}
    record["spans"] = [list(end.overview.share(frame)) for frame in sorted({look.frame for look in end.glimpses})]
    last = end.actions[-1]
    if isinstance(last, Malformed):
        record |= {"fault": last.reason, "reply": last.text}
    elif isinstance(last, Answer):
        record["thought"] = last.thought
    if end.choice is not None:
        record["choice"] = LETTERS[end.choice]
    if end.task.kind == "find":
        record["targets"] = describe_targets(end)
    return record


def as_text(end: Trajectory) -> str:
    return "\n\n".join(grammar.render(action, THOUSANDTHS) for action in end.actions)


def describe_glimpses(end: Trajectory) -> list[dict[str, Any]]:
    return [
        {
            **_locate(end, glimpse.frame),
            "thought": glimpse.thought,
            "boxes": [list(box) for box in glimpse.boxes],
            "labels": list(glimpse.labels),
        }
        for glimpse in end.glimpses
    ]


def describe_targets(end: Trajectory) -> list[dict[str, Any]]:
    return [{**_locate(end, frame), "box": list(box), "label": label} for frame, box, label in end.targets]


def _locate(end: Trajectory, frame: int) -> dict[str, Any]:
    return {"frame": frame + 1, "index": end.overview.indices[frame], "seconds": end.overview.seconds[frame]}
