"""Input past a stated limit is refused in one line, by a process that may use no more than 600 MB."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest
from helpers import grey_frames, write_video
from mock_teacher import completion

from cog.episode.dialogue import CUT_OFF, MAX_REPLY_CHARACTERS
from cog.system.journal import read_journal

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (600_000_000,) * 2)
from cog.cli import run
run()
"""
GIGABYTE = 1 << 30


def endless_line(path):
    """A gigabyte with no line break, which takes no room on disk."""
    with path.open("wb") as file:
        file.truncate(GIGABYTE)
    return path


def huge_picture(folder):
    """Its header promises 9,000 pixels squared."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    folder.mkdir()
    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0))
    (folder / "0.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(b"")))
    return folder


def huge_video(path):
    """A GIF whose screen is 16,000 pixels squared."""
    data = bytearray(write_video(path, grey_frames(2), codec="gif", pix_fmt="rgb8").read_bytes())
    data[6:10] = struct.pack("<HH", 16_000, 16_000)
    path.write_bytes(data)
    return path


def long_question(path):
    path.write_text(json.dumps({"video": "a.mp4", "question": "Why? " * 1_000_000, "answer": "So."}))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps all of a process's data")
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (
            lambda at: ["search", "--samples", endless_line(at / "a.jsonl")],
            "a.jsonl, line 1: past the limit of 20,000,000",
        ),
        (lambda at: ["search", "--samples", endless_line(at / "a.csv")], "a.csv, line 1: past the limit of 20,000,000"),
        (lambda at: ["search", "--config", endless_line(at / "a.yaml")], "a.yaml is past the limit of 100,000 bytes"),
        (
            lambda at: ["search", "--samples", long_question(at / "a.jsonl")],
            "line 1: the question and its choices have",
        ),
        (
            lambda at: ["eval", "--model", "a/b", "--samples", at / "a.jsonl", "--ids", endless_line(at / "ids.txt")],
            "ids.txt is past the limit of 50,000,000 bytes",
        ),
        (lambda at: ["frames", huge_picture(at / "stills")], "0.png is 9000x9000, past the limit"),
        (lambda at: ["frames", huge_video(at / "a.gif")], "a.gif is 16000x16000, past the limit"),
        (lambda at: ["frames", at, "--num_frames", 10**9], "num_frames: Input should be less than or equal to 512"),
        (lambda at: ["run", "--frame_size", 10**5], "frame_size: Input should be less than or equal to 2048"),
        (lambda at: ["run", "--max_boxes", 10**6], "max_boxes: Input should be less than or equal to 32"),
        (lambda at: ["run", "--max_turn_tokens", 10**9], "max_turn_tokens: Input should be less than or equal to 8192"),
    ],
    ids=["line", "row", "recipe", "question", "ids", "picture", "video", "frames", "frame size", "boxes", "turn"],
)
def test_past_a_limit(words, cause, tmp_path):
    command = [sys.executable, "-c", CAPPED, *map(str, words(tmp_path)), "--output_dir", tmp_path / "out"]
    # Each of OpenBLAS's threads reserves memory, and a large machine has many.
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 1 and "Traceback" not in done.stderr and cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("So. " * MAX_REPLY_CHARACTERS + "\nAnswer: A", CUT_OFF),
        ("Look at frame 1: " + "it [0,0,9,9]; " * 10_000, "too many boxes"),
    ],
    ids=["characters", "boxes"],
)
def test_a_reply_past_a_limit_is_a_counted_fault(video, server, glimpse, tmp_path, reply, fault):
    (tmp_path / "s.jsonl").write_text(json.dumps({"video": str(video), "question": "What?", "answer": "tea"}))
    server.reply = lambda *_: completion(reply)
    words = ["--samples", tmp_path / "s.jsonl", "--eval.mode", "glimpse", "--eval.best_of", 1, *server.words]
    result = glimpse("eval", *words, "--output_dir", tmp_path / "run")
    [record] = read_journal(tmp_path / "run" / result["by_stage"]["teacher"]["predictions"])
    assert record["fault"] == fault and len(record["reply"]) <= MAX_REPLY_CHARACTERS
