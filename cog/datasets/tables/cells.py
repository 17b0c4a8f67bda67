"""What all formats share: finding the header, naming a row's cells, and a cell's value as text."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from cog.errors import UserError, some_of

MAX_TITLE_ROWS = 20

Row = dict[str, Any]
"""Cells by column. A cell is a text, an `Unreadable`, or in Parquet a list or a dict."""

_RULE = re.compile(r"[-=_:+`]*")
"""A row of these is empty, or a line drawn across the table."""


@dataclass(frozen=True)
class Unreadable:
    """A cell whose value is lost or in doubt. That is only a mistake once its column is used."""

    cause: str


def readable(cell: Any, column: str) -> Any:
    if isinstance(cell, Unreadable):
        raise UserError(f"{column}: {cell.cause}")
    return cell


def as_text(value: Any) -> str:
    """A typed value as a person would write it. Excel and pandas keep whole numbers as floats, and gaps as NaN."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    # Past 15 digits, a float shows only the error of its arithmetic.
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def column_name(cell: Any) -> str:
    return " ".join(cell.lower().split()) if isinstance(cell, str) else ""


def find_header(rows: Iterable[Sequence[Any]], columns: set[str]) -> list[str]:
    """The first row with all of `columns`, where `rows` is left; or else the row that comes nearest."""
    nearest: list[str] = []
    for cells in islice(rows, MAX_TITLE_ROWS):
        header = list(map(column_name, cells))
        if columns <= set(header):
            return header
        nearest = nearest_header([nearest, header], columns)
    return nearest


def nearest_header(headers: Iterable[list[str]], columns: set[str]) -> list[str]:
    return max(headers, key=lambda header: (len(columns & set(header)), len(header) > 1), default=[])


def missing_columns(path: Path, headers: Iterable[list[str]], columns: set[str]) -> UserError:
    names = [f"{name!r:.30}" for name in nearest_header(headers, columns) if name]
    if not names:
        return UserError(f"{path} is empty")
    absent = ", ".join(sorted(columns - set(nearest_header(headers, columns))))
    return UserError(f"{path} has no header row with {absent}: add or rename a column; found {some_of(names, 12)}")


def named(pairs: Iterable[tuple[str, Any]]) -> Row:
    row: Row = {}
    for name, cell in pairs:
        if row.setdefault(name, cell) != cell:
            row[name] = Unreadable("two columns have this name, and they differ: rename or delete one")
    return row


def under_header(header: list[str], rows: Iterable[tuple[int, list[Any]]], where: str) -> Iterator[tuple[int, Row]]:
    """A row may lack its last empty cells. Columns before the first name are row numbers, as pandas writes them."""
    start = next(index for index, name in enumerate(header) if name)
    for number, cells in rows:
        pairs = list(zip_longest(header, cells, fillvalue=""))[start:]
        if all(isinstance(cell, str) and _RULE.fullmatch(cell) for _, cell in pairs):
            continue
        if all(column_name(cell) == name for name, cell in pairs):  # where files were joined
            continue
        for place, (name, cell) in enumerate(pairs, start + 1):
            if cell and not name:
                raise UserError(
                    f"{where} {number}: cell {place} has no column name above it: name that column, "
                    "or put quotes around text that holds the separator"
                )
        yield number, named(pair for pair in pairs if pair[0])
