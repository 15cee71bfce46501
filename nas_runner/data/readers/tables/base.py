"""What all formats of tables share. A format need only give its file's cells, as a `Table`."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.readers.base import Reader
from nas_runner.data.readers.tables.grid import Table
from nas_runner.options.table import DataOptions

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".test", ".psv", "")


class TableReader(Reader):
    # A file's first bytes tell its format among these, since names are often wrong.
    suffixes: tuple[str, ...] = (*_TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
    first_bytes: tuple[bytes, ...] = (b"",)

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
        from nas_runner.data.readers.tables.table_samples import table_samples

        table = self.table(path, [name for name in (options.target, options.group) if name], notes)
        layout = infer_layout(table, options, notes)
        return Dataset(layout).add("train", table_samples(table, layout, notes, labelled=True))

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        from nas_runner.data.readers.tables.table_samples import table_samples

        return table_samples(self.table(path, layout.names, notes), layout, notes, labelled=labelled)
