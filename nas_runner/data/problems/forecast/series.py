"""From a table to the series that forecasts are made of: a row for each step of time, and where windows end."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.nested import Array
from nas_runner.data.problems.forecast.own_hours import is_shut
from nas_runner.data.problems.forecast.plans import with_values_ahead
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.problems.forecast.scales import scales_of
from nas_runner.data.readers.tables.table import Table
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted, first_few

_MOST_REPEATS = 0.3  # of the rows: with more, the file holds several series
_MOST_GROWTH = 5  # times the rows, through filling gaps
_LEAST_KNOWN = 0.75  # of the targets that follow a window, for it to be learned from


def forecast_samples(
    problem: Forecasting, samples: Samples, table: Table, notes: list[str], *, labelled: bool
) -> Samples:
    """`samples` are the file's sorted rows. An input that is missing takes the value before it, but `y` stays NaN."""
    layout, names = problem.layout, samples.names
    _require_values(samples, problem, table)
    samples = with_values_ahead(_evenly_spaced(samples, problem, table, notes), layout)
    if layout.data_format > 2 or not labelled:
        samples = _up_to_last_target(samples, problem, table, notes if labelled else [])
    assert isinstance(samples.x, dict) and samples.y is not None and samples.order is not None
    series, targets = samples.series, problem.forecast.targets
    has_own_blanks = [own.ahead_of for own in layout.ahead if own.is_often_blank] + [own.name for own in layout.ahead]
    numbers = [own.name for own in layout.columns if own.kind in ("number", "duration")]
    x = samples.x | {name: _filled(samples.x[name], series) for name in numbers if name not in has_own_blanks}
    has_begun = np.logical_and.reduce([~np.isnan(x[name]) for name in targets])
    # No window ends before a target's first value, so filling backwards shows none of them its future.
    values = np.nan_to_num(np.column_stack([_filled(x[name][::-1], series[::-1])[::-1] for name in targets]))
    x |= dict(zip(targets, values.T, strict=True))
    ages = pd.Series(has_begun, dtype=np.int32).groupby(series).cumsum().to_numpy()

    ends = problem.window_ends(series, labelled=labelled)
    is_old_enough = ages[ends] >= (problem.fewest_rows if problem.padding and labelled else 1)
    ends = ends[is_old_enough & (samples.order[ends] >= 0)]
    _require_windows(problem, samples, ends, table, labelled=labelled)
    if missing := int(np.isnan(samples.y[samples.order >= 0]).sum()):
        notes.append(
            f"{table.path.name} lacks {counted(missing, 'target value')}. The value before stands in for each."
        )
    usable = _mostly_known(ends, samples, problem, table, notes) if labelled else ends
    _report_short_series(problem, samples, usable, table, notes, labelled=labelled)
    scales = scales_of(samples.y, series, layout.season) if labelled else None
    history = History(values, scales, samples.groups, names, samples.times)
    return replace(samples, x=x, usable=usable, history=history, ages=ages)


def _filled(values: Array, series: Array) -> Array:
    return np.asarray(pd.Series(values).groupby(series).ffill()) if np.isnan(values).any() else values


def _require_values(samples: Samples, problem: Forecasting, table: Table) -> None:
    assert samples.y is not None
    for name, values in zip(problem.forecast.targets, samples.y.T, strict=True):
        if np.isnan(values).all():
            raise UsageError(
                f"'{name}' is empty in {table.path}, but a forecast goes on from its latest values. Give those too."
            )


