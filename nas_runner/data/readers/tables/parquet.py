"""Read a table from a Parquet file."""

import base64
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

MOST_CELLS = 100 * 10**6


class Parquet(TableReader):
    name = ".parquet"
    first_bytes = (b"PAR1",)

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        return _read_parquet(path)


class GivenTable(TableReader):
    """A table that a Python caller has in memory, read as its Parquet file would be."""

    name = "DataFrame"

    def __init__(self, columns: "pa.Table") -> None:
        self._columns = columns

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        return _typed_table(path, dict(zip(self._columns.column_names, self._columns.columns, strict=True)))


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MOST_CELLS:
            raise UsageError(f"{path} has over {MOST_CELLS:,} cells. Convert it to .npy files, which are mapped.")
        table = file.read()
        # Arrow gives categories of numbers back as plain numbers, but the schema that it stored still tells them.
        stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
        categories = {field.name for field in schema if pa.types.is_dictionary(field.type)}
        # pandas stores a frame's index last. It is put first, and named, as in the CSV that pandas would write.
        index = (table.schema.pandas_metadata or {}).get("index_columns", [])
        columns = {}
        for name in sorted(table.column_names, key=lambda name: name not in index):
            if not name.startswith("__index_level_"):
                columns[name] = table[name].dictionary_encode() if name in categories else table[name]
            elif pa.types.is_timestamp(table[name].type) or pa.types.is_date(table[name].type):
                columns[f"column_{len(columns) + 1}"] = table[name]
    except (pa.ArrowException, KeyError) as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None
    return _typed_table(path, columns)


def _typed_table(path: Path, columns: dict[str, "pa.ChunkedArray"]) -> Table:
    import pyarrow as pa

    for name, column in columns.items():
        if pa.types.is_nested(column.type):
            raise UsageError(f"The column '{name}' of {path} holds lists or records. Give each value its own column.")
    if not (rows := max(map(len, columns.values()), default=0)):
        raise UsageError(f"{path} holds no rows.")
    columns = {" ".join(name.split()): column for name, column in columns.items()}
    return Table(path, columns, np.arange(1, rows + 1), stores_numbers=True, is_typed=True)
