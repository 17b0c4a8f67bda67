"""Video files and folders of frames, as upright pictures with true timestamps."""

import heapq
import os
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path

import av
import numpy as np
import xxhash
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from cog.errors import SampleError
from cog.files import digest_files
from cog.video.boxes import Size
from cog.video.timeline import by_scanning, from_table
from cog.video.watchdog import watched

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
FOLDER_FPS = 1.0
MAX_FRAME_PIXELS = 8192 * 8192
REMEMBERED_VIDEOS = 1024
DECODER_THREADS = 4
"""Each holds frames of its own, and many videos may be open at once."""


class Video(ABC):
    path: Path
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
        return digest_video(self.path)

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


class Still(Video):
    """One image in memory, so that it can be shown wherever a frame can."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.path, self.seconds = image.convert("RGB"), Path(), np.zeros(1)

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        yield 0, self.image

    @cached_property
    def digest(self) -> str:
        return f"{self.size} {xxhash.xxh3_128_hexdigest(self.image.tobytes())}"


class VideoFile(Video):
    def __init__(self, path: Path) -> None:
        self.path = path
        deque(watched(self._index(), path), maxlen=0)

    def _index(self) -> Generator[None, None, None]:
        with self._open() as (container, stream):
            _check_pixels(self.path, (stream.codec_context.width, stream.codec_context.height))
            # AVI numbers packets in decoding order, which with B-frames is not the order in which they show.
            self._stamps_name_frames = not (container.format.name == "avi" and stream.codec_context.has_b_frames)
            tick, known = stream.time_base, from_table(self.path, container, stream)
        if not known:
            with self._open() as (container, stream):
                known = yield from by_scanning(self.path, container, stream)
        if tick is None:
            raise SampleError(f"{self.path} has no timestamps: put the stream in a container such as MP4")
        self._stamps, self._keyframes = known
        self.seconds = (self._stamps - self._stamps[0]) * tick.numerator / tick.denominator

    def read(self, indices: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        wanted = sorted(set(indices))
        lanes = min(DECODER_THREADS, os.cpu_count() or 1, len(wanted) // 2) if self._are_apart(wanted) else 1
        parts = (watched(self._read(deque(wanted[lane::lanes])), self.path) for lane in range(lanes))
        return heapq.merge(*(filter(None, part) for part in parts), key=itemgetter(0))

    def _are_apart(self, indices: Collection[int]) -> bool:
        """Frames that each follow a keyframe of their own are decoded side by side, by decoders of one thread each."""
        groups = np.searchsorted(self._keyframes, self._stamps[list(indices)], side="right")
        return self._stamps_name_frames and len(set(groups.tolist())) == len(indices) > 1

    def _read(self, wanted: deque[int]) -> Generator[tuple[int, Image.Image] | None, None, None]:
        if self._stamps_name_frames:
            yield from self._read_by_seeking(wanted)
        if wanted:
            yield from self._read_from_start(wanted)

    def _read_by_seeking(self, wanted: deque[int]) -> Iterator[tuple[int, Image.Image]]:
        """Leaves frames in `wanted` if seeks do not find them."""
        with self._open(1 if self._are_apart(wanted) else DECODER_THREADS) as (container, stream):
            needed, converter = set(self._stamps[list(wanted)].tolist()), VideoReformatter()
            frames, reached = _decode(container, stream, needed), int(self._stamps[0])
            while wanted:
                stamp = int(self._stamps[wanted[0]])
                earlier = self._keyframes[: np.searchsorted(self._keyframes, stamp, side="right")]
                # A seek can overshoot, in MPEG-TS or between open groups of pictures. Then one further back does.
                for place in [stamp if earlier[-1] > reached else None, *earlier[-2:-4:-1].tolist()]:
                    if place is not None:
                        container.seek(place, stream=stream)
                        frames = _decode(container, stream, needed)
                    frame = next((frame for frame in frames if frame.pts is None or frame.pts >= stamp), None)
                    if frame is not None and frame.pts == stamp:
                        break
                else:
                    return
                reached = stamp
                yield wanted.popleft(), _upright(frame, stream, converter)

    def _read_from_start(self, wanted: deque[int]) -> Iterator[tuple[int, Image.Image] | None]:
        """None shows that it is getting on."""
        with self._open() as (container, stream):
            converter = VideoReformatter()
            for count, frame in enumerate(container.decode(stream)):
                if frame.pts == self._stamps[wanted[0]] if self._stamps_name_frames else count == wanted[0]:
                    yield wanted.popleft(), _upright(frame, stream, converter)
                elif count % 1000 == 0:
                    yield None
                if not wanted:
                    return
        raise SampleError(f"{self.path} is cut off or damaged: frame {wanted[0]} cannot be decoded")

    @contextmanager
    def _open(self, threads: int = DECODER_THREADS) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            # The whitelist keeps a playlist that poses as a video from reaching the network.
            with av.open(f"file:{self.path}", container_options={"protocol_whitelist": "file"}) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream):
                    raise SampleError(f"{self.path} has no video stream")
                stream.thread_type, stream.thread_count = "AUTO", threads
                yield container, stream
        except av.FFmpegError as error:
            raise SampleError(f"cannot decode {self.path}: {error.strerror}") from error


def open_video(path: Path, fps: float | None = None) -> Video:
    """`fps` times the frames of a folder; a file has its own timestamps."""
    return _open_unchanged(path.absolute(), fps or FOLDER_FPS, _state(path))


def digest_video(path: Path) -> str:
    """Of its bytes, which need not decode."""
    return _digest_unchanged(path.absolute(), _state(path))


def _files(path: Path) -> list[Path]:
    if not path.is_dir() and not path.is_file():
        raise SampleError(f"no video file or folder of frames at {path}")
    return list_frames(path) if path.is_dir() else [path]


def _state(path: Path) -> int:
    return hash(tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, _files(path))))


@lru_cache(maxsize=16 * REMEMBERED_VIDEOS)
def _digest_unchanged(path: Path, state: int) -> str:
    return digest_files(_files(path))


@lru_cache(maxsize=REMEMBERED_VIDEOS)
def _open_unchanged(path: Path, fps: float, state: int) -> Video:
    return FrameFolder(path, fps) if path.is_dir() else VideoFile(path)


def list_frames(folder: Path) -> list[Path]:
    """A folder's pictures, with 2.png before 10.png."""
    if not folder.is_dir():
        raise SampleError(f"no folder of frames at {folder}")
    frames = [path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and path.name[0] != "."]
    if not frames:
        raise SampleError(f"{folder} holds no frames ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return sorted(frames, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name.lower()))


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            _check_pixels(path, image.size)
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise SampleError(f"cannot decode {path}: {error}") from error


def _check_pixels(path: Path, size: Size) -> None:
    if size[0] * size[1] > MAX_FRAME_PIXELS:
        raise SampleError(f"{path} is {size[0]}x{size[1]}, past the limit of {MAX_FRAME_PIXELS:,} pixels a frame")


def _decode(container: InputContainer, stream: av.VideoStream, needed: set[int]) -> Iterator[av.VideoFrame]:
    """Without the frames that neither we nor other frames need. Only H.264 marks those in a way that is always safe."""
    codec = stream.codec_context
    skips = codec.name == "h264"
    for packet in container.demux(stream):
        if skips:
            codec.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
        yield from packet.decode()


def _upright(frame: av.VideoFrame, stream: av.VideoStream, converter: VideoReformatter) -> Image.Image:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    image = Image.fromarray(converter.reformat(frame, width=width, format="rgb24").to_ndarray())
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
