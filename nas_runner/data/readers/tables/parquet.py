"""Read a table from a Parquet file."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.base import TableReader
from nas_runner.data.readers.tables.grid import Table, cell_text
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

    def values_of(name: str, column: pa.ChunkedArray) -> Array:
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
            return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
        if pa.types.is_nested(column.type):
            raise UsageError(f"The column '{name}' of {path} holds lists or records. Give each value its own column.")
        return np.array([cell_text(value) for value in column.to_pylist()], object)

    try:
        file = pq.ParquetFile(path)
        if file.metadata.num_rows * file.metadata.num_columns > MOST_CELLS:
            raise UsageError(f"{path} has over {MOST_CELLS:,} cells. Convert it to .npy files, which are mapped.")
        table = file.read()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        columns = {" ".join(name.split()): values_of(name, table[name]) for name in names}
    except (pa.ArrowException, KeyError) as error:
        raise UsageError(f"{path} is not a readable Parquet file ({error}). Save it again.") from None
    if not table.num_rows:
        raise UsageError(f"{path} holds no rows.")
    return Table(path, columns, np.arange(1, table.num_rows + 1))
