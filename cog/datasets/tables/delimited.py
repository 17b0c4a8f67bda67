"""CSV and its kin."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cog.datasets.tables.cells import Row, find_header, missing_columns, under_header
from cog.errors import UserError
from cog.system.files import read_lines

SEPARATORS = ",;\t|"

_EXTENSION = re.compile(r'(?<=\w)\.[A-Za-z]\w{1,3}(?="?\s*$)')


class _Records:
    """The rows that are not blank. The lines of the latest are kept, since the csv module forgives any quoting."""

    def __init__(self, path: Path, separator: str) -> None:
        self.path, self.separator, self.lines, self.first_line = path, separator, list[str](), 1
        self._reader = csv.reader(self._kept_lines(), delimiter=separator, skipinitialspace=True)

    def _kept_lines(self) -> Iterator[str]:
        for line in read_lines(self.path):
            self.lines.append(line)
            yield line

    def __iter__(self) -> Iterator[list[str]]:
        while True:
            self.lines, self.first_line = [], self._reader.line_num + 1
            if (row := next(self._reader, None)) is None:
                return
            if any(cells := [cell.strip() for cell in row]):
                yield cells

    def checked(self, width: int) -> Iterator[tuple[int, list[str]]]:
        try:
            for cells in self:
                if '"' in self.lines[0] and (not self._is_well_quoted() or self._joins_rows(width)):
                    raise self._mistake(
                        "a quote is not closed at the end of its cell: close it, and double any quotes inside, "
                        'as in "Who says ""no""?"'
                    )
                yield self.first_line, cells
        except csv.Error as error:
            raise self._mistake(f"{error}: look for a quote that is not closed, or shorten the cell") from error

    def _is_well_quoted(self) -> bool:
        # Spaces after a closing quote do no harm, though the strict reader refuses them.
        lines = (re.sub(rf'" +(?={re.escape(self.separator)}|$)', '"', line) for line in self.lines)
        try:
            list(csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return False
        return True

    def _joins_rows(self, width: int) -> bool:
        """Whether a stray quote on a later line closed an open one: then each end looks like a row of its own."""
        first, last = (line.split(self.separator) for line in (self.lines[0], self.lines[-1]))
        is_all_quoted = first[0].startswith('"') and last[-1].rstrip().endswith('"')  # so a program wrote it
        if len(self.lines) == 1 or is_all_quoted or min(len(first), len(last)) < width - 1:
            return False
        return len(first) == len(last) == width > 3 or bool(_extensions(first) & _extensions(last))

    def _mistake(self, cause: str) -> UserError:
        return UserError(f"{self.path}, line {self.first_line}: {cause}")


def _extensions(cells: list[str]) -> set[str]:
    return {match[0] for cell in cells if (match := _EXTENSION.search(cell))}


def read_delimited(path: Path, columns: set[str]) -> Iterator[tuple[int, Row]]:
    headers = []
    for separator in SEPARATORS:
        records = _Records(path, separator)
        try:
            header = find_header(records, columns)
        except csv.Error:  # under the wrong separator, a cell may be past the module's limit
            header = records.lines[0].lower().strip().split(separator)[:1]
        if columns <= set(header):
            return under_header(header, records.checked(len(header)), f"{path}, line")
        headers.append(header)
    raise missing_columns(path, headers, columns)


def write_delimited(path: Path, rows: Iterable[Sequence[str]], separator: str) -> None:
    """With a byte-order mark, without which Excel does not take it for UTF-8."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
