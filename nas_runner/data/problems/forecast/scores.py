"""Score a forecast by step and by target, and pick some windows to draw."""

import numpy as np

from nas_runner.api.results import Example, Metrics, Scores
from nas_runner.data.dataset import Forecast, Layout
from nas_runner.data.nested import Array
from nas_runner.data.targets import Target

_MOST_EXAMPLES = 4


def score_forecast(forecast: Forecast, target: Target, truth: Array, outputs: Array, guess: Array) -> Scores:
    """All values are in the targets' own units. `guess` is the best forecast that needs no model."""
    quantiles = forecast.quantiles if outputs.ndim > truth.ndim else ()
    errors = truth - (outputs[..., 0] if quantiles else outputs)
    theirs = truth - guess
    scores: Scores = {
        "rows": len(truth),
        "scores": errors_of(errors, target),
        "baseline": errors_of(theirs, target),
        "baseline_is": "",
        "by_step": [
            {
                "step": step + 1,
                "scores": errors_of(errors[:, step], target),
                "baseline": errors_of(theirs[:, step], target),
            }
            for step in range(forecast.steps)
        ],
        "by_target": [
            {"target": name, "scores": _plain(errors[..., place]), "baseline": _plain(theirs[..., place])}
            for place, name in enumerate(forecast.targets)
        ],
    }
    known = np.isfinite(truth)
    if quantiles:
        below = (truth[..., None] <= outputs[..., 1:])[known].mean(axis=0)
        scores["quantiles"] = [
            {"quantile": wanted, "share_below": float(share)} for wanted, share in zip(quantiles, below, strict=True)
        ]
    if len(quantiles) > 1:
        scores["coverage"] = float(((outputs[..., 1] <= truth) & (truth <= outputs[..., -1]))[known].mean())
    return scores


def errors_of(errors: Array, target: Target) -> Metrics:
    """Add the error in which each target counts by its own spread in training, as published figures have it."""
    return _plain(errors) | {"scaled_mse": _mean((errors / np.array(target.scale or 1.0)) ** 2)}


def _plain(errors: Array) -> Metrics:
    return {"mae": _mean(np.abs(errors)), "rmse": _mean(errors**2) ** 0.5}


def _mean(values: Array) -> float:
    """Leave out the values whose truth is missing."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def examples_of(layout: Layout, truth: Array, outputs: Array, history: Array, ends: Array) -> list[Example]:
    """Take windows at even distances, whatever their errors, and each of the first targets in turn."""
    assert layout.forecast and layout.window
    names, shown = layout.forecast.targets, min(layout.window, max(12, layout.forecast.steps))
    examples: list[Example] = []
    for turn, row in enumerate(np.unique(np.linspace(0, len(ends) - 1, _MOST_EXAMPLES).astype(int))):
        place = turn % len(names)
        lines = outputs[row, :, place].reshape(layout.forecast.steps, -1).T.tolist()
        examples.append(
            {
                "target": names[place],
                "window": int(row),
                "past": history[ends[row] + 1 - shown : ends[row] + 1, place].tolist(),
                "truth": [None if np.isnan(value) else value for value in truth[row, :, place].tolist()],
                "forecast": lines[0],
                "quantiles": lines[1:],
            }
        )
    return examples
