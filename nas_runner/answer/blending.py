"""Choose an ensemble's members and their weights from held-out predictions, and calibrate it."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from nas_runner.data.nested import Array
from nas_runner.data.scoring.held_out import HeldOut, HeldOutForecast
from nas_runner.data.scoring.metrics import LEAST_PROBABILITY, log_losses

ENOUGH_ROWS = 500  # to trust the greedy choice alone
_LEAST_WEIGHT = 0.02
_MOST_LOG_LIKELIHOOD_LOST = 1.0
_ROUNDS = 20
_TEMPERATURES = np.geomspace(0.5, 2, 29)


def greedy_weights(
    candidates: dict[int, HeldOut], error: Callable[[HeldOut], float], fits: Callable[[Collection[int]], bool]
) -> dict[int, float]:
    """Add the candidate that helps most, again and again, and keep the best of those rounds (Caruana et al., 2004).

    A candidate's weight is the share of the rounds that it won. `fits` says whether some may be members together.
    """
    counts, total = Counter[int](), np.zeros(1)
    best, least = Counter[int](), np.inf
    for size in range(1, _ROUNDS + 1):
        errors = {
            trial: error(replace(own, outputs=(total + own.outputs) / size))
            for trial, own in candidates.items()
            if fits({*counts, trial})
        }
        if not errors:
            break
        winner = min(errors, key=errors.__getitem__)
        counts[winner] += 1
        total = total + candidates[winner].outputs
        if not best or errors[winner] < least - 1e-12:
            best, least = counts.copy(), errors[winner]
    return {trial: count / best.total() for trial, count in best.most_common()}


def spread_out(
    weights: dict[int, float],
    candidates: dict[int, HeldOut],
    fits: Callable[[Collection[int]], bool],
    *,
    overlap: bool = False,
) -> dict[int, float]:
    """Share weight out among all the good candidates, the more so the fewer rows there are.

    On few rows the greedy choice follows their luck. The shares here fall smoothly with each one's own error.
    """
    rows = len(next(iter(candidates.values())).truth)
    # Samples that overlap tell of only one period, in which the candidates differ by a few percent at most.
    share, strictness = (0.5, 30) if overlap else (1 - rows / ENOUGH_ROWS, 2)
    if share <= 0:
        return weights
    errors = {trial: _squared_error(own) for trial, own in candidates.items()}
    merits = {trial: (min(errors.values()) / error) ** strictness for trial, error in errors.items()}
    total = sum(merits.values())
    mixed = {trial: share * merit / total + (1 - share) * weights.get(trial, 0) for trial, merit in merits.items()}
    kept: dict[int, float] = {}
    for trial in sorted(mixed, key=lambda trial: -mixed[trial]):
        if mixed[trial] >= _LEAST_WEIGHT and fits({*kept, trial}):
            kept[trial] = mixed[trial]
    return {trial: weight / sum(kept.values()) for trial, weight in kept.items()} or weights


def is_as_good(ours: HeldOut, theirs: HeldOut) -> bool:
    """Say whether our loss is above theirs by less than the standard error of that difference."""

    def losses(own: HeldOut) -> Array:
        each = log_losses(own.truth, own.outputs) if own.has_classes else ((own.truth - own.outputs) ** 2).mean(axis=1)
        return np.asarray(each * own.weights)

    excess = losses(ours) - losses(theirs)
    return bool(excess.mean() <= excess.std() / np.sqrt(len(excess)))


def _squared_error(own: HeldOut) -> float:
    """Add one row's worth of error, so that no candidate counts as perfect."""
    if isinstance(own, HeldOutForecast) and own.by_series:
        return own.loss() ** 2 + 1e-12
    truth = np.eye(own.outputs.shape[1])[own.truth] if own.has_classes else own.truth
    one_row = 2 * float(truth.var(axis=0).sum()) / len(truth)
    return float(np.average(((own.outputs - truth) ** 2).sum(axis=1), weights=own.weights)) + one_row + 1e-12


def blended(candidates: dict[int, HeldOut], weights: dict[int, float]) -> tuple[HeldOut, float]:
    """Give the members' weighted mean, and the temperature with which its probabilities were calibrated."""
    outputs = np.sum([weight * candidates[trial].outputs for trial, weight in weights.items()], axis=0)
    mean = replace(candidates[next(iter(weights))], outputs=outputs)
    if not mean.has_classes:
        return mean, 1.0
    # The nearest to 1 that these rows cannot tell from the best. Rows with no mistake would ask for the sharpest.
    losses = np.array([replace(mean, outputs=_tempered(outputs, each)).loss() for each in _TEMPERATURES])
    likely = _TEMPERATURES[len(outputs) * (losses - losses.min()) <= _MOST_LOG_LIKELIHOOD_LOST]
    temperature = round(min(likely, key=lambda each: abs(np.log(each))), 9)
    return replace(mean, outputs=_tempered(outputs, temperature)), float(temperature)


def _tempered(probabilities: Array, temperature: float) -> Array:
    raised = np.clip(probabilities, LEAST_PROBABILITY, 1, dtype=float) ** (1 / temperature)
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))
