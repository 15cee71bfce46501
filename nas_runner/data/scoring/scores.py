"""Score a model's outputs beside the best guess that ignores the inputs, and show where it errs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nas_runner.api.results import ClassScores, Metrics, Scores
from nas_runner.data.nested import Array, Nested, leaves
from nas_runner.data.scoring.metrics import OF_RANKS, OF_VALUES, chosen_classes, class_probabilities, error_in, measure
from nas_runner.data.targets import Target
from nas_runner.utils.words import plain_number

_CLEAR_GAIN = 0.03  # of the error
_MOST_CLASSES_CONFUSED, _ROWS_DRAWN = 100, 400
_PERCENTILES = {"lowest": 0, "p5": 5, "p25": 25, "median": 50, "p75": 75, "p95": 95, "highest": 100}


def has_one_label(target: Target, outputs: Array) -> bool:
    return bool(target.classes) and outputs.size == len(outputs) * target.outputs


def score(target: Target, truth: Array, outputs: Array) -> Scores:
    """Score outputs against class numbers, with -1 for an unknown label, or against values in the user's units."""
    if has_one_label(target, outputs):
        return _score_classes(target, truth, class_probabilities(outputs))
    truth, bounds = truth.reshape(len(truth), -1), outputs[..., 1:] if has_quantiles(target, outputs) else None
    outputs = predictions_in(target, outputs)
    of = _of_values if target.task == "regression" else _of_flags
    scores: Scores = {
        "rows": len(truth),
        "scores": of(truth, outputs),
        "baseline": of(truth, np.resize(target.usual or [np.nan], outputs.shape)),
        "baseline_is": usual_guess(None, None),
    }
    if target.task == "regression" and np.isfinite(outputs).all():
        residuals = truth - outputs.astype(float)
        spread = {name: float(np.percentile(residuals, share)) for name, share in _PERCENTILES.items()}
        scores["residuals"] = {"mean": float(residuals.mean()), **spread}
        rows = np.unique(np.linspace(0, len(truth) - 1, _ROWS_DRAWN).astype(int))
        scores["sample"] = {"truth": truth[rows, 0].tolist(), "prediction": outputs[rows, 0].tolist()}
    if bounds is not None:
        add_quantile_scores(scores, truth, bounds, target.quantiles)
    return scores


def has_quantiles(target: Target, outputs: Array) -> bool:
    return bool(target.quantiles) and outputs.ndim == 3


def predictions_in(target: Target, outputs: Array) -> Array:
    """Give a row of values for each sample, without any quantiles."""
    return outputs[..., 0] if has_quantiles(target, outputs) else outputs.reshape(len(outputs), -1)


def add_quantile_scores(scores: Scores, truth: Array, bounds: Array, quantiles: tuple[float, ...]) -> None:
    """`bounds` has a last axis of the quantiles."""
    known = np.isfinite(truth)
    below = (truth[..., None] <= bounds)[known].mean(axis=0)
    pairs = zip(quantiles, below, strict=True)
    scores["quantiles"] = [{"quantile": own, "share_below": float(share)} for own, share in pairs]
    if len(quantiles) > 1:
        scores["coverage"] = float(((bounds[..., 0] <= truth) & (truth <= bounds[..., -1]))[known].mean())


def score_each(targets: Nested[Target], truths: list[Array], outputs: list[Array]) -> Scores:
    """Score each output of a model."""
    triples = zip(leaves(targets), truths, outputs, strict=True)
    return _joined(targets, [score(target, class_numbers(target, y, own), own) for target, y, own in triples])


def class_numbers(target: Target, truth: Array, outputs: Array) -> Array:
    """Give one number for each row's class, however it is encoded. Any other truth stays as it is."""
    return np.asarray(target.strata(truth), int) if has_one_label(target, outputs) else truth


