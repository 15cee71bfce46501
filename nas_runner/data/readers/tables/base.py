"""What all formats of tables share. A format need only give its file's cells, as a `Table`."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.base import Reader
from nas_runner.data.readers.tables.table import Table
from nas_runner.options.table import DataOptions

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".test", ".psv", "")


class TableReader(Reader):
    # A file's first bytes tell its format among these, since names are often wrong.
    suffixes: tuple[str, ...] = (*_TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
    first_bytes: tuple[bytes, ...] = (b"",)
    holds = "table"

    @abstractmethod
    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        """Read the cells. `known` holds names that the header is expected to have."""

    def recognises(self, path: Path, like: Layout | None) -> bool:
        if not self.knows_name(path):
            return False
        with path.open("rb") as file:
            return file.read(8).startswith(self.first_bytes)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        # Only now, since these import pandas.
        from nas_runner.data.readers.tables.columns import infer_layout
        from nas_runner.data.readers.tables.forecasts import with_rhythm
        from nas_runner.data.readers.tables.table_samples import log_rows, table_samples

        known = [name for name in (*options.targets, options.group, options.weight) if name]
        with _sparing_memory():
            table = self.table(path, known, notes).without_empty_rows()
            layout, values = infer_layout(table, options, notes)
        if layout.forecast or layout.horizon:
            layout = with_rhythm(layout, log_rows(table, values, layout), notes)
        assert layout.target is not None
        is_quantity = layout.target.kind == "duration" or (layout.target.declared and layout.target.kind == "number")
        dataset = Dataset(layout, "regression" if is_quantity else None)
        return dataset.add("train", table_samples(table, values, layout, notes, labelled=True))

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        from nas_runner.data.readers.tables.later_file import values_like
        from nas_runner.data.readers.tables.table_samples import table_samples

        with _sparing_memory():
            table = self.table(path, layout.names, notes).without_empty_rows()
            values = values_like(table, layout, notes, labelled=labelled)
        return table_samples(table, values, layout, notes, labelled=labelled)

    def cells(self, path: Path, layout: Layout, names: list[str]) -> dict[str, Array]:
        from nas_runner.data.readers.tables.later_file import cells_as_written

        with _sparing_memory():
            return cells_as_written(self.table(path, layout.names, []), layout, names)


@contextmanager
def _sparing_memory() -> Iterator[None]:
    """Have Arrow use the system's allocator. Its own keeps what is freed, which doubles the memory of a read."""
    import pyarrow as pa

    earlier = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(earlier)
