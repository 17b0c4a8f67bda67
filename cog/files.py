"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from cog.errors import UserError

FORMAT = 1
"""The version of everything that a run stores."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8") from error
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from error


def publish(scratch: Path, path: Path) -> None:
    """Give a finished file or folder its name, once it is on disk: a power cut can keep a name and lose the data."""
    for written in scratch.rglob("*") if scratch.is_dir() else [scratch]:
        if written.is_file():
            with written.open("r+b") as file:
                os.fsync(file)
    scratch.replace(path)


@contextmanager
def atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch name for a file or folder, which becomes `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield scratch
        (publish if durable else Path.replace)(scratch, path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    write_text(path, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values))


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **record}) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    record = read_json(path)
    version = record.pop("format", None)
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this version of chain-of-glimpse reads format {FORMAT}")
    return record


def digest(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def digest_files(paths: Iterable[Path]) -> str:
    state = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                state.update(block)
    return state.hexdigest()
