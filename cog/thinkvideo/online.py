"""Online mode (Eq. 8 to 12 of ThinkVideo): each frame's mask is given before the next frame is read."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cog.episode.dialogue import ChatModel
from cog.errors import SampleError
from cog.thinkvideo.parts import FrameJudge, Segmenter, Tracker, Verdict
from cog.thinkvideo.replies import read_verdict
from cog.video.boxes import fit_area
from cog.video.pictures import Picture

JUDGED_SIDE = 672
QUESTION = "Someone wants to track what this request refers to:\n{query}\n\nCan it be seen in this frame? "
THINK = 'Say first what the frame shows, and then end with "Verdict: yes" or "Verdict: no".'
DIRECT = "Reply only yes or no."


@dataclass(frozen=True)
class Moment:
    frame: Image.Image
    labels: np.ndarray
    """1 on the target, and 0 elsewhere."""
    verdict: Verdict | None
    """None in a frame that was not judged."""
    is_keyframe: bool


class ChatJudge:
    def __init__(self, model: ChatModel, think: bool) -> None:
        self.model, self.form = model, THINK if think else DIRECT

    def judge(self, frame: Image.Image, query: str) -> Verdict:
        small = (
            frame.resize(fit_area(frame.size, JUDGED_SIDE)) if frame.width * frame.height > JUDGED_SIDE**2 else frame
        )
        [reply] = self.model.ask([[("user", [Picture.of(small), QUESTION.format(query=query) + self.form])]])
        return Verdict(None if reply.fault else read_verdict(reply.text), reply.text)


class LenientJudge:
    """Leaves it to the segmenter. With `once`, only in the first frame: the paper's "without thinking"."""

    def __init__(self, once: bool) -> None:
        self.once, self._has_judged = once, False

    def judge(self, frame: Image.Image, query: str) -> Verdict:
        accepted, self._has_judged = not (self.once and self._has_judged), True
        return Verdict(accepted, "")


def segment_online(
    frames: Iterable[Image.Image], query: str, judge: FrameJudge, segmenter: Segmenter, tracker: Tracker, every: int
) -> Iterator[Moment]:
    """A new keyframe replaces the target. Without a verdict, or if the segmenter finds nothing, the old one stays."""
    follower = None
    for index, frame in enumerate(frames):
        verdict, regions = judge.judge(frame, query) if index % every == 0 else None, None
        if verdict and verdict.accepted:
            try:
                regions = segmenter.locate(frame, query)
            except SampleError as error:  # a stream cannot be run again, so one bad reply must not end it
                verdict = Verdict(None, str(error))
        follower = tracker.follow(regions) if regions else follower
        mask = follower.step(frame) if follower else np.zeros(frame.size[::-1], bool)
        yield Moment(frame, mask.astype(np.uint8), verdict, bool(regions))