def _up_to_last_target(samples: Samples, problem: Forecasting, table: Table, notes: list[str]) -> Samples:
    """Leave out the rows after each series' last target value. They lie in the future, and are no history."""
    assert samples.y is not None and samples.order is not None
    with_target = np.flatnonzero(~np.isnan(samples.y).all(axis=1))
    last = np.full(samples.series[-1] + 1, -1)
    last[samples.series[with_target]] = with_target  # of several for one series, the last is kept
    is_past = np.arange(len(samples.y)) <= last[samples.series]
    future = np.flatnonzero(~is_past & (samples.order >= 0))
    if len(future):
        notes.append(
            f"{table.path.name} has {counted(len(future), 'row')} with no target yet, which are not learned from."
        )
    plans, series = np.zeros((len(last), problem.forecast.steps), bool), samples.series[future]
    steps = future - last[series] - 1
    plans[series[steps < plans.shape[1]], steps[steps < plans.shape[1]]] = True
    return replace(samples if is_past.all() else samples.take(is_past), plans=plans)


def _require_windows(problem: Forecasting, samples: Samples, ends: Array, table: Table, *, labelled: bool) -> None:
    fewest, steps = problem.fewest_rows, problem.forecast.steps
    if not len(ends):
        longest = np.bincount(samples.series).max() - problem.padding
        needs = f"a window of {fewest:,} and the {steps:,} after it need" if labelled else "a window needs"
        cure = "Give more rows, or search with a shorter --window" + " or --forecast" * labelled
        raise UsageError(
            f"{table.path} has at most {longest:,} rows in a series, but {needs} "
            f"{fewest + steps * labelled:,}, with a value for each target. {cure}."
        )


def _report_short_series(
    problem: Forecasting, samples: Samples, ends: Array, table: Table, notes: list[str], *, labelled: bool
) -> None:
    fewest, steps = problem.fewest_rows, problem.forecast.steps
    if samples.names is None or not (short := np.delete(samples.names, np.unique(samples.series[ends])).tolist()):
        return
    which = f"{len(short):,} of the {len(samples.names):,} series of {table.path.name}"
    if not problem.forecast.by_series:
        notes.append(
            f"Warning: {which} have under {fewest + steps * labelled:,} rows with values, and are left out: "
            f"{first_few(short, 5)}. A search with a shorter --window would take more."
        )
    elif labelled:
        notes.append(
            f"{which} have under {fewest + steps:,} rows with values, too few to learn from or to score: "
            f"{first_few(short, 5)}. `predict` still forecasts each that has a value."
        )
    else:
        notes.append(f"Warning: {which} have no target value yet, and so get no forecast: {first_few(short, 5)}.")


def _mostly_known(ends: Array, samples: Samples, problem: Forecasting, table: Table, notes: list[str]) -> Array:
    assert samples.y is not None
    steps, spacing, shares = problem.forecast.steps, problem.forecast.spacing, np.isfinite(samples.y).mean(axis=1)
    if problem.forecast.by_series and spacing and samples.times is not None:
        empty = np.flatnonzero(shares == 0)
        shares[empty] = is_shut(spacing, samples, empty, np.array(0))  # where nothing is missing
    known = shares.cumsum()
    usable: Array = ends[known[ends + steps] - known[ends] >= _LEAST_KNOWN * steps - 1e-6]
    words = f"windows of {table.path.name} are followed by too many missing targets (over a quarter)"
    if not len(usable):
        raise UsageError(f"All {words}. Leave out a --target that is often missing, or give a shorter --forecast.")
    if len(usable) < len(ends):
        notes.append(f"{len(ends) - len(usable):,} {words}, and are left out.")
    return usable


def _evenly_spaced(samples: Samples, problem: Forecasting, table: Table, notes: list[str]) -> Samples:
    """Keep the last of the rows that share a time. Add an empty row for each time that has none, and for padding."""
    layout, spacing = problem.layout, problem.forecast.spacing
    if spacing and samples.times is not None and (is_closed := spacing.is_closed(samples.times)).any():
        samples = _without_closed_times(samples, is_closed, table, notes)
    series, counts = samples.series, np.ones(len(samples.series), int)
    if spacing and samples.times is not None:
        counts = _steps_to_next(samples, problem, table, notes)
    elif not problem.padding:
        return samples
    kept = np.flatnonzero(counts)
    before = np.where(np.diff(series[kept], prepend=-1) != 0, problem.padding, 0)
    counts = counts[kept] + before
    later = (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts + before, counts)).astype(np.int32)
    samples = samples.take(np.repeat(kept, counts))
    del kept, before, counts
    assert isinstance(samples.x, dict) and samples.y is not None and samples.order is not None
    is_added = later != 0
    samples.y[is_added], samples.order[is_added] = np.nan, -1
    for name in problem.forecast.targets:
        samples.x[name][later < 0] = np.nan
    if spacing and samples.times is not None:
        samples.times[is_added] = times = spacing.after(samples.times[is_added], later[is_added])
        for column in layout.columns:
            if own := next((own for own in layout.clock if own.name == (column.ahead_of or column.name)), None):
                samples.x[column.name][is_added] = times if own.kind == "date" else times % 1
    return samples


