"""Put a table's rows in order, with their labels, groups and weights."""

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.targets import is_missing
from nas_runner.errors import UsageError

_LONGEST_LABEL = 500  # characters


def sorted_rows(table: Table, values: dict[str, Array], layout: Layout, notes: list[str], *, labelled: bool) -> Samples:
    """Put a log in the order of time. Any other table loses the rows that should have a label but lack it."""
    assert layout.target is not None
    is_log, y = layout.is_log, None
    if layout.forecast:  # whose targets are inputs too, so they are always there
        y = np.column_stack([values[name] for name in layout.forecast.targets])
    elif labelled:
        y = _labels(table, values[layout.target.name], layout.target.name)
    named_by = tuple(name for name in layout.groups if name in values)
    groups, names = _numbered({name: values[name] for name in named_by})
    # A file of one series need not name it.
    unnamed = {name: np.full(len(table.lines), "", object) for name in layout.groups if name not in values}
    values = values | unnamed
    clock = [values[column.name] for column in layout.clock if column.name in values and (y is not None or is_log)]
    times = np.sum(clock, axis=0) if clock else None
    if times is not None and not is_log:  # a row with no time stays beside its neighbours
        times = pd.Series(times).ffill().bfill().fillna(0).to_numpy()
    order = _order(table, times, groups if is_log else None)
    if y is not None and not is_log:
        order = order[~is_missing(y[order])]
        table.note_unlabelled(layout.target.name, len(y), len(order), notes)
    rows = slice(None) if np.array_equal(order, np.arange(len(table.lines))) else order  # which spares a copy
    return Samples(
        {column.name: values[column.ahead_of or column.name][rows] for column in layout.columns},
        None if y is None else y[rows],
        groups=None if groups is None else groups[rows],
        order=order if table.places is None else table.places[order],
        weights=None if y is None else _weights(table, values, layout, order),
        times=None if times is None else times[rows],
        names=names,
        named_by=named_by,
    )


def _numbered(columns: dict[str, Array]) -> tuple[Array | None, Array | None]:
    """Number the combinations of words in their sorted order, and name each."""
    if not columns:
        return None, None
    numbers = np.zeros(1, int)
    for words in columns.values():
        own, distinct = pd.factorize(words, sort=True)
        numbers = pd.factorize(numbers * len(distinct) + own, sort=True)[0]
    firsts = np.unique(numbers, return_index=True)[1]
    parts = ([_in_a_sentence(name, word) for word in words[firsts]] for name, words in columns.items())
    return numbers, np.array([*map(" / ".join, zip(*parts, strict=True))])


def _in_a_sentence(column: str, word: str) -> str:
    return f"{column} {word}" if word.isdigit() else word or f"rows with no {column}"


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
