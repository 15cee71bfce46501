"""What a trial's models predicted for the rows that they did not train on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.scoring.forecasts import mase, smape, wql
from nas_runner.data.scoring.metrics import best_threshold, log_losses, measure
from nas_runner.utils.files import atomic_write


@dataclass(frozen=True)
class HeldOut:
    truth: Array  # as `scoring.metrics` takes it
    outputs: Array
    weights: Array

    by_row: ClassVar[tuple[str, ...]] = ("truth", "outputs", "weights")

    @property
    def has_classes(self) -> bool:
        return self.truth.ndim == 1

    def loss(self) -> float:
        """Give the log loss, or the root mean squared error. As in Keras, weights count in the loss alone."""
        if self.has_classes:
            return float(np.average(log_losses(self.truth, self.outputs), weights=self.weights))
        return float(np.sqrt(np.average(((self.truth - self.outputs) ** 2).mean(axis=1), weights=self.weights)))

    def threshold(self, metric: str) -> float | None:
        return best_threshold(metric, self.truth, self.outputs)

    def score(self, metric: str) -> float:
        if metric == "loss":
            return self.loss()
        return measure(metric.removeprefix("scaled_"), self.truth, self.outputs, self.threshold(metric))

    def take(self, rows: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self.by_row})

    @staticmethod
    def joined(parts: list["HeldOut"]) -> "HeldOut":
        first = parts[0]
        return replace(first, **{name: np.concatenate([getattr(own, name) for own in parts]) for name in first.by_row})

    def write(self, path: Path) -> None:
        with atomic_write(path) as draft:
            np.savez_compressed(draft, **vars(self))

    @staticmethod
    def read(path: Path) -> "HeldOut":
        with np.load(path, allow_pickle=False) as archive:
            return HeldOutForecast(**archive) if "scales" in archive else HeldOut(**archive)


@dataclass(frozen=True)
class HeldOutForecast(HeldOut):
    scales: Array  # see `History`
    series: Array
    units: Array  # by target, the values that a stored 0 and a stored 1 stand for
    quantiles: Array
    by_series: Array  # true or false: see `Forecast`

    by_row: ClassVar[tuple[str, ...]] = (*HeldOut.by_row, "scales", "series")

    def loss(self) -> float:
        return self.score("mase") if self.by_series else super().loss()

    def score(self, metric: str) -> float:
        """As for any target, a lone one's mae and rmse are left in the stored units."""
        truth, forecast = self.in_own_units()
        if metric == "mase":
            return mase(truth - forecast, self.scales)
        if metric == "smape":
            return smape(truth, forecast)
        if metric == "wql":
            # The real quantiles are fitted after the search. These stand in, from the same errors.
            scales = np.nan_to_num(self.scales)[:, None]
            offsets = np.quantile((truth - forecast) / np.where(scales > 0, scales, 1), self.quantiles, axis=0)
            return wql(truth, forecast[..., None] + scales[..., None] * np.moveaxis(offsets, 0, -1), self.quantiles)
        if metric in ("mae", "rmse") and truth.shape[-1] > 1:
            return measure(metric, truth.reshape(len(truth), -1), forecast.reshape(len(truth), -1))
        return super().score(metric)

    def in_own_units(self) -> tuple[Array, Array]:
        """Give the truth and the forecast by window, step and target."""
        zero, one = self.units
        truth, forecast = (own.reshape(len(own), -1, len(zero)) for own in (self.truth, self.outputs))
        return truth * (one - zero) + zero, forecast * (one - zero) + zero
