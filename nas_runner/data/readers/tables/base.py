"""What all formats of tables share. A format need only give its file's cells, as a `Table`."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nas_runner.data.dataset import Dataset, Layout, Samples
from nas_runner.data.problems import problem_of
from nas_runner.data.readers.base import Reader
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions

if TYPE_CHECKING:
    import pandas as pd

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".test", ".psv", "")


class TableReader(Reader):
    # A file's first bytes tell its format among these, since names are often wrong.
    suffixes: tuple[str, ...] = (*_TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".parquet", ".pq")
    first_bytes: tuple[bytes, ...] = (b"",)
    holds = "table"

    @abstractmethod
    def table(self, path: Path, known: Collection[str], notes: list[str]) -> Table:
        """Read the cells. `known` holds names that the header is expected to have."""

    def first_rows(self, path: Path, known: Collection[str], count: int) -> Table:
        """Read at least so many rows, if the file has them."""
        return self.table(path, known, [])

    def first_inputs(self, path: Path, options: DataOptions) -> tuple[set[str], list[str]]:
        """If its first rows show text or images, give all of a table's kinds of input, and those texts."""
        from nas_runner.data.readers.tables.cells import Cells
        from nas_runner.data.readers.tables.columns import infer_layout
        from nas_runner.data.readers.tables.contents import ROWS_JUDGED

        # If the file is at fault, reading all of it will say so.
        with _sparing_memory(), suppress(UsageError):
            table = self.first_rows(path, _known_names(options), 2 * ROWS_JUDGED).without_empty_rows()
            columns = (Cells(table, name, options.na_value) for name in table.columns)
            if options.type or any(own.infer_kind() == "category" != own.kind_of_words() for own in columns):
                layout, _, values = infer_layout(table, options, [])
                texts = [
                    text for own in layout.columns if own.kind == "text" for text in values[own.name][:ROWS_JUDGED]
                ]
                return {column.kind for column in layout.columns}, texts
        return set(), []

    def recognises(self, path: Path, like: Layout | None) -> bool:
        if not self.knows_name(path):
            return False
        with path.open("rb") as file:
            return file.read(8).startswith(self.first_bytes)

    def read(self, path: Path, options: DataOptions, notes: list[str]) -> Dataset:
        # Only now, since these import pandas.
        from nas_runner.data.readers.tables.columns import infer_layout
        from nas_runner.data.readers.tables.sorted_rows import sorted_rows

        with _sparing_memory():
            table = self.table(path, _known_names(options), notes).as_read_in(options.data_format).without_empty_rows()
            layout, table, values = infer_layout(table, options, notes)
        rows = sorted_rows(table, values, layout, notes, labelled=True)
        layout = problem_of(layout).completed_layout(rows, notes)
        assert layout.target is not None
        is_quantity = layout.target.kind == "duration" or (layout.target.declared and layout.target.kind == "number")
        dataset = Dataset(layout, "regression" if is_quantity else None, label_type=table.type_of(layout.target.name))
        table = replace(table, columns={})  # making windows takes memory, so the cells are let go first
        del values
        return dataset.add("train", problem_of(layout).samples(rows, table, notes, labelled=True))

    def read_like(self, path: Path, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
        from nas_runner.data.readers.tables.later_file import values_like
        from nas_runner.data.readers.tables.sorted_rows import sorted_rows

        with _sparing_memory():
            table = self.table(path, layout.names, notes).without_empty_rows()
            table, values = values_like(table, layout, notes, labelled=labelled)
        rows = sorted_rows(table, values, layout, notes, labelled=labelled)
        table = replace(table, columns={})
        del values
        return problem_of(layout).samples(rows, table, notes, labelled=labelled)

    def cells(self, path: Path, layout: Layout, names: list[str]) -> dict[str, "pd.Series[Any]"]:
        from nas_runner.data.readers.tables.later_file import cells_as_given

        with _sparing_memory():
            return cells_as_given(self.table(path, layout.names, []), layout, names)


def _known_names(options: DataOptions) -> list[str]:
    return [name for name in (*options.targets, *options.groups, options.weight) if name]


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
