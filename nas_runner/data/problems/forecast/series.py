"""From a table to the series that forecasts are made of: a row for each step of time, and where windows end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.problems.windows import Windows
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted

_MOST_REPEATS = 0.3  # of the rows: with more, the file holds several series
_MOST_GROWTH = 5  # times the rows, through filling gaps
_LEAST_KNOWN = 0.75  # of the targets that follow a window, for it to be learned from


def forecast_samples(problem: Windows, samples: Samples, table: Table, notes: list[str], *, labelled: bool) -> Samples:
    """`samples` are the file's sorted rows. An input that is missing takes the value before it, but `y` stays NaN."""
    layout = problem.layout
    assert layout.forecast and layout.window
    samples = _evenly_spaced(samples, layout, table, notes)
    assert isinstance(samples.x, dict) and samples.y is not None and samples.order is not None
    series, window, steps = samples.series, layout.window, layout.forecast.steps
    numbers = [column.name for column in layout.columns if column.kind in ("number", "duration")]
    filled = pd.DataFrame({name: samples.x[name] for name in numbers}).groupby(series).ffill()
    targets = filled[list(layout.forecast.targets)]
    has_begun = targets.notna().all(axis="columns").to_numpy()
    # No window ends before a target's first value, so filling backwards shows none of them its future.
    history = targets.groupby(series).bfill().fillna(0).to_numpy()
    x = samples.x | {name: filled[name].to_numpy() for name in numbers}
    x |= dict(zip(layout.forecast.targets, history.T, strict=True))

    ahead = steps if labelled else 0
    ends = problem.window_ends(series, labelled=labelled)
    ends = ends[has_begun[ends] & (samples.order[ends] >= 0)]
    if not len(ends):
        needs = f"a window of {window:,} and the {steps:,} after it need" if labelled else "a window needs"
        cure = "Give more rows, or search with a shorter --window" + " or --forecast" * labelled
        raise UsageError(
            f"{table.path} has at most {np.bincount(series).max():,} rows in a series, but {needs} "
            f"{window + ahead:,}, with a value for each target. {cure}."
        )
    if too_short := int(series.max() + 1 - len(np.unique(series[ends]))):
        notes.append(
            f"Warning: {too_short:,} of the {series.max() + 1:,} series of {table.path.name} have under "
            f"{window + ahead:,} rows with values, and are left out. A search with a shorter --window would take more."
        )
    if missing := int(np.isnan(samples.y[samples.order >= 0]).sum()):
        notes.append(
            f"{table.path.name} lacks {counted(missing, 'target value')}. The value before stands in for each."
        )
    usable = _mostly_known(ends, samples.y, steps, table, notes) if labelled else ends
    return replace(samples, x=x, usable=usable, history=history)


def _mostly_known(ends: Array, y: Array, steps: int, table: Table, notes: list[str]) -> Array:
    known = np.isfinite(y).mean(axis=1).cumsum()
    usable: Array = ends[known[ends + steps] - known[ends] >= _LEAST_KNOWN * steps - 1e-6]
    words = f"windows of {table.path.name} are followed by too many missing targets (over a quarter)"
    if not len(usable):
        raise UsageError(f"All {words}. Leave out a --target that is often missing, or give a shorter --forecast.")
    if len(usable) < len(ends):
        notes.append(f"{len(ends) - len(usable):,} {words}, and are left out.")
    return usable


def _evenly_spaced(samples: Samples, layout: Layout, table: Table, notes: list[str]) -> Samples:
    """Keep the last of the rows that share a time, and add an empty row for each time that has none."""
    assert layout.forecast and layout.window and isinstance(samples.x, dict)
    assert samples.y is not None and samples.order is not None
    spacing, series, times = layout.forecast.spacing, samples.series, samples.times
    if spacing is None or times is None:
        return samples
    starts = np.flatnonzero(np.diff(series, prepend=-1))
    places = np.concatenate([spacing.steps_between(own[0], own) for own in np.split(times, starts[1:])])
    to_next = np.where(np.diff(series, append=-1) == 0, np.diff(places, append=0), 1)
    _report_spacing(to_next, times, layout, table, notes)
    # No window reaches across a longer gap, so it need not be filled in full.
    counts = np.minimum(to_next, layout.window + layout.forecast.steps)
    if counts.sum() > _MOST_GROWTH * len(counts):
        raise UsageError(
            f"The times of {table.path} are too uneven: at its usual step of {spacing}, most rows would be missing. "
            f"Give a row for each step, or --drop '{layout.clock[0].name}' to take the rows as evenly spaced."
        )
    source = np.repeat(np.arange(len(counts)), counts)
    later = np.arange(len(source)) - np.repeat(counts.cumsum() - counts, counts)
    times = spacing.after(times[source], later)
    x = {name: values[source] for name, values in samples.x.items()}
    clock = {"date": times, "time": times % 1}
    x |= {c.name: np.where(later > 0, clock[c.kind], x[c.name]) for c in layout.clock if c.name in x}
    return Samples(
        x,
        np.where(later[:, None] > 0, np.nan, samples.y[source]),
        groups=None if samples.groups is None else series[source],
        order=np.where(later > 0, -1, samples.order[source]),
        times=times,
    )


def _report_spacing(to_next: Array, times: Array, layout: Layout, table: Table, notes: list[str]) -> None:
    def first(rows: Array) -> str:
        return str(pd.Timestamp(round(times[rows.argmax()] * 86_400), unit="s")).removesuffix(" 00:00:00")

    assert layout.forecast
    repeats, gaps = to_next == 0, to_next > 1
    if repeats.mean() > _MOST_REPEATS:
        how = f"tell them apart in the column '{layout.group}'" if layout.group else "search with --group COLUMN"
        raise UsageError(
            f"{repeats.sum():,} rows of {table.path} share their time with another, the first at {first(repeats)}. "
            f"If the file holds several series, {how}. Otherwise give one row for each {layout.forecast.spacing}."
        )
    if repeats.any():
        notes.append(
            f"Warning: {table.path.name} repeats a time in {counted(int(repeats.sum()), 'row')}, first at "
            f"{first(repeats)}. The last row for each time is used."
        )
    if gaps.any():
        notes.append(
            f"Warning: the times of {table.path.name} have {counted(int(gaps.sum()), 'gap')}, the first after "
            f"{first(gaps)}, with {counted(int((to_next[gaps] - 1).sum()), 'row')} missing in all. The row before "
            "a gap stands in for them."
        )
