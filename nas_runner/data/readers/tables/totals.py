"""Leave out the rows of a table that hold the sums or the means of others."""

import re
from collections.abc import Callable

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.checks import Typed
from nas_runner.data.readers.tables.table import Table
from nas_runner.utils.words import first_few

_MOST_COLUMNS_SUMMED, _MOST_TOTALS = 12, 100
_LABEL = re.compile(r"^$|tota|sum|gesamt|somme|итог|[合小]计", re.IGNORECASE)


def without_totals(table: Table, columns: Typed, notes: list[str]) -> tuple[Table, Typed]:
    numbers = [values for column, values in columns.values() if column.kind in ("number", "duration")]
    words = [values for column, values in columns.values() if column.holds_words]
    kept, lines = np.arange(len(table.lines)), list[int]()

    def is_labelled(row: int) -> bool:
        return any(_LABEL.search(own[kept[row]]) for own in words)

    while (row := _row_of_totals([own[kept] for own in numbers[-_MOST_COLUMNS_SUMMED:]], is_labelled)) is not None:
        lines.append(table.lines[kept[row]])
        kept = np.delete(kept, row)
        if len(lines) > min(_MOST_TOTALS, len(kept) / 3):  # values that double from row to row look the same
            return table, columns
    if not lines:
        return table, columns
    places = first_few([*map(str, sorted(lines))])
    notes.append(f"{table.path.name} has lines that hold the sums or means of others, and are left out: {places}.")
    return table.only(kept), {name: (column, values[kept]) for name, (column, values) in columns.items()}


def _row_of_totals(columns: list[Array], is_labelled: Callable[[int], bool]) -> int | None:
    """Find a row that sums all the others, or a run of those above it. The last row may also be their mean."""
    if not columns or len(columns[0]) < 5:
        return None
    for row in sorted({int(np.nan_to_num(np.abs(values)).argmax()) for values in columns} | {len(columns[0]) - 1}):
        runs, whole, means = np.zeros(max(0, row - 2), int), 0, 0
        for column in columns:
            value, values = column[row], np.nan_to_num(column)
            if np.isnan(value) or value == 0:
                continue
            others = values.sum() - value
            stands_out = abs(value) > 1.5 * np.abs(np.delete(values, row)).max()
            whole += bool(stands_out and np.isclose(others, value, 1e-3, 0) and np.count_nonzero(values) > 4)
            means += np.isclose(others / max(1, (~np.isnan(column)).sum() - 1), value, 2e-3, 0) and value % 1 != 0
            above = values[:row][::-1]
            is_sum = np.isclose(above.cumsum(), value, 1e-3, 0) & (abs(value) > 1.5 * np.maximum.accumulate(abs(above)))
            runs += is_sum[2:]
        most = max(2, len(columns) // 2 + 1)
        is_mean = row == len(columns[0]) - 1 and means >= most
        # A few small numbers add up to the next by chance, so a subtotal must also look like one.
        if whole or is_mean or (runs.max(initial=0) >= most and is_labelled(row)):
            return row
    return None
