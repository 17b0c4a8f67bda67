"""The shortcuts of reading a video file, against decoding all of it."""

import av
import numpy as np
import pytest
from decoding import repeat_clip
from helpers import grey_frames, write_video

from cog.errors import SampleError
from cog.video import seeking
from cog.video.decode import VideoFile
from cog.video.pictures import Overview

COUNT = 90
UNEVEN = list(np.cumsum([0, *np.random.default_rng(0).choice([0.1, 0.1, 0.3], COUNT - 1)]))
X265 = "log-level=none:keyint=16:pools=none:"


def moving_bar():
    frames = grey_frames(COUNT, 0, (64, 128))
    for number, frame in enumerate(frames):
        frame[8:40, number : number + 12] = 255
    return frames


def decode_all(path):
    with av.open(path) as container:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    return np.array([time for time, _ in frames]) - frames[0][0], [pixels for _, pixels in frames]


def trim(path):
    """As an editor does without encoding again: the first frames stay in the file, and an edit list hides them."""
    with av.open(path) as source, av.open(cut := path.with_stem("trimmed"), "w") as target:
        stream = source.streams.video[0]
        copy, shift = target.add_stream_from_template(stream), round(0.5 / stream.time_base)
        for packet in (packet for packet in source.demux(stream) if packet.size):
            packet.stream, packet.pts, packet.dts = copy, packet.pts - shift, packet.dts - shift
            target.mux(packet)
    return cut


@pytest.mark.parametrize(
    ("name", "settings", "is_scanned"),
    [
        ("b-frames.mp4", {"options": {"g": "16"}}, False),
        ("open groups.mp4", {"options": {"x264-params": "keyint=16:open-gop=1:bframes=3:b-adapt=0"}}, False),
        ("open groups.mkv", {"options": {"x264-params": "keyint=16:open-gop=1:bframes=3:b-adapt=0"}}, True),
        ("hevc.mov", {"codec": "libx265", "options": {"x265-params": X265 + "temporal-layers=3"}}, False),
        ("uneven, in order.mp4", {"seconds": UNEVEN, "options": {"g": "16", "bf": "0"}}, False),
        ("uneven, reordered.mp4", {"seconds": UNEVEN, "options": {"g": "16"}}, True),
        ("late start.mp4", {"seconds": [5 + n / 10 for n in range(COUNT)], "options": {"g": "16"}}, False),
        ("fragments.mp4", {"options": {"g": "16"}, "container_options": {"movflags": "frag_keyframe"}}, True),
        ("to trim.mp4", {"options": {"g": "16"}}, True),
        ("broadcast.ts", {"options": {"g": "16"}}, True),
    ],
)
def test_times_and_frames_are_those_of_plain_decoding(tmp_path, monkeypatch, name, settings, is_scanned):
    path, scans, scan = write_video(tmp_path / name, moving_bar(), **settings), [], seeking.by_scanning
    path = trim(path) if "trim" in name else path
    monkeypatch.setattr(seeking, "by_scanning", lambda *given: scans.append(given) or scan(*given))
    monkeypatch.setattr(seeking.Segment, "_read_from_start", lambda *_: pytest.fail("a long video would take minutes"))
    video, (seconds, plain) = VideoFile(path), decode_all(path)
    assert video.seconds == pytest.approx(seconds) and bool(scans) == is_scanned
    rng = np.random.default_rng(0)
    for indices in [*([n] for n in range(len(plain))), *(rng.choice(len(plain), n).tolist() for n in (4, 16, 200))]:
        found = dict(video.read(indices))
        assert found.keys() == set(indices) and all(np.array_equal(found[n], plain[n]) for n in found)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_video_that_is_hours_long(tmp_path, suffix):
    clip = write_video(tmp_path / "clip.mp4", moving_bar(), seconds=[n / 2 for n in range(COUNT)], options={"bf": "0"})
    repeat_clip(clip, tmp_path / f"long.{suffix}", seconds=3 * 3600)
    video, (_, plain) = VideoFile(tmp_path / f"long.{suffix}"), decode_all(clip)
    overview = Overview.of(video, 16)
    assert overview.seconds == pytest.approx(np.linspace(0, 3 * 3600, 16), abs=45)
    assert all(np.array_equal(frame, plain[index % COUNT]) for index, frame in video.read(overview.indices))


def test_a_playlist_that_poses_as_a_video_reaches_no_server(server, tmp_path):
    server.verify_request = lambda *_: server.requests.append("a connection")
    for name, text in {
        "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{server.url}/a.ts\n#EXT-X-ENDLIST\n",
        "a.mp4": f"ffconcat version 1.0\nfile '{server.url}/a.mp4'\n",
    }.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(SampleError, match=name):
            VideoFile(tmp_path / name)
    assert not server.requests
