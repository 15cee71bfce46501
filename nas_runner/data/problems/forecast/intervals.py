"""Quantiles around any model's forecasts, from its errors on earlier windows.

An error counts relative to the spread of its own window, so that intervals widen where a series is lively.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nas_runner.data.nested import Array

_FLOOR_SHARE = 0.1  # of the usual spread, so that a flat window still gets an interval
_FEWEST_ERRORS = 200  # behind a quantile
_LEAST_TRAINING_ERROR = 0.7  # of validation's: with less, the model has learned its training windows by heart


class Errors(NamedTuple):
    values: Array  # by window, step and target
    spreads: Array  # by window and target


@dataclass(frozen=True)
class Intervals:
    floor: list[float]  # for each target, what is added to a window's spread
    # From the forecast, in spreads, by step, target and quantile. The first is 0, for the forecast itself.
    offsets: list[list[list[float]]]

    @classmethod
    def fit(cls, validation: Errors, training: Errors | None, quantiles: tuple[float, ...]) -> Self:
        """Any `training` windows count too, since one series' validation period may be unusually calm or wild."""
        floor = _FLOOR_SHARE * validation.spreads.mean(axis=0) + 1e-6
        relative = validation.values / (validation.spreads + floor)[:, None]
        if training:
            earlier = training.values / (training.spreads + floor)[:, None]
            if np.median(np.abs(earlier)) >= _LEAST_TRAINING_ERROR * np.median(np.abs(relative)):
                relative = np.concatenate([relative, earlier])
        near = _FEWEST_ERRORS // len(relative) // 2  # with few windows, neighbouring steps are pooled
        pooled = [relative[:, max(0, step - near) : step + near + 1] for step in range(relative.shape[1])]
        offsets = np.array([np.quantile(own, quantiles, axis=(0, 1), method="weibull").T for own in pooled])
        return cls(floor.tolist(), np.pad(offsets, [(0, 0), (0, 0), (1, 0)]).tolist())
