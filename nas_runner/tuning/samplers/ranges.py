"""Go between a parameter's value and its place in its range, from 0 to 1."""

import math
from collections.abc import Sequence

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nas_runner.data.nested import Array


def are_alike(first: BaseDistribution, second: BaseDistribution) -> bool:
    """Say whether two distributions differ in no more than their range, which is all that Optuna allows."""
    if isinstance(first, IntDistribution | FloatDistribution) and isinstance(second, type(first)):
        return first.log == second.log
    return first == second


def lies_in(distribution: BaseDistribution, value: object) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    return isinstance(value, int | float) and math.isclose(nearest_allowed(value, distribution), value)


def nearest_allowed(value: float, distribution: IntDistribution | FloatDistribution) -> float:
    if distribution.step:
        value = distribution.low + round((value - distribution.low) / distribution.step) * distribution.step
    return min(distribution.high, max(distribution.low, value))


def value_at(distribution: BaseDistribution, share: float) -> object:
    """Give the value at this share of the way from the lowest to the highest."""
    if isinstance(distribution, CategoricalDistribution):
        sizes = sorted(choice for choice in distribution.choices if isinstance(choice, int))
        return sizes[min(len(sizes) - 1, int(share * len(sizes)))]
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high = _ends(distribution)
    value = math.exp(low + share * (high - low)) if distribution.log else low + share * (high - low)
    return nearest_allowed(value, distribution)


def share_of(distribution: BaseDistribution, value: object) -> float:
    assert isinstance(value, int | float)
    if isinstance(distribution, CategoricalDistribution):
        smaller = sum(isinstance(choice, int) and choice < value for choice in distribution.choices)
        return (smaller + 0.5) / len(distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high = _ends(distribution)
    value = min(distribution.high, max(distribution.low, value))  # one that was enqueued may lie outside
    return ((math.log(value) if distribution.log else value) - low) / ((high - low) or 1)


def ranks(keys: Sequence[float | tuple[float, ...]]) -> Array:
    """Give each key the share of them that lie below it, with half of its equals."""
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    own = np.array([places[key] for key in keys], int)
    counts = np.bincount(own)
    return np.asarray((counts.cumsum() - counts / 2)[own] / max(1, len(keys)))


def _ends(distribution: IntDistribution | FloatDistribution) -> tuple[float, float]:
    """Give the ends of the range, widened so that each step has an equal part of it."""
    half = (distribution.step or 0) / 2
    low, high = distribution.low - half, distribution.high + half
    return (math.log(low), math.log(high)) if distribution.log else (low, high)
