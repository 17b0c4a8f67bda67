"""A teacher behind an OpenAI-compatible endpoint. It receives no Sample, so it cannot be told a label."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from cog.episode import conversation, grammar
from cog.episode.actions import Malformed, Turn
from cog.episode.conversation import Message
from cog.episode.samples import Track
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.settings import Teacher
from cog.video.boxes import THOUSANDTHS, fit_area
from cog.video.pictures import Picture, render

INSTRUCTIONS = """\
You solve tasks about a video by inspecting it. You are shown small frames, and may zoom in up to {max_glimpses} times.
Each reply is one or two sentences of thought, then exactly one last line, in one of these two forms:
Look at frame 3: cup [100,200,400,600]; hand [350,50,600,300]
Answer: B
A look names one frame and 1 to {max_boxes} objects, each with its left, top, right and bottom edge in thousandths of \
the frame. You then see each object close up, with a number. A look may not name an earlier frame than the look before \
it. Check what your answer depends on before you give it.
Answer a question with a choice's letter, or a few words if it has no choices. Answer a "Find" task with the numbers \
of the objects that fit it, each real object once, or with "none"."""

RETRIES = 5


class Endpoint:
    def __init__(self, settings: Teacher) -> None:
        self.settings = settings
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not self._key and not settings.base_url:
            raise UserError(
                f"the teacher {settings.model} needs a key in {settings.api_key_env}, or a teacher.base_url"
            )
        self._client = openai.OpenAI(
            api_key=self._key or "none", base_url=settings.base_url, timeout=settings.timeout, max_retries=RETRIES
        )

    def complete(self, messages: list[Any]) -> Any:
        """The one choice of one reply. Newer models reject `n`, so each sample is a request."""
        try:
            reply = self._client.chat.completions.create(
                model=self.settings.model, messages=messages, extra_body=self.settings.request
            )
        except openai.OpenAIError as error:
            # Servers quote a wrong key back, so the cause is cleaned and not chained.
            reason = str(error).replace(self._key, "[key]") if self._key else str(error)
            raise UserError(f"the teacher at {self._client.base_url.host} failed: {reason}") from None
        if not getattr(reply, "choices", None):
            raise UserError(f"the teacher at {self._client.base_url.host} did not reply with a chat completion")
        return reply.choices[0]


class EndpointTeacher:
    """The teacher for one task. `objects` are the video's tracked objects, in an order that says nothing."""

    def __init__(self, endpoint: Endpoint, objects: Sequence[Track] = ()) -> None:
        self.endpoint, self.objects = endpoint, objects
        self._urls: dict[Picture, str] = {}

    def act(self, trajectories: Mapping[int, Trajectory]) -> dict[int, Turn]:
        requests = [self._messages(trajectory) for trajectory in trajectories.values()]
        with ThreadPoolExecutor(len(requests)) as pool:
            choices = list(pool.map(self.endpoint.complete, requests))
        return {row: _turn(trajectories[row], choice) for row, choice in zip(trajectories, choices, strict=True)}

    def _messages(self, trajectory: Trajectory) -> list[Any]:
        opening = [*conversation.prompt(trajectory, THOUSANDTHS), *self._candidates(trajectory)]
        messages = [
            {"role": "system", "content": INSTRUCTIONS.format(**trajectory.rules.model_dump())},
            {"role": "user", "content": self._content(opening)},
        ]
        for taken, action in enumerate(trajectory.actions, 1):
            messages += [
                {"role": "assistant", "content": grammar.render(action, THOUSANDTHS)},
                {"role": "user", "content": self._content(conversation.observation(trajectory.after(taken)))},
            ]
        return messages

    def _candidates(self, trajectory: Trajectory) -> list[str]:
        lines = []
        for frame, seconds in enumerate(trajectory.overview.seconds, 1):
            # Sorted by place and unnamed, so that the evidence does not stand out.
            boxes = sorted(box for track in self.objects if (box := track.box_at(seconds)))
            if boxes:
                lines.append(f"Frame {frame}: {' '.join(grammar.render_box(box, THOUSANDTHS) for box in boxes)}")
        return ["\nWhere a frame has detected objects, choose among their boxes:\n" + "\n".join(lines)] if lines else []

    def _content(self, message: Message) -> list[dict[str, Any]]:
        new = [part for part in message if isinstance(part, Picture) and part not in self._urls]
        for picture, image in render({picture: fit_area(picture.source_size, picture.side) for picture in new}):
            image.save(jpeg := io.BytesIO(), "JPEG", quality=90)
            self._urls[picture] = f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
        return [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": self._urls[part]}}
            for part in message
        ]


def _turn(trajectory: Trajectory, choice: Any) -> Turn:
    text = choice.message.content or ""
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return Turn(Malformed("refusal", choice.message.refusal or text))
    if choice.finish_reason == "length":
        return Turn(Malformed("cut off at the token limit", text))
    tokens = choice.logprobs.content if choice.logprobs else None
    logprobs = tuple(token.logprob for token in tokens or ())
    return Turn(conversation.read_reply(trajectory, text, THOUSANDTHS), logprobs=logprobs)
