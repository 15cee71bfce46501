"""A small Gaussian process over mixed and conditional parameters, which says how promising a configuration is."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
from optuna.distributions import CategoricalDistribution

from nas_runner.data.nested import Array
from nas_runner.tuning.samplers.ranges import share_of
from nas_runner.tuning.samplers.wrapper import Params, Space

_LENGTH_SCALES, _NOISES = (0.5, 1.5), (0.03, 0.3)
_TALLY_WEIGHT = 0.3
_EXPLORATION = 1.0  # standard deviations that are added to the expected merit


def acquisition(space: Space, known: Sequence[Params], merits: Array, candidates: Sequence[Params]) -> Array:
    """Give each candidate's expected merit, with a bonus for being unlike all that is known."""
    x = _encoded(space, [*known, *candidates])
    squares, count = (x**2).sum(axis=1), len(known)
    distances = np.maximum(0, squares[:, None] + squares[:count] - 2 * x @ x[:count].T) / len(space)
    y = (merits - merits.mean()) / (merits.std() or 1)

    def negative_log_likelihood(choice: tuple[float, float]) -> float:
        root = np.linalg.cholesky(np.exp(-distances[:count] / choice[0]) + choice[1] * np.eye(count))
        return float(count * np.log((np.linalg.solve(root, y) ** 2).mean() + 1e-12) / 2 + np.log(root.diagonal()).sum())

    length_scale, noise = min(product(_LENGTH_SCALES, _NOISES), key=negative_log_likelihood)
    kernel = np.exp(-distances / length_scale)
    weights = np.linalg.solve(kernel[:count] + noise * np.eye(count), kernel[count:].T).T
    size = np.sqrt(y @ np.linalg.solve(kernel[:count] + noise * np.eye(count), y) / count)
    deviation = size * np.sqrt(np.maximum(0, 1 - (weights * kernel[count:]).sum(axis=1)))
    return np.asarray(weights @ y + _EXPLORATION * deviation)


def _encoded(space: Space, configurations: Sequence[Params]) -> Array:
    """Place them so that another choice, or the far end of a range, is about 1 away."""
    columns, alike = [], defaultdict(list)
    for name, distribution in space.items():
        values = [params.get(name) for params in configurations]
        is_there = np.array([name in params for params in configurations])[:, None]
        if isinstance(distribution, CategoricalDistribution):
            places: dict[object, int] = {choice: place for place, choice in enumerate(distribution.choices)}
            chosen = np.array([places.get(value, -1) for value in values])[:, None]
            columns.append((chosen == np.arange(len(distribution.choices))) * is_there * 0.5**0.5)
            alike[distribution.choices].append(columns[-1])
        else:
            shares = np.array([0.5 if value is None else share_of(distribution, value) for value in values])
            columns += [2 * shares[:, None], 0.5 * is_there]
    # Edges with the same choices learn from each other: it tells much how often an operation is used, wherever.
    columns += [_TALLY_WEIGHT**0.5 * sum(group) for group in alike.values() if len(group) > 2]
    return np.hstack(columns)
