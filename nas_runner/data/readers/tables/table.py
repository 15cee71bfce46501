"""A table's cells, as any format gives them."""

import datetime
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.errors import UsageError, list_choices
from nas_runner.options.defaults import FORMAT
from nas_runner.utils.words import counted

if TYPE_CHECKING:
    import pyarrow as pa

Row = tuple[int, list[str]]  # a line's number and its cells, of which a blank line has none


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, "pa.ChunkedArray"]  # of text, unless `is_typed`
    lines: Array  # each row's number in the file
    has_header: bool = True
    stores_numbers: bool = False  # the format has cells of numbers, so a point in one is a decimal point
    data_format: int = FORMAT  # of the study that it is read for: see `as_read_in`
    is_typed: bool = False  # each column has the type that its file gives it
    left_out: tuple[int, ...] = ()  # the lines under the header that are not rows
    places: Array | None = None  # each row's place among the file's rows, if some of those are empty

    @property
    def formula_hint(self) -> str:
        """A sentence to add about an empty column, since a program that writes formulas stores no results."""
        is_workbook = self.path.suffix.lower().startswith(".xls")
        return " If it holds formulas, open the workbook in a spreadsheet program and save it." if is_workbook else ""

    def type_of(self, name: str) -> str | None:
        """Name the type of a column's values as Python does, if the file has types."""
        from nas_runner.data.readers.tables import arrow_types  # which imports pyarrow

        return arrow_types.python_type_of(self.columns[name]) if self.is_typed else None

    def as_read_in(self, data_format: int) -> "Table":
        """Read as an earlier format did, which guessed all types, so that its study's data does not seem changed."""
        from nas_runner.data.readers.tables import arrow_types

        if data_format > 2 or not self.is_typed:
            return replace(self, data_format=data_format)
        columns = {name: arrow_types.as_cells(cells) for name, cells in self.columns.items()}
        return replace(self, columns=columns, is_typed=False, data_format=data_format)

    def note_unlabelled(self, target: str, rows: int, labelled: int, notes: list[str]) -> None:
        if not labelled:
            raise UsageError(f"No row of {self.path} has a value in the target '{target}'.{self.formula_hint}")
        if labelled < rows:
            lacking = counted(rows - labelled, "row")
            notes.append(f"{self.path.name} has {lacking} with no '{target}'. Such rows are left out.")

    def without_empty_rows(self) -> "Table":
        from nas_runner.data.readers.tables import arrow_types

        empty = np.arange(len(self.lines))
        for cells in self.columns.values():
            empty = empty[arrow_types.is_empty(cells.take(empty))]
            if not empty.size:
                return self
        places = np.delete(np.arange(len(self.lines)), empty)
        if not places.size:
            raise UsageError(f"{self.path} holds no rows.")
        return self.only(places)

    def only(self, rows: Array) -> "Table":
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        places = rows if self.places is None else self.places[rows]
        return replace(self, columns=columns, lines=self.lines[rows], places=places)

    def find(self, name: str) -> str | None:
        """Find the column of this name, whatever its case and padding."""
        if name in self.columns:
            return name
        alike = self._names_by_folded.get(folded(name), [])
        return alike[0] if len(alike) == 1 else None

    def column_for(self, flag: str, name: str) -> str:
        if found := self.find(name):
            return found
        names = list(self.columns)
        if re.fullmatch(r"-?\d+", name) and abs(int(name)) <= len(names):
            place = int(name)
            if 0 < place < len(names):
                raise UsageError(
                    f"{flag} {place} may count from 0 or from 1. Give the name: '{names[place]}' or "
                    f"'{names[place - 1]}'."
                )
            return names[min(place, len(names) - 1)]
        raise UsageError(f"{flag} '{name}' is not a column of {self.path.name}. {list_choices(name, names, 'Columns')}")

    @cached_property
    def _names_by_folded(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.columns:
            names[folded(name)].append(name)
        return names


def cell_text(value: object) -> str:
    """Write a workbook's or a Parquet file's value as a CSV would hold it."""
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):  # with its days, or it would be read as a time of day
        return f"{value.days} days, {datetime.timedelta(0, value.seconds, value.microseconds)}"
    return "" if value is None else str(value).strip()


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()
