"""Video files and folders of frames, as upright pictures with true timestamps."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from PIL import Image, ImageOps

from cog.errors import UserError
from cog.files import digest_files
from cog.video.boxes import Size

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
FOLDER_FPS = 1.0
MAX_FRAME_PIXELS = 8192 * 8192


class Video(ABC):
    path: Path
    files: list[Path]
    seconds: np.ndarray
    """When each frame appears, counted from the first."""

    @abstractmethod
    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        """Yield each distinct frame once, in order of time, as upright RGB."""

    @cached_property
    def size(self) -> Size:
        [(_, frame)] = self.read([0])
        return frame.size

    @cached_property
    def digest(self) -> str:
        return digest_files(self.files)

    def index_at(self, seconds: float) -> int:
        """The frame that is showing at a moment."""
        return max(int(np.searchsorted(self.seconds, seconds + 1e-9, side="right")) - 1, 0)


class FrameFolder(Video):
    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        self.files = list_frames(path)
        self.seconds = np.arange(len(self.files)) / fps

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        for index in sorted(set(indices)):
            with open_image(self.files[index]) as image:
                frame = ImageOps.exif_transpose(image).convert("RGB")
            yield index, frame


class VideoFile(Video):
    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        # Packets are counted, not decoded: that is quick, and headers lie about frame counts and rates.
        with self._open() as (container, stream):
            _check_pixels(path, (stream.codec_context.width, stream.codec_context.height))
            stamps, keyframes = [], []
            for packet in container.demux(stream):
                if packet.is_corrupt:
                    raise UserError(f"{path} is cut off or damaged after {len(stamps)} frames")
                if packet.size and not packet.is_discard:
                    if packet.pts is None:
                        raise UserError(f"{path} has no timestamps: put the stream in a container such as MP4")
                    stamps.append(packet.pts)
                    if packet.is_keyframe:
                        keyframes.append(packet.pts)
            if not stamps or stream.time_base is None:
                raise UserError(f"{path} holds no frames")
            self._stamps, self._keyframes = np.unique(stamps), np.unique(keyframes)
            self.seconds = (self._stamps - self._stamps[0]) * stream.time_base.numerator / stream.time_base.denominator

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        with self._open() as (container, stream):
            frames, reached = container.decode(stream), int(self._stamps[0])
            for index in sorted(set(indices)):
                stamp = int(self._stamps[index])
                if ((self._keyframes > reached) & (self._keyframes <= stamp)).any():
                    container.seek(stamp, stream=stream)
                    frames = container.decode(stream)
                frame = _advance(frames, stamp) or self._decode_from_start(index)
                reached = stamp
                yield index, _upright(frame, float(stream.sample_aspect_ratio or 1))

    def _decode_from_start(self, index: int) -> av.VideoFrame:
        """The slow way, for containers whose seeks overshoot, such as MPEG-TS."""
        with self._open() as (container, stream):
            for position, frame in enumerate(container.decode(stream)):
                if position == index:
                    return frame
        raise UserError(f"{self.path} is cut off or damaged: frame {index} cannot be decoded")

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            # The whitelist keeps a playlist that poses as a video from reaching the network.
            with av.open(f"file:{self.path}", container_options={"protocol_whitelist": "file"}) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream):
                    raise UserError(f"{self.path} has no video stream")
                yield container, stream
        except av.FFmpegError as error:
            raise UserError(f"cannot decode {self.path}: {error.strerror}") from error


def open_video(path: Path, fps: float | None = None) -> Video:
    """`fps` times the frames of a folder; a file has its own timestamps."""
    if path.is_dir():
        files = list_frames(path)
    elif path.is_file():
        files = [path]
    else:
        raise UserError(f"no video file or folder of frames at {path}")
    state = tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, files))
    return _open_unchanged(path.absolute(), fps or FOLDER_FPS, state)


@lru_cache(maxsize=4096)
def _open_unchanged(path: Path, fps: float, state: tuple[tuple[int, int], ...]) -> Video:
    return FrameFolder(path, fps) if path.is_dir() else VideoFile(path)


def list_frames(folder: Path) -> list[Path]:
    """A folder's pictures, with 2.png before 10.png."""
    if not folder.is_dir():
        raise UserError(f"no folder of frames at {folder}")
    frames = [path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."]
    if not frames:
        raise UserError(f"{folder} holds no frames ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return sorted(frames, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()))


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            _check_pixels(path, image.size)
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"cannot decode {path}: {error}") from error


def _check_pixels(path: Path, size: Size) -> None:
    if size[0] * size[1] > MAX_FRAME_PIXELS:
        raise UserError(f"{path} is {size[0]}x{size[1]}, past the limit of {MAX_FRAME_PIXELS:,} pixels a frame")


def _advance(frames: Iterator[av.VideoFrame], stamp: int) -> av.VideoFrame | None:
    for frame in frames:
        if frame.pts is None or frame.pts >= stamp:
            return frame if frame.pts == stamp else None
    return None


def _upright(frame: av.VideoFrame, pixel_aspect: float) -> Image.Image:
    image = Image.fromarray(frame.to_ndarray(width=round(frame.width * pixel_aspect), format="rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
