"""Frames that a program hands over, as a video."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from cog.errors import UserError
from cog.system.files import digest
from cog.video.decode import FOLDER_FPS, Still, Video
from cog.video.images import as_rgb

Frame = Image.Image | np.ndarray


class FrameList(Video):
    def __init__(self, frames: Frame | Iterable[Frame], fps: float | None) -> None:
        if isinstance(frames, Image.Image) or (isinstance(frames, np.ndarray) and frames.ndim < 4):
            frames = [frames]
        if not isinstance(frames, Iterable):
            raise UserError(f"a video is a path, a list of frames or one frame, and not {type(frames).__name__}")
        self._stills = [Still(as_image(frame)) for frame in frames]
        if not self._stills:
            raise UserError("the video has no frames")
        self.path, self.seconds = Path("frames"), np.arange(len(self._stills)) / (fps or FOLDER_FPS)

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        return ((index, self._stills[index].image) for index in sorted(set(indices)))

    @cached_property
    def digest(self) -> str:
        return digest([still.digest for still in self._stills])


def as_image(frame: Frame) -> Image.Image:
    if isinstance(frame, np.ndarray) and frame.dtype == np.uint8 and frame.ndim == 3 and frame.shape[2] == 3:
        frame = Image.fromarray(frame)
    if not isinstance(frame, Image.Image):
        given = f"a {frame.dtype} array of {frame.shape}" if isinstance(frame, np.ndarray) else type(frame).__name__
        raise UserError(f"a frame is a PIL image or a uint8 array of height x width x RGB, and not {given}")
    if not frame.width * frame.height:
        raise UserError("a frame has no pixels")
    return as_rgb(frame)
