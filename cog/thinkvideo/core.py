"""ThinkVideo's parts as a recipe chooses them. Each model is loaded when it is first needed."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from cog.config.model_folder import read_training
from cog.config.settings import TEACHER, Recipe
from cog.episode.dialogue import ChatModel
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.episode.voting import Prediction, vote
from cog.errors import SampleError, UserError
from cog.inference.reasoner import Reasoner
from cog.thinkvideo import selectors
from cog.thinkvideo.online import ChatJudge, LenientJudge, Moment, segment_online
from cog.thinkvideo.parts import Instance, KeyframeSelector, Segmenter, Selection, Tracker, without_overlap
from cog.video.decode import Still, Video
from cog.video.pictures import Overview

log = logging.getLogger(__name__)

MAX_INSTANCES = 64
REMOTE_ATTEMPTS = 3
"""A sampling model may do better when it is asked again. A local one decodes greedily, and would not."""


class ThinkVideo(ExitStack):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.settings = recipe, recipe.segment
        self.model = recipe.optional_model()
        self.is_trained = bool(self.model and read_training(self.model))
        chosen = self.settings.selector
        self.kind = chosen if chosen != "auto" else "policy" if self.is_trained else "chat" if self.model else "surest"
        if self.kind in ("policy", "chat") and not self.model:
            raise UserError(f"the {self.kind} selector needs --model, or a teacher behind an endpoint")
        if "policy" in (self.kind, self.settings.segmenter) and not self.is_trained:
            raise UserError("a policy as selector or segmenter needs a --model that was trained to glimpse")

    def __enter__(self) -> Self:
        return self

    def select(self, task: Task) -> Selection:
        """Each instance comes back with its regions. One that the segmenter cannot find is left out, and named."""
        instances, reasoning = self._selector.select(task)
        if len(instances) > MAX_INSTANCES:
            raise SampleError(f"the selector lists {len(instances)} instances, past the limit of {MAX_INSTANCES}")
        frames = dict(task.open().read(instance.keyframe for instance in instances if not instance.regions))
        located = []
        for instance in instances:
            if regions := instance.regions or self.segmenter.locate(frames[instance.keyframe], instance.description):
                located.append(replace(instance, regions=tuple(regions)))
            else:
                reasoning += f'\nThe segmenter did not find "{instance.description}" in frame {instance.keyframe}.'
                log.warning("%s: %s", task.id, reasoning.rpartition("\n")[2])
        return Selection(located, reasoning)

    def track(self, video: Video, queries: Sequence[Sequence[Instance]]) -> Iterator[list[np.ndarray]]:
        """For each frame, a label map for each query. All their instances share the frames' features."""
        instances, shape = [instance for query in queries for instance in query], video.size[::-1]

        def by_query(masks: list[np.ndarray]) -> list[np.ndarray]:
            waiting = iter(masks)
            return [without_overlap([next(waiting) for _ in query], shape) for query in queries]

        return map(by_query, self.tracker.track(video, instances) if instances else ([] for _ in video.seconds))

    def stream(self, frames: Iterable[Image.Image], query: str, task: Task | None) -> Iterator[Moment]:
        is_chat = self.kind == "chat"
        judge = (
            ChatJudge(self._chat(task or query), self.settings.think)
            if is_chat
            else LenientJudge(once=self.kind == "random")
        )
        return segment_online(frames, query, judge, self.segmenter, self.tracker, self.settings.every)

    @cached_property
    def tracker(self) -> Tracker:
        from cog.thinkvideo.tracker import Sam2Tracker

        return Sam2Tracker(self.settings.tracker, self.recipe, self.settings.check_colours)

    @cached_property
    def segmenter(self) -> Segmenter:
        from cog.models.detector import TransformersDetector
        from cog.models.stock_chat import StockChat
        from cog.thinkvideo import segmenters

        kind = self.settings.segmenter
        if kind == "policy" or (kind == "auto" and self.is_trained):
            return segmenters.PolicySegmenter(self._find_in_frame)
        if kind in ("auto", "detector"):
            return segmenters.DetectorSegmenter(TransformersDetector(self.recipe.detector))
        name = self.settings.segmenter_model or segmenters.REASONER_MODELS[kind]
        return segmenters.ReasonerSegmenter(StockChat(name, self.recipe.dtype, segmenters.REASONER_TOKENS), kind)

    @cached_property
    def _selector(self) -> KeyframeSelector:
        settings = self.settings
        if self.kind == "policy":
            return selectors.PolicySelector(lambda task: next(self._reasoner.predict([task])))
        if self.kind == "chat":
            attempts = REMOTE_ATTEMPTS if self.model == TEACHER else 1
            return selectors.ChatSelector(
                self._chat, settings.candidates, settings.strip_size, settings.think, attempts
            )
        if self.kind == "random":
            return selectors.RandomSelector(self.recipe.seed)
        return selectors.SurestSelector(self.segmenter, settings.candidates)

    @cached_property
    def _chat(self) -> Callable[[Task | str], ChatModel]:
        if self.model == TEACHER:
            from cog.models.endpoint.replies import connect

            open_cache = self.enter_context(connect(self.recipe.teacher, self.recipe.journal_dir))
            purpose = f"segment {self.recipe.seed}"
            # A live stream has only its query to go by.
            return lambda about: (
                open_cache(purpose, about) if isinstance(about, Task) else open_cache(f"{purpose} {about}")
            )
        from cog.models.stock_chat import StockChat

        model = StockChat(self.recipe.require_model(), self.recipe.dtype, self.settings.max_tokens)
        return lambda _: model

    @cached_property
    def _reasoner(self) -> Reasoner:
        return Reasoner(self.recipe.require_model(), self.recipe)

    def _find_in_frame(self, frame: Image.Image, description: str) -> Prediction:
        start = Trajectory(
            Task("frame", Path(), description, kind="find"), Overview(Still(frame), (0,)), self.recipe.rules
        )
        return vote(self._reasoner.model.sample([start], 1, 0.0, [""])[0])
