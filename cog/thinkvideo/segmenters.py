"""Ways to locate a described object in one frame. SAM2 turns their boxes and points into the key mask."""

import math
import re
from collections.abc import Callable

from PIL import Image

from cog.episode.dialogue import ChatModel
from cog.episode.voting import Prediction
from cog.models.detector import SAME_OBJECT_IOU, Detector, Found
from cog.thinkvideo.parts import Region
from cog.thinkvideo.replies import read_regions, usable_text
from cog.video.pictures import Picture

REASONER_MODELS = {"seg_zero": "Ricky06662/Seg-Zero-7B", "vision_reasoner": "Ricky06662/VisionReasoner-7B"}
REASONER_GRID = (840, 840)
REASONER_TOKENS = 1024
_TAGS = "Put your reasoning between <think> and </think>, and then the result as JSON between <answer> and </answer>: "
REASONER_PROMPTS = {
    "seg_zero": 'Locate "{query}". Weigh the objects against each other, and take the one that fits best. Give its '
    "bounding box and two points well inside it. "
    + _TAGS
    + '<think>why</think><answer>{{"bbox": [40,60,300,420], "points_1": [150,200], "points_2": [180,330]}}</answer>',
    "vision_reasoner": 'Locate "{query}". Weigh the objects against each other, and take all that fit. Give a bounding '
    "box and a point for each. "
    + _TAGS
    + '<think>why</think><answer>[{{"bbox_2d": [40,60,300,420], "point_2d": [150,200]}}]</answer>',
}


class ReasonerSegmenter:
    """Seg-Zero or VisionReasoner. Both were trained on frames stretched to one square, and on lower-case queries."""

    def __init__(self, model: ChatModel, kind: str) -> None:
        self.model, self.prompt = model, REASONER_PROMPTS[kind]

    def locate(self, frame: Image.Image, description: str) -> list[Region]:
        square = Picture.of(frame.resize(REASONER_GRID, Image.Resampling.BILINEAR))
        [reply] = self.model.ask([[("user", [square, self.prompt.format(query=description.lower().strip('." '))])]])
        return read_regions(usable_text(reply, "segmenter"), REASONER_GRID)


_LINK = r"(?:in|on|at|to|by|of|from|with|near|next|behind|under|over|across|along|through|towards?|that|which|who)\b"
_AFTER_SUBJECT = re.compile(
    rf"\s(?:{_LINK}|\w+ing(?=\W*$|\s(?:{_LINK}|(?:an?|the|his|her|its|their)\b)))", re.IGNORECASE
)


def subject_of(description: str) -> str:
    """The words before the first preposition, clause or verb: "a white car" in "a white car crossing a signal"."""
    subject = _AFTER_SUBJECT.split(" ".join(description.split()))[0]
    return description if subject.lower() in ("a", "an", "the") else subject


class DetectorSegmenter:
    """A detector reads a description as a bag of words, and may box any thing in it. So it is asked for the subject.

    Among those objects, the best has the highest score, for the subject and the whole description together, times its
    size: people seldom mean a speck in the background.
    """

    def __init__(self, detector: Detector) -> None:
        self.detector = detector

    def locate(self, frame: Image.Image, description: str) -> list[Region]:
        subject = subject_of(description)
        whole = self._detect(frame, description)
        subjects = self._detect(frame, subject) if subject != description else whole
        regions = []
        for each in subjects or whole:
            support = max((other.score for other in whole if other.box.iou(each.box) > SAME_OBJECT_IOU), default=0.0)
            regions.append(Region(each.box, score=(each.score + support) * math.sqrt(each.box.area)))
        return sorted(regions, key=lambda region: -region.score)[:1]

    def _detect(self, frame: Image.Image, phrase: str) -> list[Found]:
        """A detector with fixed classes finds only those that the phrase names."""
        return [
            each
            for each in self.detector.detect(frame, [phrase])
            if each.label is None or re.search(rf"\b{re.escape(each.label)}(e?s)?\b", phrase, re.IGNORECASE)
        ]


class PolicySegmenter:
    """A trained policy, shown the frame as a video of its own."""

    def __init__(self, find: Callable[[Image.Image, str], Prediction]) -> None:
        self.find = find

    def locate(self, frame: Image.Image, description: str) -> list[Region]:
        return [Region(target.box) for target in self.find(frame, description).trajectory.targets]
