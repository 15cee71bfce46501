"""The values that are known ahead: put beside the windows that they follow, and required for a forecast."""

import logging
from dataclasses import replace

import numpy as np

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.nested import Array
from nas_runner.data.problems.forecast.problem import Forecasting
from nas_runner.data.readers.tables.known import is_blank
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted, first_few

_log = logging.getLogger("nas_runner")


def with_values_ahead(samples: Samples, layout: Layout) -> Samples:
    """Move the known values back by a forecast's length, so that a window's last rows hold those of its steps."""
    assert layout.forecast and isinstance(samples.x, dict) and samples.order is not None
    if not layout.ahead:
        return samples
    rows, series = np.arange(len(samples.order)), samples.series
    later = np.minimum(rows + layout.forecast.steps, rows[-1])
    is_there = (later - rows == layout.forecast.steps) & (series[later] == series)
    x, is_given = dict(samples.x), is_there & (samples.order[later] >= 0)
    for column in layout.ahead:
        x[column.name] = np.where(is_there, x[column.name][later], "" if column.holds_words else np.nan)
        is_given &= column.is_often_blank | ~is_blank(column, x[column.name])
    return replace(samples, x=x, is_given_ahead=is_given)


def with_plans(problem: Forecasting, samples: Samples) -> Samples:
    """Keep the windows of a backtest whose last step has its known values."""
    assert samples.usable is not None
    if samples.is_given_ahead is None:
        return samples
    if not samples.is_given_ahead[samples.usable].any():
        require_plans(problem, samples, np.array(False))
    return replace(samples, usable=samples.usable[samples.is_given_ahead[samples.usable]])


def without_ended_series(problem: Forecasting, samples: Samples) -> Samples:
    """Leave out a series that has no plan, and whose forecast would lie wholly in the past of the others."""
    ends, spacing, times = samples.usable, problem.forecast.spacing, samples.times
    if not problem.layout.ahead or spacing is None or times is None or samples.names is None:
        return samples
    assert ends is not None and samples.plans is not None
    is_over = spacing.after(times[ends], np.array(problem.forecast.steps)) <= times[ends].max()
    has_ended = is_over & ~samples.plans[samples.series[ends]].any(axis=1)
    if names := samples.names[samples.series[ends[has_ended]]].tolist():
        _log.warning(f"These series have ended and have no plan, so they get no forecast: {first_few(names)}.")
    return replace(samples, usable=ends[~has_ended])


def require_plans(problem: Forecasting, samples: Samples, is_shut: Array) -> None:
    """`is_shut` marks by window the steps that get no forecast."""
    assert samples.usable is not None
    if samples.is_given_ahead is None:
        return
    steps = problem.forecast.steps
    is_given = samples.is_given_ahead[problem.target_rows(samples.usable) - steps]
    lacking = samples.usable[~(is_given | is_shut).all(axis=1)]
    if not len(lacking):
        return
    assert isinstance(samples.x, dict)
    rows, ahead = problem.target_rows(lacking) - steps, problem.layout.ahead
    blank = [own for own in ahead if not own.is_often_blank and is_blank(own, samples.x[own.name][rows]).any()]
    known = first_few([repr(column.ahead_of) for column in blank or ahead])
    names = [] if samples.names is None else samples.names[np.unique(samples.series[lacking])].tolist()
    raise UsageError(
        f"The forecast needs {known} for the {counted(steps, 'row')} after the last target value, but some are missing"
        f"{f' for {first_few(names, 5)}' if names else ''}. Add a row for each of those times, with the target empty"
        f"{', or take out a series that has ended' if names else ''}."
    )
