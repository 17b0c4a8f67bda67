"""CSV files, also as a spreadsheet saves them: other separators, a title above the header, blank rows."""

import csv
from collections.abc import Iterator
from pathlib import Path

from cog.errors import UserError
from cog.files import read_lines

TABLE_SUFFIXES = (".csv", ".tsv")
SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 20


def read_table(path: Path, columns: set[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row below the header that has `columns`, with its line number. Column names are lower-cased."""
    for separator in SEPARATORS:
        rows = _rows(path, separator)
        for _, (_, cells) in zip(range(MAX_TITLE_ROWS), rows, strict=False):
            header = [cell.lower() for cell in cells]
            if columns <= set(header):
                yield from ((line, _named(cells, header, f"{path}, line {line}")) for line, cells in rows)
                return
    raise UserError(f"{path} has no header row with the columns {', '.join(sorted(columns))}")


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(read_lines(path), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from error


def _named(cells: list[str], header: list[str], where: str) -> dict[str, str]:
    if any(cells[len(header) :]) or any(header[len(cells) :]):
        raise UserError(f"{where}: {len(cells)} cells under a header of {len(header)}")
    return dict(zip(header, cells, strict=False))
