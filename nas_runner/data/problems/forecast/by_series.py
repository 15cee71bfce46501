"""Forecasts of series that differ in size and in length, with columns that are known ahead.

Targets are stored as they are. A model gets each window divided by its own mean size, and a short series is padded.
"""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nas_runner.data.dataset import Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems.forecast.intervals import Errors
from nas_runner.data.problems.forecast.own_hours import is_shut
from nas_runner.data.problems.forecast.problem import FEWEST_FOR_AN_AMOUNT, Forecasting, operations_for
from nas_runner.data.problems.rows import Cells, ReadCells, Take
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.errors import UsageError
from nas_runner.utils.words import first_few

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_ROWS = 3
_MANY_ROWS = 10**6
_log = logging.getLogger("nas_runner")


@dataclass(frozen=True)
class BySeries(Forecasting):
    # Fewer are validated on, since they are predicted after every epoch.
    most_scored = Forecasting.most_scored | dict.fromkeys(("validation", "ensemble"), (500, 50_000))

    @property
    def padding(self) -> int:
        return self.window - 1

    @property
    def fewest_rows(self) -> int:
        return min(self.window, max(_FEWEST_ROWS, (self.layout.season or 0) + 2))

    def completed_layout(self, rows: Samples, notes: list[str]) -> Layout:
        steps = self.forecast.steps
        if self.layout.ahead and (self.layout.window or steps) < steps:
            raise UsageError(f"With --known, the --window must be as long as the forecast. Give {steps} or more.")
        return super().completed_layout(rows, notes)

    def samples(self, rows: Samples, table: Table, notes: list[str], *, labelled: bool) -> Samples:
        from nas_runner.data.problems.forecast.scales import mase_weights  # which imports pandas

        samples = super().samples(rows, table, notes, labelled=labelled)
        return replace(samples, weights=mase_weights(samples, self.window)) if labelled else samples

    def to_score(self, samples: Samples) -> Samples:
        """Take the windows that need no padding, or a series' last one if it has no such."""
        assert samples.usable is not None and samples.ages is not None
        ends = samples.usable
        is_last = np.diff(samples.series[ends], append=-1) != 0
        return replace(samples, usable=ends[is_last | (samples.ages[ends] >= self.window)])

    def fixed_target(self) -> Target:
        return replace(super().fixed_target(), loss="mae")

    def fitted(self, targets: Nested[Target], y: Nested[Array], recipe: Recipe | None, scale: bool) -> Target:
        return replace(self.fixed_target(), usual=np.nanmean(np.asarray(y), axis=0).tolist())

    def in_its_own_range(self, target: Target, y: Array) -> Target:
        """A size that no series has ever taken below zero is an amount."""
        if not self.layout.group:
            return super().in_its_own_range(target, y)
        return replace(target, is_never_negative=len(y) >= FEWEST_FOR_AN_AMOUNT and not (y < 0).any())

    def batch(self, split: Split[Any], ends: Array, take: Take) -> Split[Any]:
        stored = self.gathered(split, ends, take)
        (x, units), ops = self.units_of(stored.x), operations_for(stored.x)
        y = ops.reshape(stored.y, (-1, *self.output_shape)) / _nonzero(units) * ops.sign(units)
        return Split(x, ops.reshape(y, (-1, self.fixed_target().outputs)), stored.weights)

    def units_of(self, x: Any) -> tuple[Any, Any]:
        count, ops = len(self.forecast.targets), operations_for(x)
        units = ops.mean(ops.abs(x[:, :, :count]), axis=1, keepdims=True)
        scaled = x[:, :, :count] / _nonzero(units)
        return scaled if x.shape[2] == count else ops.concatenate([scaled, x[:, :, count:]], axis=2), units

    def as_stored(self, held_out: HeldOut, history: History, ends: Array) -> HeldOut:
        units = self.units_of(self._windows(history.values, ends))[1]
        truth, outputs = history.values[self.target_rows(ends)], self.shaped(held_out.outputs) * units
        return replace(held_out, truth=truth.reshape(len(ends), -1), outputs=outputs.reshape(len(ends), -1))

    def baselines(self, target: Target, history: History, ends: Array) -> dict[str, Array]:
        guesses = super().baselines(target, history, ends)
        del guesses["always the training mean"]
        means = sum(history.values[ends - back] for back in range(self.window)) / self.window
        return guesses | {"the window's mean": np.tile(means, self.forecast.steps)}

    def errors_in(self, values: Array, ends: Array, errors: Array) -> Errors:
        windows, units = self.units_of(self._windows(values, ends))
        has_size = units.all(axis=(1, 2))
        return Errors((errors / _nonzero(units))[has_size], self.spreads_of(windows)[has_size])

    def spreads_of(self, windows: Any) -> Any:
        """Give the mean change over a season, without the flat start that padding makes."""
        lag, ops = self.layout.season or 1, operations_for(windows)
        lag = lag if lag < self.window else 1
        if self.window == 1:
            return ops.abs(windows[:, 0])
        changes = ops.abs(windows[:, lag:] - windows[:, :-lag])
        return ops.sum(changes, axis=1) / ops.maximum(1.0, ops.sum(ops.sign(ops.cumsum(changes, axis=1)), axis=1))

    def to_predict(self, samples: Samples, *, backtest: bool) -> Samples:
        # Only now, since it imports pandas.
        from nas_runner.data.problems.forecast.plans import require_plans, with_plans, without_ended_series

        if backtest:
            return replace(self.to_score(with_plans(self, samples)), is_backtest=True)
        samples = without_ended_series(self, super().to_predict(samples, backtest=False))
        require_plans(self, samples, self._is_shut(samples))
        return samples

    def lay_out(
        self, targets: Nested[Target] | None, samples: Samples, outputs: list[Array], kept: Cells, read: ReadCells
    ) -> "pd.DataFrame":
        frame = self._with_naive_guesses(targets, samples, outputs, kept, read)
        return frame if samples.is_backtest else frame[~self._is_shut(samples).ravel()].reset_index(drop=True)

    def _is_shut(self, samples: Samples) -> Array:
        """Mark by window the steps at which its series never has a row, and has none planned."""
        assert samples.usable is not None
        if self.forecast.spacing is None or samples.times is None:
            return np.zeros((len(samples.usable), self.forecast.steps), bool)
        assert samples.plans is not None
        is_planned = samples.plans[samples.series[samples.usable]]
        return np.asarray(is_shut(self.forecast.spacing, samples, samples.usable[:, None], self.offsets) & ~is_planned)

    def _with_naive_guesses(
        self, targets: Nested[Target] | None, samples: Samples, outputs: list[Array], kept: Cells, read: ReadCells
    ) -> "pd.DataFrame":
        assert samples.usable is not None and samples.ages is not None and samples.history
        is_young = samples.ages[samples.usable] < self.fewest_rows
        if not is_young.any():
            return super().lay_out(targets, samples, outputs, kept, read)
        ends, found = samples.usable[is_young], outputs[0].reshape(len(is_young), *self.output_shape, -1).copy()
        # The model has never seen so short a series, so only the width of its interval is kept.
        found[is_young] += samples.history.values[ends][:, None, :, None] - found[is_young][..., :1]
        found = found.clip(0) if isinstance(targets, Target) and targets.is_never_negative else found
        names = ["the series"] if samples.names is None else samples.names[samples.series[ends]].tolist()
        _log.warning(
            f"A forecast needs {self.fewest_rows} rows, so the last value is repeated for {first_few(names)}. "
            "The column `naive` marks those."
        )
        frame = super().lay_out(targets, samples, [found], kept, read)
        marks = is_young.repeat(self.forecast.steps)
        return frame.assign(**{"naive_guess" if "naive" in frame else "naive": marks})

    def _default_window(self, season: int | None, series: Array) -> int:
        """Take what the series of a usual row can fill, or half of that where padding would only cost."""
        steps, lengths = self.forecast.steps, np.bincount(series)
        room = int(np.median(lengths[series])) - steps
        is_long = len(series) > _MANY_ROWS or len(lengths) < 100
        window = min(self._wanted_window(season), room // 2 if is_long else room)
        window = max(season, window - window % season) if season and season + 2 < room else window
        return max(1, window, steps if self.layout.ahead else 1)

    def _in_place_of_times(self, lengths: list[int]) -> Array:
        """Take all the series to end together."""
        return np.concatenate([np.arange(-length, 0) for length in lengths])

    def _windows(self, values: Array, ends: Array) -> Array:
        return np.asarray(values[self.input_rows(ends)])


def _nonzero(units: Any) -> Any:
    return units + (1 - operations_for(units).sign(units))
