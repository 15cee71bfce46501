"""The metrics that the runner can work out for any model. They follow scikit-learn's, which is slow to import.

For classes, `truth` holds their numbers, with -1 for an unknown one, and `outputs` has a probability for each class.
For a regression both have a column for each value.
"""

from collections.abc import Callable

import numpy as np

from nas_runner.data.nested import Array

OF_CHOICES = ("accuracy", "balanced_accuracy", "f1")  # these depend on a threshold, if there are two classes
OF_RANKS = ("auc", "average_precision")
OF_VALUES = ("mae", "rmse", "r2")
TUNED = ("balanced_accuracy", "f1")  # a threshold is tuned for these
LEAST_PROBABILITY = 1e-7


def class_probabilities(outputs: Array) -> Array:
    outputs = outputs.reshape(len(outputs), -1)
    return np.column_stack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


def chosen_classes(probabilities: Array, threshold: float | None) -> Array:
    return np.asarray(probabilities.argmax(axis=1) if threshold is None else probabilities[:, 1] > threshold, int)


def measure(name: str, truth: Array, outputs: Array, threshold: float | None = None) -> float:
    if name in OF_VALUES:
        return _of_values(name, truth.astype(float), outputs)
    if name in OF_RANKS:
        return _over_classes(_auc if name == "auc" else _average_precision, truth, outputs)
    if name == "log_loss":
        return float(log_losses(truth, outputs).mean())
    chosen = chosen_classes(outputs, threshold)
    if name == "accuracy":
        return float((chosen == truth).mean())
    # From 1, so that the unknown label is a class too, which is never chosen.
    rows, picks, hits = (
        np.bincount(each + 1, minlength=outputs.shape[1] + 1) for each in (truth, chosen, truth[chosen == truth])
    )
    if name == "balanced_accuracy":
        return float((hits[rows > 0] / rows[rows > 0]).mean())
    f1 = 2 * hits / np.maximum(1, rows + picks)
    return float(f1[2] if outputs.shape[1] == 2 else f1[rows + picks > 0].mean())


def error_in(metric: str, value: float) -> float:
    """Turn a metric of which more is better into what it lacks of 1."""
    return 1 - value if metric in (*OF_CHOICES, *OF_RANKS, "r2") else value


def log_losses(truth: Array, probabilities: Array) -> Array:
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    return np.asarray(-np.log(np.clip(given, LEAST_PROBABILITY, 1), dtype=float))


def best_threshold(name: str, truth: Array, probabilities: Array) -> float | None:
    """Find the second class's probability above which to choose it; None if the metric calls for no threshold."""
    if name not in TUNED or probabilities.shape[1] != 2 or len(np.unique(truth)) < 2:
        return None
    scores, hits, picks = _from_the_top(truth == 1, probabilities[:, 1])
    positives, negatives = hits[-1], picks[-1] - hits[-1]
    gains = hits / (positives + picks) if name == "f1" else hits / positives - (picks - hits) / negatives
    halfway = (scores + np.append(scores[1:], 0)) / 2
    return float(halfway[gains.argmax()])


def _from_the_top(is_positive: Array, scores: Array) -> tuple[Array, Array, Array]:
    """Give each distinct score, highest first, with how many positives and how many rows have at least that."""
    distinct, places = np.unique(-scores.astype(float), return_inverse=True)
    return -distinct, np.bincount(places, is_positive).cumsum(), np.bincount(places).cumsum()


def _auc(is_positive: Array, scores: Array) -> float:
    _, hits, picks = _from_the_top(is_positive, scores)
    misses = picks - hits
    return float(np.trapezoid(np.append(0, hits / hits[-1]), np.append(0, misses / misses[-1])))


def _average_precision(is_positive: Array, scores: Array) -> float:
    _, hits, picks = _from_the_top(is_positive, scores)
    return float((np.diff(hits, prepend=0) * hits / picks).sum() / hits[-1])


def _over_classes(score: Callable[[Array, Array], float], truth: Array, probabilities: Array) -> float:
    """Score the second of two classes, or else average over the classes, each against all the others."""
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    found = [score(truth == each, probabilities[:, each]) for each in classes if 0 < (truth == each).mean() < 1]
    return float(np.mean(found)) if found else np.nan


def _of_values(name: str, truth: Array, values: Array) -> float:
    if name == "mae":
        return float(np.abs(truth - values).mean())
    squared, variance = ((truth - values) ** 2).mean(axis=0), truth.var(axis=0)
    if name == "rmse":
        return float(np.sqrt(squared.mean()))  # over all outputs together, as in Keras
    return float((1 - squared / variance).mean()) if variance.all() else np.nan
