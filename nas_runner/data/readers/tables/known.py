"""Give each column that is known ahead a second input, which will hold its later values."""

from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import Column
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.checks import Typed
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError
from nas_runner.options.table import DataOptions
from nas_runner.utils.words import first_few

_OFTEN = 0.2  # of the rows


def columns_ahead(
    table: Table,
    names: list[str],
    columns: Typed,
    targets: list[str],
    inputs: list[Column],
    options: DataOptions,
    notes: list[str],
) -> list[Column]:
    found, taken = [], {*table.columns}
    has_target = ~np.isnan(columns[targets[0]][1]) if names else slice(None)
    for name in dict.fromkeys(table.column_for("--known", name) for name in names):
        if name in targets:
            raise UsageError(f"'{name}' is a target, so it is not known ahead. Leave it out of --known.")
        if name not in columns:
            raise UsageError(f"'{name}' is given to --known, and to --drop or --group too. Leave one of them out.")
        column, values = columns[name]
        if column not in inputs:
            notes.append(f"Warning: '{name}' is dropped, so --known has no effect on it.")
            continue
        own_name = f"{name}_ahead"
        while own_name in taken:
            own_name += "_"
        taken.add(own_name)
        is_often_blank = bool(is_blank(column, values)[has_target].mean() > _OFTEN)
        found.append(replace(column, name=own_name, ahead_of=name, is_often_blank=is_often_blank))
    if found:
        notes.append(f"  known {options.forecast} rows ahead: {first_few([str(own.ahead_of) for own in found])}")
    return found


def is_blank(column: Column, values: Array) -> Array:
    return np.asarray(values == "" if column.holds_words else np.isnan(values))
