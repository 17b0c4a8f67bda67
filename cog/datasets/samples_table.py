"""Samples as the rows of a spreadsheet, and text that a spreadsheet would not leave alone."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cog.datasets.columns import PLACEHOLDERS
from cog.datasets.tables.cells import Unreadable
from cog.datasets.tables.delimited import write_delimited
from cog.datasets.tables.workbook import MAX_ROWS, write_workbook
from cog.episode.samples import LETTERS
from cog.errors import UserError
from cog.system.disk_list import DiskList

SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_CELL_CHARACTERS = 32_767
"""Excel's own."""
FITS_ALL = "write .jsonl, .json or .parquet"

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DAMAGED = re.compile(rf"#(?:NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!)|[0-9]{{1,2}}-{_MONTH}|{_MONTH}-[0-9]{{2}}")
"""What Excel saves for `-ish`, `1-2` or `10-50`."""
_ROUNDED = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]{2}")
_NEEDS_ESCAPE = re.compile(rf"'*+(?:(?!-[0-9.]*\Z)[=+@-]|(?:{_DAMAGED.pattern}|{_ROUNDED.pattern})\Z)")
_ESCAPED = re.compile(r"'((?:[^']|'')++)")
_UNWRITABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_x[0-9A-Fa-f]{4}_")


def escape(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text. Others are doubled, so `'+' sign` is not an escape."""
    return "'" + text.replace("'", "''") if _NEEDS_ESCAPE.match(text) else text


def unescape(cell: Any, column: str) -> Any:
    """A cell of a CSV file, which may have been through a spreadsheet."""
    if not isinstance(cell, str):
        return cell
    if _DAMAGED.fullmatch(cell) or (column in ("id", "video") and _ROUNDED.fullmatch(cell)):
        return Unreadable(
            f"a spreadsheet seems to have turned this into {cell}: format the column as Text and type it again, "
            f"or write '{cell} if that is meant"
        )
    if (match := _ESCAPED.fullmatch(cell)) and _NEEDS_ESCAPE.match(text := match[1].replace("''", "'")):
        return text
    return cell


def write_spreadsheet(path: Path, records: Iterable[dict[str, Any]], fields: Sequence[str], suffix: str) -> None:
    """Only columns that some sample fills are written, so the samples wait on disk until all have been seen."""
    filled: set[str] = set()

    def cells() -> Iterator[dict[str, str]]:
        for record in records:
            filled.update(row := _row(record))
            yield row

    spool = DiskList(cells())
    header = [name for field in fields for name in (*(LETTERS if field == "choices" else ""), field) if name in filled]
    rows = ([row.get(name, "") for name in header] for row in _with_header(header, spool))
    if suffix != ".xlsx":
        write_delimited(path, (list(map(escape, row)) for row in rows), "\t" if suffix == ".tsv" else ",")
    elif len(spool) < MAX_ROWS:
        write_workbook(path, rows)
    else:
        raise UserError(f"{len(spool):,} samples do not fit on a sheet: {FITS_ALL}")


def _with_header(header: list[str], rows: Iterable[dict[str, str]]) -> Iterator[dict[str, str]]:
    yield {name: name for name in header}
    yield from rows


def _row(record: dict[str, Any]) -> dict[str, str]:
    if "choices" in record and record["choices"][-1] not in PLACEHOLDERS:
        record |= dict(zip(LETTERS, record.pop("choices"), strict=False))
    row = {name: _joined(value) if isinstance(value, tuple) else str(value) for name, value in record.items()}
    for name, text in row.items():
        if len(text) > MAX_CELL_CHARACTERS or _UNWRITABLE.search(text):
            raise UserError(
                f"sample {record['id']}: its {name} is too long for a cell, or has a control character: {FITS_ALL}"
            )
    return row


def _joined(texts: tuple[str, ...]) -> str:
    is_plain = all(re.fullmatch(r"\w[\w ]*", text) for text in texts)
    return "|".join(texts) if is_plain else json.dumps(texts, ensure_ascii=False)
