"""Ways to choose each target's keyframe."""

import random
from collections.abc import Callable, Sequence

from PIL import Image

from cog.episode.description import as_text
from cog.episode.dialogue import ChatModel
from cog.episode.samples import Task
from cog.episode.voting import Prediction
from cog.errors import SampleError
from cog.thinkvideo.parts import Instance, Region, Segmenter, Selection
from cog.thinkvideo.replies import read_output_list, usable_text
from cog.video.boxes import Box
from cog.video.drawing import with_boxes
from cog.video.pictures import Picture

TASK = """\
The picture is a strip of {count} numbered frames from one video, in order of time. Someone wants masks for whatever \
this request refers to, which may take reasoning or depend on what happens when:
{query}

Find every object that fits, even if it is partly hidden, and count each real object once. For each, choose the one \
frame where it is easiest to cut out: large, whole and clear of others. Then describe it so that it can be picked out \
in that frame alone, by its looks and its place there. Give look-alikes an entry each.
"""
THINK = """\
First go through the frames one by one. For each, put questions to yourself and answer them, from what is in view down \
to which objects fit the request and whether you have missed any.
"""
FORM = """\
End with one line in exactly this form, with an empty list if nothing fits:
Output list: [{object_index: 1, keyframe: 3, object_description: "the red car at the left edge"}]"""


def candidate_frames(frames: int, most: int) -> range:
    """The paper's rule: the smallest step that gives at most `most`."""
    return range(0, frames, (frames - 1) // most + 1)


def strip_of(frames: Sequence[Image.Image], length: int) -> Image.Image:
    """Wide frames go one under another, and others side by side. Each gets its number."""
    width, height = frames[0].size
    is_column = height < width
    scale = min(length / max((width, height * len(frames)) if is_column else (width * len(frames), height)), 1)
    width, height = max(int(width * scale), 1), max(int(height * scale), 1)
    strip = Image.new("RGB", (width, height * len(frames)) if is_column else (width * len(frames), height))
    for position, frame in enumerate(frames):
        tile = with_boxes(frame.resize((width, height)), [(str(position + 1), Box(0, 0, 1, 1))])
        strip.paste(tile, (0, position * height) if is_column else (position * width, 0))
    return strip


class ChatSelector:
    """The paper's selector: any chat model reasons over a strip of candidates, and describes each target."""

    def __init__(
        self, model: Callable[[Task], ChatModel], candidates: int, strip_size: int, think: bool, attempts: int
    ) -> None:
        self.model, self.candidates, self.strip_size = model, candidates, strip_size
        self.think, self.attempts = think, attempts

    def select(self, task: Task) -> Selection:
        video, model = task.open(), self.model(task)
        indices = candidate_frames(len(video.seconds), self.candidates)
        strip = Picture.of(strip_of([frame for _, frame in video.read(indices)], self.strip_size))
        prompt = TASK.format(count=len(indices), query=task.question) + (THINK if self.think else "") + FORM
        for attempts_left in reversed(range(self.attempts)):
            [reply] = model.ask([[("user", [strip, prompt])]])
            try:
                listed = read_output_list(usable_text(reply, "selector"), len(indices))
                break
            except SampleError:
                if not attempts_left:
                    raise
        return Selection([Instance(indices[at], description) for at, description in listed], reply.text)


class PolicySelector:
    """A trained policy's targets already have a frame and a box each, so look-alikes stay apart."""

    def __init__(self, find: Callable[[Task], Prediction]) -> None:
        self.find = find

    def select(self, task: Task) -> Selection:
        end = self.find(task).trajectory
        reasoning = as_text(end)
        if end.fault:
            raise SampleError(f"the policy gave no answer ({end.fault}): {reasoning[-200:]!r}")
        targets = [Instance(end.overview.indices[frame], label, (Region(box),)) for frame, box, label in end.targets]
        return Selection(targets, reasoning)


class SurestSelector:
    """With no language model: the one candidate in which the segmenter is surest of the query."""

    def __init__(self, segmenter: Segmenter, candidates: int) -> None:
        self.segmenter, self.candidates = segmenter, candidates

    def select(self, task: Task) -> Selection:
        video = task.open()
        frames = video.read(candidate_frames(len(video.seconds), self.candidates))
        found = {index: regions for index, frame in frames if (regions := self.segmenter.locate(frame, task.question))}
        scores = {index: max(region.score for region in regions) for index, regions in found.items()}
        reasoning = "\n".join(f"frame {index}: score {score:.3f}" for index, score in scores.items())
        if not scores:
            return Selection([], "No candidate frame shows it.")
        best = max(scores, key=scores.__getitem__)
        return Selection([Instance(best, task.question, tuple(found[best]))], reasoning)


class RandomSelector:
    """The paper's "without thinking": any frame, and the query as it stands."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def select(self, task: Task) -> Selection:
        keyframe = random.Random(f"{self.seed} {task.key}").randrange(len(task.open().seconds))
        return Selection([Instance(keyframe, task.question)], "A frame at random.")
