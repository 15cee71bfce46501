"""From a table to samples, by a layout: pick the columns, order the rows, and find where windows end."""

from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import Column, Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.grid import Table
from nas_runner.errors import UsageError


def table_samples(table: Table, layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
    assert layout.target is not None
    table = _named(table, layout)
    wanted = [*layout.columns, layout.target] if labelled else layout.columns
    if absent := [column.name for column in wanted if table.find(column.name) is None]:
        raise UsageError(
            f"{table.path} lacks the {'columns' if len(absent) > 1 else 'column'} {', '.join(map(repr, absent))}. "
            f"It has: {', '.join(table.columns)}. A column may be empty, but must be there."
        )

    def read(column: Column) -> Array:
        return Cells(table, table.find(column.name) or "", layout.na_values).values(column)

    groups = read(Column(layout.group, "category")) if layout.group and table.find(layout.group) else None
    clock = [read(column) for column in layout.clock if table.find(column.name) and (labelled or layout.window)]
    order = _order(table, clock, groups if layout.window else None)
    x = {column.name: read(column) for column in layout.columns}
    y = read(layout.target) if labelled else None
    if y is not None and not layout.window:
        order = order[~_is_missing(y[order])]
        _note_unlabelled(len(y) - len(order), len(order), layout, table, notes)
    samples = Samples(
        {name: values[order] for name, values in x.items()},
        None if y is None else y[order],
        groups=None if groups is None else groups[order],
        order=order,
    )
    return _windowed(samples, layout, table, notes) if layout.window else samples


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


def _order(table: Table, clock: list[Array], groups: Array | None) -> Array:
    moments = np.sum(clock, axis=0) if clock else np.zeros(len(table.lines))
    if np.isnan(moments).any():
        line = table.lines[np.isnan(moments).argmax()]
        raise UsageError(f"{table.path}, line {line} has no date or time, so it cannot be put in order. Give it one.")
    return np.lexsort((moments,) if groups is None else (moments, groups))


def _is_missing(values: Array) -> Array:
    return np.asarray(values == "" if values.dtype.kind == "U" else np.isnan(values))


def _note_unlabelled(count: int, left: int, layout: Layout, table: Table, notes: list[str]) -> None:
    assert layout.target is not None
    if not left:
        raise UsageError(f"No row of {table.path} has a value in the target '{layout.target.name}'.")
    if count:
        notes.append(f"{count:,} rows of {table.path.name} have no '{layout.target.name}', and are left out.")


def _windowed(samples: Samples, layout: Layout, table: Table, notes: list[str]) -> Samples:
    """Find the rows at which a window ends, and give each the `y` of that window."""
    rows, back = len(table.lines), (layout.window or 1) - 1
    ahead = 0 if samples.y is None else layout.horizon
    ends = np.arange(back, rows - ahead)
    if samples.groups is not None:
        ends = ends[samples.groups[ends - back] == samples.groups[ends + ahead]]
    if not len(ends):
        raise UsageError(f"{table.path} has {rows} rows, but a window needs {back + 1 + ahead} in a row. Give more.")
    if samples.y is None:
        return replace(samples, usable=ends)
    usable = ends[~_is_missing(samples.y[ends + ahead])]
    _note_unlabelled(len(ends) - len(usable), len(usable), layout, table, notes)
    y = np.full_like(samples.y, samples.y[usable[0] + ahead])  # rows that end no window are never drawn
    y[usable] = samples.y[usable + ahead]
    return replace(samples, y=y, usable=usable)
