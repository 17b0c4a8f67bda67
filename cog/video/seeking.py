"""Chosen frames of a video file. Reading one decodes at most one GOP, wherever the container can be sought."""

from collections import deque
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from cog.errors import SampleError
from cog.video.container import DECODER_THREADS, Source, first_frame
from cog.video.corrections import Correction
from cog.video.joins import stream_changes
from cog.video.rendering import frame_corrections, has_alpha, render_frame
from cog.video.timeline import by_scanning, from_table

Frame = tuple[int, Image.Image]


@dataclass(eq=False)
class Segment:
    """A stretch of a file with one clock. Most files are a single one. Indices count from the file's first frame."""

    source: Source
    first: int
    stamps: np.ndarray
    keyframes: np.ndarray
    seconds: np.ndarray
    stamps_name_frames: bool

    def are_apart(self, indices: Collection[int]) -> bool:
        """Frames that each follow a keyframe of their own are decoded side by side, by decoders of one thread each."""
        groups = np.searchsorted(self.keyframes, [self._stamp(index) for index in indices], side="right")
        return self.stamps_name_frames and len(set(groups.tolist())) == len(indices) > 1

    def read(self, wanted: deque[int]) -> Iterator[Frame | None]:
        """None shows that it is getting on."""
        if self.stamps_name_frames:
            yield from self._read_by_seeking(wanted)
        if wanted:
            yield from self._read_from_start(wanted)

    def _read_by_seeking(self, wanted: deque[int]) -> Iterator[Frame]:
        """Leaves frames in `wanted` if seeks do not find them."""
        with self.source.open(1 if self.are_apart(wanted) else DECODER_THREADS) as (container, stream):
            needed, converter = set(map(self._stamp, wanted)), VideoReformatter()
            frames, reached = _decode(container, stream, needed), int(self.stamps[0])
            while wanted:
                stamp = self._stamp(wanted[0])
                earlier = self.keyframes[: np.searchsorted(self.keyframes, stamp, side="right")]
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
                yield wanted.popleft(), self._render(frame, stream, converter)

    def _read_from_start(self, wanted: deque[int]) -> Iterator[Frame | None]:
        with self.source.open() as (container, stream):
            converter = VideoReformatter()
            for index, frame in enumerate(container.decode(stream), self.first):
                if frame.pts == self._stamp(wanted[0]) if self.stamps_name_frames else index == wanted[0]:
                    yield wanted.popleft(), self._render(frame, stream, converter)
                elif index % 1000 == 0:
                    yield None
                if not wanted:
                    return
        raise SampleError(f"{self.source.path} is cut off or damaged: frame {wanted[0]} cannot be decoded")

    def _stamp(self, index: int) -> int:
        return int(self.stamps[index - self.first])

    def _render(self, frame: av.VideoFrame, stream: av.VideoStream, converter: VideoReformatter) -> Image.Image:
        return render_frame(frame, stream, converter, backdrop=has_alpha(frame) and self._has_backdrop)

    @cached_property
    def _has_backdrop(self) -> bool:
        """The first frame settles this, as the digest looks at no other."""
        with self.source.open(threads=1) as opened:
            return Correction.ALPHA in frame_corrections(first_frame(self.source.path, *opened))


def find_segments(path: Path) -> Generator[Segment | None, None, None]:
    """Each begins one frame after the last one's end. None shows that it is getting on."""
    pending, first, begins = deque(_sources(path)), 0, 0.0
    while pending:
        source = pending.popleft()
        with source.open() as (container, stream):
            name, tick, rate = container.format.name, stream.time_base, stream.guessed_rate
            # AVI numbers packets in decoding order, which with B-frames is not the order in which they show.
            stamps_name_frames = not (name == "avi" and stream.codec_context.has_b_frames)
            timeline = from_table(path, container, stream)
        if not timeline:
            with source.open() as (container, stream):
                timeline = yield from by_scanning(path, container, stream, source.start)
        if tick is None:
            raise SampleError(f"{path} has no timestamps: put the stream in a container such as MP4")
        stamps, keyframes, restart = timeline
        if restart:
            pending.appendleft(replace(source, start=restart, format=name))
            source = replace(source, stop=restart, format=name)
        seconds = begins + (stamps - stamps[0]) * tick.numerator / tick.denominator
        yield Segment(source, first, stamps, keyframes, seconds, stamps_name_frames)
        if pending:
            step = np.median(np.diff(seconds)) if len(seconds) > 1 else 1 / (rate or 1)
            first, begins = first + len(stamps), seconds[-1] + float(step)


def _sources(path: Path) -> list[Source]:
    if changes := stream_changes(path):
        return [
            Source(path, start, stop, "mpegts") for start, stop in zip([0, *changes], [*changes, None], strict=True)
        ]
    return [Source(path)]


def _decode(container: InputContainer, stream: av.VideoStream, needed: set[int]) -> Iterator[av.VideoFrame]:
    """Without the frames that neither we nor other frames need. Only H.264 marks those in a way that is always safe."""
    codec = stream.codec_context
    skips = codec.name == "h264"
    for packet in container.demux(stream):
        if skips:
            codec.skip_frame = "DEFAULT" if packet.pts in needed else "NONREF"
        yield from packet.decode()