def _joined(targets: Nested[Target], each: list[Scores]) -> Scores:
    """Give the scores of one output as they are, and those of several under their names."""
    if isinstance(targets, Target):
        return each[0]
    by_output = dict(zip(output_names(targets), each, strict=True))
    return {
        "rows": each[0]["rows"],
        "scores": {f"{name}_{key}": value for name, own in by_output.items() for key, value in own["scores"].items()},
        "baseline": {
            f"{name}_{key}": value for name, own in by_output.items() for key, value in own["baseline"].items()
        },
        "baseline_is": "each output's usual value",
        "by_output": by_output,
    }


def usual_guess(classes: Sequence[object] | None, shares: Array | list[float] | None) -> str:
    """Name the guess that ignores the inputs."""
    return f"always {classes[int(np.argmax(shares))]}" if classes and shares is not None else "always the training mean"


def output_names(outputs: Nested[Any]) -> list[str]:
    return [*outputs] if isinstance(outputs, dict) else [f"output_{place}" for place in range(len(leaves(outputs)))]


def beats(metric: str, ours: float, theirs: float) -> bool:
    """Say whether a model is better by more than a change of the rows could easily undo."""
    return error_in(metric, ours) < (1 - _CLEAR_GAIN) * error_in(metric, theirs)


def verdict(metric: str, ours: float, theirs: float, name: str) -> str:
    figures = f"its {metric} is {plain_number(ours)}, against {plain_number(theirs)}"
    name = name.removeprefix("always ")
    if beats(metric, ours, theirs):
        return f"The model beats guessing {name}: {figures}."
    clearly = " by a clear margin" * (error_in(metric, ours) < error_in(metric, theirs))
    how = "better" if beats(metric, theirs, ours) else "as good"
    return f"The model does not beat guessing {name}{clearly}: {figures}. That guess is {how}, and needs no model."


def _score_classes(target: Target, truth: Array, probabilities: Array) -> Scores:
    classes = target.labels or ()
    usual = np.array(target.usual or np.bincount(truth[truth >= 0], minlength=len(classes)) / len(truth))
    chosen = chosen_classes(probabilities, target.threshold)
    scores: Scores = {
        "rows": len(truth),
        "scores": _of_classes(truth, probabilities, target.threshold),
        "baseline": _of_classes(truth, np.resize(usual, probabilities.shape), None),
        "baseline_is": usual_guess(classes, usual),
        "by_class": _by_class(classes, truth, chosen),
    }
    if target.threshold is not None:
        scores["threshold"] = target.threshold
    if len(classes) <= _MOST_CLASSES_CONFUSED:
        pairs = (truth * len(classes) + chosen)[truth >= 0]
        scores["confusion"] = np.bincount(pairs, minlength=len(classes) ** 2).reshape(len(classes), -1).tolist()
    return scores


def _by_class(classes: Sequence[int | float | str], truth: Array, chosen: Array) -> list[ClassScores]:
    rows, picks, hits = (
        np.bincount(each, minlength=len(classes)).tolist()
        for each in (truth[truth >= 0], chosen, truth[chosen == truth])
    )
    return [
        {
            "label": label,
            "rows": rows[number],
            "precision": hits[number] / picks[number] if picks[number] else None,
            "recall": hits[number] / rows[number] if rows[number] else None,
        }
        for number, label in enumerate(classes)
    ]


def _of_classes(truth: Array, probabilities: Array, threshold: float | None) -> Metrics:
    names = ("accuracy", "balanced_accuracy", "f1", "log_loss", *OF_RANKS)
    scores = {name: measure(name, truth, probabilities, threshold) for name in names}
    return {name: value for name, value in scores.items() if name not in OF_RANKS or not math.isnan(value)}


def _of_values(truth: Array, values: Array) -> Metrics:
    return {name: measure(name, truth, values) for name in OF_VALUES}


def _of_flags(truth: Array, probabilities: Array) -> Metrics:
    return {"binary_accuracy": float(((probabilities > 0.5) == truth).mean())}
