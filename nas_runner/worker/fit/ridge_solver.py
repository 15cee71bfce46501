"""Ridge regression, whose prediction for a row that is left out needs no new fit."""

from dataclasses import dataclass

import numpy as np

from nas_runner.data.nested import Array

_PENALTIES = np.geomspace(1e-3, 100, 11)  # times the mean eigenvalue
_SHARPNESSES = np.geomspace(0.1, 100, 37)
# With few rows, all may be right by luck. So this many rows are taken to be wrong, or the softmax would be certain.
_SMOOTHED_ROWS = 0.3


@dataclass(frozen=True)
class Solution:
    kernel: Array
    bias: Array
    left_out: Array  # for each row, what a fit on all the others gives
    penalty: float


def solve_ridge(features: Array, targets: Array, weights: Array, *, has_classes: bool) -> Solution:
    """Fit with the penalty that serves the left-out rows best. All weights are above 0.

    For classes, `targets` are one-hot and the result gives logits, after Dempster, Webb and Schmidt (2024).
    """
    shares, roots = weights / weights.sum(), np.sqrt(weights)[:, None]
    middle, usual, spread = shares @ features, shares @ targets, features.std(axis=0, dtype=float)
    spread += 1e-3 * spread.mean() + 1e-9  # so that a feature that hardly varies is not blown up
    x, y = (features - middle) * (roots / spread), (targets - usual) * roots
    values, vectors = _eigen(x)
    projected, squares = vectors.T @ y, vectors**2

    def left_out(penalty: float) -> Array:
        kept = values / (values + penalty)
        residuals = targets - usual - vectors @ (kept[:, None] * projected) / roots
        return np.asarray(targets - residuals / (1 - shares - squares @ kept)[:, None])

    def judged(penalty: float) -> tuple[float, float, float]:
        outputs = left_out(penalty)
        if not has_classes:
            return float(shares @ ((outputs - targets) ** 2).sum(axis=1)), 1.0, penalty
        return min((_log_loss(outputs * each, targets, shares), each, penalty) for each in _SHARPNESSES)

    _, sharpness, penalty = min(map(judged, _PENALTIES * (values.mean() or 1)))
    kernel = x.T @ (vectors @ (projected / (values + penalty)[:, None])) / spread[:, None]
    return Solution(sharpness * kernel, sharpness * (usual - middle @ kernel), sharpness * left_out(penalty), penalty)


def _eigen(x: Array) -> tuple[Array, Array]:
    """Give the eigenvalues and eigenvectors of `x @ x.T`, from whichever product is the smaller."""
    is_wide = x.shape[1] >= len(x)
    values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    is_real = values > 1e-10 * values.max()
    values, vectors = values[is_real], vectors[:, is_real]
    if not len(values):  # no feature varies
        return np.zeros(1), np.zeros((len(x), 1))
    return values, vectors if is_wide else x @ (vectors / np.sqrt(values))


def _log_loss(logits: Array, targets: Array, shares: Array) -> float:
    smoothing = _SMOOTHED_ROWS / len(targets)
    softened = targets * (1 - smoothing) + (1 - targets) * smoothing / (targets.shape[1] - 1)
    logits = logits - logits.max(axis=1, keepdims=True)
    return float(shares @ (np.log(np.exp(logits).sum(axis=1)) - (softened * logits).sum(axis=1)))
