"""A decoder can hang in native code, where no timeout reaches. So it works in a thread that can be left behind."""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from cog.errors import SampleError

T = TypeVar("T")

VARIABLE, DEFAULT_SECONDS = "COG_DECODE_TIMEOUT", 120.0
_END = object()
_hung: set[tuple[Path, int]] = set()


def watched(steps: Generator[T, None, None], path: Path, state: int) -> Iterator[T]:
    """Yield what `steps` does, working one step ahead, unless a step takes too long.

    A file that has hung is not waited for again, while it is in the same state.
    """
    seconds, version = float(os.environ.get(VARIABLE, DEFAULT_SECONDS)), (path.absolute(), state)
    asked, answers = SimpleQueue[bool](), SimpleQueue[Any]()

    def work() -> None:
        with closing(steps):
            while asked.get():
                try:
                    answers.put(next(steps, _END))
                except Exception as error:
                    answers.put(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        asked.put(version not in _hung)
        while version not in _hung:
            try:
                answer = answers.get(timeout=seconds)
            except Empty:
                _hung.add(version)
                break
            if isinstance(answer, Exception):
                raise answer
            if answer is _END:
                return
            asked.put(True)
            yield answer
        raise SampleError(f"the decoder hung on {path}: nothing came in {seconds:g} s, the limit that {VARIABLE} sets")
    finally:
        asked.put(False)
