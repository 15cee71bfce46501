"""The scores that forecasters use. Arrays are by window, step and target, and a truth that is missing is NaN."""

import numpy as np

from nas_runner.api.results import Losses
from nas_runner.data.nested import Array
from nas_runner.utils.words import first_few

OF_FORECASTS = ("mase", "smape", "wql")
_MOST_NAMED = 3


def mean_of_known(values: Array) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=float)) if known.size else np.nan


def mase(errors: Array, scales: Array) -> float:
    """Where no series has moved yet there is no yardstick, and the errors count as they are."""
    return mean_of_known(np.abs(errors) / (1 if np.isnan(scales).all() else scales[:, None]))


def smape(truth: Array, forecast: Array) -> float:
    """From 0 to 2. A forecast of 0 for a truth of 0 has no error."""
    sizes = np.abs(truth) + np.abs(forecast)
    return mean_of_known(2 * np.abs(truth - forecast) / np.where(sizes == 0, 1, sizes))


def wql(truth: Array, found: Array, quantiles: Array) -> float:
    """`found` has a last axis of the quantiles."""
    errors = truth[..., None] - found
    return (
        2 * mean_of_known(np.maximum(quantiles * errors, (quantiles - 1) * errors)) / (mean_of_known(abs(truth)) or 1)
    )


def losses_of(ours: Array, theirs: Array, series: Array, names: Array | None, targets: tuple[str, ...]) -> list[Losses]:
    """Find the series and the targets on which a model's absolute errors are larger than a guess's."""
    errors = [np.nansum(np.abs(own), axis=1) for own in (ours, theirs)]
    found = []
    if names is not None and len(numbers := np.unique(series)) > 1:
        first, second = (np.bincount(series, own.sum(axis=1))[numbers] for own in errors)
        found.append(_losses("series", names[numbers], first, second))
    if len(targets) > 1:
        found.append(_losses("targets", np.array(targets), errors[0].sum(axis=0), errors[1].sum(axis=0)))
    return found


def _losses(kind: str, names: Array, ours: Array, theirs: Array) -> Losses:
    lost = np.flatnonzero(ours > theirs)
    worst = lost[np.argsort(theirs[lost] / ours[lost], kind="stable")[:_MOST_NAMED]]
    return Losses(of=kind, count=len(names), lost=len(lost), worst=names[worst].tolist())


def losses_in_words(losses: list[Losses]) -> str:
    return "".join(
        f" It loses to that guess on {own['lost']:,} of {own['count']:,} {own['of']}, the most on "
        f"{first_few(own['worst'])}."
        if own["lost"]
        else f" It loses to that guess on none of the {own['count']:,} {own['of']}."
        for own in losses
    )
