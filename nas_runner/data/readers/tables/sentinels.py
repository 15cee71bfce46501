"""Find the numbers, such as -999, that stand for a missing value."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.readers.tables.checks import FEWEST_ROWS_TO_JUDGE, Typed

_NINES = re.compile(r"-9{2,}(\.9+)?|9{3,}(\.9+)?")


def shared_sentinels(columns: Typed, notes: list[str]) -> tuple[str, ...]:
    """Find a value that lies far below all others in several columns. It then marks a gap in every column."""
    places = defaultdict(list)
    for name, (column, values) in columns.items():
        if column.kind == "number" and (least := _far_below(values)) is not None:
            places[f"{least:.0f}"].append(name)
    found = {value: len(names) for value, names in places.items() if len(names) > 2}
    notes += [
        f"{value} lies far below all else in {n} columns, so it is taken as missing." for value, n in found.items()
    ]
    return tuple(found)


def with_own_sentinels(columns: Typed, targets: list[str], notes: list[str], *, is_log: bool) -> Typed:
    """Note each column's own marks. An input's flag for gaps tells a model all that the value itself would.

    That does not hold in a log, where only nines are a mark, or in a target, where 999 may be a price or a class.
    """
    marked = dict(columns)
    for name, (column, values) in columns.items():
        if column.kind != "number" or column.declared:
            continue
        least = None if is_log or name in targets else _far_below(values)
        nines = [mark for mark in _lone_nines(values) if mark < 0 or name not in targets]
        if gaps := sorted({*nines, *filter(None, [least])}):
            marked[name] = replace(column, gaps=tuple(gaps)), as_missing(gaps, values)
            notes.append(
                f"{' and '.join(f'{gap:.10g}' for gap in gaps)} in '{name}' is far from all else there, so it is taken "
                f"as missing. If it is a value, pass --type {name}=number."
            )
    return marked


def as_missing(gaps: list[float], values: Array) -> Array:
    """Put NaN in the place of these numbers. Words stay as they are."""
    return np.where(np.isin(values, gaps), np.nan, values) if gaps and values.dtype != object else values


def _far_below(values: Array) -> float | None:
    known = values[~np.isnan(values)]
    least = known.min(initial=0)
    if least > -99 or least % 1 or (known == least).sum() < 2:
        return None
    rest = known[known > least]
    return float(least) if len(rest) >= FEWEST_ROWS_TO_JUDGE and rest.min() > least / 4 else None


def _lone_nines(values: Array) -> list[float]:
    known = values[~np.isnan(values)]
    ends = [float(end) for end in (known.min(initial=0), known.max(initial=0)) if _NINES.fullmatch(f"{end:.10g}")]
    rest = known[~np.isin(known, ends)] if ends else known[:0]
    if len(rest) < FEWEST_ROWS_TO_JUDGE or not np.ptp(rest):
        return []
    return [end for end in ends if (rest.min() > end / 2 if end < 0 else rest.max() < end / 5)]
