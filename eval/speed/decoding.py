"""Opening a video and decoding evenly spaced frames to RGB, against the faster of decord and torchcodec.

The baseline is told which frames to decode, and first tries each library in each of its modes. It needs
`pip install decord torchcodec`, and for the latter FFmpeg's shared libraries.
"""

import time
from functools import partial
from itertools import product

import av
import numpy as np
from scenery import write_scenery

from cog.video.decode import VideoFile
from cog.video.pictures import Overview

RATE, CLIP_SECONDS = 30, 30


def prepare(folder, options):
    clip = options.video or folder / "clip.mp4"
    if not options.video:
        write_scenery(clip, 0, RATE * CLIP_SECONDS, RATE, options.height, grain=12)
    repeat_clip(clip, folder / "video.mp4", options.seconds)
    video = VideoFile(folder / "video.mp4")
    frames = dict(video.read(Overview.of(video, options.frames).indices))
    np.savez(folder / "frames.npz", indices=list(frames), pixels=list(map(np.asarray, frames.values())))


def repeat_clip(clip, path, seconds):
    """Copy a clip's packets over and over, until they last that long."""
    with av.open(clip) as source, av.open(path, "w") as target:
        stream = source.streams.video[0]
        copy = target.add_stream_from_template(stream)
        packets = [(bytes(p), p.pts, p.dts, p.duration, p.is_keyframe) for p in source.demux(stream) if p.size]
        length = sum(packet[3] for packet in packets)
        for offset, (data, pts, dts, duration, is_key) in product(
            range(0, int(seconds / stream.time_base), length), packets
        ):
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = copy, stream.time_base, is_key
            packet.pts, packet.dts, packet.duration = pts + offset, dts + offset, duration
            target.mux(packet)


def ours(folder, options, clock):
    opening = []
    for _ in range(options.steps):
        clock.start()
        video = VideoFile(folder / "video.mp4")
        opening.append(time.perf_counter() - clock.started)
        frames = [frame for _, frame in video.read(Overview.of(video, options.frames).indices)]
        clock.stop()
    return {"frames": [len(frames), frames[0].height, frames[0].width], "notes": {"opening_s": min(opening)}}


def baseline(folder, options, clock):
    ours_saved = np.load(folder / "frames.npz")
    job = (str(folder / "video.mp4"), ours_saved["indices"].tolist())
    readers = {f"decord, {threads} threads": partial(_decord, threads) for threads in (0, 1, 4)}
    for mode, threads in product(("approximate", "exact"), (0, 1, 4)):
        readers[f"torchcodec, {mode}, {threads} threads"] = partial(_torchcodec, mode, threads)
    seconds = {}
    for name, read in [*readers.items()] * 2:  # the first round pays for imports
        started = time.perf_counter()
        read(*job)
        seconds[name] = time.perf_counter() - started
    for _ in range(options.steps):
        clock.start()
        frames = readers[min(seconds, key=seconds.get)](*job)
        clock.stop()
    difference = np.abs(frames - ours_saved["pixels"].astype(int)).mean((1, 2, 3)).max()
    return {"frames": list(frames.shape[:3]), "notes": {"tried_s": seconds, "worst_mean_pixel_difference": difference}}


def _decord(threads, path, indices):
    import decord

    return decord.VideoReader(path, num_threads=threads).get_batch(indices).asnumpy()


def _torchcodec(mode, threads, path, indices):
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, seek_mode=mode, num_ffmpeg_threads=threads, dimension_order="NHWC")
    return decoder.get_frames_at(indices).data.numpy()
