"""Windows that each predict the rows that follow them, for one target or several."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from nas_runner.api.results import Scores, main_metric
from nas_runner.data.dataset import Forecast, Layout, Samples
from nas_runner.data.history import History
from nas_runner.data.nested import Array, Nested
from nas_runner.data.problems.forecast.intervals import Errors
from nas_runner.data.problems.forecast.scores import Judge, examples_of
from nas_runner.data.problems.rows import Cells, ReadCells, Take
from nas_runner.data.problems.windows import LONGEST_DEFAULT_WINDOW, Windows, beside_baselines
from nas_runner.data.readers.tables.table import Table
from nas_runner.data.scoring.forecasts import losses_in_words
from nas_runner.data.scoring.held_out import HeldOut, HeldOutForecast
from nas_runner.data.splits import Split
from nas_runner.data.targets import Target
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.recipe import Recipe
from nas_runner.errors import UsageError
from nas_runner.utils.words import counted

if TYPE_CHECKING:
    import pandas as pd

_SHORTEST_DEFAULT_WINDOW = 32
FEWEST_FOR_AN_AMOUNT = 10  # rows


@dataclass(frozen=True)
class Forecasting(Windows):
    answers_each_row = False
    has_overlapping_targets = True
    # The fewest windows and the most values that are scored. Each trial stores those for an ensemble.
    most_scored: ClassVar[dict[str, tuple[int, int]]] = {
        "validation": (200, 1_000_000),
        "test": (200, 30_000_000),
        "ensemble": (128, 50_000),
    }

    @property
    def forecast(self) -> Forecast:
        assert self.layout.forecast
        return self.layout.forecast

    @property
    def output_shape(self) -> tuple[int, int]:
        return self.forecast.steps, len(self.forecast.targets)

    @property
    def offsets(self) -> Array:
        return np.arange(1, self.forecast.steps + 1)

    @property
    def padding(self) -> int:
        """How many rows are put before each series."""
        return 0

    @property
    def fewest_rows(self) -> int:
        """From which a model forecasts."""
        return self.window

    @property
    def first_unshared(self) -> int:
        """A validation window may reach back into the training rows, but no target crosses the border."""
        return 1

    def completed_layout(self, rows: Samples, notes: list[str]) -> Layout:
        layout, (spacing, season) = self.layout, self.rhythm(rows)
        if layout.clock and spacing is None:
            name = layout.clock[0].name
            raise UsageError(
                f"'{name}' never changes within a series, so it cannot put the rows in order. Pass --drop '{name}'."
            )
        window = layout.window or self._default_window(season, rows.series)
        if not layout.window:
            notes.append(f"No --window was given, so a forecast is made from the last {counted(window, 'row')}.")
        if spacing:
            hours = " Times at which there is never a row are skipped." if spacing.opening else ""
            notes.append(f"The rows are {spacing} apart.{hours}")
        season = season if season and season <= window else None
        return replace(layout, window=window, season=season, forecast=replace(self.forecast, spacing=spacing))

    def samples(self, rows: Samples, table: Table, notes: list[str], *, labelled: bool) -> Samples:
        from nas_runner.data.problems.forecast.series import forecast_samples  # which imports pandas

        return forecast_samples(self, rows, table, notes, labelled=labelled)

    def fixed_target(self) -> Target:
        return Target("regression", math.prod(self.output_shape), "mse")

    def rows_to_fit_on(self, ends: Array, count: int) -> Array:
        opened = np.bincount(ends - self.window + 1, minlength=count + 1) - np.bincount(ends + 1, minlength=count + 1)
        return np.flatnonzero(opened.cumsum())

    def fitted(self, targets: Nested[Target], y: Nested[Array], recipe: Recipe | None, scale: bool) -> Target:
        """Give the targets the scaling of their earlier values, so that a model can go on from those."""
        assert recipe
        own = [each for each in recipe.features[: len(self.forecast.targets)] if isinstance(each, Numbers)]
        scales = [each.scale or 1.0 for each in own]
        usual = [each.mean for each in own]
        return replace(self.fixed_target(), usual=usual, scale=scales if len(own) > 1 else scales[0])

    def in_its_own_range(self, target: Target, y: Array) -> Target:
        """Only counts, and amounts that rest on zero, get a floor. Any other series may yet fall below it."""
        columns = [own[~np.isnan(own)] for own in y.T]
        is_amount = [own.min(initial=0) == 0 and (not (own % 1).any() or (own == 0).sum() > 1) for own in columns]
        return replace(target, is_never_negative=len(y) >= FEWEST_FOR_AN_AMOUNT and all(is_amount))

    def targets_to_learn(self, y: Nested[Array], history: History | None) -> Nested[Array]:
        """In training, the value before a missing target stands in for it."""
        return y if history is None else history.values

    def thinned(self, ends: Array, purpose: str) -> Array:
        """Take a fixed random sample of many windows. Neighbours overlap, so little is lost."""
        fewest_windows, most_values = self.most_scored[purpose]
        count = max(fewest_windows, most_values // math.prod(self.output_shape))
        return ends if len(ends) <= count else np.sort(np.random.default_rng(0).choice(ends, count, replace=False))

    def scored_rows(self, ends: Array) -> Array:
        return ends + 1

    def target_rows(self, ends: Array) -> Array:
        rows: Array = ends[:, None] + self.offsets
        return rows

    def gathered(self, split: Split[Any], ends: Array, take: Take) -> Split[Any]:
        """Lay each sample's steps side by side, so that any model that ends in a `Dense` layer can forecast."""
        y = take(split.y, self.target_rows(ends))
        y = operations_for(y).reshape(y, (-1, math.prod(self.output_shape)))
        return Split(self.inputs(split.x, ends, take), y, None if split.weights is None else take(split.weights, ends))

    def shaped(self, values: Array) -> Array:
        return values.reshape(len(values), *self.output_shape)

    def to_judge(self, held_out: HeldOut, target: Target, history: History, ends: Array) -> HeldOut:
        if history.scales is None or self.layout.data_format < 3:
            return held_out
        count = len(self.forecast.targets)
        return HeldOutForecast(
            held_out.truth,
            held_out.outputs,
            held_out.weights,
            scales=history.scales[ends],
            series=np.zeros(len(ends), int) if history.series is None else history.series[ends],
            units=np.array([target.decode(np.full(count, value)) for value in (0.0, 1.0)]),
            quantiles=np.array(self.forecast.quantiles),
            by_series=np.array(self.forecast.by_series),
        )

    def score(
        self, target: Target, truth: Array, outputs: Array, history: History | None, ends: Array | None
    ) -> Scores:
        """With quantiles, `outputs` has a last axis of the forecast and then each quantile."""
        if history is None or ends is None:
            judge, usual = Judge(self.forecast, target, truth), np.broadcast_to(np.array(target.usual), truth.shape)
            return judge.scores(outputs, usual) | {"baseline_is": "always the training mean", "examples": []}
        judge = Judge(self.forecast, target, truth, history, ends)
        guesses = {name: self.shaped(own) for name, own in self.baselines(target, history, ends).items()}
        baselines = {name: judge.errors(guess) for name, guess in guesses.items()}
        metric = main_metric(next(iter(baselines.values())), len(self.forecast.targets))
        naive = guesses[min(baselines, key=lambda name: baselines[name][metric])]
        scores = judge.scores(outputs, naive)
        scores["examples"] = examples_of(self.layout, truth, outputs, naive, history, ends)
        scores = beside_baselines(scores, baselines, metric)
        return scores | {"verdict": scores["verdict"] + losses_in_words(scores.get("losses", []))}

    def errors_in(self, values: Array, ends: Array, errors: Array) -> Errors:
        """Give what intervals are fitted to. `values` are the stored targets, and `errors` are in their units."""
        return Errors(errors, np.array([self.spreads_of(values[rows][None])[0] for rows in self.input_rows(ends)]))

    def spreads_of(self, windows: Any) -> Any:
        """Say by window and target how lively the targets are."""
        return operations_for(windows).std(windows, axis=1)

    def to_predict(self, samples: Samples, *, backtest: bool) -> Samples:
        """Forecast from each series' last window, or from all of them."""
        assert samples.usable is not None
        is_last = np.diff(samples.series[samples.usable], append=-1) != 0
        return replace(samples, is_backtest=True) if backtest else replace(samples, usable=samples.usable[is_last])

    def lay_out(
        self, targets: Nested[Target] | None, samples: Samples, outputs: list[Array], kept: Cells, read: ReadCells
    ) -> "pd.DataFrame":
        from nas_runner.data.problems.forecast.frame import forecast_frame  # which imports pandas

        return forecast_frame(self.layout, samples, outputs[0], kept, read)

    def _default_window(self, season: int | None, series: Array) -> int:
        room = int(np.median(np.bincount(series)[series])) - self.forecast.steps  # in the series of a usual row
        wanted = self._wanted_window(season)
        window = max(1, min(wanted, room // 3))  # since most of it must be left for windows to slide over
        if season and season <= min(wanted, room // 2):
            return max(season, window - window % season)
        return window

    def _wanted_window(self, season: int | None) -> int:
        return min(LONGEST_DEFAULT_WINDOW, max(_SHORTEST_DEFAULT_WINDOW, 5 * self.forecast.steps, 14 * (season or 0)))


def operations_for(values: object) -> Any:
    """Give NumPy for an array, and Keras's functions of the same names for a tensor."""
    if isinstance(values, np.ndarray):
        return np
    from keras import ops

    return ops
