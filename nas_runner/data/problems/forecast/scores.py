"""Score predictions of a log's later rows beside the forecasts that need no model."""

import numpy as np

from nas_runner.api.results import Example, Metrics, Scores
from nas_runner.data.dataset import Layout
from nas_runner.data.nested import Array
from nas_runner.data.scoring.metrics import error_in
from nas_runner.data.scoring.naive import naive_forecasts, verdict
from nas_runner.data.scoring.scores import score
from nas_runner.data.targets import Target

_MOST_EXAMPLES = 4


def score_log(layout: Layout, target: Target, truth: Array, outputs: Array, history: Array, ends: Array) -> Scores:
    """All values are in the target's own units. A forecast's `outputs` are shaped as the exported model gives them."""
    naive = naive_forecasts(layout, target, history, ends)
    if layout.forecast:
        metric = "scaled_mse" if len(layout.forecast.targets) > 1 else "rmse"
        baselines = {name: _errors(truth - own.reshape(truth.shape), target) for name, own in naive.items()}
        best = min(baselines, key=lambda name: baselines[name][metric])
        scores = _score_forecast(layout, target, truth, outputs, best, naive[best])
        scores["examples"] = _examples(layout, truth, outputs, history, ends)
    else:
        scores, metric = score(target, truth, outputs), "accuracy" if target.classes else "rmse"
        baselines = {scores["baseline_is"]: scores["baseline"]}
        # A model with two classes gives only the second one's probability.
        baselines |= {name: score(target, truth, own[:, -target.outputs :])["scores"] for name, own in naive.items()}
    names = sorted(baselines, key=lambda name: error_in(metric, baselines[name][metric]))
    scores["baseline_is"], scores["baseline"] = names[0], baselines[names[0]]
    scores["other_baselines"] = {name: baselines[name] for name in names[1:]}
    scores["verdict"] = verdict(metric, scores["scores"][metric], scores["baseline"][metric], names[0])
    return scores


def _score_forecast(layout: Layout, target: Target, truth: Array, outputs: Array, best: str, guess: Array) -> Scores:
    """`guess` is the best forecast that needs no model, and `best` its name."""
    assert layout.forecast
    quantiles = layout.forecast.quantiles
    errors = truth - (outputs[..., 0] if quantiles else outputs)
    theirs = truth - guess.reshape(truth.shape)
    scores: Scores = {
        "rows": len(truth),
        "scores": _errors(errors, target),
        "baseline": _errors(theirs, target),
        "baseline_is": best,
        "by_step": [
            {"step": step + 1, "scores": _errors(errors[:, step], target), "baseline": _errors(theirs[:, step], target)}
            for step in range(layout.forecast.steps)
        ],
        "by_target": [
            {"target": name, "scores": _plain(errors[..., place]), "baseline": _plain(theirs[..., place])}
            for place, name in enumerate(layout.forecast.targets)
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


def _errors(errors: Array, target: Target) -> Metrics:
    """Add the error in which each target counts by its own spread in training, as published figures have it."""
    return _plain(errors) | {"scaled_mse": _mean((errors / _spreads(target)) ** 2)}


def _plain(errors: Array) -> Metrics:
    return {"mae": _mean(np.abs(errors)), "rmse": _mean(errors**2) ** 0.5}


def _mean(values: Array) -> float:
    """Leave out the values whose truth is missing."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def _spreads(target: Target) -> Array:
    return np.array(target.scale or 1.0)


def _examples(layout: Layout, truth: Array, outputs: Array, history: Array, ends: Array) -> list[Example]:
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
