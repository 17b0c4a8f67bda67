"""A list that lives on disk, so that a data set of any size costs 8 bytes of memory a sample."""

import pickle
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class DiskList(Sequence[T]):
    """Its file has no name and only this object writes it, so the pickles in it are all our own."""

    def __init__(self, items: Iterable[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets, self._lock = array("q"), threading.Lock()
        for item in items:
            try:
                self._offsets.append(self._file.tell())
                pickle.dump(item, self._file)
            except OSError as error:
                raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from error

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        with self._lock:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)
