"""The digest that names the work done on a video, and videos that change while they are open."""

import os
import shutil

import pytest
import xxhash
from helpers import grey_frames, write_video
from PIL import Image

from cog.errors import SampleError
from cog.video import identity
from cog.video.decode import digest_bytes, digest_video, open_video


@pytest.fixture(params=["a.mp4", "a.mkv", "a.ts", "frames"])
def clip(request, tmp_path):
    """A video, and the file that holds its last frame."""
    path = tmp_path / request.param
    if path.suffix:
        return write_video(path, grey_frames(3)), path
    path.mkdir()
    for name, mode in [("0.png", "RGBA"), ("1.jpg", "RGB"), ("2.png", "L")]:
        Image.new(mode, (8, 8), "grey").save(path / name)
    return path, path / "2.png"


def test_an_ordinary_video_is_named_by_its_bytes_alone(clip):
    path, _ = clip
    data = b"".join(file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path]))
    assert digest_video(path) == digest_bytes(path) == open_video(path).digest == xxhash.xxh3_128_hexdigest(data)


@pytest.mark.parametrize("name", ["a.mp4", "a.png", "a.ts"])
@pytest.mark.parametrize("data", [b"", b"G" * 4000, b"\x89PNG\r\n\x1a\n cut off"])
def test_what_cannot_be_decoded_has_a_digest(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    for path in [tmp_path / name, tmp_path] if name == "a.png" else [tmp_path / name]:
        assert digest_video(path) == xxhash.xxh3_128_hexdigest(data)


def restore(file):
    shutil.copy2(file, spare := file.with_name("spare"))
    spare.replace(file)


def overwrite(file):
    """In place, and with the same size and mtime."""
    stat = file.stat()
    while file.stat().st_ctime_ns == stat.st_ctime_ns:  # the clock of files is coarse
        file.write_bytes(bytes(stat.st_size))
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.mark.parametrize("change", [os.remove, restore, overwrite])
def test_a_video_that_changes_while_it_is_open_is_refused(clip, change):
    path, file = clip
    video = open_video(path)
    before, begun = video.digest, video.read(range(3))
    next(begun)
    change(file)
    for use in (lambda: video.digest, lambda: list(video.read([2])), lambda: list(begun)):
        with pytest.raises(SampleError, match=f"{path.name}.* was changed or deleted"):
            use()
    if file.exists():
        assert (digest_video(path) == before) == (change is restore)


def test_any_number_of_digests_is_remembered(tmp_path, monkeypatch):
    hashed = []
    monkeypatch.setattr(identity, "video_state", lambda _: 0)
    monkeypatch.setattr(identity, "video_files", lambda path: [path])
    monkeypatch.setattr(identity, "_corrections", lambda *_: set())
    monkeypatch.setattr(identity, "digest_files", lambda files: hashed.append(files) or "digest")
    for path in [tmp_path / str(number) for number in range(17_000)] * 2:
        digest_video(path)
    assert len(hashed) == 17_000
