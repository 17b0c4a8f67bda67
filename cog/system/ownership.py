"""We change or delete only what we made. A folder records what we wrote there, and is locked while we write."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cog.errors import UserError
from cog.system import ranks
from cog.system.files import digest_files, read_record, write_record, write_text, writing

RECORDS = ".glimpse"
"""A hidden folder beside our outputs."""
_FILE_BROWSERS_OWN = {".DS_Store", "Thumbs.db", "desktop.ini"}


@contextmanager
def locked(folder: Path, name: str = "lock") -> Iterator[None]:
    """Refuse if another command is writing there. The system frees the lock of a process that is killed."""
    lock = FileLock(folder / RECORDS / name, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"another command is writing to {folder}: wait for it, or use another folder") from None
    try:
        with writing(folder):
            yield
    finally:
        lock.release()


@contextmanager
def locked_for_all_ranks(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(locked(folder)))
        yield


def foreign_file(path: Path) -> Path | None:
    """A file at or below `path` that we did not write, or that has been changed since."""
    if not _record_of(path).exists():
        return next(_files(path), None)
    written = read_record(_record_of(path))["files"]
    if written is None:  # we were killed while writing it
        return None
    return next((file for file in _files(path) if written.get(_name(file, path)) != _digest(file)), None)


def check_ours(*paths: Path) -> None:
    for path in paths:
        if file := foreign_file(path):
            raise UserError(
                f"{file} would be replaced, and glimpse did not write it or it has been changed since: "
                "move it away, or write somewhere else"
            )


@contextmanager
def owning(*paths: Path) -> Iterator[None]:
    """The block may write, replace or delete these files and folders."""
    check_ours(*paths)
    for path in paths:
        write_record(_record_of(path), {"files": None})
    try:
        yield
    finally:
        adopt(*paths)


def adopt(*paths: Path) -> None:
    """Record these as ours, as they now are."""
    for path in paths:
        if files := {_name(file, path): _digest(file) for file in _files(path)}:
            write_record(_record_of(path), {"files": files})
        else:
            _record_of(path).unlink(missing_ok=True)


def is_recorded(path: Path) -> bool:
    return _record_of(path).exists()


def write_owned(path: Path, text: str) -> None:
    if not path.is_file() or path.read_bytes() != text.encode():
        with owning(path):
            write_text(path, text)


def _record_of(path: Path) -> Path:
    return path.parent / RECORDS / "written" / f"{path.name}.json"


def _files(path: Path) -> Iterator[Path]:
    """A link counts as a file, since what it points to is not ours to replace."""
    if path.is_symlink() or path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name not in _FILE_BROWSERS_OWN:
                yield from _files(child)


def _name(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix()


def _digest(file: Path) -> str:
    return str(file.readlink()) if file.is_symlink() else digest_files([file])
