"""An untrained model answers greedily, from the overview frames in its own processor's video template."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from transformers.video_utils import VideoMetadata

from cog.config.settings import Evaluation, Rules
from cog.episode.actions import Turn
from cog.episode.conversation import Message
from cog.episode.samples import Task
from cog.episode.trajectory import Trajectory
from cog.episode.voting import Prediction, vote
from cog.errors import SampleError
from cog.inference import best_of_n
from cog.inference.own_way import QWEN_VIDEO_PIXELS, question_text
from cog.models.backbones import SmolVLM
from cog.models.renderer import Item, Renderer
from cog.models.stock_chat import without_special_tokens
from cog.models.tree.engine import TreeEngine
from cog.video.pictures import Overview, render

_TICKS_PER_SECOND = 1000


def predict(model: TreeEngine, tasks: Sequence[Task], rules: Rules, settings: Evaluation) -> Iterator[Prediction]:
    """SmolVLM takes a video as pictures, which our engine caches and shares. Qwen takes frames in pairs."""
    if isinstance(model.backbone, SmolVLM):
        return best_of_n.predict(model, tasks, rules, settings, seed=0, prompt=partial(smolvlm_prompt, model.renderer))
    return (vote([_generate(model, Trajectory.start(task, rules))]) for task in tasks)


def smolvlm_prompt(renderer: Renderer, start: Trajectory) -> tuple[Item, ...]:
    backbone, processor = renderer.backbone, renderer.backbone.processor
    video = processor.replace_video_token({"video_metadata": [video_metadata(start.overview)]}, 0)
    placeholder = backbone.picture_opening + processor.image_token * processor.image_seq_len + backbone.picture_closing
    *captions, ending = video.split(placeholder)
    message: Message = [part for pair in zip(captions, start.frames, strict=True) for part in pair]
    return renderer.opening_turn(start, [*message, ending + question_text(start.task)])


def video_metadata(overview: Overview) -> VideoMetadata:
    """Processors take a frame's time from its index and a fixed rate. Indices in milliseconds give the true times."""
    ticks = [round(seconds * _TICKS_PER_SECOND) for seconds in overview.seconds]
    return VideoMetadata(
        total_num_frames=max(round(_duration(overview.seconds) * _TICKS_PER_SECOND), 1),  # gives the overview's rate
        fps=_TICKS_PER_SECOND,
        duration=round(_duration(overview.video.seconds), 3),
        frames_indices=ticks,
    )


def _duration(seconds: Sequence[float] | np.ndarray) -> float:
    """The last frame shows for as long as the others do on average, and a single frame for a second."""
    return (seconds[-1] - seconds[0]) * len(seconds) / (len(seconds) - 1) if len(seconds) > 1 else 1.0


def _generate(model: TreeEngine, start: Trajectory) -> Trajectory:
    renderer, processor = model.renderer, model.backbone.processor
    frames = dict(render({frame: frame.source_size for frame in start.frames}))
    text = without_special_tokens(question_text(start.task), renderer.tokenizer)
    messages = [{"role": "user", "content": [{"type": "video"}, {"type": "text", "text": text}]}]
    try:
        inputs = processor(
            text=[processor.apply_chat_template(messages, add_generation_prompt=True)],
            videos=[[frames[frame] for frame in start.frames]],
            video_metadata=[video_metadata(start.overview)],
            do_sample_frames=False,
            size=QWEN_VIDEO_PIXELS,
            cap_pixels_per_frame=True,
            return_tensors="pt",
        ).to(model.device)
    except ValueError as error:  # such as frames hundreds of times as wide as high
        raise SampleError(f"sample {start.task.id}: the model cannot take {start.task.video}: {error}") from error
    length = inputs.input_ids.shape[1]
    visual = int((inputs.input_ids == processor.video_token_id).sum())
    renderer.check_length(start, visual, length + start.rules.max_turn_tokens)
    with model.evaluating(), _stock_forward(model):
        output = model.backbone.model.generate(
            **inputs, do_sample=False, max_new_tokens=start.rules.max_turn_tokens, eos_token_id=renderer.end_of_turn
        )
    tokens = output[0, length:].tolist()
    return start.step(Turn(renderer.read(start, tokens), tuple(tokens)))


@contextmanager
def _stock_forward(model: TreeEngine) -> Iterator[None]:
    """Our forwards are set on the instances, and hide their classes' own. A second model would double the memory."""
    ours = {module: vars(module).pop("forward") for module in (model.backbone.model, *model.backbone.decoder.layers)}
    try:
        yield
    finally:
        for module, forward in ours.items():
            module.forward = forward
