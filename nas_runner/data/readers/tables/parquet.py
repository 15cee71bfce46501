"""Read a table from a Parquet file."""

import base64
from collections.abc import Collection
from pathlib import Path

import numpy as np

from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError

MOST_CELLS = 100 * 10**6


class Parquet(TableReader):
    name = ".parquet"
    first_bytes = (b"PAR1",)

    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        return _read_parquet(path)


def _read_parquet(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def values_of(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_nested(column.type):
            raise UsageError(f"The column '{name}' of {path} holds lists or records. Give each value its own column.")
        return column.dictionary_encode() if name in categories else column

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
                columns[" ".join(name.split())] = values_of(name, table[name])
            elif pa.types.is_timestamp(table[name].type) or pa.types.is_date(table[name].type):
                columns[f"column_{len(columns) + 1}"] = values_of(name, table[name])
    except (pa.ArrowException, KeyError) as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None
    if not table.num_rows:
        raise UsageError(f"{path} holds no rows.")
    return Table(path, columns, np.arange(1, table.num_rows + 1), stores_numbers=True, is_typed=True)
