"""What the readers of published data sets share."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from cog.errors import UserError, some_of
from cog.files import read_json, read_text


class Published(BaseModel):
    """A record of a data set. Its keys may be in any letter case, and those that we do not need are passed over."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {key.strip().lower().replace(" ", "_"): value for key, value in fields.items()}


def find_file(root: Path, *names: str) -> Path:
    """The first of a file's usual places below a data set's folder. A user may also name the file itself."""
    found = root if root.is_file() else next((root / name for name in names if (root / name).exists()), None)
    if found is None:
        present = sorted(path.name for path in root.glob("[!.]*"))
        raise UserError(
            f"{root} has no {' or '.join(names)}" + (f"; it holds {some_of(present, 8)}" if present else "")
        )
    return found


def read_ids(path: Path) -> list[str]:
    """One id a line, or a JSON list. A column saved from a spreadsheet may keep its heading."""
    text = read_text(path)
    lines = map(str, read_json(path)) if text.lstrip().startswith("[") else text.splitlines()
    ids = [name for line in lines if (name := line.strip(' \t",;'))]
    ids = ids[1:] if ids and ids[0].lower() in ("id", "ids", "qid") else ids
    if not ids:
        raise UserError(f"{path} lists no ids")
    return ids


def held_out_count(videos: int, share: float) -> int:
    """At least one, and never all."""
    return min(max(round(share * videos), 1), videos - 1)


def only(items: Iterable[tuple[str, Any]], ids: Path | None) -> Iterator[Any]:
    """The items, given with their ids, that a file of ids lists. An id that matches nothing is a mistake."""
    wanted: Sequence[str] = read_ids(ids) if ids else ()
    unmet, listed = dict.fromkeys(wanted), set(wanted)
    for name, item in items:
        if not ids or name in listed:
            unmet.pop(name, None)
            yield item
    if unmet:
        raise UserError(f"{ids} lists {len(unmet)} ids that no sample has: {some_of(list(unmet))}")
