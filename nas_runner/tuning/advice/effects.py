"""Measure each parameter's effect on a trial's rank, with the others held equal.

A sampler gathers around the values of its best trials, even in a parameter that does nothing. So a parameter's own
correlation with the score misleads, and each is instead tested by leaving it out of one additive model of them all.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from optuna.distributions import CategoricalDistribution

from nas_runner.compat.optuna_trials import Draw
from nas_runner.data.nested import Array
from nas_runner.tuning.samplers.ranges import ranks
from nas_runner.tuning.samplers.wrapper import Space

_FEWEST_SPARE = 4  # trials, beyond the model's terms
_TRIALS_A_TERM, _MOST_PIECES = 3, 4
_MARGIN = 1.3  # standard errors, by which an effect may be larger than it seems


@dataclass(frozen=True)
class Tried:
    number: int
    draws: Mapping[str, Draw]
    standing: tuple[float, ...]  # the lower, the better
    has_failed: bool = False
    epochs: int = 0  # that it was allowed


@dataclass(frozen=True)
class Effect:
    share: float  # of the variance of the trials' ranks
    most_share: float  # that it could well be
    p_value: float


def space_of(trials: Sequence[Tried]) -> Space:
    """Give the latest distribution of each parameter that has varied."""
    latest, values = {}, dict[str, set[str]]()
    for trial in sorted(trials, key=lambda trial: trial.number):
        for name, draw in trial.draws.items():
            latest[name] = draw.distribution
            values.setdefault(name, set()).add(repr(draw.value))
    return {name: own for name, own in latest.items() if len(values[name]) > 1}


def effects_in(trials: Sequence[Tried]) -> dict[str, Effect]:
    """Give the strongest first, or none if the trials are too few for so many parameters."""
    space = space_of(trials)
    if not space or len({trial.standing for trial in trials}) <= _FEWEST_SPARE:
        return {}
    pieces = min(_MOST_PIECES, max(2, len(trials) // (_TRIALS_A_TERM * (len(space) + 1))))
    terms = {name: _terms(trials, name, pieces) for name in space}
    # Later trials are better for all that the sampler has learned, and some may have had more epochs.
    order = ranks([trial.number for trial in trials])
    given = [_one_hot([trial.epochs for trial in trials]), order[:, None]]
    given += [_one_hot([name in trial.draws for trial in trials]) for name in space]
    y = np.array([*map(NormalDist().inv_cdf, ranks([trial.standing for trial in trials]))])
    error, rank = _fit(y, [*given, *terms.values()])
    spare, total = len(y) - rank, len(y) * y.var()
    if spare < _FEWEST_SPARE:
        return {}
    from scipy.special import fdtrc  # slow to import

    effects, noise = {}, max(error / spare, 1e-9)
    for name in space:
        without, lower = _fit(y, [*given, *(own for other, own in terms.items() if other != name)])
        gain, freedom = max(0.0, without - error), rank - lower
        if freedom:  # or it cannot be told from the others
            share = max(0.0, gain - freedom * noise) / total
            most = (math.sqrt(share) + _MARGIN * math.sqrt(freedom * noise / total)) ** 2
            effects[name] = Effect(share, most, float(fdtrc(freedom, spare, gain / freedom / noise)))
    return dict(sorted(effects.items(), key=lambda entry: -entry[1].share))


def _terms(trials: Sequence[Tried], name: str, pieces: int) -> Array:
    """Give a term for each choice, or the pieces of a bent line through a range. They are 0 where it was not drawn."""
    draws = [trial.draws.get(name) for trial in trials]
    drawn = [draw for draw in draws if draw]
    if any(isinstance(draw.distribution, CategoricalDistribution) for draw in drawn):
        return _one_hot([draw and repr(draw.value) for draw in draws])
    values = np.array([draw.value if draw else math.nan for draw in draws], float)
    if getattr(drawn[-1].distribution, "log", False) and np.nanmin(values) > 0:
        values = np.log(values)
    values = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
    bends = np.nanquantile(values, np.arange(pieces) / pieces)
    return np.asarray(np.nan_to_num(np.maximum(0, values[:, None] - bends)))


def _one_hot(values: Sequence[object]) -> Array:
    return np.array([[value == kind for kind in dict.fromkeys(values)] for value in values], float)


def _fit(y: Array, terms: list[Array]) -> tuple[float, int]:
    """Give the squared error of least squares, and the number of terms that count."""
    x = np.hstack(terms)
    weights, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-8)
    return float(((y - x @ weights) ** 2).sum()), int(rank)
