"""Score a model's outputs beside the best guess that ignores the inputs."""

import warnings
from collections.abc import Callable

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.targets import Target
from nas_runner.documents import Scores


def class_probabilities(outputs: Array) -> Array:
    outputs = outputs.reshape(len(outputs), -1)
    return np.column_stack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs


def has_one_label(target: Target, outputs: Array) -> bool:
    return bool(target.classes) and outputs.size == len(outputs) * target.outputs


def score(target: Target, truth: Array, outputs: Array) -> Scores:
    """Score outputs against class numbers, with -1 for an unknown label, or against values in the user's units."""
    usual = np.array(target.usual if target.usual else [np.nan])
    measure: Callable[[Array, Array], dict[str, float]]
    if has_one_label(target, outputs):
        measure, outputs = _of_classes, class_probabilities(outputs)
        usual = usual if target.usual else np.bincount(truth[truth >= 0], minlength=outputs.shape[1]) / len(truth)
        guess = f"always {(target.classes or ())[int(usual.argmax())]}"
    else:
        measure, guess = _of_values if target.task == "regression" else _of_flags, "always the training mean"
        truth, outputs = truth.reshape(len(truth), -1), outputs.reshape(len(truth), -1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a class or a variance that these rows lack
        return {
            "rows": len(truth),
            "scores": measure(truth, outputs),
            "baseline": measure(truth, np.resize(usual, outputs.shape)),
            "baseline_is": guess,
        }


def _of_classes(truth: Array, probabilities: Array) -> dict[str, float]:
    from sklearn import metrics

    chosen = probabilities.argmax(axis=1)
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    scores = {
        "accuracy": metrics.accuracy_score(truth, chosen),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, chosen),
        "log_loss": -np.log(np.clip(given, 1e-7, 1)).mean(),
    }
    if probabilities.shape[1] == 2 and set(truth.tolist()) == {0, 1}:
        scores["auc"] = metrics.roc_auc_score(truth, probabilities[:, 1])
    return {name: float(value) for name, value in scores.items()}


def _of_values(truth: Array, values: Array) -> dict[str, float]:
    from sklearn import metrics

    if not np.isfinite(values).all():
        return dict.fromkeys(("mae", "rmse", "r2"), np.nan)
    measures = {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error, "r2": metrics.r2_score}
    return {name: float(measure(truth, values)) for name, measure in measures.items()}


def _of_flags(truth: Array, probabilities: Array) -> dict[str, float]:
    return {"binary_accuracy": float(((probabilities > 0.5) == truth).mean())}
