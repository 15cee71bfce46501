"""Turn an epoch's logs into metrics, and say what is wrong if a wanted one is not among them."""

import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nas_runner.api.results import Metrics
from nas_runner.data.manifest import Manifest
from nas_runner.data.scoring.held_out import HeldOut
from nas_runner.errors import UsageError, list_choices
from nas_runner.jobs.protocol import MEASURES, Best
from nas_runner.worker.fit.base import Logs

# The power of the target's unit that each is in.
# Each as a power of one of two errors that are in the target's unit.
ERRORS = {
    "mae": ("mae", 1),
    "mean_absolute_error": ("mae", 1),
    "rmse": ("rmse", 1),
    "root_mean_squared_error": ("rmse", 1),
    "mse": ("rmse", 2),
    "mean_squared_error": ("rmse", 2),
}


@dataclass(frozen=True)
class Units:
    """Turns what a model logs and predicts into the target's own units, if the runner has scaled that."""

    manifest: Manifest | None = None
    folder: Path = Path()

    @property
    def is_a_forecast(self) -> bool:
        return bool(self.manifest and self.manifest.problem.output_shape)

    @property
    def are_mixed(self) -> bool:
        return bool(self.manifest and self.manifest.mixes_units)

    def metrics_in(self, logs: Logs, wanted: Collection[str] = ()) -> Metrics:
        """Pick the logs that are single numbers. An error that cannot be converted is named as scaled."""
        metrics, scale = {}, self.manifest and self.manifest.target_scale
        for name, value in logs.items():
            array, plain = np.asarray(value), str(name).removeprefix("val_")
            if array.size == 1 and array.dtype.kind in "biuf":
                _, power = ERRORS.get(plain, (plain, 0))
                is_scaled = power and self.are_mixed and name not in wanted
                key = f"{str(name).removesuffix(plain)}scaled_{plain}" if is_scaled else str(name)
                metrics[key] = float(array.item()) * (scale or 1) ** power
        return metrics

    def judged(self, held_out: HeldOut) -> HeldOut:
        if (manifest := self.manifest) is None:
            return held_out
        return manifest.unmixed(manifest.judged(self.folder, manifest.as_stored(self.folder, held_out)))


def require_logged(wanted: Iterable[str], metrics: Metrics) -> None:
    known = [*metrics, *MEASURES]
    for metric in wanted:
        if metric in known:
            continue
        choices = list_choices(metric, known, "Metrics")
        if metric.startswith("val_") and not any(name.startswith("val_") for name in known):
            raise UsageError(f"{no_validation_data(metric)} {choices}")
        raise UsageError(
            f"--metric '{metric}' is not logged by the model. {choices} "
            "Others can be added in model.compile(metrics=…)."
        )


def no_validation_data(metric: str) -> str:
    return (
        f"There is no validation data for --metric {metric}. Return some from load_data(), as "
        f"Data(train=…, validation=…), or pass --metric {metric.removeprefix('val_')}."
    )


def mean_metrics(bests: list[Best]) -> Metrics:
    """Average the metrics that all these trainings have logged."""
    names = [name for name in bests[0].metrics if all(name in best.metrics for best in bests)]
    return {name: statistics.fmean(best.metrics[name] for best in bests) for name in names}
