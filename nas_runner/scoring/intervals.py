"""Quantiles around any model's forecasts, from its errors on the validation rows.

An error counts relative to the spread of its own window, so that intervals widen where a series is lively.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nas_runner.data.nested import Array

_FLOOR_SHARE = 0.1  # of the usual spread, so that a flat window still gets an interval
_FEWEST_ERRORS = 200  # behind a quantile


@dataclass(frozen=True)
class Intervals:
    floor: Array  # for each target, what is added to a window's spread
    offsets: Array  # from the forecast, in spreads, by step, target and quantile. The first is 0: the forecast itself

    @classmethod
    def fit(cls, errors: Array, spreads: Array, quantiles: tuple[float, ...]) -> Self:
        """`errors` are by window, step and target, and `spreads` by window and target."""
        floor = _FLOOR_SHARE * spreads.mean(axis=0) + 1e-6
        relative = errors / (spreads + floor)[:, None]
        near = _FEWEST_ERRORS // len(errors) // 2  # with few windows, neighbouring steps are pooled
        pooled = [relative[:, max(0, step - near) : step + near + 1] for step in range(errors.shape[1])]
        offsets = np.array([np.quantile(own, quantiles, axis=(0, 1), method="weibull").T for own in pooled])
        return cls(floor, np.pad(offsets, [(0, 0), (0, 0), (1, 0)]))

    def around(self, forecasts: Array, spreads: Array) -> Array:
        return np.asarray(forecasts[..., None] + (spreads + self.floor)[:, None, :, None] * self.offsets)


def spreads_of(values: Array, ends: Array, window: int) -> Array:
    return np.array([values[end + 1 - window : end + 1].std(axis=0) for end in ends])
