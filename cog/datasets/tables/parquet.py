"""Parquet. pyarrow is slow to import."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cog.datasets.tables.cells import Row, as_text, column_name, missing_columns, named
from cog.errors import UserError

BATCH_ROWS = 256


def read_parquet(path: Path, columns: set[str]) -> Iterator[tuple[int, Row]]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            header = list(map(column_name, table.schema_arrow.names))
            if not columns <= set(header):
                raise missing_columns(path, [header], columns)
            batches = ([column.to_pylist() for column in batch.columns] for batch in table.iter_batches(BATCH_ROWS))
            for number, values in enumerate((row for batch in batches for row in zip(*batch, strict=True)), 1):
                cells = [value if isinstance(value, list | dict | bytes) else as_text(value) for value in values]
                if any(cells):
                    yield number, named(zip(header, cells, strict=True))
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UserError(f"cannot read {path} as Parquet: {cause:.200}") from error


def write_parquet(path: Path, records: Iterable[Row], example: Row) -> None:
    """The columns and their types are those of `example`."""
    import pyarrow.parquet

    schema: Any = pyarrow.Table.from_pylist([example]).schema
    records = iter(records)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while batch := list(islice(records, BATCH_ROWS)):
            writer.write_table(pyarrow.Table.from_pylist(batch, schema))
