"""Work that is recorded as it is done, so that a rerun does only the rest."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from cog.errors import UserError
from cog.system import ranks
from cog.system.files import write_json_lines, writing

T = TypeVar("T")
Record = dict[str, Any]


def read_journal(path: Path) -> list[Record]:
    """Read JSON Lines that grow a record at a time, and make the file ready for more."""
    if not path.exists():
        return []
    with path.open("r+b") as file:
        whole, _, torn = file.read().rpartition(b"\n")
        if torn:  # the process died while writing it
            file.truncate(file.tell() - len(torn))
    try:
        return [json.loads(line) for line in whole.splitlines()]
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error


def append(path: Path, records: Sequence[Record]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write("".join(json.dumps(record) + "\n" for record in records))


def resumable_map(
    items: Mapping[str, T], work: Callable[[list[T]], Iterator[Record]], batch_size: int, path: Path, field: str = "id"
) -> Iterator[Record]:
    """Yield a record for each item, in order and on every rank, with the item's key as its `field`.

    Ranks take a batch each at a time, and only when a record is asked for that the journal lacks. A record with an
    `error` is yielded like any other, and done again by the next run.
    """
    done = {record[field]: record for record in ranks.on_main(lambda: _without_failures(path))}
    pending = [key for key in items if key not in done]
    size = batch_size * ranks.count()
    rounds = [pending[at : at + size] for at in range(0, len(pending), size)]
    mine = [items[key] for keys in rounds for key in ranks.share(keys)]
    results = work(mine) if mine else iter(())

    def do(keys: Sequence[str]) -> dict[str, Record]:
        parts = ranks.together(lambda: list(islice(results, len(ranks.share(keys)))))
        fields = [record for part in parts for record in part]
        records = {key: {field: key, **record} for key, record in zip(keys, fields, strict=True)}
        ranks.on_main(lambda: append(path, list(records.values())))
        return records

    waiting = iter(rounds)
    for key in items:
        if key not in done:
            done |= do(next(waiting))
        yield done[key]


def _without_failures(path: Path) -> list[Record]:
    records = read_journal(path)
    kept = [record for record in records if "error" not in record]
    if len(kept) < len(records):
        write_json_lines(path, kept)
    return kept