def _without_closed_times(samples: Samples, is_closed: Array, table: Table, notes: list[str]) -> Samples:
    assert samples.times is not None
    words = f"at times of the week or the day at which training had none, first at {_moment(samples.times, is_closed)}"
    if is_closed.mean() > _MOST_REPEATS:
        raise UsageError(f"Many rows of {table.path} are {words}. Start a new study on data with those times.")
    notes.append(f"Warning: {table.path.name} has {counted(int(is_closed.sum()), 'row')} {words}. Those are left out.")
    return samples.take(~is_closed)


def _steps_to_next(samples: Samples, problem: Forecasting, table: Table, notes: list[str]) -> Array:
    spacing, times, series = problem.forecast.spacing, samples.times, samples.series
    assert spacing and times is not None
    places = spacing.steps_between(times[np.searchsorted(series, series)], times)
    to_next = np.where(np.diff(series, append=-1) == 0, np.diff(places, append=0), 1)
    # No window reaches across a longer gap, so it need not be filled in full.
    counts = np.minimum(to_next, problem.window + problem.forecast.steps)
    if problem.forecast.by_series and counts.sum() <= _MOST_GROWTH * len(counts):
        added = np.maximum(0, counts - 1)
        rows = np.repeat(np.arange(len(counts)), added)
        steps = 1 + np.arange(len(rows)) - np.repeat(added.cumsum() - added, added)
        to_next = to_next - np.bincount(rows[is_shut(spacing, samples, rows, steps)], minlength=len(counts))
    _report_spacing(to_next, times, problem.layout, table, notes)
    if counts.sum() > _MOST_GROWTH * len(counts):
        raise UsageError(
            f"The times of {table.path} are too uneven: at its usual step of {spacing}, most rows would be missing. "
            f"Give a row for each step, or --drop '{problem.layout.clock[0].name}' to take the rows as evenly spaced."
        )
    return np.asarray(counts)


def _moment(times: Array, rows: Array) -> str:
    return str(pd.Timestamp(round(times[rows.argmax()] * 86_400), unit="s")).removesuffix(" 00:00:00")


def _report_spacing(to_next: Array, times: Array, layout: Layout, table: Table, notes: list[str]) -> None:
    assert layout.forecast
    repeats, gaps = to_next == 0, to_next > 1
    if repeats.mean() > _MOST_REPEATS:
        how = "give each column that names them to --group" if layout.group else "search with --group COLUMN"
        raise UsageError(
            f"{repeats.sum():,} rows of {table.path} share their time with another, the first at "
            f"{_moment(times, repeats)}. If the file holds several series, {how}. "
            f"Otherwise give one row for each {layout.forecast.spacing}."
        )
    if repeats.any():
        notes.append(
            f"Warning: {table.path.name} repeats a time in {counted(int(repeats.sum()), 'row')}, first at "
            f"{_moment(times, repeats)}. The last row for each time is used."
        )
    if gaps.any():
        notes.append(
            f"Warning: the times of {table.path.name} have {counted(int(gaps.sum()), 'gap')}, the first after "
            f"{_moment(times, gaps)}, with {counted(int((to_next[gaps] - 1).sum()), 'row')} missing in all. "
            "The row before a gap stands in for them."
        )
