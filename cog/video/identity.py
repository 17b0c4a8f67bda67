"""Which video is at a path: its state on disk, and the digest that names the work done on it."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from cog.errors import SampleError
from cog.system.files import digest, digest_files
from cog.video.container import Source, TiledPicture, first_frame
from cog.video.corrections import Correction
from cog.video.images import ImageSequence, list_frames, needs_levels
from cog.video.joins import JOINABLE_FORMATS, stream_changes
from cog.video.rendering import frame_corrections
from cog.video.timeline import by_scanning
from cog.video.watchdog import watched

Digests = dict[str, tuple[int, str]]
"""For each path, its latest state and the digest of that."""

_of_bytes: Digests = {}
_of_videos: Digests = {}


def digest_video(path: Path) -> str:
    """Equal for equal frames at equal times: of its bytes, and of the corrections that apply. It need not decode."""

    def compute(files: Sequence[Path]) -> str:
        plain, corrections = digest_bytes(path), sorted(_corrections(path, files))
        return digest([plain, *corrections]) if corrections else plain

    return _remembered(_of_videos, path, compute)


def digest_bytes(path: Path) -> str:
    """Of its bytes alone."""
    return _remembered(_of_bytes, path, digest_files)


def video_files(path: Path) -> list[Path]:
    with _reading(path):
        if not path.is_dir() and not path.is_file():
            raise SampleError(f"no video file or folder of frames at {path}")
        return list_frames(path) if path.is_dir() else [path]


def file_state(path: Path) -> int:
    """A copy that is put back can keep its size and mtime, but not its inode and ctime."""
    with _reading(path):
        stat = path.stat()
    return hash((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))


def video_state(path: Path) -> int:
    return hash(tuple(map(file_state, video_files(path))))


@contextmanager
def unchanged(path: Path, state: int, measure: Callable[[Path], int] = file_state) -> Iterator[None]:
    """Refuse what was read inside if the file is no longer in that state. That is also the cause of any other error."""
    try:
        with _reading(path):
            yield
    finally:
        is_same = False
        with suppress(SampleError):
            is_same = measure(path) == state
        if not is_same:
            raise SampleError(f"{path} was changed or deleted while it was in use: run the command again")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SampleError(f"cannot read {error.filename or path}: {error.strerror}") from error


def _remembered(known: Digests, path: Path, compute: Callable[[Sequence[Path]], str]) -> str:
    name, state = str(path.absolute()), video_state(path)
    entry = known.get(name)
    if entry is None or entry[0] != state:
        with unchanged(path, state, video_state):
            entry = state, compute(video_files(path))
        known[name] = entry
    return entry[1]


def _corrections(path: Path, files: Sequence[Path]) -> set[Correction]:
    found = set[Correction]()
    try:
        if path.is_dir():
            return ImageSequence(files).corrections()
        if needs_levels(path):
            return {Correction.DEPTH}
        for correction in filter(None, watched(_file_corrections(path), path, file_state(path))):
            found.add(correction)
    except TiledPicture:
        found.add(Correction.TILES)
    except SampleError:  # reading it says what is wrong
        pass
    return found


def _file_corrections(path: Path) -> Generator[Correction | None, None, None]:
    if stream_changes(path):
        yield Correction.RESTARTS
    with Source(path).open(threads=1) as (container, stream):
        yield from frame_corrections(first_frame(path, container, stream))
        if container.format.name not in JOINABLE_FORMATS:
            return
    # No header tells of a join, so these are scanned, without decoding.
    with Source(path).open() as (container, stream):
        if (yield from by_scanning(path, container, stream)).restart:
            yield Correction.RESTARTS
