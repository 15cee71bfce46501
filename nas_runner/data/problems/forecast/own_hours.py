"""Times of the week at which one series never has a row, though others do, as in a shop that alone shuts on Sundays."""

import numpy as np

from nas_runner.data.dataset import Samples
from nas_runner.data.nested import Array
from nas_runner.data.spacing import Spacing, is_no_chance

_MOST_CELLS = 10**8


def is_shut(spacing: Spacing, samples: Samples, rows: Array, steps: Array) -> Array:
    """Say whether the series of each of these rows is shut so many steps after it."""
    assert samples.times is not None and samples.y is not None
    cycle, count = round(7 / spacing.days), int(samples.series[-1]) + 1
    if not (count > 1 and 1 < cycle < _MOST_CELLS / count and np.isclose(cycle * spacing.days, 7) and len(rows)):
        return np.zeros(np.broadcast(rows, steps).shape, bool)
    has_target = ~np.isnan(samples.y).all(axis=1)
    times, series = samples.times[has_target], samples.series[has_target]

    def places(own: Array) -> Array:
        return np.asarray(np.round((own - times[0]) / spacing.days).astype(int) % cycle)

    is_open = np.zeros((count, cycle), bool)
    is_open[series, places(times)] = True
    first, last = np.zeros(count), np.zeros(count)
    first[series[::-1]], last[series] = times[::-1], times
    weeks = (last - first + spacing.days) / 7
    missing = 1 - np.bincount(series, minlength=count) / np.maximum(1, weeks * is_open.sum(axis=1))
    is_open[~is_no_chance(missing.clip(0), weeks // 1, cycle)] = True
    return np.asarray(~is_open[samples.series[rows], places(spacing.after(samples.times[rows], steps))])
