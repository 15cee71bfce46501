"""Tell from a metric's name whether more is better, and never guess."""

import difflib
import re
from collections.abc import Sequence

from nas_runner.errors import UsageError
from nas_runner.jobs.protocol import MEASURES

_LOWER = {
    *("loss", "error", "err", "mae", "mse", "rmse", "mape", "msle", "crossentropy", "hinge", "divergence"),
    *("poisson", "logcosh", "huber", "perplexity", "false", "mase", "smape", "wql"),
}
_HIGHER = {
    *("accuracy", "acc", "auc", "precision", "recall", "f1", "fbeta", "r2", "iou", "dice", "sensitivity"),
    *("specificity", "correlation", "similarity", "true"),
}


def directions_for(metrics: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    """Find each metric's direction.

    `given` has one for each metric, or for each that is no measure, or for each whose name does not tell.
    """
    unknown = [metric for metric in metrics if metric not in MEASURES and not {*_words(metric)} & (_LOWER | _HIGHER)]
    for meant in (metrics, [metric for metric in metrics if metric not in MEASURES], unknown, []):
        if len(meant) == len(given):
            told = dict(zip(meant, given, strict=True))
            return tuple(told.get(metric) or direction_of(metric) for metric in metrics)
    raise UsageError(f"There are {len(given)} directions for {', '.join(metrics)}. Give one --direction for each.")


def _words(metric: str) -> list[str]:
    return re.findall(r"[a-z]+[0-9]?", metric.lower())


def direction_of(metric: str) -> str:
    if metric in MEASURES:
        return "minimize"
    words = _words(metric)
    for word in reversed(words):  # the metric's own name follows that of its output
        if word in _LOWER | _HIGHER:
            return "minimize" if word in _LOWER else "maximize"
    close = difflib.get_close_matches(words[-1], {*_LOWER, *_HIGHER, *MEASURES}, n=1, cutoff=0.75) if words else []
    hint = f" Did you mean '{metric.lower().replace(words[-1], close[0])}'?" if close else ""
    raise UsageError(
        f"--metric '{metric}' is not a name that tells whether more is better.{hint} "
        "If the model logs it, add --direction minimize or --direction maximize."
    )
