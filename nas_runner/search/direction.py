"""Tell from a metric's name whether more is better, and never guess."""

import difflib
import re

from nas_runner.errors import UsageError

_LOWER = {
    *("loss", "error", "err", "mae", "mse", "rmse", "mape", "msle", "crossentropy", "hinge", "divergence"),
    *("poisson", "logcosh", "huber", "perplexity", "false"),
}
_HIGHER = {
    "accuracy",
    "acc",
    "auc",
    "precision",
    "recall",
    "f1",
    "fbeta",
    "r2",
    "iou",
    "dice",
    "sensitivity",
    "specificity",
}
_HIGHER |= {"correlation", "similarity", "true"}


def direction_of(metric: str) -> str:
    words = re.findall(r"[a-z]+[0-9]?", metric.lower())
    for word in reversed(words):  # the metric's own name follows that of its output
        if word in _LOWER | _HIGHER:
            return "minimize" if word in _LOWER else "maximize"
    close = difflib.get_close_matches(words[-1], _LOWER | _HIGHER, n=1, cutoff=0.75) if words else []
    hint = f" Did you mean '{metric.lower().replace(words[-1], close[0])}'?" if close else ""
    raise UsageError(
        f"--metric '{metric}' is not a name that tells whether more is better.{hint} "
        "If the model logs it, add --direction minimize or --direction maximize."
    )
