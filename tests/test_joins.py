"""MPEG streams that were joined end to end, as by `cat`."""

from contextlib import suppress

import numpy as np
import pytest
from helpers import patchy_frames, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from cog.errors import SampleError
from cog.video.decode import digest_bytes, digest_video, open_video

COUNT = 13


def segment(path, seed, start=0, codec="libx264", **muxer):
    options = {"g": "5"} | ({"x265-params": "log-level=none:pools=none"} if codec == "libx265" else {})
    seconds = [start + number / 10 for number in range(COUNT)]
    return write_video(path, patchy_frames(COUNT, seed), seconds, codec, options=options, container_options=muxer)


def join(path, parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


@pytest.mark.parametrize(
    ("suffix", "parts", "restarts"),
    [
        ("ts", [{"start": 10}, {"start": 11.3}, {"start": 12.6}], False),
        ("ts", [{}, {}, {}], True),
        ("m2ts", [{}, {}], True),
        ("ts", [{"start": 500}, {}, {"start": 9000}], True),
        ("ts", [{}, {"start": 100}], True),
        ("ts", [{}, {"mpegts_start_pid": "512"}, {}], True),
        ("ts", [{"codec": "mpeg2video"}, {"mpegts_service_id": "7"}, {"codec": "libx265"}], True),
        ("mpg", [{"codec": "mpeg2video"}] * 2, True),
    ],
)
def test_joined_segments_play_one_after_another(tmp_path, suffix, parts, restarts):
    paths = [segment(tmp_path / f"{seed}.{suffix}", seed, **part) for seed, part in enumerate(parts)]
    expected = [frame for path in paths for _, frame in open_video(path).read(range(COUNT))]
    video = open_video(join(tmp_path / f"joined.{suffix}", paths))
    assert video.seconds == pytest.approx(np.arange(len(expected)) / 10)
    for indices in (range(len(expected)), [COUNT], [COUNT - 1], range(1, len(expected), 6)):
        assert list(video.read(indices)) == [(index, expected[index]) for index in indices]
    assert (video.digest != digest_bytes(video.path)) == restarts


def test_a_long_still_is_no_join(tmp_path):
    path = write_video(tmp_path / "a.ts", patchy_frames(4), [0, 0.1, 30, 60], options={"g": "1"})
    assert open_video(path).seconds == pytest.approx([0, 0.1, 30, 60]) and digest_video(path) == digest_bytes(path)


def test_packets_lost_inside_a_frame_are_still_damage(tmp_path):
    noise = list(np.random.default_rng(0).integers(0, 256, (10, 64, 64, 3), np.uint8))
    whole = write_video(tmp_path / "whole.ts", noise, options={"g": "1"}).read_bytes()
    packets = [whole[at : at + 188] for at in range(0, len(whole), 188)]
    starts = [at for at, packet in enumerate(packets) if packet[1:3] == b"\x41\x00"]
    del packets[starts[4] + 2]
    (tmp_path / "lossy.ts").write_bytes(b"".join(packets))
    with pytest.raises(SampleError, match="cut off or damaged"):
        open_video(tmp_path / "lossy.ts")


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("joined")
    parts = [segment(folder / "0.ts", 0), segment(folder / "1.ts", 1), segment(folder / "2.ts", 2, codec="mpeg2video")]
    return join(folder / "joined.ts", parts)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 30), st.binary(max_size=3)), max_size=8))
def test_any_damage_gives_ordered_frames_or_a_refusal(joined, edits):
    data = bytearray(joined.read_bytes())
    for share, within, new in edits:
        at = int(share * len(data)) // 188 * 188 + within
        data[at : at + max(len(new), 1)] = new
    (path := joined.with_name("damaged.ts")).write_bytes(data)
    assert len(digest_video(path)) == 32
    with suppress(SampleError):
        video = open_video(path)
        last = len(video.seconds) - 1
        assert (np.diff(video.seconds) > 0).all() and [index for index, _ in video.read([last])] == [last]
