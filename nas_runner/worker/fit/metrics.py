"""Turn an epoch's logs into metrics, and say what is wrong if a wanted one is not among them."""

import statistics
from collections.abc import Iterable

import numpy as np

from nas_runner.api.results import Metrics
from nas_runner.errors import UsageError, list_choices
from nas_runner.jobs.protocol import MEASURES, Best
from nas_runner.worker.fit.base import Logs

# The power of the target's unit that each is in.
_POWERS = {
    "mae": 1,
    "mean_absolute_error": 1,
    "rmse": 1,
    "root_mean_squared_error": 1,
    "mse": 2,
    "mean_squared_error": 2,
}


def metrics_in(logs: Logs, target_scale: float | None) -> Metrics:
    """Pick the logs that are single numbers, and give errors in the target's own units."""
    metrics = {}
    for name, value in logs.items():
        array = np.asarray(value)
        if array.size == 1 and array.dtype.kind in "biuf":
            power = _POWERS.get(str(name).removeprefix("val_"), 0)
            metrics[str(name)] = float(array.item()) * (target_scale or 1) ** power
    return metrics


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
