"""The yardstick of MASE: how far off the seasonal guess has been in a series so far."""

import numpy as np
import pandas as pd

from nas_runner.data.dataset import Samples
from nas_runner.data.nested import Array

_HEAVIEST = 20  # times the usual weight, so that a series that has hardly moved does not decide all


def scales_of(y: Array, series: Array, season: int | None) -> Array:
    """Give it by row and target. Until a season has passed, the guess is the last value."""
    scales = np.full(y.shape, np.nan, np.float32)
    for lag in dict.fromkeys((1, season or 1)):
        for place, values in enumerate(y.T):
            changes = np.full(len(y), np.nan, np.float32)
            changes[lag:] = np.where(series[lag:] == series[:-lag], np.abs(values[lag:] - values[:-lag]), np.nan)
            sums, counts = _running(np.nan_to_num(changes), series), _running(np.isfinite(changes), series)
            np.divide(sums, counts, out=scales[:, place], where=sums > 0, casting="unsafe")
    return scales


def mase_weights(samples: Samples, window: int) -> Array:
    """Weigh each row's window so that the absolute error in the window's units is in proportion to MASE."""
    history, ends = samples.history, samples.usable
    assert history and history.scales is not None and ends is not None
    weights = np.zeros(len(history.values), np.float32)
    for values, scales in zip(history.values.T, history.scales.T, strict=True):
        sums, first = _running(np.abs(values), samples.series), ends - window + 1
        weights[ends] += np.nan_to_num((sums[ends] - sums[first] + np.abs(values[first])) / scales[ends])
    if not weights.any():
        weights[ends] = 1
    weights = weights.clip(max=_HEAVIEST * np.median(weights[weights > 0]))
    return np.asarray(weights / weights[ends].mean(dtype=float), np.float32)


def _running(values: Array, series: Array) -> Array:
    """Sum within each series, since one running sum would lose a small series after a large one."""
    return np.asarray(pd.Series(values, dtype=float).groupby(series, sort=False).cumsum())
