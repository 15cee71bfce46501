"""Read a table of validation rows, test rows or rows to predict into the values that training would have read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Column, Layout
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables import arrow_types
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.conventions import Conventions
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.readers.tables.totals import without_totals
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted, first_few

_MOST_WARNINGS = 5


def values_like(table: Table, layout: Layout, notes: list[str], *, labelled: bool) -> tuple[Table, dict[str, Array]]:
    """Give the rows that are samples, and the values of their columns."""
    assert layout.target is not None
    table = _named(table, layout)
    needed = [*layout.columns, layout.target] if labelled else layout.columns
    if layout.forecast:  # which goes on from the last time of each series
        needed = [own for own in (*layout.columns, *layout.clock) if not own.ahead_of and own.name not in layout.groups]
    if absent := [repr(column.name) for column in needed if table.find(column.name) is None]:
        raise UsageError(
            f"{table.path} lacks the {'columns' if len(absent) > 1 else 'column'} {first_few(absent)}. "
            f"It has: {first_few(list(table.columns))}. A column may be empty, but must be there."
        )
    optional = [*layout.clock] if layout.window or (labelled and layout.data_format < 3) else []
    optional += [Column(name, "category") for name in layout.groups]
    if layout.window and (absent := [repr(name) for name in layout.groups if table.find(name) is None]):
        taken = "it is taken as one series" if len(absent) == len(layout.groups) else "the others name its series"
        notes.append(f"Warning: {table.path.name} has no column {first_few(absent)}, so {taken}.")
    if layout.weight and labelled:
        optional.append(layout.weight)
    cells = {
        column.name: (Cells(table, name, layout.na_values), column)
        for column in (*optional, *needed)
        if (name := table.find(column.name))
    }
    read = Conventions(list(cells.values()), layout.na_values, notes, is_training=False).read()
    # Later dates are expected, and the model is given only their cycles.
    checked = [column for column in needed if column not in layout.clock]
    if layout.forecast:  # an empty target is refused later, and by series any size will do
        empty = [name for name in layout.forecast.targets if np.isnan(read[name][1]).all()]
        checked = [column for column in checked if column.name not in (*empty, *layout.scaled_by_window)]
    warnings = [warning for column in checked if (warning := _mismatch(*cells[column.name], read[column.name][1]))]
    notes += [f"Warning: {warning}" for warning in warnings[:_MOST_WARNINGS]]
    if len(warnings) > _MOST_WARNINGS:
        notes.append(
            f"Warning: {counted(len(warnings) - _MOST_WARNINGS, 'more column')} differ as much from training's."
        )
    is_row_by_row = not labelled and not layout.forecast
    if table.left_out and is_row_by_row:
        notes.append(
            f"Warning: {table.path.name} has lines that are blank, or are taken as units, totals or remarks, and so "
            f"get no prediction: {first_few([*map(str, table.left_out)])}."
        )
    if table.places is not None and is_row_by_row:
        notes.append(f"{table.path.name} has empty rows, whose predictions are empty too.")
    if labelled and layout.data_format > 2:
        table, read = without_totals(table, read, notes)
    return table, {name: values for name, (_, values) in read.items()}


def cells_as_given(table: Table, layout: Layout, names: list[str]) -> dict[str, "pd.Series[Any]"]:
    """Give columns in the type that the file has for them, or else as they are written."""
    table = _named(table, layout)
    found = [table.column_for("--keep", name) for name in names]
    return {name: arrow_types.as_series(table.columns[name]) for name in found}


def _mismatch(cells: Cells, column: Column, values: Array) -> str | None:
    if column.extent is None:
        return None
    if np.isnan(values).all():
        return f"'{cells.name}' is empty in {cells.table.path.name}, so training's median stands in for it."
    far = column.extent.far_outside(values)
    if not far.any():
        return None
    seen = f" ({column.extent})" if column.kind == "number" else ""
    return (
        f"{cells.place(int(far.argmax()))} lies far outside what training saw{seen}, which holds for "
        f"{counted(int(far.sum()), 'row')} in all. Predictions there cannot be trusted: is it in another unit?"
    )


def _named(table: Table, layout: Layout) -> Table:
    """Give a file with no header the columns of the training file, with or without its target."""
    if table.has_header:
        return table
    assert layout.target is not None
    without_target = [name for name in layout.names if name != layout.target.name]
    for names in (layout.names, without_target):
        if len(names) == len(table.columns):
            return replace(table, columns=dict(zip(names, table.columns.values(), strict=True)))
    raise UsageError(
        f"{table.path} has no header and {len(table.columns)} columns, but the model was trained on "
        f"{len(layout.names)}. Add a header: {', '.join(layout.names)}."
    )
