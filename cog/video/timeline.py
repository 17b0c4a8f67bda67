"""When each frame of a video file shows. Headers lie about frame counts and rates, so those are never used."""

from collections.abc import Generator
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from cog.errors import SampleError
from cog.video.joins import FLAG_LEAD, JOINABLE_FORMATS, clock_restarts, counter_restarts

CHECKED_PACKETS = 32


class Timeline(NamedTuple):
    """In the stream's own ticks, and in order of time."""

    stamps: np.ndarray
    keyframes: np.ndarray
    restart: int | None = None
    """The byte of the file at which the clock restarts, and this timeline ends."""


def from_table(path: Path, container: InputContainer, stream: av.VideoStream) -> Timeline | None:
    """From an MP4's or MOV's table of frames, without reading the file. None where that does not settle it.

    The table has the times of decoding. Those of showing are the same but for an offset, if frames are evenly spaced or
    are not reordered.
    """
    entries = stream.index_entries
    if "mp4" not in container.format.name or not len(entries) == stream.frames > CHECKED_PACKETS:
        return None
    if entries[-1].pos + entries[-1].size > path.stat().st_size:  # the scan says where it is cut off
        return None
    listed = entries[:]
    times, flags = (np.fromiter(map(attrgetter(name), listed), np.int64) for name in ("timestamp", "flags"))
    steps, is_key = np.diff(times), flags == 1
    if flags.max() > 1 or not is_key[0]:  # an edit list hides some frames
        return None
    if steps.min() < 1 or (stream.codec_context.has_b_frames and steps.min() < steps.max()):
        return None
    first = [packet.pts for packet in islice(container.demux(stream), CHECKED_PACKETS) if packet.pts is not None]
    stamps = times + (min(first, default=0) - times[0])
    return Timeline(stamps, stamps[is_key]) if first and set(first) <= set(stamps[: 2 * len(first)].tolist()) else None


def by_scanning(
    path: Path, container: InputContainer, stream: av.VideoStream, offset: int = 0
) -> Generator[None, None, Timeline]:
    """From every packet, though none is decoded. Yields now and then, to show that it is getting on.

    The container was opened `offset` bytes into the file.
    """
    stamps: list[int] = []
    keyframes, last_ticks = [], [0] * len(container.streams)
    is_joinable, restart, before = container.format.name in JOINABLE_FORMATS, None, None
    since_flag: list[av.Packet] = []  # a packet flagged as corrupt and those after it, until a join explains the flag
    for packet in container.demux():
        number, stamp = packet.stream_index, packet.pts
        if stamp is not None:
            last_ticks[number] = max(last_ticks[number], stamp + (packet.duration or 0))
        if number != stream.index or not packet.size:
            continue
        if since_flag and packet.is_keyframe and counter_restarts(path, offset, since_flag[0], packet):
            since_flag = []
        if is_joinable and before is not None and clock_restarts(path, offset, before, packet):
            restart = offset + (packet.pos or 0)
            break
        if since_flag or packet.is_corrupt:
            since_flag.append(packet)
        if len(since_flag) > (FLAG_LEAD if is_joinable else 0):
            break
        if stamp is None:
            raise SampleError(f"{path} has no timestamps: put the stream in a container such as MP4")
        if packet.is_keyframe:  # even one that an edit list hides, since the first frames to show may need it
            keyframes.append(stamp)
        if not packet.is_discard:
            stamps.append(stamp)
        before = packet
        if len(stamps) % 1000 == 0:
            yield
    if since_flag:
        raise SampleError(f"{path} is cut off or damaged after {len(stamps)} frames")
    end = max(float(ticks * (each.time_base or 0)) for ticks, each in zip(last_ticks, container.streams, strict=False))
    promised = _promised_seconds(container, stream)
    if restart is None and end < promised - max(1.0, 0.02 * promised):
        raise SampleError(f"{path} is cut off: it ends at {end:.1f} s of the {promised:.1f} s in its header")
    # A recording can begin in mid-stream, and nothing before its first keyframe can be shown.
    if not (shown := [stamp for stamp in stamps if keyframes and stamp >= keyframes[0]]):
        raise SampleError(f"{path} holds no frames")
    return Timeline(np.unique(shown), np.unique(keyframes), restart)


def _promised_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    if container.format.name == "avi" and stream.time_base:  # FFmpeg shrinks an AVI's duration to the file's size
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / av.time_base
