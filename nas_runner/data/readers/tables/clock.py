"""Find the columns that put a table's rows in the order of time."""

from contextlib import suppress

import numpy as np

from nas_runner.data.dataset import Column
from nas_runner.data.readers.tables.cells import Cells
from nas_runner.data.readers.tables.checks import FEWEST_ROWS_TO_JUDGE, Typed
from nas_runner.data.readers.tables.conventions import Conventions
from nas_runner.data.readers.tables.table import Table, folded
from nas_runner.data.readers.tables.time_order import is_in_order, is_named_as_time
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions


def clock_of(columns: Typed, dropped: Typed, target: str, options: DataOptions, notes: list[str]) -> tuple[Column, ...]:
    """Give the columns whose sum orders the rows, if the table is to be split or windowed in time."""
    dates = [name for name, (column, _) in columns.items() if column.kind == "date"]
    if options.how_to_split == "time" or options.is_log:
        clock = _with_time_of_day(columns, dates[0]) if dates else ()
        notes.append(
            f"Rows are put in the order of {_names(clock)}." if clock else _unordered(columns, target, options)
        )
        return clock
    if options.split or options.group or options.validation_data or options.data_format < 3:
        return ()
    columns = columns | dropped
    counters = [name for name, (column, _) in columns.items() if name != target and _counts_time(column)]
    for name in (*dates, *dropped, *counters):
        clock = _with_time_of_day(columns, name)
        # A month or an hour comes round again, so a column of numbers must never turn back unless it is a moment.
        may_turn_back = name not in counters or folded(name) in ("time", "timestamp", "date", "ts", "year")
        if is_in_order(np.sum([columns[column.name][1] for column in clock], axis=0), may_turn_back=may_turn_back):
            notes.append(
                f"The rows are in the order of {_names(clock)}, like a log, so the latest are held out. If new rows "
                "will come from the same period, pass --split stratified."
            )
            return clock
    return ()


def dropped_dates(table: Table, names: list[str], options: DataOptions) -> Typed:
    """Read the dates that --drop names. They are no input, but neighbouring rows are as alike as before."""
    found: Typed = {}
    for name in (table.column_for("--drop", name) for name in names):
        cells = Cells(table, name, options.na_value)
        with suppress(UsageError):  # it may have been dropped because it cannot be read
            if cells.infer_kind() == "date":
                found |= Conventions([(cells, Column(name, "date"))], options.na_value, [], is_training=True).read()
    return found


def _counts_time(column: Column) -> bool:
    return column.kind == "number" and (is_named_as_time(column.name) or folded(column.name) in ("day", "week", "year"))


def _with_time_of_day(columns: Typed, name: str) -> tuple[Column, ...]:
    column, days = columns[name]
    times = [own for own, _ in columns.values() if own.kind == "time"]
    return (column, times[0]) if times and column.kind == "date" and not np.nanmax(days % 1) else (column,)


def _names(clock: tuple[Column, ...]) -> str:
    return " and ".join(f"'{column.name}'" for column in clock)


def _unordered(columns: Typed, target: str, options: DataOptions) -> str:
    note = "No column of dates is read, so the rows are taken to be in the order of time, oldest first."
    if options.forecast:
        note += " If one holds years or other dates, pass --type COLUMN=date."
    for name, (column, values) in columns.items():
        is_counter = name != target and column.kind == "number" and len(values) >= FEWEST_ROWS_TO_JUDGE
        if is_counter and values[0] > values[-1] and (np.diff(values) <= 0).all() and len(np.unique(values)) > 2:
            if _counts_time(column) and not column.declared and options.data_format > 2:
                raise UsageError(
                    f"'{name}' only falls, so the file seems to have its latest row first. Sort it by that column. If "
                    f"the oldest row is first, pass --type {name}=number."
                )
            return f"Warning: {note} But '{name}' only falls. If it tells the time, sort the file by it."
    return f"Warning: {note} A column that is given to --drop orders nothing." if options.drop else note
