"""From a table to samples, by a layout: order the rows, and find where windows end."""

from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.problems.forecast.series import forecast_samples
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted

_LONGEST_LABEL = 500  # characters


def table_samples(
    table: Table, values: dict[str, Array], layout: Layout, notes: list[str], *, labelled: bool
) -> Samples:
    if layout.forecast:
        return forecast_samples(log_rows(table, values, layout), layout, table, notes, labelled=labelled)
    assert layout.target is not None
    y = _labels(table, values[layout.target.name], layout.target.name) if labelled else None
    samples = _in_order(table, values, layout, y, notes)
    return _windowed(samples, layout, table, notes) if layout.window else samples


def log_rows(table: Table, values: dict[str, Array], layout: Layout) -> Samples:
    """Give all the rows of a log in order, with a column of `y` for each target."""
    assert layout.target is not None
    names = layout.forecast.targets if layout.forecast else [layout.target.name]
    return _in_order(table, values, layout, np.column_stack([values[name] for name in names]), [])


def _in_order(table: Table, values: dict[str, Array], layout: Layout, y: Array | None, notes: list[str]) -> Samples:
    is_log = bool(layout.window or layout.forecast)
    groups = values.get(layout.group) if layout.group else None
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
    clock = [values[column.name] for column in layout.clock if column.name in values and (y is not None or is_log)]
    times = np.sum(clock, axis=0) if clock else None
    order = _order(table, times, groups if is_log else None)
    if y is not None and not is_log:
        order = order[~_is_missing(y[order])]
        _note_unlabelled(len(y) - len(order), len(order), layout, table, notes)
    rows = slice(None) if np.array_equal(order, np.arange(len(table.lines))) else order  # which spares a copy
    return Samples(
        {column.name: values[column.name][rows] for column in layout.columns},
        None if y is None else y[rows],
        groups=None if groups is None else groups[rows],
        order=order if table.places is None else table.places[order],
        weights=None if y is None else _weights(table, values, layout, order),
        times=None if times is None else times[rows],
    )


def _weights(table: Table, values: dict[str, Array], layout: Layout, rows: Array) -> Array | None:
    """Give weights with a mean of 1, so that their unit changes neither the loss nor the steps."""
    if layout.weight is None or layout.weight.name not in values:
        return None
    name, weights = layout.weight.name, values[layout.weight.name][rows]
    if layout.weight.kind not in ("number", "duration"):
        raise UsageError(f"--weight '{name}' is read as a {layout.weight.kind}. Give a column of numbers.")
    is_bad = ~(np.isfinite(weights) & (weights >= 0))
    if is_bad.any():
        raise UsageError(
            f"{table.path}, line {table.lines[rows][is_bad.argmax()]} has no weight of 0 or more in '{name}'. "
            "Give each row one."
        )
    if not weights.any():
        raise UsageError(f"Every weight in '{name}' of {table.path} is 0. Give some rows a higher one.")
    return np.asarray(weights / weights.mean(), np.float32)


def _labels(table: Table, y: Array, name: str) -> Array:
    if y.dtype != object:
        return y
    lengths = np.array([*map(len, y)])
    if lengths.max() > _LONGEST_LABEL:
        raise UsageError(
            f"{table.path}, line {table.lines[lengths.argmax()]} has over {_LONGEST_LABEL} characters in the target "
            f"'{name}', too many for a class. Shorten it, or choose another column with --target."
        )
    return y.astype(str)


def _order(table: Table, times: Array | None, groups: Array | None) -> Array:
    moments = np.zeros(len(table.lines)) if times is None else times
    if np.isnan(moments).any():
        line = table.lines[np.isnan(moments).argmax()]
        raise UsageError(f"{table.path}, line {line} has no date or time, so it cannot be put in order. Give it one.")
    return np.lexsort((moments,) if groups is None else (moments, groups))


def _is_missing(values: Array) -> Array:
    return np.asarray(values == "" if values.dtype.kind == "U" else np.isnan(values))


def _note_unlabelled(count: int, left: int, layout: Layout, table: Table, notes: list[str]) -> None:
    assert layout.target is not None
    if not left:
        raise UsageError(
            f"No row of {table.path} has a value in the target '{layout.target.name}'.{table.formula_hint}"
        )
    if count:
        notes.append(
            f"{table.path.name} has {counted(count, 'row')} with no '{layout.target.name}'. Such rows are left out."
        )


def _windowed(samples: Samples, layout: Layout, table: Table, notes: list[str]) -> Samples:
    """Find the rows at which a window ends, and give each the `y` of that window."""
    rows, back = len(table.lines), (layout.window or 1) - 1
    ahead = 0 if samples.y is None else layout.horizon
    ends = np.arange(back, rows - ahead)
    if samples.groups is not None:
        ends = ends[samples.groups[ends - back] == samples.groups[ends + ahead]]
    if not len(ends):
        raise UsageError(
            f"{table.path} has {counted(rows, 'row')}, but a window needs {back + 1 + ahead} in a row. Give more rows."
        )
    if samples.y is None:
        return replace(samples, usable=ends)
    usable = ends[~_is_missing(samples.y[ends + ahead])]
    _note_unlabelled(len(ends) - len(usable), len(usable), layout, table, notes)
    y = np.full_like(samples.y, samples.y[usable[0] + ahead])  # rows that end no window are never drawn
    y[usable] = samples.y[usable + ahead]
    weights = None if samples.weights is None else np.roll(samples.weights, -ahead)  # that of the target's row
    last_known = np.maximum.accumulate(np.where(_is_missing(samples.y), 0, np.arange(rows)))
    return replace(samples, y=y, usable=usable, weights=weights, history=samples.y[last_known] if ahead else None)
