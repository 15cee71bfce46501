"""Quantiles around any regression's predictions, from its errors on held-out rows.

A small model says how large a row's error will be: the logarithm of that spread is a sum of ramps in the row's inputs
and in its prediction. The quantiles are those of the errors in spreads, as in normalised conformal prediction
(Papadopoulos et al., 2008).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple, Self

import numpy as np

from nas_runner.data.dataset import Shape
from nas_runner.data.nested import Array, Nested
from nas_runner.data.transforms.categories import Categories
from nas_runner.data.transforms.numbers import Numbers
from nas_runner.data.transforms.recipe import Recipe

_MOST_INPUTS, _MOST_ROWS = 200, 20_000
_RAMPS_AN_INPUT, _RAMPS_A_PREDICTION = 4, 8
_PENALTIES, _POWERS = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0), (1.0, 0.75, 0.5, 0.25)
_FOLDS, _STEPS = 5, 6


class Input(NamedTuple):
    """The encoded value at `place`, times `scale` plus `mean`, is the input in its own units."""

    place: int
    scale: float = 1.0
    mean: float = 0.0


class Ramp(NamedTuple):
    """Rises from 0 at `low` to 1 at `high`, and stays level beyond, so that no strange row gets a wild interval."""

    of: str | int  # the name of an input, or the number of an output
    low: float
    high: float


@dataclass(frozen=True)
class RowIntervals:
    """All is by name and in the data's own units, so it still holds once a model is fitted to later data."""

    quantiles: list[float]
    ramps: list[Ramp]
    weights: list[list[float]]  # by ramp and output
    offsets: list[list[float]]  # from the prediction, in spreads, by output and quantile

    @classmethod
    def fit(cls, inputs: Mapping[str, Array], predicted: Array, truth: Array, quantiles: tuple[float, ...]) -> Self:
        rows = slice(None, None, math.ceil(len(truth) / _MOST_ROWS))
        values: dict[str | int, Array] = {name: own[rows] for name, own in inputs.items()}
        values |= dict(enumerate(predicted[rows].T))
        ramps = [ramp for name, own in values.items() for ramp in _ramps_for(name, own)] or [Ramp(0, 0.0, 1.0)]
        x = np.column_stack([np.clip((values[of] - low) / (high - low), 0, 1) for of, low, high in ramps]).astype(float)
        fits = [_fit(x, errors.astype(float), np.array(quantiles)) for errors in (truth - predicted)[rows].T]
        weights, offsets = map(np.array, zip(*fits, strict=True))
        return cls([*quantiles], ramps, weights.T.tolist(), offsets.tolist())


def named_inputs(recipe: Recipe | None, shape: Nested[Shape]) -> dict[str, Input]:
    """Name the first of a sample's values that are quantities or flags, if a sample is one row of them."""
    if not isinstance(shape, tuple) or len(shape) != 1 or shape[0] is None:
        return {}
    inputs = {}
    for each, start in recipe.starts if recipe else ():
        if isinstance(each, Numbers) and each.scale:
            inputs[each.column] = Input(start, each.scale, each.mean)
        elif type(each) is Categories:
            inputs |= {f"{each.column}={word}": Input(place) for place, word in enumerate(each.vocabulary, start)}
    if not (recipe and recipe.features):
        scaling = recipe.scaling if recipe else None
        scales, means = (np.resize(own, shape[0]) for own in ((scaling.scale, scaling.mean) if scaling else (1, 0)))
        inputs = {str(place): Input(place, float(scales[place]), float(means[place])) for place in range(shape[0])}
    return dict([*inputs.items()][:_MOST_INPUTS])


def _ramps_for(of: str | int, values: Array) -> list[Ramp]:
    count, known = _RAMPS_AN_INPUT if isinstance(of, str) else _RAMPS_A_PREDICTION, values[np.isfinite(values)]
    if len(known) < len(values):
        return []
    knots = np.unique(np.quantile(known, np.linspace(0.02, 0.98, count + 1), method="nearest")).tolist()
    # Folds round otherwise, so that equal values differ in their last digits.
    return [Ramp(of, low, high) for low, high in pairwise(knots) if high - low > 1e-4 * (knots[-1] - knots[0])]


def _fit(x: Array, errors: Array, quantiles: Array) -> tuple[Array, Array]:
    """Give the ramps' weights and the quantiles' offsets. Each row is judged by a spread that others have taught."""

    def offsets_for(spreads: Array) -> Array:
        return np.asarray(np.quantile(errors / spreads, quantiles, method="weibull"))

    def judged(spreads: Array) -> tuple[float, float]:
        """Give the mean width and the pinball loss."""
        bounds = spreads[:, None] * offsets_for(spreads)
        misses = errors[:, None] - bounds
        return float(np.ptp(bounds, axis=1).mean()), float(
            np.maximum(quantiles * misses, (quantiles - 1) * misses).mean()
        )

    weights, spreads = np.zeros(x.shape[1]), np.ones(len(x))
    widest, least = judged(spreads)
    if len(x) < 10 * _FOLDS or not errors.any():
        return weights, offsets_for(spreads)
    middle, sizes, best = x.mean(axis=0), np.abs(errors), None
    x, fold = x - middle, np.arange(len(x)) * _FOLDS // len(x)
    logs = {penalty: np.zeros(len(x)) for penalty in _PENALTIES}
    for penalty, held in product(_PENALTIES, range(_FOLDS)):
        logs[penalty][fold == held] = x[fold == held] @ _spread_weights(x[fold != held], sizes[fold != held], penalty)
    for penalty, power in product(_PENALTIES, _POWERS):
        width, loss = judged(own := np.exp(power * logs[penalty]))
        if loss < least and width <= widest:
            best, least, spreads = (penalty, power), loss, own
    if best:
        weights = best[1] * _spread_weights(x, sizes, best[0])
    return weights, offsets_for(spreads) * np.exp(-middle @ weights)


def _spread_weights(x: Array, sizes: Array, penalty: float) -> Array:
    """Fit a Laplace distribution's scale to the errors' sizes, by Fisher's scoring."""
    sizes = sizes + 0.01 * sizes.mean() + 1e-12
    inverse, weights = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1])), np.zeros(x.shape[1])
    for _ in range(_STEPS):
        ratios = sizes / np.exp(x @ weights)
        ratios = np.minimum(ratios / ratios.mean(), 10)  # or one outlier would throw the step
        weights += inverse @ (x.T @ (ratios - ratios.mean()) - penalty * weights)
    return weights
